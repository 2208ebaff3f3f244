"""Conversion of a PyTorch module to an ONNX graph, and the check that both agree."""

import contextlib
import io
from collections.abc import Mapping

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from optuna_probenas.exceptions import UnsupportedNetworkError
from optuna_probenas.export.inference_mode import has_torchscript_tracer, inference_mode
from optuna_probenas.export.onnx.session import (
    INPUT_NAME,
    IR_VERSION,
    OPSET,
    OUTPUT_NAME,
    OnnxSession,
)
from optuna_probenas.runtime.constants import Shape

# The largest accepted difference from PyTorch, relative to the largest output.
RELATIVE_TOLERANCE = 1e-3


def convert_to_onnx(
    model: nn.Module,
    input_shape: Shape,
    *,
    metadata: Mapping[str, str] | None = None,
    channels: int = 3,
) -> bytes:
    """Serialize `model` as one self-contained ONNX file.

    Args:
        model: Takes a tensor of shape (1, `channels`, height, width).
        input_shape: The fixed (height, width) of the input.
        metadata: Entries to store in the file.
        channels: The number of input channels.
    """
    example_input = torch.zeros(1, channels, *input_shape)
    with inference_mode(model):
        onnx_model = _convert_module(model, example_input)
    onnx.helper.set_model_props(onnx_model, dict(metadata or {}))
    return bytes(onnx_model.SerializeToString())


def validate_export(model: nn.Module, input_shape: Shape, session: OnnxSession) -> None:
    """Compare `session` with `model` on a random input that the exporter has not seen.

    Raises:
        UnsupportedNetworkError: If an output differs by more than `RELATIVE_TOLERANCE`.
    """
    image = np.random.default_rng().standard_normal((1, 3, *input_shape), np.float32)
    with inference_mode(model):
        expected_outputs = torch.utils._pytree.tree_leaves(model(torch.from_numpy(image)))
    options = onnxruntime.RunOptions()
    # Later runs use one preplanned block, and the arena would keep this run's memory beside it.
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    actual_outputs = session.run(None, {INPUT_NAME: image}, options)
    for expected, actual in zip(expected_outputs, actual_outputs, strict=True):
        max_error = np.abs(expected.numpy() - actual).max()
        max_output = expected.abs().max().item()
        if not max_error <= RELATIVE_TOLERANCE * max_output:  # NaN fails too.
            raise UnsupportedNetworkError(
                f"The ONNX export differs from PyTorch by {max_error:.3g} on outputs up to"
                f" {max_output:.3g}."
            )


def _convert_module(model: nn.Module, example_input: Tensor) -> onnx.ModelProto:
    """Use the TorchScript exporter if PyTorch has it and it supports the model's operators."""
    if has_torchscript_tracer():
        with contextlib.suppress(torch.onnx.errors.UnsupportedOperatorError):
            return _convert_with_torchscript(model, example_input)
    return _convert_with_dynamo(model, example_input)


def _convert_with_torchscript(model: nn.Module, example_input: Tensor) -> onnx.ModelProto:
    """Use the TorchScript exporter, which has fewer operators than the default but is faster."""
    buffer = io.BytesIO()
    torch.onnx.export(
        model,
        (example_input,),
        buffer,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=OPSET,
        input_names=[INPUT_NAME],
        output_names=[OUTPUT_NAME],
        # Otherwise equal weights are merged, and an untrained graph differs from a trained one.
        keep_initializers_as_inputs=True,
    )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    del onnx_model.graph.input[1:]
    return onnx_model


def _convert_with_dynamo(model: nn.Module, example_input: Tensor) -> onnx.ModelProto:
    """Use PyTorch's default exporter, which is based on `torch.export`."""
    program = torch.onnx.export(
        model,
        (example_input,),
        opset_version=OPSET,
        verbose=False,
        input_names=[INPUT_NAME],
        output_names=[OUTPUT_NAME],
    )
    assert program is not None
    onnx_model = program.model_proto
    onnx_model.ir_version = IR_VERSION
    for node in onnx_model.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with the paths of the user's files.
    return onnx_model
