"""How efficiently the samplers find a Pareto front, on problems with free evaluations."""
