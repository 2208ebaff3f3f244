"""Evaluation of one architecture, cheapest constraint first. Nothing here accesses a study."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import nn

from optuna_probenas.estimators.default import create_single_run_estimator
from optuna_probenas.estimators.probing.budget import ProbingTaskRun
from optuna_probenas.estimators.scorer import Estimate, Scorer
from optuna_probenas.exceptions import (
    DeviceError,
    create_infrastructure_error,
    format_error,
    raise_if_infrastructure_error,
)
from optuna_probenas.export.onnx.session import is_onnxruntime_error
from optuna_probenas.hardware.constraints import compute_violations, list_violated, requires_p95
from optuna_probenas.hardware.measure import measure_costs_in_stages, record_stage_time
from optuna_probenas.hardware.metrics import COST_METRICS
from optuna_probenas.hardware.reference import build_reference_model
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.optimization.stages import BUILD_STAGE, SCORE_STAGE
from optuna_probenas.parallel.channel import ParentChannel
from optuna_probenas.parallel.outcome import Failure, Outcome
from optuna_probenas.runtime.constants import CPU_PROVIDER
from optuna_probenas.runtime.timing import BenchmarkConfig, Latency
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.timm_loader import raise_if_torchvision_is_broken

CUDA_PROVIDER = "CUDAExecutionProvider"


@dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    """One architecture to evaluate.

    Attributes:
        architecture: The candidate.
        probing_run: For calibration, a single run of the probing tasks that replaces the estimator.
        score_only: Whether to skip export and benchmarking.
        reused_measurements: Results of a previous search, which are not measured again.
    """

    architecture: Architecture
    probing_run: ProbingTaskRun | None = None
    score_only: bool = False
    reused_measurements: TrialMeasurements = field(default_factory=TrialMeasurements)


@dataclass(frozen=True, kw_only=True)
class BenchmarkRequest:
    """A worker's request that its parent benchmark a model on the remote target."""

    model_bytes: bytes
    config: BenchmarkConfig


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Measures the costs and the score of architectures, in a worker or in this process.

    Attributes:
        resolved: The settings of the search.
        reference_ms: The study's latency of the reference model, for correcting the device's drift.
    """

    resolved: ResolvedSearch
    reference_ms: float | None = None

    def __call__(
        self, job: EvaluationJob, parent: ParentChannel | None = None
    ) -> TrialMeasurements:
        """Evaluate `job`, and stop after the first stage that violates a limit.

        Args:
            job: What to evaluate.
            parent: In a worker, the channel to the process that calls `handle_request`.

        Returns:
            What was measured, with `failure` set if the architecture itself caused an error.

        Raises:
            InfrastructureError: If the GPU, the disk, the network or the installation failed.
        """
        stage_seconds = dict(job.reused_measurements.stage_seconds)
        measurements = TrialMeasurements()
        try:
            for stage_results in self._run_stages(job, parent, stage_seconds):
                measurements = measurements.merge(stage_results)
                violations = compute_violations(measurements.to_metrics(), self.resolved.limits)
                if list_violated(violations):
                    break
        except Exception as error:
            raise_if_infrastructure_error(error)
            raise_if_torchvision_is_broken(error)
            if not _is_model_error(error):
                raise
            measurements = measurements.replace(failure=format_error(error))
        return measurements.replace(stage_seconds=stage_seconds)

    def handle_request(self, request: BenchmarkRequest) -> Latency:
        """Benchmark a model in this process. All workers share their parent's SSH connection."""
        return self.resolved.target.connect().benchmark(request.model_bytes, request.config)

    def _run_stages(
        self, job: EvaluationJob, parent: ParentChannel | None, stage_seconds: dict[str, float]
    ) -> Iterator[TrialMeasurements | Mapping[str, float | None]]:
        """Yield the results of each stage, so that the caller can skip the later ones."""
        reused = job.reused_measurements
        known_metrics = {name for name in COST_METRICS if reused.has_metric(name)}
        if known_metrics:
            yield reused
        if reused.score is not None and known_metrics == COST_METRICS.keys():
            return

        cost = self.resolved.task.estimate_cost(job.architecture)
        if cost is not None:
            formula_metrics = {"params": cost.params, "macs": cost.macs}
            known_metrics.update(formula_metrics)
            yield formula_metrics
        with compute_lock(), record_stage_time(BUILD_STAGE, stage_seconds):
            model = self._build_model(job.architecture)
        if not job.score_only:
            target = self.resolved.target
            is_local_cpu = target.url is None and target.provider == CPU_PROVIDER
            yield from measure_costs_in_stages(
                model,
                job.architecture.input_shape,
                target=target,
                config=self._create_benchmark_config(),
                stage_seconds=stage_seconds,
                known=known_metrics,
                # The local CPU benchmarks the session that the export has already loaded.
                benchmark=None if is_local_cpu else functools.partial(self._benchmark, parent),
            )

        if reused.score is not None:
            yield reused
            return
        with record_stage_time(SCORE_STAGE, stage_seconds):
            estimate = self._score(job, model)
        if math.isfinite(estimate.score):
            yield TrialMeasurements(score=estimate.score, signals=estimate.signals)
        else:
            yield TrialMeasurements(failure="The network diverged: its score is not finite.")

    def _build_model(self, architecture: Architecture) -> nn.Module:
        return self.resolved.task.build_model(architecture, self.resolved.seed)

    def _create_benchmark_config(self) -> BenchmarkConfig:
        return BenchmarkConfig(
            limit_ms=self.resolved.latency_limit_ms,
            need_p95=requires_p95(self.resolved.objectives, self.resolved.limits),
            reference_ms=self.reference_ms,
        )

    def _score(self, job: EvaluationJob, model: nn.Module) -> Estimate:
        """Compute the score. An error on a GPU is the model's only if it recurs on the CPU."""
        scorer = self.resolved.scorer
        if job.probing_run is not None:
            scorer = scorer.with_estimator(create_single_run_estimator(job.probing_run))
        architecture = job.architecture
        try:
            return _score_model(scorer, model, architecture)
        except torch.OutOfMemoryError:  # Another program may hold the GPU's memory.
            return _score_model(scorer.to_cpu(), self._build_model(architecture), architecture)
        except Exception as error:
            raise_if_infrastructure_error(error)
            if self.resolved.device.type == "cpu":
                raise
            # cuDNN and cuBLAS raise the same RuntimeError as a model with mismatched shapes does.
            # The model is built again because the estimator may have moved it to the GPU.
            _score_model(scorer.to_cpu(), self._build_model(architecture), architecture)
            raise create_infrastructure_error(error) from error

    def _benchmark(
        self, parent: ParentChannel | None, model_bytes: bytes, config: BenchmarkConfig
    ) -> Latency:
        """Benchmark a model, and distinguish its errors from those of an accelerator."""
        provider = self.resolved.target.provider
        try:
            return self._send_request(parent, model_bytes, config)
        except Exception as error:
            if provider == CPU_PROVIDER or not _is_model_error(error):
                raise
            # The export has run on the CPU, and CUDA leaves the operators that it lacks to the
            # CPU. Other providers can reject a valid graph, but never the reference model.
            if provider == CUDA_PROVIDER or not self._can_run_reference_model(parent):
                raise create_infrastructure_error(error) from error
            raise

    def _can_run_reference_model(self, parent: ParentChannel | None) -> bool:
        try:
            self._send_request(parent, build_reference_model(), BenchmarkConfig(need_p95=False))
        except Exception as error:
            if not _is_model_error(error):
                raise
            return False
        return True

    def _send_request(
        self, parent: ParentChannel | None, model_bytes: bytes, config: BenchmarkConfig
    ) -> Latency:
        """Benchmark a model through the parent's SSH connection, or else in this process."""
        request = BenchmarkRequest(model_bytes=model_bytes, config=config)
        if parent is not None and self.resolved.target.url is not None:
            return cast(Latency, parent.request(request))
        return self.handle_request(request)


def get_measurements(outcome: Outcome[TrialMeasurements]) -> TrialMeasurements:
    """Return the result of a worker's job, with a crash or a timeout as its `failure`."""
    if isinstance(outcome, Failure):
        return TrialMeasurements(failure=outcome.message)
    return outcome.value


def _score_model(scorer: Scorer, model: nn.Module, architecture: Architecture) -> Estimate:
    return scorer.score(model.get_submodule("backbone"), architecture.input_size, architecture)


def _is_model_error(error: Exception) -> bool:
    """Return whether a model can cause `error`. PyTorch's CPU allocator raises RuntimeError."""
    is_known_type = isinstance(error, MemoryError | RuntimeError | DeviceError)
    return is_known_type or is_onnxruntime_error(error)
