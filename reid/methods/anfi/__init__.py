"""ANFI: adaptive neighbour feature interaction, as docs/methods.md reconstructs it."""
