"""Predictions of training and deployment times, and the finalists that fit in a time budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optuna_probenas.hardware.providers import PRECISIONS
from optuna_probenas.optimization.stages import EXPORT_STAGE
from optuna_probenas.pipeline.budget import WorkloadEstimate, count_trainable_finalists
from optuna_probenas.pipeline.front_selection import select_front_trials
from optuna_probenas.pipeline.job_budget import JobEstimate, compute_end_seconds
from optuna_probenas.pipeline.model_export import CALIBRATION_IMAGE_COUNT
from optuna_probenas.pipeline.policy import DEFAULT_POLICY, BudgetPolicy
from optuna_probenas.pipeline.precision_selector import TIMING_ROUND_COUNT
from optuna_probenas.pipeline.selection import (
    include_unpruned_model,
    load_architecture,
    select_finalists,
)
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.runtime.timing import MAX_DURATION_SECONDS, MIN_RUN_COUNT_FOR_P95
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.training.schedule import MIN_TRAINING_SECONDS


@dataclass(frozen=True, kw_only=True)
class TrainingTimeModel:
    """Predicts durations by linear interpolation of measured training speeds over MACs.

    Its methods have no side effects and read no clock. All durations are in seconds.

    Attributes:
        spec: Specification of the training.
        n_workers: Number of models trained in parallel.
        macs: MACs of the measured models, in increasing order.
        seconds_per_sample: Training time per sample of each of them.
        decoding_seconds_per_image: Time to decode one image for training.
        policy: Budget parameters.
    """

    spec: TrainingSpec
    n_workers: int
    macs: Sequence[float]
    seconds_per_sample: Sequence[float]
    decoding_seconds_per_image: float = 0.0
    policy: BudgetPolicy = DEFAULT_POLICY

    def estimate_workload(self, results: StudyResults, seconds: float) -> WorkloadEstimate:
        """Estimate the work that follows the search, if `seconds` remain for it."""
        n_finalists = self.spec.options.finalist_count
        finalists = self.select_finalists(results, seconds)
        # Most finalists of successive halving cost about as much as the best trial.
        typical_trials = [finalists[0]] * n_finalists if self.spec.uses_halving else finalists
        durations = [self.estimate_training_seconds(trial) for trial in typical_trials]
        training_seconds = max(*durations, sum(durations) / self.n_workers)
        return WorkloadEstimate(
            training_seconds=max(
                training_seconds, self._estimate_front_seconds(results, finalists[0])
            ),
            deployment_seconds=self.estimate_deployment_seconds(finalists),
            best_trial_seconds=self.estimate_training_seconds(results.get_best_trial()),
            min_rung_job_seconds=self.spec.task.resource_profile.min_rung_job_seconds,
            n_workers=self.n_workers,
            n_finalists=n_finalists,
            n_feasible_trials=len(results.feasible),
            uses_halving=self.spec.uses_halving,
        )

    def filter_trainable(self, results: StudyResults, seconds: float) -> StudyResults:
        """Remove the feasible trials whose minimum training takes longer than `seconds`."""
        return results.filter_feasible(
            lambda trial: self._estimate_min_training_seconds(trial) <= seconds
        )

    def select_finalists(self, results: StudyResults, seconds: float) -> list[TrialResult]:
        """Apply the selection rule to the trials that can be trained in `seconds`.

        If too few can, each worker gets one of the fastest trials on the front.
        """
        n_finalists = self.spec.options.finalist_count
        min_count = min(self.n_workers, n_finalists, len(results.front))
        trainable = self.filter_trainable(results, seconds)
        if len(trainable.front) < min_count:
            fastest_trials = sorted(results.front, key=self.estimate_sample_seconds)[:min_count]
            finalists = list(reversed(fastest_trials))
        else:
            finalists = select_finalists(trainable, self.spec.selection_rule, n_finalists)
        return include_unpruned_model(finalists, results)

    def drop_undertrained(
        self, finalists: Sequence[TrialResult], seconds: float
    ) -> list[TrialResult]:
        """Drop the last finalists if they lack time, and the task's models are useless then."""
        if not self.spec.task.resource_profile.skips_undertrained_finalists:
            return list(finalists)
        count = count_trainable_finalists(
            self.policy,
            seconds,
            other_min_seconds=[
                self._estimate_min_training_seconds(trial) for trial in finalists[1:]
            ],
            n_workers=self.n_workers,
        )
        return list(finalists[:count])

    def drop_late_finalists(
        self, finalists: Sequence[TrialResult], seconds: float
    ) -> list[TrialResult]:
        """Drop the last finalists while their shortest trainings take longer than `seconds`.

        If even the first one is too slow, only the fastest one remains.
        """
        for count in range(len(finalists), 0, -1):
            if self.estimate_shortest_seconds(finalists[:count]) <= seconds:
                return list(finalists[:count])
        return [min(finalists, key=self.estimate_sample_seconds)]

    def estimate_shortest_seconds(self, finalists: Sequence[TrialResult]) -> float:
        """Estimate the time until the last bundle is written, if no time is left for training."""
        splits = self.spec.splits
        image_count = self.spec.training_sample_count + len(splits.validation) + len(splits.test)
        durations = [
            MIN_TRAINING_SECONDS
            + self.policy.finalist_setup_sample_count * self.estimate_sample_seconds(trial)
            for trial in finalists
        ]
        return (
            image_count * self.decoding_seconds_per_image
            + max(*durations, sum(durations) / self.n_workers)
            + self.estimate_deployment_seconds(finalists)
        )

    def estimate_training_seconds(self, trial: TrialResult) -> float:
        """Estimate the duration of a full training of `trial` on one worker."""
        epochs = self.spec.get_recipe(load_architecture(trial)).epochs
        return epochs * self.spec.training_sample_count * self.estimate_sample_seconds(trial)

    def estimate_job(self, trial: TrialResult) -> JobEstimate:
        """Estimate the durations of the job that turns `trial` into a bundle."""
        splits = self.spec.splits
        sample_seconds = self.estimate_sample_seconds(trial)
        recipe = self.spec.get_recipe(load_architecture(trial))
        required_seconds = self.spec.compute_required_sample_count(recipe) * sample_seconds
        # The evaluation images are decoded once for each input shape.
        evaluation_count = len(splits.validation) + len(splits.test)
        return JobEstimate(
            training_seconds=self.estimate_training_seconds(trial),
            min_training_seconds=max(
                MIN_TRAINING_SECONDS, self.policy.job_time_margin * required_seconds
            ),
            setup_seconds=self.policy.rung_job_startup_seconds
            + self.policy.finalist_setup_sample_count * sample_seconds,
            deployment_seconds=self.estimate_deployment_seconds([trial])
            + evaluation_count * self.decoding_seconds_per_image,
        )

    def estimate_deployment_seconds(self, finalists: Sequence[TrialResult]) -> float:
        """Estimate the time from the end of training until the last bundle is written.

        The workers export in parallel, but their models are benchmarked one after another.
        """
        export_seconds = max(self._estimate_export_seconds(trial) for trial in finalists)
        benchmark_seconds = sorted(self._estimate_benchmark_seconds(trial) for trial in finalists)
        return export_seconds + sum(benchmark_seconds[-self.n_workers :])

    def _estimate_front_seconds(self, results: StudyResults, top_trial: TrialResult) -> float:
        """Estimate the wall time for fully training the front, with one replacement."""
        front_size = self.spec.options.front_model_count
        trials = select_front_trials(results, top_trial, front_size=front_size)
        if not trials:
            return 0.0
        jobs = [self.estimate_job(trial) for trial in (top_trial, *trials, trials[0])]
        durations = [job.setup_seconds + job.training_seconds for job in jobs]
        return compute_end_seconds(jobs, durations, busy_seconds=[0.0] * self.n_workers)

    def _estimate_export_seconds(self, trial: TrialResult) -> float:
        """Estimate the time to export, quantize and evaluate a trained model."""
        splits = self.spec.splits
        profile = self.spec.task.resource_profile
        calibration_count = min(
            profile.scale_image_count(CALIBRATION_IMAGE_COUNT, trial.architecture.input_shape),
            len(splits.training),
        )
        inference_count = self.policy.quantization_pass_count * (
            calibration_count + len(splits.validation)
        )
        inference_count += len(PRECISIONS) * len(splits.test)
        equivalent_samples = inference_count / profile.inferences_per_training_sample
        return self.policy.deployment_export_count * trial.measurements.stage_seconds[
            "export"
        ] + equivalent_samples * self.estimate_sample_seconds(trial)

    def _estimate_benchmark_seconds(self, trial: TrialResult) -> float:
        """Estimate the time to benchmark a trained model in all data types."""
        latency_seconds = trial.require_metric("latency_ms") / 1000
        run_seconds = max(MAX_DURATION_SECONDS, MIN_RUN_COUNT_FOR_P95 * latency_seconds)
        load_seconds = (
            self.policy.model_load_fraction * trial.measurements.stage_seconds[EXPORT_STAGE]
        )
        return len(PRECISIONS) * TIMING_ROUND_COUNT * (run_seconds + load_seconds)

    def _estimate_min_training_seconds(self, trial: TrialResult) -> float:
        """Estimate the shortest training whose result is representative of the architecture."""
        recipe = self.spec.get_recipe(load_architecture(trial))
        sample_count = min(recipe.min_sample_count, recipe.epochs * self.spec.training_sample_count)
        required_count = self.spec.compute_required_sample_count(recipe)
        return max(sample_count, required_count) * self.estimate_sample_seconds(trial)

    def estimate_sample_seconds(self, trial: TrialResult) -> float:
        """Interpolate the time per sample, or scale it by MACs above the measured range."""
        macs = trial.require_metric("macs")
        seconds = float(np.interp(macs, self.macs, self.seconds_per_sample))
        return seconds * max(1, macs / self.macs[-1])
