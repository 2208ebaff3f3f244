"""The `probenas` command line.

Commands import the library inside their bodies, so that `probenas --help` does not load PyTorch.
"""

from optuna_probenas.cli.main import main

__all__ = ["main"]
