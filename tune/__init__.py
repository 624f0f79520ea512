"""Searching for better settings, with or without labels, paying only for what each changes."""
