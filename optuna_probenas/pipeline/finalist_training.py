"""The last stage of the pipeline: train the finalists and the front, and rank their bundles."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from optuna_probenas.evaluation.comparison import compare_with_previous_model
from optuna_probenas.evaluation.thumbnails import update_stored_thumbnails
from optuna_probenas.exceptions import ProbeNASError, UnsupportedNetworkError
from optuna_probenas.optimization.front_export import update_front_predictions
from optuna_probenas.parallel.outcome import Failure, Outcome
from optuna_probenas.pipeline.bundle_builder import BundleBuilder
from optuna_probenas.pipeline.bundle_plan import BundlePlan
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.front_selection import FrontState, select_front_trial
from optuna_probenas.pipeline.job_budget import JobEstimate
from optuna_probenas.pipeline.jobs import TrainingResult
from optuna_probenas.pipeline.precision_selector import PrecisionSelector
from optuna_probenas.pipeline.ranking import rank_models
from optuna_probenas.pipeline.scheduler import JobRequest, TrainingScheduler
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.successive_halving import Finalists
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.selection import FinalistIndex
from optuna_probenas.storage.bundles import describe_undertraining, get_bundle_directory
from optuna_probenas.storage.finalists import write_finalist_index
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trained_front import (
    TrainedModels,
    read_comparable_models,
    write_trained_front,
)
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.utils.deadline import Deadline

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingBudget:
    """The time that a training has. The defaults are those of a training without a limit.

    Attributes:
        deadline: The time by which all training must end. Export and evaluation follow it.
        estimate_job: Predicts the durations of a trial's job. It is called only if there is one.
        is_spent: Whether a previous command has finished within this budget. The front is then
            extended only if a finalist must be trained again.
    """

    deadline: Deadline = dataclasses.field(default_factory=Deadline.never)
    estimate_job: Callable[[TrialResult], JobEstimate] = lambda _: JobEstimate(training_seconds=1)
    is_spent: bool = False


def train_finalists(
    finalists: Finalists,
    spec: TrainingSpec,
    context: PipelineContext,
    *,
    results: StudyResults,
    selector: PrecisionSelector,
    budget: TrainingBudget,
) -> list[Path]:
    """Create the bundles of the finalists and of the front, unless they are already up to date.

    Args:
        finalists: The trials that compete for the recommendation.
        spec: Specification of the training.
        context: Shared resources.
        results: Results of the search, from which the front's other models are selected.
        selector: Selects the data type of each bundle.
        budget: The available time.

    Returns:
        The bundle directories, with the recommended one first.

    Raises:
        ProbeNASError: If every model fails.
    """
    models_directory = context.models_directory
    training = _Training(
        finalists,
        BundleBuilder(finalists, spec, context, selector=selector),
        context,
        results=results,
        budget=budget,
        front_size=spec.options.front_model_count,
    )
    training.train_models()
    bundles = training.write_indexes()
    update_front_predictions(models_directory, results)
    update_stored_thumbnails(models_directory, bundles[0], spec.splits)
    if spec.previous_model is not None:
        comparison = compare_with_previous_model(
            bundles[0], spec.previous_model, spec.splits, progress=context.progress
        )
        training.write_indexes(comparison)
    return bundles


class _Training:
    """The state of one call of `train_finalists`."""

    def __init__(
        self,
        finalists: Finalists,
        builder: BundleBuilder,
        context: PipelineContext,
        *,
        results: StudyResults,
        budget: TrainingBudget,
        front_size: int,
    ) -> None:
        self._finalists = finalists
        self._builder = builder
        self._models_directory = context.models_directory
        self._results = results
        self._budget = budget
        self._front_size = front_size
        self._scheduler = TrainingScheduler(context, budget.deadline)
        self._top_trial = finalists.trials[0]
        self._finalist_numbers = {
            trial.number for trial in (*finalists.trials, *finalists.optional_trials)
        }
        # A trial is attempted from the moment it is selected, and pending until its job has ended.
        self._attempted: list[TrialResult] = []
        self._pending: dict[TrialResult, BundlePlan] = {}
        self._models: dict[int, ModelMetadata] = {}
        self._plans_by_request: dict[JobRequest, BundlePlan] = {}

    def train_models(self) -> None:
        """Train the models, and replace each one that turns out dominated while time remains."""
        for trial in self._finalists.trials:
            self._add_plan(self._builder.plan_bundle(trial))
        if self._front_size > 1:
            self._add_finished_bundles()
        if self._pending or not self._budget.is_spent:
            self._extend_front()
            for trial in self._finalists.optional_trials:
                if trial not in self._attempted and self._has_time_for(trial):
                    self._add_plan(self._builder.plan_bundle(trial))
        front_trials = [trial for trial in self._pending if self._is_front_trial(trial)]
        if front_trials:
            self._scheduler.reserve = self._budget.estimate_job(
                min(front_trials, key=self._get_cost)
            )
        self._schedule_pending_plans()

        for request, outcome in self._scheduler.run_jobs():
            self._finish_job(self._plans_by_request[request], outcome)
            attempt_count = len(self._attempted)
            self._extend_front()
            if len(self._attempted) > attempt_count:
                self._scheduler.reserve = None
            self._schedule_pending_plans()

    def write_indexes(self, comparison: str | None = None) -> list[Path]:
        """Rank the models, write `finalists.json` and the front, and return the ranked bundles."""
        if not self._models:
            raise ProbeNASError("No finalist could be trained.")
        trained = self._rank_models()
        numbers = [model.trial_number for model in trained.finalists]
        index = FinalistIndex(trial_numbers=numbers, previous_model_comparison=comparison)
        write_finalist_index(self._models_directory, index)
        previous = read_comparable_models(self._models_directory, trained.finalists, self._results)
        is_time_limited = self._budget.deadline.is_finite and (
            self._select_front_trial() is not None
            or any(map(describe_undertraining, trained.finalists))
        )
        trained = dataclasses.replace(trained, previous=previous, is_time_limited=is_time_limited)
        write_trained_front(self._models_directory, trained)
        return [get_bundle_directory(self._models_directory, number) for number in numbers]

    def _add_plan(self, plan: BundlePlan) -> None:
        self._attempted.append(plan.trial)
        if plan.finished_metadata is None:
            self._pending[plan.trial] = plan
        else:
            self._models[plan.trial.number] = plan.finished_metadata

    def _add_finished_bundles(self) -> None:
        """Add the up-to-date bundles of previous commands, which the front need not replace."""
        for trial in self._results.feasible:
            bundle = get_bundle_directory(self._models_directory, trial.number)
            if trial not in self._attempted and bundle.exists():
                plan = self._builder.plan_bundle(trial)
                if plan.finished_metadata is not None:
                    self._add_plan(plan)

    def _extend_front(self) -> None:
        """Add trials until the front is expected to be complete, or no time remains for another."""
        max_cost = math.inf
        while (trial := self._select_front_trial(max_cost)) is not None:
            if self._has_time_for(trial):
                self._add_plan(self._builder.plan_bundle(trial))
            else:
                max_cost = self._get_cost(trial)

    def _select_front_trial(self, max_cost: float = math.inf) -> TrialResult | None:
        """Select the next trial for the front, among those that cost less than `max_cost`."""
        front_numbers = {model.trial_number for model in self._rank_models().compute_front()}
        # The other finalists cost about as much as the first, and will probably be dominated.
        front_numbers.update(
            trial.number
            for trial in self._pending
            if trial == self._top_trial or self._is_front_trial(trial)
        )
        costs = {trial.number: self._get_cost(trial) for trial in self._attempted}
        state = FrontState(
            top_cost=costs[self._top_trial.number],
            member_costs=[costs[number] for number in front_numbers],
            attempted_costs=costs,
        )
        results = self._results.filter_feasible(lambda trial: self._get_cost(trial) < max_cost)
        return select_front_trial(results, state, front_size=self._front_size)

    def _has_time_for(self, trial: TrialResult) -> bool:
        trials = [plan.trial for plan in self._list_unscheduled_plans()]
        return self._scheduler.has_time_for(list(map(self._budget.estimate_job, [*trials, trial])))

    def _list_unscheduled_plans(self) -> list[BundlePlan]:
        """List the first finalist, then by increasing cost, so unused time goes to large models."""
        scheduled = {plan.trial for plan in self._plans_by_request.values()}
        trials = [trial for trial in self._pending if trial not in scheduled]
        trials.sort(key=lambda trial: (trial != self._top_trial, self._get_cost(trial)))
        return [self._pending[trial] for trial in trials]

    def _schedule_pending_plans(self) -> None:
        plans = self._list_unscheduled_plans()
        for plan in plans:
            request = JobRequest(
                prepare=functools.partial(self._builder.prepare_job, plan, job_count=len(plans)),
                estimate=self._budget.estimate_job(plan.trial),
                reuses_weights=plan.reusable_metadata is not None,
            )
            self._plans_by_request[request] = plan
            self._scheduler.add_job(request)

    def _finish_job(self, plan: BundlePlan, outcome: Outcome[TrainingResult]) -> None:
        """Write the bundle of a job, or log why it has none."""
        del self._pending[plan.trial]
        number = plan.trial.number
        if isinstance(outcome, Failure):
            logger.warning("Trial %d is skipped. %s", number, outcome.message)
            return
        try:
            self._models[number] = self._builder.write_bundle(plan, outcome.value)
        except UnsupportedNetworkError as error:
            logger.warning("Trial %d is skipped. %s", number, error)
            return
        # An interrupted command must leave an index of the bundles that it has finished.
        self.write_indexes()

    def _rank_models(self) -> TrainedModels:
        ranked = rank_models(
            [self._models[number] for number in sorted(self._models)],
            top_trial=self._top_trial.number,
            finalist_numbers=self._finalist_numbers,
        )
        return TrainedModels(
            finalists=ranked,
            cost_metric=self._results.trade_off_metric,
            requested_size=self._front_size,
        )

    def _is_front_trial(self, trial: TrialResult) -> bool:
        return trial.number not in self._finalist_numbers

    def _get_cost(self, trial: TrialResult) -> float:
        """Return the cost of the deployed file if it is comparable, or else the search's."""
        name = self._results.trade_off_metric
        model = self._models.get(trial.number)
        cost = model.get_metric(name) if model is not None and model.timed_on_device else None
        return cost or trial.get_metric(name) or 0.0
