"""The default method: what we add to QGM-BR's clustering and matching."""
