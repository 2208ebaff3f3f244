"""Architecture search: configuration, the objective, the parallel runner and the Pareto front."""
