"""The names that `sampler=` accepts. The command line lists them without importing Optuna."""

SAMPLER_NAMES = ("filtered", "random", "tpe", "nsga2")
