"""The command line. `app.py` declares it, `commands/` does the work and `views/` prints the results."""

from .app import compile_main, main

__all__ = ["compile_main", "main"]
