"""Search a narrowed Mamba space with three objectives.

python studies/small_mamba.py [N_TRIALS]
"""

import sys

import optuna

import optuna_probenas as pn

n_trials = int(sys.argv[1]) if len(sys.argv) > 1 else 30

space = pn.MambaSpace(resolution=(96, 128, 160), patch_size=16, block_type=("mamba", "hybrid"))
objective = pn.Objective(space, objectives=("score", "latency_ms", "params"))
sampler = optuna.samplers.TPESampler(multivariate=True, seed=0)
study = optuna.create_study(directions=objective.directions, sampler=sampler)
study.optimize(objective, n_trials=n_trials)

for trial in study.best_trials:
    print(trial.values, trial.params)
