"""The objective function for `study.optimize`."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
import torch

from optuna_probenas.data.source import DataSource
from optuna_probenas.estimators.probing.budget import ProbingBudget
from optuna_probenas.estimators.registry import EstimatorChoice
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.target import Target
from optuna_probenas.models.space import Space
from optuna_probenas.optimization.calibration import (
    CalibrationBudget,
    calibrate_estimator,
    has_probing_budget,
)
from optuna_probenas.optimization.config import DEFAULT_OBJECTIVES, SearchConfig
from optuna_probenas.optimization.evaluator import EvaluationJob, Evaluator
from optuna_probenas.optimization.proposals import TrialProposer
from optuna_probenas.optimization.recorder import ObjectiveValues, TrialRecorder, attach_study
from optuna_probenas.optimization.resolution import resolve_for_study, resolve_search
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.samplers.filtered import FilteredSampler
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.ownership import fail_trial, find_orphaned_trials, set_trial_owner
from optuna_probenas.storage.study_record import has_study_record, read_study_record
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER, TeacherChoice
from optuna_probenas.utils.deadline import Deadline, Stopwatch


class Objective:
    """An Optuna objective that scores and measures the architecture that a trial suggests.

    Each limit becomes a constraint of the trial, and each measurement a user attribute.

    Example:
        >>> objective = pn.Objective(pn.CNNSpace(), limits={"latency_ms": 3})
        >>> study = optuna.create_study(directions=objective.directions)
        >>> study.optimize(objective, n_trials=100)

    Args:
        space: The search space.
        data: A directory of images, an array of images, (images, labels) or a PyTorch `Dataset`.
            The default is twelve built-in images.
        objectives: One to four of "score", "latency_ms", "latency_p95_ms", "macs", "params" and
            "size_bytes".
        limits: The upper bound of any of those metrics, or the lower bound of "score".
        estimator: How a network is scored: a name, an `Estimator` or a `OneShot`.
        target: Where and how latency is measured. The default is one thread of this machine's CPU.
        device: Where scores are computed. The default is a GPU if there is one.
        seed: Fixes the images that are read, the probing data and the initial weights.
        input_shape: A fixed (height, width). By default, the input has the typical aspect ratio of
            the images.
        teacher: The distillation teacher: the name of a timm model, a directory or "none". It is
            used for the score of a `PretrainedSpace`, and for training after any search.
        task: "classify", "detect" or "segment". By default, it is inferred from the labels.

    Attributes:
        space: The search space, adapted to the task and the input shape.
        objectives: The names of the objectives.
        limits: The validated limits.
        directions: The direction of each objective, for `optuna.create_study`.
        resolved: All validated settings.

    Raises:
        ProbeNASError: If an argument is invalid, or the target is unreachable.
    """

    def __init__(
        self,
        space: Space,
        data: DataSource = None,
        objectives: Sequence[str] = DEFAULT_OBJECTIVES,
        limits: Mapping[str, float] | None = None,
        estimator: EstimatorChoice = "default",
        target: Target | None = None,
        device: str | torch.device | None = None,
        seed: int = 0,
        input_shape: Shape | str | None = None,
        teacher: TeacherChoice = DEFAULT_TEACHER,
        task: str | None = None,
    ) -> None:
        self._config = SearchConfig(
            space=space,
            data=data,
            objectives=objectives,
            limits=limits,
            estimator=estimator,
            target=target,
            device=device,
            seed=seed,
            input_shape=input_shape,
            teacher=teacher,
            task=task,
        )
        self.resolved = resolve_search(self._config)
        self.space = self.resolved.space
        self.objectives = self.resolved.objectives
        self.limits = self.resolved.limits
        self.directions = self.resolved.directions
        self._recorder: TrialRecorder | None = None
        self._proposer: TrialProposer | None = None

    def __call__(self, trial: optuna.Trial) -> ObjectiveValues:
        """Evaluate the architecture of `trial`, and return one value for each objective."""
        set_trial_owner(trial, has_heartbeat=False)
        recorder = self._recorder
        if recorder is None or recorder.study is not trial.study:
            recorder = self._attach_study(trial.study, self.resolved)
        for orphaned_trial in find_orphaned_trials(trial.study):
            # It is not enqueued again, because its architecture may have killed the process.
            fail_trial(trial.study, orphaned_trial)
        self._apply_proposal(trial)
        architecture = recorder.suggest_architecture(trial)
        measurements = recorder.find_repeat(architecture)
        if measurements is None:
            measurements = recorder.evaluator(EvaluationJob(architecture=architecture))
        return recorder.record(trial, architecture, measurements)

    def __getstate__(self) -> dict[str, Any]:
        # A dataset may be large or unpicklable, and `resolved` holds the images that are needed.
        config = self._config
        if not isinstance(config.data, str | os.PathLike):
            config = dataclasses.replace(config, data=None)
        return self.__dict__ | {"_config": config, "_recorder": None, "_proposer": None}

    def plan(self, study: optuna.Study, seconds: float, trials: int) -> ProbingBudget:
        """Fit the probing budget of the default estimator to a time budget.

        This evaluates a few calibration architectures, which takes up to a fifth of `seconds`.
        A study that has already started keeps its probing budget.

        Args:
            study: The study to store the choice on.
            seconds: The time for this call and all trials.
            trials: The number of trials that should fit.

        Returns:
            The `examples` and `steps` of each probing task that the study uses.

        Raises:
            ProbeNASError: If an argument is not positive, or the estimator is not the default.
        """
        if not (isinstance(trials, int) and trials > 0 and 0 < seconds < math.inf):
            raise ProbeNASError(
                f"seconds and trials must be positive, but got seconds={seconds!r} and"
                f" trials={trials!r}."
            )
        resolved = self.resolved
        if not has_probing_budget(resolved):
            raise ProbeNASError(
                "Only the default estimator can be fitted to a time budget, but the estimator is"
                f" {resolved.scorer.estimator.name!r}."
            )
        if not has_study_record(study):
            budget = CalibrationBudget(
                stopwatch=Stopwatch.start(), seconds=seconds, n_trials=trials
            )
            resolved = calibrate_estimator(resolved, budget, self._evaluate_sequentially)
        self._attach_study(study, resolved)
        return ProbingBudget.from_settings(read_study_record(study).estimator.to_dict())

    def _attach_study(self, study: optuna.Study, resolved: ResolvedSearch) -> TrialRecorder:
        recorder = attach_study(study, resolve_for_study(self._config, study, resolved))
        if isinstance(study.sampler, FilteredSampler):
            self._proposer = TrialProposer(recorder.evaluator.resolved)
        self._recorder = recorder
        return recorder

    def _apply_proposal(self, trial: optuna.Trial) -> None:
        """Make `trial` a seed or an anchor if one is due, unless the user has enqueued it."""
        sampler = trial.study.sampler
        if self._proposer is None or not isinstance(sampler, FilteredSampler):
            return
        trials = list(trial.study.get_trials(deepcopy=False))
        if "fixed_params" in trials.pop(trial.number).system_attrs or trial.params:
            return
        if proposal := self._proposer.propose(trials):
            sampler.fix_params(trial.number, proposal.params)
            for key, value in proposal.user_attrs.items():
                trial.set_user_attr(key, value)

    def _evaluate_sequentially(
        self, jobs: Sequence[EvaluationJob], deadline: Deadline
    ) -> list[TrialMeasurements | None]:
        evaluator = Evaluator(resolved=self.resolved)
        return [None if deadline.is_expired() else evaluator(job) for job in jobs]
