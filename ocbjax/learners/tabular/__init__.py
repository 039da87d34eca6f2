"""The default method of `learn`."""
