"""The pipeline of `run`: search, successive halving, training and deployment in one time limit."""

import dataclasses
import functools
import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.hardware.target import Target, resolve_target
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
from optuna_probenas.optimization.front_export import export_run_front
from optuna_probenas.optimization.runner import SearchRunner
from optuna_probenas.optimization.session import SearchSession
from optuna_probenas.optimization.summary import format_input_shapes
from optuna_probenas.optimization.time_budget import TimeBudget
from optuna_probenas.pipeline.budget import compute_usable_seconds
from optuna_probenas.pipeline.budgeted_search import run_budgeted_search
from optuna_probenas.pipeline.budgeted_selection import select_finalists_in_time
from optuna_probenas.pipeline.cache_keys import compute_selection_key
from optuna_probenas.pipeline.context import (
    PipelineContext,
    lock_models_directory,
    open_pipeline_context,
    preserve_previous_model,
    validate_models_directory,
)
from optuna_probenas.pipeline.dataset_summary import describe_dataset
from optuna_probenas.pipeline.finalist_training import TrainingBudget, train_finalists
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.policy import DEFAULT_POLICY, BudgetPolicy
from optuna_probenas.pipeline.precision_selector import (
    PrecisionSelector,
    resolve_requested_precision,
)
from optuna_probenas.pipeline.recipe_rung import apply_stored_recipe
from optuna_probenas.pipeline.selection import include_previous_model
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import TrainingSpec, create_training_spec
from optuna_probenas.pipeline.speed_measurement import measure_time_model
from optuna_probenas.pipeline.successive_halving import (
    Finalists,
    drop_runners_up,
)
from optuna_probenas.pipeline.time_limit import TimeLimitCheck, check_time_limit
from optuna_probenas.pipeline.time_model import TrainingTimeModel
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import (
    read_aspect_ratio,
    read_finalist_selection,
    write_dataset_name,
    write_finalist_selection,
)
from optuna_probenas.storage.used_images import read_used_image_hashes
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PipelineResult:
    """The output of `run_pipeline`.

    Attributes:
        run_directory: The directory with the study, the Pareto front and the bundles.
        bundles: The bundle directories, with the recommended one first. It is empty if the search
            found no feasible trial.
    """

    run_directory: RunDirectory
    bundles: list[Path]


def run_pipeline(
    search_config: SearchConfig,
    options: TrainingOptions,
    *,
    policy: BudgetPolicy = DEFAULT_POLICY,
    progress: ProgressCallback = ignore_progress,
) -> PipelineResult:
    """Search, select finalists and train them. A second call with the same arguments resumes.

    Args:
        search_config: The arguments of the search. The time limit counts from its stopwatch.
        options: The options of the training, with the time limit of the whole call. The device
            and the seed of the search replace those in `options`.
        policy: Budget parameters.
        progress: Receives progress events.

    Raises:
        ProbeNASError: If an argument or the dataset is invalid. Nothing is written in that case.
    """
    stopwatch = search_config.stopwatch or Stopwatch.start()
    time_limit = options.time_limit or math.inf
    deadline = stopwatch.get_deadline(compute_usable_seconds(policy, time_limit))
    target = _apply_precision(search_config.target, options.precision)
    # The search and the training share one dataset object, so that its warnings are logged once.
    dataset = open_dataset(search_config.data, task=search_config.task)
    session = SearchSession.from_config(
        dataclasses.replace(search_config, data=dataset, target=target, adds_pretrained_stem=True),
        progress=progress,
    )
    models_directory = session.run_directory.models_directory
    validate_models_directory(models_directory)
    with session.pool:
        spec = _prepare_spec(session, dataset, options=options, progress=progress)
        logger.info("%s", describe_dataset(spec.splits, spec.task.descriptor))
        logger.info("%s", format_input_shapes(session.resolved))
        time_check = check_time_limit(session, spec, policy=policy, stopwatch=stopwatch)
        session = _restrict_search_images(
            session, dataset, spec, max_probe_images=time_check.max_probe_images
        )
        with (
            lock_models_directory(models_directory),
            session.open(
                TimeBudget(
                    stopwatch=stopwatch, seconds=time_limit, policy=search_config.budget_policy
                ),
                prioritize_score=spec.uses_halving,
                allow_widening=True,
                progress=progress,
            ) as runner,
        ):
            if isinstance(search_config.data, str | os.PathLike):
                write_dataset_name(runner.study, os.fspath(search_config.data))
            used_hashes = read_used_image_hashes(runner.study)
            if used_hashes != session.resolved.get_used_image_hashes():
                # A resumed study has its own search subset, which the test set must exclude.
                spec = create_training_spec(
                    dataset,
                    used_hashes,
                    options=spec.options,
                    sources=spec.sources,
                    previous_model=spec.previous_model,
                    progress=progress,
                )
            spec = preserve_previous_model(spec, models_directory)
            with open_pipeline_context(
                spec,
                models_directory,
                pool=session.pool,
                aspect_ratio=read_aspect_ratio(runner.study),
                policy=policy,
                progress=progress,
            ) as context:
                bundles = _run_stages(
                    session, runner, spec, context=context, deadline=deadline, time_check=time_check
                )
    return PipelineResult(run_directory=session.run_directory, bundles=bundles)


def _apply_precision(target: Target | None, precision: str | None) -> Target | None:
    """Make the search benchmark the data type that will be deployed."""
    if precision is None:
        return target
    target = resolve_target(target)
    return target.with_precision(resolve_requested_precision(target, precision))


def _prepare_spec(
    session: SearchSession,
    dataset: ImageDataset,
    *,
    options: TrainingOptions,
    progress: ProgressCallback,
) -> TrainingSpec:
    """Download the pretrained models, start the workers and split the dataset."""
    search = session.resolved
    sources = PretrainedSources.from_space(search.space, search.teacher, search.task)
    sources.download_weights()
    # The workers import PyTorch while this process reads the images.
    session.pool.start()
    spec = create_training_spec(
        dataset,
        UsedImageHashes(),
        options=dataclasses.replace(options, device=search.device, seed=search.seed),
        sources=sources,
        previous_model=None if session.previous_run is None else session.previous_run.model,
        models_directory=session.run_directory.models_directory,
        progress=progress,
    )
    spec.validate_input_kind(search.target.input)
    return spec


def _restrict_search_images(
    session: SearchSession,
    dataset: ImageDataset,
    spec: TrainingSpec,
    *,
    max_probe_images: int | None,
) -> SearchSession:
    """Draw the search subset again, without the test set and with at most `max_probe_images`."""
    if spec.splits.test_source not in dataset.eval_splits:
        dataset = dataset.with_test_split({sample.image for sample in spec.splits.test})
    elif max_probe_images is None:
        return session
    return session.with_data(dataset, max_probe_images=max_probe_images)


def _run_stages(
    session: SearchSession,
    runner: SearchRunner,
    spec: TrainingSpec,
    *,
    context: PipelineContext,
    deadline: Deadline,
    time_check: TimeLimitCheck,
) -> list[Path]:
    """Search and select finalists, unless the study stores a selection, then train them."""
    study = runner.study
    target = session.resolved.target
    key = compute_selection_key(spec, n_trials=runner.n_trials)
    time_model = None
    with ParetoFrontBenchmark(study, target=target) as benchmark:
        selection = read_finalist_selection(study)
        if selection is None or selection.key != key:
            outcome = run_budgeted_search(
                runner,
                spec,
                context,
                benchmark=benchmark,
                deadline=deadline,
                search_policy=session.config.budget_policy,
                trial_seconds=time_check.trial_seconds,
            )
            if outcome is None:
                return []
            time_model = outcome.time_model
            selection = select_finalists_in_time(
                outcome,
                context,
                benchmark=benchmark,
                deadline=deadline,
                key=key,
                warns_if_late=not time_check.is_overrun,
            )
            write_finalist_selection(study, selection)
        export_run_front(session.run_directory, benchmark, progress=context.progress)

    results = read_study_results(study)
    finalists = Finalists(
        trials=results.get_trials(selection.trial_numbers),
        rung_results=selection.rung_results,
        uses_distillation=selection.uses_distillation,
        uses_crops=selection.uses_crops,
    )
    finalists = drop_runners_up(finalists, results, spec.options)

    @functools.cache
    def load_time_model() -> TrainingTimeModel:
        """Return the search's time model, or measure one if this command resumes a training."""
        timeout = context.policy.min_speed_test_seconds
        return time_model or measure_time_model(results, spec, context, timeout=timeout)

    bundles = train_finalists(
        dataclasses.replace(
            finalists, trials=include_previous_model(finalists.trials, results, spec)
        ),
        apply_stored_recipe(spec, study),
        context,
        results=results,
        selector=PrecisionSelector.from_study(
            study, target=target, precision=spec.options.precision
        ),
        budget=TrainingBudget(
            deadline=deadline.shift(-selection.export_seconds),
            estimate_job=lambda trial: load_time_model().estimate_job(trial),
            is_spent=selection.is_trained,
        ),
    )
    if not selection.is_trained:
        write_finalist_selection(study, selection.replace(is_trained=True))
    return bundles
