"""The CPU time that `FilteredSampler` takes per trial in a long study."""

import time
from collections.abc import Iterator
from statistics import median

import numpy as np
import optuna

import optuna_probenas as pn
from benchmarks.output import print_table
from optuna_probenas.hardware.constraints import Direction
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.cost_estimation import estimate_classifier_cost

RANDOM_TRIAL_COUNT = 1000
TIMED_TRIAL_COUNT = 20
LIMIT_SAMPLE_COUNT = 100
OBJECTIVE_COUNTS = (1, 2, 4)
DIRECTIONS: tuple[Direction, ...] = ("maximize", "minimize", "minimize", "minimize")


def measure_trial_seconds(space: pn.Space, *, n_objectives: int, seed: int = 0) -> float:
    """Measure the median time to suggest a trial after `RANDOM_TRIAL_COUNT` random ones.

    The objective values are synthetic, and half of the space satisfies the constraint.
    """
    rng = np.random.default_rng(seed)
    architectures = space.sample(LIMIT_SAMPLE_COUNT, seed)
    max_macs = median(_estimate_cost(architecture).macs for architecture in architectures)
    study = optuna.create_study(
        directions=DIRECTIONS[:n_objectives], sampler=optuna.samplers.RandomSampler(seed)
    )

    def run_trial() -> float:
        start_time = time.process_time()
        trial = study.ask()
        cost = _estimate_cost(space.suggest(trial))
        seconds = time.process_time() - start_time
        trial.set_constraint("macs", cost.macs / max_macs - 1)
        score = np.log(cost.params * cost.macs) + rng.normal()
        values = [score, cost.macs, cost.params, cost.macs * rng.lognormal()]
        study.tell(trial, values[:n_objectives])
        return seconds

    for _ in range(RANDOM_TRIAL_COUNT):
        run_trial()
    study.sampler = pn.FilteredSampler(seed=seed)
    return median(run_trial() for _ in range(TIMED_TRIAL_COUNT))


def print_results() -> None:
    """Print the time per trial for each space and each of `OBJECTIVE_COUNTS`."""
    print_table(
        f"Seconds per trial after {RANDOM_TRIAL_COUNT} trials",
        ("Objectives", *map(str, OBJECTIVE_COUNTS)),
        _generate_rows(),
    )


def _generate_rows() -> Iterator[list[str]]:
    for space in (pn.CNNSpace(), pn.AllSpace()):
        durations = [measure_trial_seconds(space, n_objectives=count) for count in OBJECTIVE_COUNTS]
        yield [type(space).__name__, *(f"{seconds:.3f}" for seconds in durations)]


def _estimate_cost(architecture: pn.Architecture) -> Cost:
    cost = estimate_classifier_cost(architecture)
    assert cost is not None  # Every built-in family has a cost formula.
    return cost
