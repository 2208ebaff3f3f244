"""Typed access to the user attributes of trials.

The `read_` functions validate what they return. The `get_` and `is_` functions look up single
attributes without validation, so that a search can scan all trials before each new one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_probenas.hardware.constraints import list_violated
from optuna_probenas.hardware.metrics import SCORE
from optuna_probenas.schemas.architecture import ArchitectureRecord
from optuna_probenas.schemas.trial import AnchorPosition, TrialMeasurements

ANCHOR_KEY = "landmark"
ARCHITECTURE_KEY = "architecture"
INFEASIBLE_KEY = "infeasible"
SEED_KEY = "knapsack_solution"
WARM_START_KEY = "earlier"
_NON_NUMERIC_MEASUREMENT_KEYS = ("signals", "seconds", "failure")


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """An evaluated trial. Two results are equal if their numbers are.

    Attributes:
        number: The trial's number in its study.
        params: Optuna's parameters. The number of weights is `get_metric("params")`.
        constraints: The violation of each constraint when the trial finished, by name.
        architecture: The architecture that the parameters describe.
        measurements: Its score and cost metrics, or the reason why evaluation failed.
    """

    number: int
    params: Mapping[str, Any] = field(compare=False)
    constraints: Mapping[str, float] = field(compare=False)
    architecture: ArchitectureRecord = field(compare=False)
    measurements: TrialMeasurements = field(compare=False)

    @property
    def score(self) -> float:
        """The estimator's score, which every feasible trial has."""
        return self.require_metric(SCORE)

    @property
    def failure(self) -> str | None:
        """Why the evaluation failed, if it did."""
        return self.measurements.failure

    def get_metric(self, name: str) -> float | None:
        """Return the score or a cost metric, or None if it was not measured."""
        return self.measurements.get_metric(name)

    def require_metric(self, name: str) -> float:
        """Return the score or a cost metric.

        Raises:
            ProbeNASError: If it was not measured.
        """
        return self.measurements.require_metric(name)


def read_trial_result(trial: FrozenTrial) -> TrialResult:
    """Read a trial that has an architecture."""
    architecture = ArchitectureRecord.from_dict(
        trial.user_attrs[ARCHITECTURE_KEY], source=f"The architecture of trial {trial.number}"
    )
    return TrialResult(
        number=trial.number,
        params=trial.params,
        constraints=trial.constraints,
        architecture=architecture,
        measurements=read_measurements(trial),
    )


def read_trial_results(study: optuna.Study) -> list[TrialResult]:
    """Read every trial that has an architecture, with the latencies of its first benchmark."""
    trials = study.get_trials(deepcopy=False)
    return [read_trial_result(trial) for trial in trials if ARCHITECTURE_KEY in trial.user_attrs]


def read_unique_trial_results(study: optuna.Study) -> list[TrialResult]:
    """Read the first complete trial of each architecture."""
    first_trials: dict[str, FrozenTrial] = {}
    for trial in _get_complete_trials(study):
        if ARCHITECTURE_KEY in trial.user_attrs:
            first_trials.setdefault(repr(trial.user_attrs[ARCHITECTURE_KEY]), trial)
    return [read_trial_result(trial) for trial in first_trials.values()]


def read_measurements(trial: FrozenTrial) -> TrialMeasurements:
    """Read the results of a trial's evaluation. Any numeric attribute counts as a metric."""
    stored = {
        key: value
        for key, value in trial.user_attrs.items()
        if key in _NON_NUMERIC_MEASUREMENT_KEYS or isinstance(value, int | float | None)
    }
    return TrialMeasurements.from_dict(stored, source=f"Trial {trial.number}")


def write_trial_result(
    trial: optuna.Trial,
    *,
    architecture: Mapping[str, object],
    measurements: TrialMeasurements,
    violations: Mapping[str, float],
) -> None:
    """Store the results of an evaluation as attributes and constraints of a running trial.

    Args:
        trial: The trial.
        architecture: The output of `Architecture.to_dict`.
        measurements: The results.
        violations: The violation of each constraint, by name.
    """
    trial.set_user_attr(ARCHITECTURE_KEY, architecture)
    for key, value in measurements.to_dict().items():
        trial.set_user_attr(key, value)
    for name, violation in violations.items():
        trial.set_constraint(name, violation)
    if violated_names := list_violated(violations):
        # The dashboard's trial lists show attributes, but not constraints.
        trial.set_user_attr(INFEASIBLE_KEY, ", ".join(violated_names))


def enqueue_warm_start_trial(
    study: optuna.Study, params: Mapping[str, Any], measurements: TrialMeasurements
) -> None:
    """Enqueue a previous run's trial once, with those of its measurements that are still valid."""
    user_attrs = {WARM_START_KEY: measurements.to_dict()}
    study.enqueue_trial(dict(params), user_attrs, skip_if_exists=True)


def read_warm_start_measurements(trial: optuna.Trial | FrozenTrial) -> TrialMeasurements:
    """Read the measurements that a trial was enqueued with. Nothing is set if it had none."""
    stored = trial.user_attrs.get(WARM_START_KEY, {})
    return TrialMeasurements.from_dict(stored, source=f"Trial {trial.number}")


def count_complete_trials(study: optuna.Study) -> int:
    """Count the complete trials, including those that are infeasible or record a failure."""
    return len(_get_complete_trials(study))


def find_complete_trial(
    study: optuna.Study, architecture: Mapping[str, object]
) -> FrozenTrial | None:
    """Return the first complete trial with this output of `Architecture.to_dict`, if any."""
    for trial in _get_complete_trials(study):
        if trial.user_attrs.get(ARCHITECTURE_KEY) == architecture:
            return trial
    return None


def get_trial_metric(trial: FrozenTrial, name: str) -> float | None:
    """Return the score or a cost metric of a trial, or None if it was not measured."""
    return trial.user_attrs.get(name)


def get_anchor_position(trial: FrozenTrial) -> AnchorPosition | None:
    """Return which anchor configuration a trial is, if it is one."""
    stored = trial.user_attrs.get(ANCHOR_KEY)
    return None if stored is None else AnchorPosition(*stored)


def get_seed_index(trial: FrozenTrial) -> int | None:
    """Return which knapsack solution a trial is, if it is one."""
    return trial.user_attrs.get(SEED_KEY)


def is_infeasible(trial: FrozenTrial) -> bool:
    """Return whether a trial violated a constraint or failed its evaluation."""
    return INFEASIBLE_KEY in trial.user_attrs


def is_original_failure(trial: FrozenTrial) -> bool:
    """Return whether a trial's own evaluation failed, as opposed to one that it repeats."""
    return "failure" in trial.user_attrs and "repeat_of" not in trial.user_attrs


def _get_complete_trials(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
