"""Measurements behind docs/figures.md. Run each from the repository: `python -m benchmarks.NAME`."""
