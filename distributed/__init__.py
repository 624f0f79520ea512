"""Everything that knows Ray. The maths is in `reid` and `cluster`."""
