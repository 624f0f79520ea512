"""The layer for Ray Tune studies, above `distributed`. It has no searches yet."""
