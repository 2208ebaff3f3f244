"""Warm start: enqueues the candidates of a previous search, with the results that remain valid."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import optuna

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.constraints import compute_violations, list_violated, requires_p95
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.optimization.reuse import SCORE_KEYS, get_cost_keys, select_measurements
from optuna_probenas.runtime.timing import EARLY_STOP_RATIO, MIN_RUN_COUNT_FOR_P95
from optuna_probenas.schemas.study import StudyRecord
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.previous_model import PreviousModel
from optuna_probenas.storage.results import StudyResults, read_study_results
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trials import TrialResult, enqueue_warm_start_trial

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PreviousRun:
    """The run that `from_run` names.

    Attributes:
        results: Its trials.
        model: Its recommended bundle, if it has one.
    """

    results: StudyResults
    model: PreviousModel | None = None


def load_previous_run(
    from_run: str | os.PathLike[str] | optuna.Study, new_directory: RunDirectory
) -> PreviousRun:
    """Read a run directory or a study, to start the search in `new_directory` from it.

    Raises:
        ProbeNASError: If `from_run` holds no search, or is `new_directory` itself.
    """
    if isinstance(from_run, optuna.Study):
        return PreviousRun(results=read_study_results(from_run))
    directory = RunDirectory(Path(from_run).expanduser())
    if directory.path.resolve() == new_directory.path.resolve():
        raise ProbeNASError(
            f"A run cannot start from itself: from_run and out are both {str(directory.path)!r}."
            " Give the new run another directory."
        )
    with directory.translate_errors():
        results = read_study_results(directory.load_study())
    model = PreviousModel.from_recommended(directory.models_directory)
    return PreviousRun(results=results, model=model)


def enqueue_previous_trials(
    study: optuna.Study, resolved: ResolvedSearch, previous: StudyResults
) -> None:
    """Enqueue the previous candidates that are in the search space, and log how many there are.

    The previous Pareto front goes first, and candidates known to violate a limit go last.
    """
    dominated = sorted(previous.dominated, key=lambda trial: -trial.score)
    candidates = [*reversed(previous.front), *dominated, *previous.infeasible]
    selected = []
    for trial in candidates:
        params = resolved.space.migrate_params(trial.params)
        if not resolved.space.contains(params):
            continue
        reused = _select_valid_measurements(trial, previous.record, resolved)
        has_results = bool(reused.to_dict()) or trial.measurements.score is not None
        if has_results or not _violates_limits(trial.measurements, resolved):
            selected.append((params, reused))
    selected.sort(key=lambda entry: _violates_limits(entry[1], resolved))
    for params, reused in selected:
        enqueue_warm_start_trial(study, params, reused)

    latency_count = sum(1 for _, reused in selected if reused.latency_ms is not None)
    score_count = sum(1 for _, reused in selected if reused.score is not None)
    logger.info(
        f"Warm start: {len(selected):,} of {len(candidates):,} candidates of the previous run,"
        f" with {latency_count:,} latencies and {score_count:,} scores that are still valid."
    )


def _violates_limits(measurements: TrialMeasurements, resolved: ResolvedSearch) -> bool:
    return bool(list_violated(compute_violations(measurements.to_metrics(), resolved.limits)))


def _select_valid_measurements(
    trial: TrialResult, previous: StudyRecord, resolved: ResolvedSearch
) -> TrialMeasurements:
    """Return the results of `trial` that do not depend on a setting that has changed."""
    architecture = resolved.create_architecture(trial.params)
    if previous.format == 1 or architecture.to_dict() != trial.architecture.to_dict():
        return TrialMeasurements()
    current = resolved.record
    keys: list[str] = []
    has_same_costs = (
        previous.task.to_dict() == current.task.to_dict()
        and previous.target.to_dict() == current.target.to_dict()
    )
    if has_same_costs and _has_sufficient_benchmark(trial.measurements, resolved):
        keys += [*get_cost_keys(), "seconds"]
    has_same_score = (
        previous.estimator.to_dict() == current.estimator.to_dict()
        and previous.subset_digest == current.subset_digest
        and previous.space.weight_hashes == current.space.weight_hashes
    )
    if has_same_score:
        keys += SCORE_KEYS
    return select_measurements(trial.measurements, keys)


def _has_sufficient_benchmark(measurements: TrialMeasurements, resolved: ResolvedSearch) -> bool:
    """Return whether a previous benchmark is precise enough for the current limits.

    A benchmark stops early when it is far over the limit, and the limit may have changed.
    """
    if measurements.latency_ms is None:
        return False
    if measurements.latency_ms > EARLY_STOP_RATIO * resolved.latency_limit_ms:
        return True
    if requires_p95(resolved.objectives, resolved.limits):
        return measurements.latency_p95_ms is not None
    was_feasible = measurements.score is not None
    return was_feasible or (measurements.latency_runs or 0) >= MIN_RUN_COUNT_FOR_P95
