"""The setup of a search in a run directory, which `pn.search` and `pn.run` share."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import optuna
from optuna.samplers import BaseSampler

from optuna_probenas.data.source import DataSource
from optuna_probenas.estimators.probing.budget import ProbingBudget
from optuna_probenas.hardware.metrics import SCORE
from optuna_probenas.hardware.target import resolve_target
from optuna_probenas.models.space_loading import resolve_space
from optuna_probenas.optimization.calibration import (
    CalibrationBudget,
    calibrate_estimator,
    has_probing_budget,
)
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.evaluator import EvaluationJob, Evaluator, get_measurements
from optuna_probenas.optimization.front_export import validate_front_replaceable
from optuna_probenas.optimization.preload import WORKER_PRELOAD_MODULES
from optuna_probenas.optimization.recorder import attach_study
from optuna_probenas.optimization.resolution import resolve_for_study, resolve_search
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.optimization.runner import SearchRunner
from optuna_probenas.optimization.stem_choice import should_add_stem
from optuna_probenas.optimization.summary import format_input_shapes
from optuna_probenas.optimization.time_budget import TimeBudget
from optuna_probenas.optimization.warm_start import (
    PreviousRun,
    enqueue_previous_trials,
    load_previous_run,
)
from optuna_probenas.optimization.widening import needs_widening
from optuna_probenas.parallel.pool import WorkerPool
from optuna_probenas.samplers.factory import create_sampler
from optuna_probenas.samplers.names import SAMPLER_NAMES
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.previous_model import PreviousModel
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import write_dataset_name
from optuna_probenas.storage.study_record import has_study_record
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress
from optuna_probenas.utils.units import parse_seconds
from optuna_probenas.utils.validation import validate_choice, validate_integer

# The number of new trials if neither `trials` nor `time` is given.
DEFAULT_TRIAL_COUNT = 100

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SearchSession:
    """A validated search with its workers. Nothing is written until `open` is called.

    Attributes:
        config: The arguments, with the space, the target and the default of `trials` resolved.
        resolved: The settings that a new study gets.
        pool: The workers.
        trial_timeout: The time in seconds after which an evaluation fails.
        previous_run: The run to warm-start from, if any.
    """

    config: SearchConfig
    resolved: ResolvedSearch
    pool: WorkerPool
    trial_timeout: float
    previous_run: PreviousRun | None

    @classmethod
    def from_config(
        cls, config: SearchConfig, *, progress: ProgressCallback = ignore_progress
    ) -> SearchSession:
        """Validate all arguments, and read the inputs of the search.

        Raises:
            ProbeNASError: If an argument is invalid, or the front cannot be written later.
        """
        if config.trials is not None:
            validate_integer("trials", config.trials)
        if not isinstance(config.sampler, BaseSampler):
            validate_choice("sampler", config.sampler, SAMPLER_NAMES)
        trial_timeout = parse_seconds(config.trial_timeout)
        pool = config.worker_pool
        if pool is None:
            pool = WorkerPool(config.workers, preload_modules=WORKER_PRELOAD_MODULES)
        config = dataclasses.replace(
            config,
            target=resolve_target(config.target).with_input(config.input),
            space=resolve_space(config.space, config.donors),
        )
        previous_run = None
        if config.from_run is not None:
            previous_run = load_previous_run(config.from_run, config.run_directory)
        if config.trials is None and config.time is None:
            previous_count = 0 if previous_run is None else previous_run.results.trial_count
            config = dataclasses.replace(config, trials=DEFAULT_TRIAL_COUNT + previous_count)
        config = dataclasses.replace(
            config, adds_pretrained_stem=should_add_stem(config, previous_run)
        )
        resolved = resolve_search(config, progress=progress)
        validate_front_replaceable(config.run_directory.front_directory)
        return cls(
            config=config,
            resolved=resolved,
            pool=pool,
            trial_timeout=trial_timeout,
            previous_run=previous_run,
        )

    @property
    def run_directory(self) -> RunDirectory:
        """Where the search stores its study and its files."""
        return self.config.run_directory

    def with_data(self, data: DataSource, *, max_probe_images: int | None = None) -> SearchSession:
        """Return a session in which a new study draws its images from `data`.

        An existing study still looks for its own images in all of `config.data`.

        Args:
            data: The images that the search may read.
            max_probe_images: See `SearchConfig`.
        """
        config = dataclasses.replace(self.config, data=data, max_probe_images=max_probe_images)
        return dataclasses.replace(self, resolved=resolve_search(config))

    @contextlib.contextmanager
    def open(
        self,
        time_budget: TimeBudget,
        *,
        fit_probing_budget: bool = False,
        prioritize_score: bool = False,
        allow_widening: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> Iterator[SearchRunner]:
        """Create or resume the study, and yield its runner. The workers are closed on exit.

        Args:
            time_budget: Limits calibration and the preparation of the estimator.
            fit_probing_budget: Whether a new study fits its probing budget to `time_budget`.
            prioritize_score: Whether the sampler leans to the best scores. Successive halving
                needs many good candidates more than it needs the whole Pareto front.
            allow_widening: Whether a new study gets smaller values if the limits are tight.
            progress: Receives the progress of the estimator's preparation.

        Raises:
            CannotResumeError: If the existing study has other settings.
        """
        directory = self.run_directory
        is_calibrated = fit_probing_budget and has_probing_budget(self.resolved)
        with directory.open_study(self.resolved.directions) as (study, storage), self.pool:
            if has_study_record(study):
                resolved = resolve_for_study(self.config, study, self.resolved)
            else:
                resolved = self._select_space(allow_widening=allow_widening)
                # Another search may have stored its settings in the meantime.
                if is_calibrated and not has_study_record(study):
                    resolved = self._calibrate(resolved, time_budget)
            recorder = attach_study(
                study,
                resolved,
                deadline=time_budget.get_deadline(),
                acquire_lock=directory.acquire_lock,
                progress=progress,
            )
            if isinstance(self.config.data, str | os.PathLike):
                write_dataset_name(study, os.fspath(self.config.data))
            if self.previous_run is not None:
                self._warm_start(study, resolved, self.previous_run)
            if is_calibrated:
                examples, steps = ProbingBudget.from_settings(resolved.scorer.to_dict())
                logger.info("Probing budget: %d examples per task, %d steps.", examples, steps)
            yield SearchRunner(
                recorder,
                storage=storage,
                pool=self.pool,
                n_trials=self.config.trials,
                trial_timeout=self.trial_timeout,
                create_sampler=self._get_sampler_factory(time_budget, prioritize_score),
                acquire_lock=directory.acquire_lock,
            )

    def _select_space(self, *, allow_widening: bool) -> ResolvedSearch:
        """Widen the space of a new study if the previous run did, or if the limits require it."""
        if self.previous_run is not None:
            widened = self.resolved.with_widened_space()
            if widened.has_space(self.previous_run.results.record.space):
                return widened
        if allow_widening and needs_widening(self.resolved):
            widened = self.resolved.with_widened_space()
            logger.info("The limits are tight, so the search space is widened with smaller values.")
            logger.info(format_input_shapes(widened))
            return widened
        return self.resolved

    def _calibrate(self, resolved: ResolvedSearch, time_budget: TimeBudget) -> ResolvedSearch:
        """Fit the probing budget to the remaining time, using the workers."""
        policy = time_budget.policy
        deadline = time_budget.get_deadline().take_fraction(policy.max_calibration_fraction)
        # A worker takes as long to start as this process did. One that is canceled while it
        # starts would have to start twice.
        if time_budget.stopwatch.get_elapsed_seconds() > deadline.get_remaining_seconds():
            return resolved
        evaluator = Evaluator(resolved=resolved)

        def evaluate_jobs(
            jobs: Sequence[EvaluationJob], submit_deadline: Deadline
        ) -> list[TrialMeasurements | None]:
            outcomes = self.pool.run_jobs(
                evaluator,
                jobs,
                deadline=deadline,
                submit_deadline=submit_deadline,
                timeout=self.trial_timeout,
                on_message=evaluator.handle_request,
            )
            return [None if outcome is None else get_measurements(outcome) for outcome in outcomes]

        self.pool.start()
        budget = CalibrationBudget(
            stopwatch=Stopwatch.start(clock=time_budget.stopwatch.clock),
            seconds=time_budget.get_remaining_seconds(),
            n_trials=self.config.trials or 1,
            n_workers=self.pool.size,
            policy=policy,
        )
        return calibrate_estimator(resolved, budget, evaluate_jobs)

    def _warm_start(
        self, study: optuna.Study, resolved: ResolvedSearch, previous_run: PreviousRun
    ) -> None:
        """Enqueue the previous candidates, and copy the previous model for `train` to find."""
        models_directory = self.run_directory.models_directory
        with self.run_directory.acquire_lock():
            enqueue_previous_trials(study, resolved, previous_run.results)
            if previous_run.model is not None and PreviousModel.from_copy(models_directory) is None:
                previous_run.model.copy_to(models_directory)

    def _get_sampler_factory(
        self, time_budget: TimeBudget, prioritize_score: bool
    ) -> Callable[[int], BaseSampler]:
        """Return a function that creates the sampler from the number of its first trial."""
        n_trials = self.config.trials or round(time_budget.seconds)  # About one trial per second.
        objectives = self.resolved.objectives
        leaning = objectives.index(SCORE) if prioritize_score and SCORE in objectives else None
        return lambda first_trial_number: create_sampler(
            self.config.sampler,
            n_trials=n_trials,
            seed=self.resolved.seed,
            first_trial_number=first_trial_number,
            leaning=leaning,
        )
