"""Selection of the measurements that another trial can reuse."""

from collections.abc import Iterable

from optuna_probenas.hardware.metrics import COST_METRICS
from optuna_probenas.schemas.precision import WEIGHTS_ONLY_KEY
from optuna_probenas.schemas.trial import TrialMeasurements

SCORE_KEYS = ("score", "signals")


def get_cost_keys() -> tuple[str, ...]:
    """Return the stored keys of the cost metrics, and of the details of their benchmark."""
    return (*COST_METRICS, "latency_runs", "latency_drift", WEIGHTS_ONLY_KEY)


def select_measurements(measurements: TrialMeasurements, keys: Iterable[str]) -> TrialMeasurements:
    """Return a record with those of the stored `keys` that `measurements` has."""
    stored = measurements.to_dict()
    return TrialMeasurements.from_dict({key: stored[key] for key in keys if key in stored})


def create_repeat(measurements: TrialMeasurements, trial_number: int) -> TrialMeasurements:
    """Return the results for a trial that repeats the architecture of trial `trial_number`."""
    reused = select_measurements(measurements, (*get_cost_keys(), *SCORE_KEYS, "failure"))
    return reused.replace(repeat_of=trial_number)
