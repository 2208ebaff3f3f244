"""`FilteredSampler`, its surrogate models, and the Optuna samplers that can be chosen by name."""
