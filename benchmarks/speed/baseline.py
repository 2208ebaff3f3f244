"""The PyTorch baseline: the package with each optimization replaced by PyTorch's default.

Both sides then run the same networks, probing tasks and steps. The package has no options that
disable its optimizations, so they are patched.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.speed.baseline_scans import ScanFunction
from optuna_probenas.estimators import tracing
from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.probe_data import ProbeData
from optuna_probenas.estimators.probing import batch_fitting, loop
from optuna_probenas.export.inference_mode import inference_mode
from optuna_probenas.export.onnx import exporter
from optuna_probenas.export.onnx.session import INPUT_NAME
from optuna_probenas.ops.scan import functional
from optuna_probenas.ops.scan.sequential import sequential_scan
from optuna_probenas.runtime.constants import Shape


@contextlib.contextmanager
def use_pytorch_defaults(scan: ScanFunction = sequential_scan) -> Iterator[None]:
    """Replace the package's kernels, memory format, optimizer and exporter in this process.

    Args:
        scan: Replaces the compiled selective scan.
    """
    copy_backbone = Candidate.fresh
    generate_noise = ProbeData.generate_noise

    def copy_contiguous_backbone(
        candidate: Candidate, draw: int = 0, gain: float = 1.0
    ) -> nn.Module:
        backbone = copy_backbone(candidate, draw, gain)
        return backbone.to(memory_format=torch.contiguous_format)

    def generate_contiguous_noise(data: ProbeData, count: int, purpose: str = "noise") -> Tensor:
        return generate_noise(data, count, purpose).contiguous()

    with (
        patch.object(loop, "KernelDispatchMode", contextlib.nullcontext),
        patch.object(tracing, "KernelDispatchMode", contextlib.nullcontext),
        patch.object(loop, "_FusedAdam", _DefaultAdamW),
        patch.object(loop, "LARGE_PARAMETER_NUMEL", math.inf),
        patch.object(batch_fitting, "prepare_inputs", _prepare_contiguous_inputs),
        patch.object(ProbeData, "generate_noise", generate_contiguous_noise),
        patch.object(Candidate, "fresh", copy_contiguous_backbone),
        patch.object(functional, "_supports_cpu_kernel", lambda u: False),
        patch.object(functional, "sequential_scan", scan),
        patch.object(exporter, "convert_to_onnx", _convert_with_default_exporter),
    ):
        yield


class _DefaultAdamW:
    """PyTorch's default AdamW, with the interface and hyperparameters of the probing optimizer."""

    def __init__(self, parameters: list[Tensor], learning_rate: float) -> None:
        self._learning_rate = learning_rate
        self._optimizer = torch.optim.AdamW(parameters, betas=loop.ADAM_BETAS, weight_decay=0)

    def step(self, learning_rate_scale: float) -> None:
        """Update the parameters, and clear their gradients."""
        self._optimizer.param_groups[0]["lr"] = self._learning_rate * learning_rate_scale
        self._optimizer.step()
        self._optimizer.zero_grad()


def _prepare_contiguous_inputs(images: Tensor) -> Tensor:
    return loop.prepare_inputs(images).contiguous()


def _convert_with_default_exporter(
    model: nn.Module, input_shape: Shape, *, metadata: Mapping[str, str] | None = None
) -> bytes:
    """Export a model without metadata. A scan stays one node, since unrolling takes minutes."""
    with inference_mode(model):
        example_inputs = (torch.zeros(1, 3, *input_shape),)
        program = torch.onnx.export(model, example_inputs, input_names=[INPUT_NAME], verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()
