"""The context in which a model is traced, for export or for counting operations."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

import torch
from torch import nn

# All threads share the state of PyTorch's exporter and the warning filters.
_TRACER_LOCK = threading.RLock()


def has_torchscript_tracer() -> bool:
    """Return whether PyTorch has the private tracer that fvcore and its older ONNX exporter use."""
    return hasattr(torch.jit, "_get_trace_graph")


@contextlib.contextmanager
def inference_mode(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode without gradients, and restore each submodule's mode on exit."""
    training_flags = [(module, module.training) for module in model.modules()]
    with _TRACER_LOCK, warnings.catch_warnings(), torch.no_grad():
        # The tracer warns about every size that becomes a constant, which is intended here.
        warnings.simplefilter("ignore")
        model.eval()
        try:
            yield
        finally:
            for module, is_training in training_flags:
                module.training = is_training
