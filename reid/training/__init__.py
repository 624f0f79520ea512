"""The training loop and its parts. None of them knows Ray."""
