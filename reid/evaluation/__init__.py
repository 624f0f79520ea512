"""Protocols, scores, and comparing rankers under them."""
