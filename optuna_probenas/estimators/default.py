"""The default estimator: a weighted sum of layer statistics and a short fit of the probing tasks.

Every term is on a fixed scale, so no network's score depends on another network.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import override

from torch import nn

from optuna_probenas.estimators.base import Candidate, Estimator, Signals
from optuna_probenas.estimators.layer_statistics import analyze_network, compute_capacity
from optuna_probenas.estimators.probing.batch_fitting import (
    CHANCE_ERROR,
    EXAMPLE_POOL_SIZE,
    create_probing_batch,
    overfit_batch,
)
from optuna_probenas.estimators.probing.budget import ProbingBudget, ProbingTaskRun
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from optuna_probenas.exceptions import UnsupportedNetworkError

VERSION = 3  # Increase it with any change to the constants below.

# Fitted by `python -m benchmarks.ranking.weights`. docs/score.md defines the terms.
TERM_WEIGHTS = {
    "capacity": 1.0,
    "narrowness": -1.5,
    "chaos": -0.04,
    "resolution": 0.46,
    "coarseness": -19.49,
    "batch_norm": 3.85,
}
FIT_WEIGHT = 0.02  # The fit breaks near ties. With a larger weight, its noise dominates its signal.
FIT_OFFSET = 0.5
CHAOS_THRESHOLD = 5.0  # The logarithmic gradient growth above which a network is penalized.
NARROWNESS_CAPACITY = 5.0  # The capacity at which the narrowness is 1.
# These two are not fitted. They are priors, because only the backbone is measured.
NECK_WEIGHT = 1.0
NECK_STRIDE_WEIGHT = 0.3


@dataclass(frozen=True)
class ProbingEstimator(Estimator):
    """The default estimator, whose probing budget can be adapted to a time budget."""

    @property
    def budget(self) -> ProbingBudget:
        """The amount of training per score."""
        return ProbingBudget.from_settings(self.settings)

    @override
    def restore_settings(self, stored: Mapping[str, object]) -> Estimator:
        return create_default_estimator(ProbingBudget.from_settings(stored))


def create_default_estimator(budget: ProbingBudget) -> ProbingEstimator:
    """Create the default estimator with a probing budget."""
    return ProbingEstimator(
        name="default",
        measure=functools.partial(_measure_budget, budget),
        combine=_combine_with_fit,
        version=VERSION,
        settings=budget.to_settings(),
    )


def create_single_run_estimator(run: ProbingTaskRun) -> Estimator:
    """Create an estimator for one of the runs whose signals the default estimator averages."""
    return Estimator(
        name=f"run-{run.examples}-{run.steps}-{run.draw}",
        measure=functools.partial(_measure_run, run),
        combine=_combine_with_fit,
        version=VERSION,
    )


def average_signals(signal_sets: Sequence[Mapping[str, float]]) -> Signals:
    """Average each signal over several runs."""
    return {name: fmean(signals[name] for signals in signal_sets) for name in signal_sets[0]}


def compute_terms(signals: Mapping[str, float]) -> dict[str, float]:
    """Return `signals` with the derived terms added.

    These are "narrowness", "chaos", "coarseness" and, if the probing tasks were run, "fit".
    """
    terms = {
        **signals,
        "narrowness": math.exp(NARROWNESS_CAPACITY - signals["capacity"]),
        "chaos": max(signals["growth"] - CHAOS_THRESHOLD, 0),
        "coarseness": math.exp(-signals["resolution"] / 2),
    }
    gains = [signals[task.name] for task in PROBING_TASKS if task.name in signals]
    if gains:
        # Small gains separate trainable from untrainable networks. Larger ones mostly reflect the
        # parameter count, so the logarithm compresses them.
        terms["fit"] = math.log(FIT_OFFSET + max(fmean(gains), 0))
    return terms


def compute_weighted_sum(signals: Mapping[str, float], weights: Mapping[str, float]) -> float:
    """Compute the weighted sum of the terms that `weights` names."""
    terms = compute_terms(signals)
    return sum(weight * terms[name] for name, weight in weights.items())


def _measure_budget(budget: ProbingBudget, candidate: Candidate) -> Signals:
    """Average the signals over all runs of `budget`."""
    return average_signals([_measure_run(run, candidate) for run in budget.split_into_runs()])


def _measure_run(run: ProbingTaskRun, candidate: Candidate) -> Signals:
    """Measure the structure, and each probing task's gain: log(chance error / final error)."""
    data = candidate.data
    network = candidate.fresh(run.draw)
    if next(network.parameters(), None) is None:
        raise UnsupportedNetworkError(
            "The probing tasks need a network with trainable parameters, but the backbone has none."
        )
    task_examples = [data.generate_examples(task, EXAMPLE_POOL_SIZE) for task in PROBING_TASKS]
    batch = create_probing_batch(
        task_examples, run.example_slice, generator=data.create_generator("codes")
    )
    structure = _measure_structure(network, candidate)  # These signals rank better before training.
    errors = overfit_batch(
        network, batch, steps=run.steps, generator=data.create_generator("heads")
    )
    gains = (CHANCE_ERROR / errors).log().mean(0).tolist()
    return {task.name: gain for task, gain in zip(PROBING_TASKS, gains, strict=True)} | structure


def _measure_without_probing(candidate: Candidate) -> Signals:
    """Measure only the signals that need no training."""
    return _measure_structure(candidate.fresh(), candidate)


def _measure_structure(network: nn.Module, candidate: Candidate) -> Signals:
    """Measure the layer statistics of `network`, which is a copy of the candidate's backbone."""
    statistics = analyze_network(network, candidate.data)
    # The network runs at `image_size`, so its location count is rescaled to the deployed size.
    size_ratio = candidate.input_size / candidate.data.image_size
    signals = {
        "capacity": compute_capacity(statistics.layers),
        "growth": statistics.gradient_growth,
        "batch_norm": float(statistics.has_batch_norm),
        "resolution": statistics.log_location_count + 2 * math.log(size_ratio),
    }
    if candidate.architecture is not None and candidate.architecture.neck is not None:
        neck = candidate.architecture.neck
        signals["neck"] = neck.score_prior - NECK_STRIDE_WEIGHT * math.log2(neck.stride)
    return signals


def _combine_signals(
    weights: Mapping[str, float], signals: Mapping[str, float], reference_signals: Sequence[Signals]
) -> float:
    """Add the neck's prior to the weighted sum of the backbone's terms."""
    return compute_weighted_sum(signals, weights) + NECK_WEIGHT * signals.get("neck", 0)


_combine_with_fit = functools.partial(_combine_signals, TERM_WEIGHTS | {"fit": FIT_WEIGHT})

DEFAULT_ESTIMATOR = create_default_estimator(ProbingBudget())
NO_PROBES_ESTIMATOR = Estimator(
    name="no_probes",
    measure=_measure_without_probing,
    combine=functools.partial(_combine_signals, TERM_WEIGHTS),
    version=VERSION,
)
