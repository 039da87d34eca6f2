"""The `ocbjax` command."""

from ocbjax.cli._main import main

__all__ = ["main"]
