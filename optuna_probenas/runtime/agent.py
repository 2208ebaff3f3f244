"""The benchmark agent. A device receives it over SSH's standard input, and it installs nothing.

A request is one line of JSON, followed by `payload_size` bytes. The line also has the `method` of
`Agent` to call, its `timeout_seconds` and its keyword arguments. A reply is `REPLY_PREFIX` and one
line of JSON, so that the host can ignore whatever a login script prints.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import importlib
import io
import json
import os
import signal
import sys
import types
from typing import Any, Iterator

from optuna_probenas.runtime.device_info import get_device_name, get_machine_id

REPLY_PREFIX = "@probenas@"
MIN_ONNXRUNTIME_VERSION = (1, 16)


class Agent:
    """Handles requests. Each public method takes the payload first and returns the reply."""

    def start(
        self, reference_model_bytes: bytes, timing_source: str, session_config: dict[str, Any]
    ) -> dict[str, Any]:
        """Check the device, and load the timing module and the reference model.

        Args:
            reference_model_bytes: The ONNX model whose latency tracks the speed of the device.
            timing_source: Source of the timing module. It is sent separately so that the agent
                can start, and report the cause, where NumPy or ONNX Runtime is missing.
            session_config: The fields of the `SessionConfig` for all later requests.

        Returns:
            The "device" name, the ONNX Runtime "version" and the "machine" ID, or the reason why
            the request is "refused".
        """
        if problem := _check_dependencies() or _check_target(session_config):
            return {"refused": problem}
        self._timing = types.ModuleType("timing")
        # `dataclasses` looks up the module of a class in `sys.modules`.
        sys.modules["timing"] = self._timing
        exec(timing_source, vars(self._timing))
        self._session_config = self._timing.SessionConfig(**session_config)
        reference_config = dataclasses.replace(self._session_config, threads=1)
        try:
            reference_session = self._timing.create_session(reference_model_bytes, reference_config)
        except self._timing.ProviderError as error:
            return {"refused": str(error)}
        self._reference = self._timing.ReferenceModel(reference_session)
        return {
            "device": get_device_name(),
            "version": sys.modules["onnxruntime"].__version__,
            "machine": get_machine_id(),
        }

    def measure_baseline(self, payload: bytes) -> dict[str, Any]:
        """Measure the latency of the reference model. The payload is empty."""
        return {"reference_ms": self._reference.measure_baseline_ms()}

    def benchmark(
        self, model_bytes: bytes, limit_ms: float, need_p95: bool, reference_ms: float | None
    ) -> dict[str, Any]:
        """Return the fields of a model's `Latency`, given the fields of a `BenchmarkConfig`."""
        session = self._timing.create_session(model_bytes, self._session_config)
        config = self._timing.BenchmarkConfig(limit_ms, need_p95, reference_ms)
        return dataclasses.asdict(self._timing.benchmark_session(session, config, self._reference))

    def run_inference(self, payload: bytes, model_size: int) -> dict[str, Any]:
        """Run a model on each image, and return the "outputs" as a Base64-encoded .npz file.

        Args:
            payload: The ONNX model, followed by a .npy file with its inputs.
            model_size: Size of the model, in bytes.
        """
        import numpy as np

        session = self._timing.create_session(payload[:model_size], self._session_config)
        images = np.load(io.BytesIO(payload[model_size:]))
        outputs = [session.run(None, {"images": image[None]})[0][0] for image in images]
        archive = io.BytesIO()
        np.savez_compressed(archive, outputs=outputs)
        return {"outputs": base64.b64encode(archive.getvalue()).decode()}


def serve_requests() -> None:
    """Handle requests from standard input until it is closed."""
    # Telemetry would create files in the home directory.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    agent = Agent()
    # Searches that share a device serialize on the root directory, which needs no lock file.
    lock_descriptor = os.open("/", os.O_RDONLY)
    for line in sys.stdin.buffer:
        arguments = json.loads(line)
        payload = sys.stdin.buffer.read(arguments.pop("payload_size"))
        with _lock_device(lock_descriptor):
            # SIGALRM ends the agent, so that a hung model does not hold the lock indefinitely.
            signal.setitimer(signal.ITIMER_REAL, arguments.pop("timeout_seconds"))
            try:
                reply = getattr(agent, arguments.pop("method"))(payload, **arguments)
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(REPLY_PREFIX + json.dumps(reply), flush=True)


@contextlib.contextmanager
def _lock_device(descriptor: int) -> Iterator[None]:
    """Hold an exclusive lock, unless a network file system cannot lock directories."""
    # The host imports this module too, and Windows has no fcntl.
    import fcntl

    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def _check_dependencies() -> str | None:
    """Return why NumPy or ONNX Runtime is unusable, or None if both are usable."""
    failures = []
    for name in ("numpy", "onnxruntime"):
        try:
            importlib.import_module(name)
        except ImportError as error:
            failures.append(f"{name} ({error})")
    if failures:
        if sys.maxsize > 2**32:
            advice = (
                "SSH activates no virtual environment: install the missing packages, or select"
                " another interpreter with --target-python."
            )
        else:
            advice = (
                "That Python is 32-bit, and onnxruntime publishes only 64-bit builds for Linux."
            )
        return f"{sys.executable} cannot import {' or '.join(failures)}. {advice}"
    version = sys.modules["onnxruntime"].__version__
    if tuple(map(int, version.split(".")[:2])) < MIN_ONNXRUNTIME_VERSION:
        major, minor = MIN_ONNXRUNTIME_VERSION
        return f"The device has onnxruntime {version}, but {major}.{minor} or later is required."
    return None


def _check_target(session_config: dict[str, Any]) -> str | None:
    """Return why the device does not support the provider or the threads, or None if it does."""
    provider = session_config["provider"]
    threads = session_config["threads"]
    providers = sys.modules["onnxruntime"].get_available_providers()
    if provider not in providers:
        return f"The device's onnxruntime has no {provider}, only {', '.join(providers)}."
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    if core_count and threads > core_count:
        return (
            f"The device has {core_count} usable cores, so it cannot benchmark {threads} threads."
        )
    return None


if __name__ == "__main__":
    serve_requests()
