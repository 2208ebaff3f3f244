"""Search for the best CNNs within a latency of 3 ms on this machine.

python studies/cnn_under_latency.py [N_TRIALS] [DATA_DIRECTORY]
"""

import sys

import optuna

import optuna_probenas as pn

n_trials = int(sys.argv[1]) if len(sys.argv) > 1 else 60
data_directory = sys.argv[2] if len(sys.argv) > 2 else None

objective = pn.Objective(pn.CNNSpace(), data=data_directory, limits={"latency_ms": 3.0})
sampler = optuna.samplers.NSGAIISampler(population_size=12, seed=0)
study = optuna.create_study(directions=objective.directions, sampler=sampler)
study.optimize(objective, n_trials=n_trials)

for entry in pn.export_front(study, "runs/cnn_under_latency"):
    print(f"{entry['file']}: score {entry['score']:.2f}, {entry['latency_ms']:.2f} ms")
