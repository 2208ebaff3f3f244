"""Entry point of `python -m optuna_probenas`."""

from optuna_probenas.cli import main

if __name__ == "__main__":
    main()
