"""QGM-BR: quadratic graph matching and block reasoning. docs/methods.md gives our readings."""
