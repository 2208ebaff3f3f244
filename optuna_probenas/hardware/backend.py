"""The interface of a machine that benchmarks models."""

from typing import Protocol

from optuna_probenas.runtime.timing import BenchmarkConfig, Latency


class BenchmarkBackend(Protocol):
    """A machine with a fixed execution provider and number of threads.

    Attributes:
        device_name: Name of the processor or board.
        runtime_version: Version of its ONNX Runtime.
    """

    device_name: str
    runtime_version: str

    def measure_baseline_ms(self) -> float:
        """Measure the latency of the reference model, which later benchmarks are scaled to."""

    def benchmark(self, model_bytes: bytes, config: BenchmarkConfig) -> Latency:
        """Measure the latency of a serialized model.

        Raises:
            DeviceError: If the device or its execution provider cannot run the model.
        """
