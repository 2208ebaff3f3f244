"""Latency benchmarks on a device, over an SSH connection that may be lost."""

import base64
import contextlib
import dataclasses
import io
import logging
import threading
from collections.abc import Mapping
from typing import override

import numpy as np

from optuna_probenas.exceptions import DeviceError, InfrastructureError, ProbeNASError
from optuna_probenas.hardware.backend import BenchmarkBackend
from optuna_probenas.hardware.reference import build_reference_model
from optuna_probenas.hardware.ssh import ConnectionLostError, SSHConnection
from optuna_probenas.runtime.device_info import get_machine_id
from optuna_probenas.runtime.scripts import build_timing_script
from optuna_probenas.runtime.sessions import SessionConfig
from optuna_probenas.runtime.timing import BenchmarkConfig, Latency
from optuna_probenas.schemas.base import JsonObject
from optuna_probenas.utils.machine_lock import benchmark_lock
from optuna_probenas.utils.retries import create_retrier

RETRY_DELAYS_SECONDS = (0, 1, 2, 4, 8, 15)
# One crash can have any cause. A request that crashes the agent this often fails its model.
MAX_CRASH_COUNT = 2

logger = logging.getLogger(__name__)


class RemoteBackend(BenchmarkBackend):
    """Benchmarks models on a device. It connects at once, and again if the connection is lost.

    Args:
        url: `ssh://[user@]host[:port]`.
        python: The Python executable on the device.
        session_config: The execution provider, its options and the number of threads.

    Raises:
        ProbeNASError: If the device is unreachable, or lacks a library, the provider or the cores.
    """

    def __init__(self, url: str, *, python: str, session_config: SessionConfig) -> None:
        self._url = url
        self._python = python
        self._session_config = session_config
        self._request_lock = threading.Lock()
        try:
            handshake = self._connect()
        except ConnectionLostError as error:
            raise ProbeNASError(f"Cannot use {url}: {error}") from None
        self.device_name = handshake["device"]
        self.runtime_version = handshake["version"]
        self._is_this_machine = handshake["machine"] == get_machine_id()

    @override
    def measure_baseline_ms(self) -> float:
        return float(self._request("measure_baseline", b"", {})["reference_ms"])

    @override
    def benchmark(self, model_bytes: bytes, config: BenchmarkConfig) -> Latency:
        arguments = {
            "limit_ms": config.limit_ms,
            "need_p95": config.need_p95,
            "reference_ms": config.reference_ms,
        }
        return Latency(**self._request("benchmark", model_bytes, arguments))

    def run_inference(self, model_bytes: bytes, images: np.ndarray) -> np.ndarray:
        """Run a model on the device.

        Args:
            model_bytes: The serialized model.
            images: A batch in the layout and data type of the model's input.

        Returns:
            The model's output for each image.
        """
        serialized_images = io.BytesIO()
        np.save(serialized_images, images)
        payload = model_bytes + serialized_images.getvalue()
        reply = self._request("run_inference", payload, {"model_size": len(model_bytes)})
        archive = np.load(io.BytesIO(base64.b64decode(reply["outputs"])))
        return np.asarray(archive["outputs"])

    def _connect(self) -> JsonObject:
        """Start the agent, and return its description of the device."""
        self._connection = SSHConnection(self._url, python=self._python)
        arguments = {
            "timing_source": build_timing_script(),
            "session_config": dataclasses.asdict(self._session_config),
        }
        handshake = self._connection.request("start", build_reference_model(), arguments)
        if problem := handshake.get("refused") or handshake.get("error"):
            self._connection.close()
            raise ConnectionLostError(problem)
        return handshake

    def _reconnect(self) -> None:
        """Connect again, and check that the URL still leads to the same device and runtime."""
        handshake = self._connect()
        if (handshake["device"], handshake["version"]) != (self.device_name, self.runtime_version):
            self._connection.close()
            raise ProbeNASError(
                f"{self._url} was {self.device_name} with onnxruntime {self.runtime_version}, and"
                f" is now {handshake['device']} with {handshake['version']}."
            )

    def _request(self, method: str, payload: bytes, arguments: Mapping[str, object]) -> JsonObject:
        """Call a method of the agent, with retries if the connection is lost."""
        crash_count = 0

        def send_once() -> JsonObject:
            nonlocal crash_count
            if not self._connection.is_open:
                self._reconnect()
            try:
                with benchmark_lock() if self._is_this_machine else contextlib.nullcontext():
                    return self._connection.request(method, payload, arguments)
            except ConnectionLostError as error:
                if error.agent_crashed:
                    crash_count += 1
                if crash_count == MAX_CRASH_COUNT:
                    raise DeviceError(f"The model crashed on the device. {error}") from None
                raise

        retrier = create_retrier(
            lambda error: isinstance(error, ConnectionLostError),
            delays=RETRY_DELAYS_SECONDS,
            on_retry=lambda _, error: logger.warning("Reconnecting to %s: %s", self._url, error),
        )
        try:
            with self._request_lock:
                reply = retrier(send_once)
        except ConnectionLostError as error:
            raise InfrastructureError(
                f"Lost {self._url}: {error} Finished work is saved, and the same command resumes."
            ) from None
        if "error" in reply:
            raise DeviceError(f"The device cannot run the model. {reply['error']}")
        return reply
