"""The search of `run`, which gets the time that successive halving and training do not need."""

from dataclasses import dataclass

from optuna_probenas.optimization.budget_policy import SearchBudgetPolicy
from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
from optuna_probenas.optimization.runner import SearchRunner, track_trials
from optuna_probenas.optimization.time_budget import TimeBudget
from optuna_probenas.pipeline.budget import plan_budget, plan_search
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.speed_measurement import measure_time_model
from optuna_probenas.pipeline.teacher_embeddings import prepare_teacher_embeddings
from optuna_probenas.pipeline.time_model import TrainingTimeModel
from optuna_probenas.storage.study_attributes import write_stopped_by_time
from optuna_probenas.utils.deadline import Deadline, Stopwatch


@dataclass(frozen=True, kw_only=True)
class SearchOutcome:
    """What the search passes on to the selection of finalists.

    Attributes:
        spec: Specification of the training. It has no teacher if that was too slow.
        time_model: The last measurement of the training speed.
        halving_seconds: Time reserved for successive halving, or 0 to skip it.
    """

    spec: TrainingSpec
    time_model: TrainingTimeModel
    halving_seconds: float


def run_budgeted_search(
    runner: SearchRunner,
    spec: TrainingSpec,
    context: PipelineContext,
    *,
    benchmark: ParetoFrontBenchmark,
    deadline: Deadline,
    search_policy: SearchBudgetPolicy,
    trial_seconds: float = 0.0,
) -> SearchOutcome | None:
    """Search in phases, and measure the training speed and plan again after each one.

    Args:
        runner: Runs the trials.
        spec: Specification of the training.
        context: Shared resources.
        benchmark: Remeasures the latencies of the Pareto front.
        deadline: The time by which all bundles must be written.
        search_policy: Budget parameters within one phase.
        trial_seconds: Forecast duration of one trial.

    Returns:
        The outcome, or None if the search ended without a feasible trial.
    """
    stopwatch = Stopwatch.start(clock=context.clock)
    search_plan = plan_search(
        context.policy,
        deadline.get_remaining_seconds(),
        n_images=spec.training_sample_count,
        uses_halving=spec.uses_halving,
        trial_seconds=trial_seconds,
    )
    phase_seconds = search_plan.initial_seconds
    teacher_seconds = context.policy.teacher_fraction * (spec.options.time_limit or 0)
    with track_trials(runner, context.progress) as on_progress:
        while True:
            time_budget = TimeBudget(
                stopwatch=stopwatch,
                seconds=search_plan.max_seconds,
                submit_deadline=Deadline.after(phase_seconds, clock=context.clock),
                min_scored_count=context.policy.min_scored_trial_count,
                extended_deadline=stopwatch.get_deadline(search_plan.extended_seconds),
                fills_time=False,
                policy=search_policy,
            )
            has_all_trials = runner.run(time_budget, on_progress)
            write_stopped_by_time(runner.study, is_stopped=not has_all_trials)
            is_past_cutoff = stopwatch.get_elapsed_seconds() > search_plan.cutoff_seconds
            is_last_phase = has_all_trials or is_past_cutoff
            results = benchmark.remeasure_front(progress=context.progress)
            if not results.front:
                if is_last_phase:
                    return None
                phase_seconds = search_plan.increment_seconds
                continue

            time_model = measure_time_model(
                results, spec, context, timeout=search_plan.speed_test_seconds
            )
            # The teacher runs before the plan is made, so that its time is accounted for. It does
            # not run if no candidate would have time for its minimum training after it.
            training_seconds = deadline.get_remaining_seconds() - teacher_seconds
            trainable = time_model.filter_trainable(results, training_seconds)
            if not trainable.front or prepare_teacher_embeddings(spec, context) is None:
                spec = spec.disable_distillation()
            teacher_seconds = 0.0  # A later phase finds the embeddings in the cache.
            remaining_seconds = deadline.get_remaining_seconds()
            plan = plan_budget(
                context.policy,
                remaining_seconds,
                time_model.estimate_workload(results, remaining_seconds),
                total_seconds=search_plan.total_seconds,
            )
            if is_last_phase or plan.search_seconds == 0:
                return SearchOutcome(
                    spec=spec, time_model=time_model, halving_seconds=plan.halving_seconds
                )
            phase_seconds = plan.search_seconds
