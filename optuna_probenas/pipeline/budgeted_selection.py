"""The selection of finalists in `run`, within the time that the search has left."""

from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
from optuna_probenas.pipeline.budgeted_search import SearchOutcome
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.crop_bank import prepare_crop_bank
from optuna_probenas.pipeline.recipe_rung import apply_stored_recipe, run_recipe_rung
from optuna_probenas.pipeline.selection import include_unpruned_model, load_architecture
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.successive_halving import run_successive_halving
from optuna_probenas.pipeline.time_limit import warn_if_late
from optuna_probenas.pipeline.time_model import TrainingTimeModel
from optuna_probenas.schemas.selection import FinalistSelection, RungResults
from optuna_probenas.storage.trials import TrialResult, count_complete_trials
from optuna_probenas.training.crops import MIN_CROP_EPOCHS
from optuna_probenas.utils.deadline import Deadline


def select_finalists_in_time(
    outcome: SearchOutcome,
    context: PipelineContext,
    *,
    benchmark: ParetoFrontBenchmark,
    deadline: Deadline,
    key: str,
    warns_if_late: bool,
) -> FinalistSelection:
    """Select the finalists that fit in the remaining time, by successive halving if planned.

    Args:
        outcome: The result of the search.
        context: Shared resources.
        benchmark: Remeasures the latencies of the best candidates.
        deadline: The time by which all bundles must be written.
        key: The result of `compute_selection_key`.
        warns_if_late: Whether to log a warning if even the shortest trainings will be late.
    """
    spec = outcome.spec
    time_model = outcome.time_model
    results = benchmark.remeasure_front(progress=context.progress)
    training_seconds = deadline.get_remaining_seconds() - outcome.halving_seconds
    trials = time_model.select_finalists(results, training_seconds)
    trainable = time_model.filter_trainable(results, training_seconds)
    rung_results: RungResults = {}
    if outcome.halving_seconds > 0 and trainable.front:
        halving_deadline = Deadline.after(outcome.halving_seconds, clock=context.clock)
        promoted = run_successive_halving(
            trainable, spec, context, benchmark=benchmark, deadline=halving_deadline
        )
        trials = include_unpruned_model(promoted.trials or trials, results)
        rung_results = promoted.rung_results
        run_recipe_rung(
            trials[0],
            spec,
            context,
            study=benchmark.study,
            deadline=deadline,
            sample_seconds=time_model.estimate_sample_seconds(trials[0]),
        )
    spec = apply_stored_recipe(spec, benchmark.study)
    uses_crops = _prepare_crops(trials[0], spec, context, time_model=time_model, deadline=deadline)
    trials = time_model.drop_undertrained(trials, deadline.get_remaining_seconds())
    trials = time_model.drop_late_finalists(trials, deadline.get_remaining_seconds())
    if warns_if_late and spec.options.time_limit is not None:
        warn_if_late(
            context.policy,
            time_model.estimate_shortest_seconds(trials),
            time_limit=spec.options.time_limit,
            deadline=deadline,
        )
    halving_inputs = (spec.options.finalist_count, count_complete_trials(benchmark.study))
    return FinalistSelection(
        key=key,
        trial_numbers=[trial.number for trial in trials],
        export_seconds=time_model.estimate_deployment_seconds(trials),
        uses_distillation=spec.sources.teacher is not None,
        uses_crops=uses_crops,
        rung_results=rung_results,
        halving_inputs=halving_inputs if spec.uses_halving else False,
    )


def _prepare_crops(
    winner: TrialResult,
    spec: TrainingSpec,
    context: PipelineContext,
    *,
    time_model: TrainingTimeModel,
    deadline: Deadline,
) -> bool:
    """Embed crops if `winner` will have the time to gain from them, and return whether it has."""
    if spec.get_crop_teacher(load_architecture(winner)) is None:
        return False
    teacher_seconds = context.policy.crop_teacher_fraction * (spec.options.time_limit or 0)
    epoch_seconds = spec.training_sample_count * time_model.estimate_sample_seconds(winner)
    if teacher_seconds + MIN_CROP_EPOCHS * epoch_seconds > deadline.get_remaining_seconds():
        return False
    return prepare_crop_bank(spec, context) is not None
