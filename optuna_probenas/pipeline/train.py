"""The pipeline of `train`: select and train the finalists of an existing study."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import optuna

from optuna_probenas.data.source import DataSource
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.constraints import validate_limits
from optuna_probenas.hardware.target import Target, resolve_target
from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
from optuna_probenas.parallel.pool import WorkerPool
from optuna_probenas.pipeline.context import (
    PipelineContext,
    lock_models_directory,
    open_pipeline_context,
    preserve_previous_model,
    validate_models_directory,
)
from optuna_probenas.pipeline.dataset_summary import describe_dataset
from optuna_probenas.pipeline.finalist_training import TrainingBudget, train_finalists
from optuna_probenas.pipeline.options import SPREAD_RULE, TrainingOptions
from optuna_probenas.pipeline.policy import DEFAULT_POLICY, BudgetPolicy
from optuna_probenas.pipeline.precision_selector import PrecisionSelector
from optuna_probenas.pipeline.recipe_rung import apply_stored_recipe, run_recipe_rung
from optuna_probenas.pipeline.selection import (
    include_previous_model,
    include_unpruned_model,
    load_architecture,
    read_requested_trials,
    select_finalists,
)
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import TrainingSpec, create_training_spec
from optuna_probenas.pipeline.successive_halving import (
    Finalists,
    drop_runners_up,
    run_successive_halving,
)
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.study_attributes import read_aspect_ratio, read_finalist_selection
from optuna_probenas.storage.study_record import read_study_record
from optuna_probenas.storage.trials import count_complete_trials
from optuna_probenas.storage.used_images import read_used_image_hashes
from optuna_probenas.tasks.registry import restore_task
from optuna_probenas.training.teacher import resolve_teacher_location
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER, TeacherChoice
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.devices import resolve_device
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

WORKER_PRELOAD_MODULES = ("optuna_probenas.pipeline.worker",)

logger = logging.getLogger(__name__)


def train_study(
    study: optuna.Study,
    data: DataSource,
    models_directory: Path,
    *,
    options: TrainingOptions,
    trial_numbers: int | Iterable[int] = (),
    limits: Mapping[str, float] | None = None,
    teacher: TeacherChoice = DEFAULT_TEACHER,
    target: Target | None = None,
    input_kind: str | None = None,
    n_workers: int | None = None,
    policy: BudgetPolicy = DEFAULT_POLICY,
    progress: ProgressCallback = ignore_progress,
) -> list[Path]:
    """Train the finalists of `study`. A second call with the same arguments resumes.

    Args:
        study: A study of an `Objective`.
        data: A dataset that is labeled for the study's task.
        models_directory: Output directory, which gets one bundle per finalist.
        options: The options of the training.
        trial_numbers: The trials to train. If it is empty, the selection rule chooses them.
        limits: Constraints that replace the search's constraints on the same metrics.
        teacher: The teacher for distillation. The default is that of the search.
        target: Where to benchmark. With None, this machine if the search was benchmarked here.
        input_kind: Input of the deployed models. With None, that of `target` or of the search.
        n_workers: Number of models trained in parallel, or None for the default.
        policy: Budget parameters.
        progress: Receives progress events.

    Returns:
        The bundle directories, with the recommended one first.

    Raises:
        ProbeNASError: If an argument or the dataset is invalid. Nothing is written in that case.
    """
    options = dataclasses.replace(options, device=resolve_device(options.device))
    pool = WorkerPool(n_workers, preload_modules=WORKER_PRELOAD_MODULES)
    finalists = Finalists(trials=read_requested_trials(study, trial_numbers))
    if finalists.trials:
        options = dataclasses.replace(options, front_size=options.front_size or 1)
    limits = validate_limits(limits)
    _validate_architectures(study, finalists, options=options, limits=limits)
    validate_models_directory(models_directory)
    selector = PrecisionSelector.from_study(
        study,
        target=None if target is None else resolve_target(target),
        precision=options.precision,
        limits=limits,
        input_kind=input_kind,
    )
    sources = PretrainedSources.from_study(study, resolve_teacher_location(teacher))
    sources.download_weights()
    spec = create_training_spec(
        restore_task(read_study_record(study).task.to_dict()).open_dataset(data),
        read_used_image_hashes(study),
        options=options,
        sources=sources,
        models_directory=models_directory,
        progress=progress,
    )
    spec.validate_input_kind(selector.target_record.input_kind)
    logger.info("%s", describe_dataset(spec.splits, spec.task.descriptor))

    with lock_models_directory(models_directory), pool:
        spec = preserve_previous_model(spec, models_directory)
        with open_pipeline_context(
            spec,
            models_directory,
            pool=pool,
            aspect_ratio=read_aspect_ratio(study),
            policy=policy,
            progress=progress,
        ) as context:
            if not finalists.trials:
                with ParetoFrontBenchmark(
                    study, target=selector.target, limits=limits
                ) as benchmark:
                    finalists = _select_finalists(benchmark, spec, context)
            return train_finalists(
                finalists,
                apply_stored_recipe(spec, study),
                context,
                results=read_study_results(study, limits),
                selector=selector,
                budget=TrainingBudget(),
            )


def _validate_architectures(
    study: optuna.Study,
    requested: Finalists,
    *,
    options: TrainingOptions,
    limits: Mapping[str, float],
) -> None:
    """Fail before any work if no trial is feasible, or an architecture's class is not loaded."""
    trials = requested.trials
    if not trials:
        rule = options.selection_rule or SPREAD_RULE
        trials = select_finalists(read_study_results(study, limits), rule, options.finalist_count)
    for trial in trials:
        load_architecture(trial)


def _select_finalists(
    benchmark: ParetoFrontBenchmark, spec: TrainingSpec, context: PipelineContext
) -> Finalists:
    """Apply the selection rule, and add the trial that the previous model initializes."""
    finalists = _apply_selection_rule(benchmark, spec, context)
    results = benchmark.remeasure_front(progress=context.progress)
    finalists = drop_runners_up(finalists, results, spec.options)
    trials = include_previous_model(finalists.trials, results, spec)
    return dataclasses.replace(finalists, trials=trials)


def _apply_selection_rule(
    benchmark: ParetoFrontBenchmark, spec: TrainingSpec, context: PipelineContext
) -> Finalists:
    results = benchmark.remeasure_front(progress=context.progress)
    n_finalists = spec.options.finalist_count
    if spec.uses_halving:
        # The selection of `run` stays valid until the search continues or the limits change.
        stored = read_finalist_selection(benchmark.study)
        inputs = (n_finalists, count_complete_trials(benchmark.study))
        if stored is not None and stored.halving_inputs == inputs and not benchmark.limits:
            trials = results.get_trials(stored.trial_numbers)
            return Finalists(trials=trials, rung_results=stored.rung_results)
        if len(results.feasible) > n_finalists + 1:
            finalists = run_successive_halving(
                results, spec, context, benchmark=benchmark, deadline=Deadline.never()
            )
            if not finalists.trials:
                raise ProbeNASError("No candidate of successive halving could be trained.")
            run_recipe_rung(
                finalists.trials[0], spec, context, study=benchmark.study, deadline=Deadline.never()
            )
            return finalists
    trials = select_finalists(results, spec.selection_rule, n_finalists)
    return Finalists(trials=include_unpruned_model(trials, results))
