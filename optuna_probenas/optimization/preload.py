"""What workers import at startup. The command line reads this before it imports PyTorch."""

WORKER_PRELOAD_MODULES = ("optuna_probenas.optimization.evaluator",)
