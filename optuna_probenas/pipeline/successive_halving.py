"""Selection of finalists by successive halving, with two rungs."""

import dataclasses
import functools
from dataclasses import dataclass

import optuna

from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
from optuna_probenas.pipeline.budget import estimate_max_candidates
from optuna_probenas.pipeline.cache_keys import compute_halving_key
from optuna_probenas.pipeline.candidates import (
    select_candidates,
    select_near_limit_trials,
    select_promoted_trials,
)
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.rungs import Rung, run_rung
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.schemas.selection import RungResult, RungResults, SuccessiveHalvingRecord
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.study_attributes import (
    read_successive_halving,
    write_successive_halving,
)
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.utils.deadline import Deadline, Stopwatch

# Releases up to 0.6 repeated the top-ranked job of the second rung without distillation, and stored
# its outcome under the trial number with this suffix.
CONTROL_JOB_SUFFIX = " alone"
# Their finalists were trained without distillation if that reduced the loss below this ratio.
HARMFUL_DISTILLATION_LOSS_RATIO = 0.9
# A runner-up whose loss in the last rung exceeds the winner's by this factor will not overtake it.
MAX_RUNNER_UP_LOSS_RATIO = 1.15


@dataclass(frozen=True, kw_only=True)
class Finalists:
    """The trials to train.

    Attributes:
        trials: The trials, with the top-ranked one first.
        optional_trials: Further finalists, which are trained only if the front leaves them time.
        rung_results: Outcomes of the last rung of successive halving. Empty if it was not used.
        uses_distillation: False if the teacher was too slow when the trials were selected.
        uses_crops: False if there was no time for the second teacher then.
    """

    trials: list[TrialResult]
    optional_trials: list[TrialResult] = dataclasses.field(default_factory=list)
    rung_results: RungResults = dataclasses.field(default_factory=dict)
    uses_distillation: bool = True
    uses_crops: bool = True


def run_successive_halving(
    results: StudyResults,
    spec: TrainingSpec,
    context: PipelineContext,
    *,
    benchmark: ParetoFrontBenchmark,
    deadline: Deadline,
) -> Finalists:
    """Train many candidates briefly, then the best of them for longer.

    Every job restarts from the initial weights. Its outcome is stored in the study, so that an
    interrupted selection resumes.

    Args:
        results: The trials to choose from.
        spec: Specification of the training.
        context: Shared resources.
        benchmark: Remeasures the latencies of the best candidates.
        deadline: If it is finite, it determines the number of candidates.

    Returns:
        The finalists. There are none if every job failed.
    """
    policy = context.policy
    n_finalists = spec.options.finalist_count
    promote_trials = functools.partial(
        select_promoted_trials,
        cost_metric=results.cost_metric,
        near_limit_trials=select_near_limit_trials(results),
    )

    first_rung = _plan_first_rung(results, spec, context, deadline=deadline)
    stopwatch = Stopwatch.start(clock=context.clock)
    outcomes = _resume_rung(first_rung, spec, context, study=benchmark.study)
    mean_job_seconds = stopwatch.get_elapsed_seconds() / max(1, len(outcomes))

    n_promoted = max(n_finalists + 1, round(policy.promotion_fraction * len(outcomes)))
    # A trial that satisfied a latency limit only by noise could win, and then not be deployable.
    best_trials = promote_trials(first_rung.candidates, outcomes, n_trials=2 * n_promoted)
    infeasible = benchmark.remeasure_front(best_trials, progress=context.progress).infeasible
    candidates = [trial for trial in first_rung.candidates if trial not in infeasible]
    candidates = promote_trials(candidates, outcomes, n_trials=n_promoted)

    # A second rung whose jobs are not much longer would only repeat the first.
    min_job_seconds = spec.task.resource_profile.min_second_rung_time_ratio * mean_job_seconds
    if deadline.get_remaining_seconds() < min_job_seconds * len(candidates):
        outcomes = {str(trial.number): outcomes[str(trial.number)] for trial in candidates}
    else:
        second_rung = Rung(
            index=1, candidates=candidates, n_slots=len(candidates), deadline=deadline
        )
        outcomes = _resume_rung(second_rung, spec, context, study=benchmark.study)
    trials = promote_trials(candidates, outcomes, n_trials=n_finalists)
    return Finalists(trials=trials, rung_results=outcomes)


def drop_runners_up(
    finalists: Finalists, results: StudyResults, options: TrainingOptions
) -> Finalists:
    """Keep the first finalist, so that the front gets the others' time, unless `options` wants all.

    Two remain as optional trials: a close runner-up that uses a limit which the first one does not,
    and an unpruned base model that successive halving has not compared with the first one.
    """
    if options.trains_runners_up:
        return finalists
    winner, *runners_up = finalists.trials
    losses = {
        trial: outcome.loss
        for trial in finalists.trials
        if isinstance(outcome := finalists.rung_results.get(str(trial.number)), RungResult)
    }
    near_limit_trials = select_near_limit_trials(results)
    optional_trials = [
        trial for trial in runners_up if trial.architecture.is_unpruned and not losses
    ]
    if winner in losses and winner not in near_limit_trials:
        max_loss = MAX_RUNNER_UP_LOSS_RATIO * losses[winner]
        close_trials = [trial for trial in losses if losses[trial] <= max_loss]
        optional_trials = [trial for trial in close_trials if trial in near_limit_trials][:1]
    return dataclasses.replace(finalists, trials=[winner], optional_trials=optional_trials)


def is_distillation_harmful(outcomes: RungResults) -> bool:
    """Return whether a stored control job reached a clearly lower loss without distillation.

    The bundles of such a study were trained without a teacher, and must remain up to date.
    """
    for name, outcome in outcomes.items():
        control = outcomes.get(name + CONTROL_JOB_SUFFIX)
        if isinstance(outcome, RungResult) and isinstance(control, RungResult):
            return control.loss < HARMFUL_DISTILLATION_LOSS_RATIO * outcome.loss
    return False


def _plan_first_rung(
    results: StudyResults, spec: TrainingSpec, context: PipelineContext, *, deadline: Deadline
) -> Rung:
    """Select the candidates, and the number of them that get a guaranteed time slot."""
    policy = context.policy
    count = policy.max_candidate_count if deadline.is_finite else policy.default_candidate_count
    candidates = select_candidates(results, count)
    max_candidates = estimate_max_candidates(
        policy,
        deadline.get_remaining_seconds(),
        n_workers=context.pool.size,
        min_job_seconds=spec.task.resource_profile.min_rung_job_seconds,
    )
    return Rung(
        index=0,
        candidates=candidates,
        n_slots=max(1, int(min(policy.default_candidate_count, max_candidates))),
        deadline=deadline.take_fraction(policy.first_rung_fraction),
    )


def _resume_rung(
    rung: Rung, spec: TrainingSpec, context: PipelineContext, *, study: optuna.Study
) -> RungResults:
    """Run the candidates that have no stored outcome, and return the outcomes of all."""
    key = compute_halving_key(spec)
    record = read_successive_halving(study)
    if record is not None and record.key == key:
        rungs = [dict(outcomes) for outcomes in record.rungs]
    else:
        rungs = [{} for _ in context.policy.rung_epoch_fractions]
    outcomes = rungs[rung.index]
    pending = [trial for trial in rung.candidates if str(trial.number) not in outcomes]
    for trial, outcome in run_rung(dataclasses.replace(rung, candidates=pending), spec, context):
        outcomes[str(trial.number)] = outcome
        write_successive_halving(study, SuccessiveHalvingRecord(key=key, rungs=rungs))
    names = [str(trial.number) for trial in rung.candidates]
    if names:
        names.append(names[0] + CONTROL_JOB_SUFFIX)
    return {name: outcomes[name] for name in names if name in outcomes}
