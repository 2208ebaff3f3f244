"""Appends a model's decoder to its ONNX graph.

The decoder is added after validation and quantization, because it ranks and compares values, and
any rounding can change ranks and ties.
"""

import onnx
import torch
from torch import nn

from optuna_probenas.export.decoding import get_decoder_factory
from optuna_probenas.export.inference_mode import inference_mode
from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.export.onnx.session import INPUT_NAME, OUTPUT_NAME
from optuna_probenas.runtime.constants import Shape

DECODER_PREFIX = "decoding/"


def append_decoder(model_bytes: bytes, model: nn.Module, input_shape: Shape) -> bytes:
    """Return a graph that outputs boxes or a mask, or `model_bytes` if `model` has no decoder.

    Args:
        model_bytes: The exported graph of `model`.
        model: The module that was exported.
        input_shape: The (height, width) that it was exported with.
    """
    create_decoder = get_decoder_factory(model)
    if create_decoder is None:
        return model_bytes
    decoder = create_decoder(input_shape)
    output_name = str(decoder.output_name)
    # A graph with a selective scan does not declare the shape of its output, so run the module.
    with inference_mode(model):
        head_output = model(torch.zeros(1, 3, *input_shape))
    _, channels, height, width = head_output.shape
    decoder_bytes = convert_to_onnx(decoder, (height, width), channels=channels)

    onnx_model = onnx.load_from_string(model_bytes)
    _append_graph(onnx_model.graph, onnx.load_from_string(decoder_bytes).graph, output_name)
    example_output = decoder(head_output).numpy()
    element_type = onnx.helper.np_dtype_to_tensor_dtype(example_output.dtype)
    output = onnx.helper.make_tensor_value_info(output_name, element_type, example_output.shape)
    onnx_model.graph.output[0].CopyFrom(output)
    return bytes(onnx_model.SerializeToString())


def _append_graph(graph: onnx.GraphProto, decoder_graph: onnx.GraphProto, output_name: str) -> None:
    """Add the nodes of `decoder_graph` to `graph`, connected to its output."""
    decoder_graph = onnx.compose.add_prefix_graph(decoder_graph, DECODER_PREFIX)
    new_names = {
        DECODER_PREFIX + INPUT_NAME: OUTPUT_NAME,
        DECODER_PREFIX + OUTPUT_NAME: output_name,
    }
    for node in decoder_graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
    graph.node.extend(decoder_graph.node)
    graph.initializer.extend(decoder_graph.initializer)
