"""Latency benchmarks on this machine."""

import dataclasses
import functools
import platform
from typing import override

import onnxruntime
import torch

from optuna_probenas.exceptions import DeviceError, ProbeNASError
from optuna_probenas.export.onnx.session import OnnxSession, is_onnxruntime_error
from optuna_probenas.hardware.backend import BenchmarkBackend
from optuna_probenas.hardware.reference import build_reference_model
from optuna_probenas.runtime.constants import CPU_PROVIDER
from optuna_probenas.runtime.device_info import get_device_name
from optuna_probenas.runtime.sessions import SessionConfig, create_session
from optuna_probenas.runtime.timing import (
    BenchmarkConfig,
    Latency,
    ReferenceModel,
    benchmark_session,
)
from optuna_probenas.utils.machine_lock import benchmark_lock


class LocalBackend(BenchmarkBackend):
    """Benchmarks models in this process, while it holds the machine's benchmark lock.

    Args:
        session_config: The execution provider, its options and the number of threads.

    Raises:
        ProbeNASError: If the provider cannot run the reference model.
    """

    def __init__(self, session_config: SessionConfig) -> None:
        self.device_name = _get_processor_name()
        self.runtime_version = onnxruntime.__version__
        self._session_config = session_config
        if session_config.provider != CPU_PROVIDER:
            self._reference_model = self._load_reference_model()

    @override
    def measure_baseline_ms(self) -> float:
        with benchmark_lock():
            return self._reference_model.measure_baseline_ms()

    @override
    def benchmark(self, model_bytes: bytes, config: BenchmarkConfig) -> Latency:
        return self.benchmark_session(_load_model(model_bytes, self._session_config), config)

    def benchmark_session(self, session: OnnxSession, config: BenchmarkConfig) -> Latency:
        """Measure the latency of a model that is loaded with this provider and thread count."""
        reference_model = self._reference_model if config.reference_ms else None
        with benchmark_lock():
            return benchmark_session(session, config, reference_model)

    @functools.cached_property
    def _reference_model(self) -> ReferenceModel:
        return self._load_reference_model()

    def _load_reference_model(self) -> ReferenceModel:
        """Load the reference model. If that fails, the target is at fault, and not a candidate."""
        session_config = dataclasses.replace(self._session_config, threads=1)
        try:
            return ReferenceModel(_load_model(build_reference_model(), session_config))
        except DeviceError as error:
            raise ProbeNASError(str(error)) from None


def _load_model(model_bytes: bytes, session_config: SessionConfig) -> OnnxSession:
    """Create a session, and raise `DeviceError` if the provider rejects the model or an option."""
    try:
        return create_session(model_bytes, session_config)
    except Exception as error:
        if isinstance(error, RuntimeError) or is_onnxruntime_error(error):
            raise DeviceError(str(error).strip()) from None
        raise


def _get_processor_name() -> str:
    if platform.machine() == "aarch64":  # PyTorch names most ARM processors "Unknown".
        return get_device_name()
    return f"{torch.cpu.get_capabilities()['cpu_name']} ({platform.machine()})"
