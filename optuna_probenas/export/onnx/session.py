"""ONNX Runtime sessions, and the names and versions that all exported graphs share."""

import onnxruntime

from optuna_probenas.runtime.sessions import SessionConfig, create_session

INPUT_NAME = "images"
OUTPUT_NAME = "logits"
# ONNX Runtime 1.16, the oldest release that devices may have, reads these versions.
OPSET = 18
IR_VERSION = 8

type OnnxSession = onnxruntime.InferenceSession


def load_session(model_bytes: bytes, *, threads: int = 1) -> OnnxSession:
    """Load a serialized ONNX model on this machine's CPU."""
    return create_session(model_bytes, SessionConfig(threads=threads))


def is_onnxruntime_error(error: BaseException) -> bool:
    """Return whether ONNX Runtime defines the type of `error`. Its types share no base class."""
    return type(error).__module__.startswith("onnxruntime")
