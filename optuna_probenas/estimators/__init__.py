"""Performance estimators, which rank architectures without training them to convergence."""
