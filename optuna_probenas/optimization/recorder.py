"""The lifecycle of a trial, whether `Objective` or a worker evaluates it."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import optuna

from optuna_probenas.exceptions import CannotResumeError, ProbeNASError
from optuna_probenas.hardware.constraints import compute_violations, get_worst_value
from optuna_probenas.hardware.metrics import SCORE
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.pretrained.space import get_base_models
from optuna_probenas.optimization.evaluator import Evaluator
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.optimization.reuse import create_repeat
from optuna_probenas.samplers.filtered import FilteredSampler
from optuna_probenas.schemas.study import PretrainedSourcesRecord
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage import study_attributes
from optuna_probenas.storage.study_record import (
    store_or_validate_artifacts,
    store_or_validate_settings,
)
from optuna_probenas.storage.trials import (
    find_complete_trial,
    get_trial_metric,
    is_original_failure,
    read_measurements,
    write_trial_result,
)
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

# The constraint value of a failed candidate, which is worse than any violated limit.
FAILURE_VIOLATION = 1e6
# A study stops when this many candidates have failed and none has a score.
MAX_INITIAL_FAILURE_COUNT = 8

type LockFactory = Callable[[], contextlib.AbstractContextManager[object]]
type ObjectiveValues = float | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class TrialRecorder:
    """Suggests architectures and stores their results. `attach_study` creates it.

    Attributes:
        study: A study whose stored settings match those of the evaluator.
        evaluator: Evaluates the architectures of that study.
    """

    study: optuna.Study
    evaluator: Evaluator

    def suggest_architecture(self, trial: optuna.Trial) -> Architecture:
        """Draw the parameters of `trial`, and return their architecture."""
        resolved = self.evaluator.resolved
        lock: LockFactory = contextlib.nullcontext
        if isinstance(self.study.sampler, FilteredSampler):
            self.study.sampler.set_architecture_key(resolved.create_architecture)
            lock = compute_lock  # Fitting its surrogate model would disturb a benchmark.
        with lock():
            architecture = resolved.space.suggest(trial)
        return architecture.with_shape_policy(resolved.input_shape_policy)

    def find_repeat(self, architecture: Architecture) -> TrialMeasurements | None:
        """Return the results of a completed trial with the same architecture, if there is one."""
        trial = find_complete_trial(self.study, architecture.to_dict())
        if trial is None:
            return None
        return create_repeat(read_measurements(trial), trial.number)

    def record(
        self, trial: optuna.Trial, architecture: Architecture, measurements: TrialMeasurements
    ) -> ObjectiveValues:
        """Store the results on `trial`, and return its objective values.

        A candidate without a score gets the worst possible values and a violated constraint. Its
        trial still completes, because samplers learn nothing from a failed trial.

        Raises:
            ProbeNASError: If all candidates so far have failed.
        """
        resolved = self.evaluator.resolved
        # Two different machines can both find a study new and store their settings. The last
        # writer wins, and the other one stops here.
        store_or_validate_settings(self.study, resolved.record)
        violations = compute_violations(measurements.to_metrics(), resolved.limits)
        if measurements.failure is not None:
            self._raise_if_all_failed(measurements.failure)
            violations["failure"] = FAILURE_VIOLATION
        write_trial_result(
            trial,
            architecture=architecture.to_dict(),
            measurements=measurements,
            violations=violations,
        )
        values = tuple(_get_objective_value(measurements, name) for name in resolved.objectives)
        return values if len(values) > 1 else values[0]

    def _raise_if_all_failed(self, latest_failure: str) -> None:
        """Stop after many failures without a score, since the settings are then the cause."""
        trials = self.study.get_trials(deepcopy=False)
        failure_count = sum(1 for trial in trials if is_original_failure(trial))
        if failure_count < MAX_INITIAL_FAILURE_COUNT:
            return
        if all(get_trial_metric(trial, SCORE) is None for trial in trials):
            raise ProbeNASError(
                f"The first {failure_count} candidates all failed. {latest_failure}"
            )


def attach_study(
    study: optuna.Study,
    resolved: ResolvedSearch,
    *,
    deadline: Deadline | None = None,
    acquire_lock: LockFactory = contextlib.nullcontext,
    progress: ProgressCallback = ignore_progress,
) -> TrialRecorder:
    """Store or validate the settings of `study`, and prepare the estimator.

    Args:
        study: A new study, or one to resume.
        resolved: The settings of the search.
        deadline: Limits the estimator's preparation, such as training a supernet.
        acquire_lock: Excludes other processes while the attributes of `study` are written.
        progress: Receives the progress of the preparation.

    Raises:
        CannotResumeError: If `study` has other directions or settings.
    """
    if [direction.name.lower() for direction in study.directions] != resolved.directions:
        raise CannotResumeError(
            f"The objectives {list(resolved.objectives)} need a study with"
            f" directions={resolved.directions}. Pass directions=objective.directions."
        )
    with acquire_lock():
        store_or_validate_settings(study, resolved.record)
    # Preparation can take too long to hold the lock.
    artifact_digests = resolved.scorer.estimator.prepare(deadline or Deadline.never(), progress)
    with acquire_lock():
        store_or_validate_artifacts(study, artifact_digests)
        _write_study_attributes(study, resolved)
    evaluator = Evaluator(resolved=resolved, reference_ms=study_attributes.read_reference_ms(study))
    return TrialRecorder(study=study, evaluator=evaluator)


def _write_study_attributes(study: optuna.Study, resolved: ResolvedSearch) -> None:
    """Store what resuming, training and reporting need besides the settings."""
    if study.metric_names is None:
        with warnings.catch_warnings(action="ignore"):  # Optuna marks this as experimental.
            study.set_metric_names(list(resolved.objectives))
    if resolved.target.url is not None:
        study_attributes.mark_benchmarked_over_ssh(study)

    locations = {name: model.location for name, model in get_base_models(resolved.space).items()}
    if locations or resolved.teacher != DEFAULT_TEACHER:
        sources = PretrainedSourcesRecord(base_models=locations, teacher=resolved.teacher)
        study_attributes.write_pretrained_sources(study, sources)

    # The reference latency is written last, so it shows that the other two are there.
    if study_attributes.read_reference_ms(study) is None:
        subset = resolved.scorer.data.images
        estimator_hashes = resolved.scorer.estimator.get_used_image_hashes()
        study_attributes.write_search_subset(study, subset.to_record())
        study_attributes.write_used_image_hashes(
            study, [*subset.resized_pixel_hashes, *estimator_hashes]
        )
        study_attributes.write_reference_ms(study, resolved.target.connect().measure_baseline_ms())


def _get_objective_value(measurements: TrialMeasurements, name: str) -> float:
    value = measurements.get_metric(name)
    if measurements.score is None or value is None:
        return get_worst_value(name)
    return float(value)
