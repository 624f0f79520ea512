"""The rankers, the registry that lists them, and `distances` and `rank`, which call any."""
