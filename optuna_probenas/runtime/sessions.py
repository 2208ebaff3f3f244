"""ONNX Runtime sessions whose latency is that of the requested execution provider."""

from __future__ import annotations

import json
import os
import tempfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnxruntime

from optuna_probenas.runtime.constants import CPU_PROVIDER

# These also match fused and quantized variants, such as NhwcFusedConv, QLinearMatMul and QGemm.
HEAVY_OPERATOR_SUBSTRINGS = ("Conv", "MatMul", "Gemm")
# A provider may leave at most this fraction of the heavy operators to the CPU provider.
MAX_CPU_OPERATOR_FRACTION = 0.5

# The caller may have imported ONNX Runtime before the variable was set.
if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
    onnxruntime.disable_telemetry_events()


class ProviderError(RuntimeError):
    """The requested execution provider did not start, or left the model to the CPU provider."""


@dataclass(frozen=True)
class SessionConfig:
    """The settings of a session that its latency depends on.

    Attributes:
        provider: ONNX Runtime execution provider.
        threads: Number of intra-op threads.
        provider_options: The provider's options, such as `backend_path` for QNN.
    """

    provider: str = CPU_PROVIDER
    threads: int = 1
    provider_options: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ProfiledNode:
    """A node of an optimized graph, and the execution provider that ran it."""

    name: str
    operator: str
    provider: str


def create_session(model_bytes: bytes, config: SessionConfig) -> Any:
    """Create a session, and check that the requested execution provider runs the model.

    ONNX Runtime assigns every node that a provider declines to the CPU provider, without an error.

    Raises:
        ProviderError: If the provider does not start, runs no node, or leaves most convolutions
            and matrix products to the CPU provider.
    """
    if config.provider == CPU_PROVIDER:
        return _start_session(model_bytes, config)
    session, nodes = _profile_model(model_bytes, config)
    if all(node.provider != config.provider for node in nodes):
        raise ProviderError(
            f"{config.provider} runs no node of the model, so the latency would be the CPU's."
            " Check the provider's options and drivers."
        )
    if cpu_count := _count_heavy_cpu_nodes(nodes):
        # A provider may compile many nodes into one, so the total comes from a CPU session.
        _, cpu_nodes = _profile_model(model_bytes, SessionConfig())
        total_count = max(cpu_count, _count_heavy_cpu_nodes(cpu_nodes))
        if cpu_count > MAX_CPU_OPERATOR_FRACTION * total_count:
            raise ProviderError(
                f"{config.provider} leaves {cpu_count} of {total_count} convolutions and matrix"
                " products to the CPU, so the latency would be mostly the CPU's."
            )
    return session


def create_random_feed(session: Any) -> dict[str, Any]:
    """Return reproducible random inputs for a session, by name."""
    rng = np.random.default_rng(0)
    feed: dict[str, Any] = {}
    for model_input in session.get_inputs():
        if model_input.type == "tensor(uint8)":
            feed[model_input.name] = rng.integers(256, size=model_input.shape, dtype=np.uint8)
        else:
            feed[model_input.name] = rng.standard_normal(model_input.shape, np.float32)
    return feed


def _start_session(
    model_bytes: bytes, config: SessionConfig, profile_prefix: str | None = None
) -> Any:
    """Create a session that never switches provider, with profiling if there is a file prefix."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = config.threads
    options.log_severity_level = 3
    # Idle threads would otherwise keep spinning, and slow down the training that follows.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile_prefix is not None:
        options.enable_profiling = True
        options.profile_file_prefix = profile_prefix
    session = onnxruntime.InferenceSession(
        model_bytes,
        options,
        providers=[config.provider],
        provider_options=[config.provider_options],
        enable_fallback=0,
    )
    session.disable_fallback()
    active_provider = session.get_providers()[0]
    if active_provider != config.provider:
        raise ProviderError(
            f"{config.provider} could not start; ONNX Runtime chose {active_provider}."
        )
    return session


def _profile_model(model_bytes: bytes, config: SessionConfig) -> tuple[Any, set[ProfiledNode]]:
    """Run a model once, and return its session, with profiling ended, and the nodes that ran.

    In ONNX Runtime 1.16, only the profile shows the assignment of nodes, and it must be a file.
    """
    with tempfile.TemporaryDirectory() as directory:
        session = _start_session(model_bytes, config, os.path.join(directory, "profile"))
        session.run(None, create_random_feed(session))
        with open(session.end_profiling(), "rb") as file:
            events = json.load(file)
    nodes = {
        ProfiledNode(event["name"], event["args"]["op_name"], event["args"]["provider"])
        for event in events
        if event.get("cat") == "Node" and "provider" in event["args"]
    }
    return session, nodes


def _count_heavy_cpu_nodes(nodes: set[ProfiledNode]) -> int:
    """Count the convolutions and matrix products that the CPU provider ran."""
    return sum(
        node.provider == CPU_PROVIDER
        and any(substring in node.operator for substring in HEAVY_OPERATOR_SUBSTRINGS)
        for node in nodes
    )
