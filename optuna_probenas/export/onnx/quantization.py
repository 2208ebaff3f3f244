"""Static post-training INT8 quantization of an ONNX graph."""

import contextlib
import logging
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import override

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from optuna_probenas.export.onnx.session import INPUT_NAME
from optuna_probenas.export.onnx.weight_quantization import ConvolutionQuantizer

WEIGHTED_OPS = ("Conv", "MatMul", "Gemm")
# With these quantized too, a network without normalization stays in INT8 from end to end.
WEIGHTLESS_OPS = (
    "Relu",
    "Clip",
    "Add",
    "Mul",
    "Sigmoid",
    "MaxPool",
    "AveragePool",
    "Concat",
    "Resize",
)
NORMALIZATION_OPS = frozenset({"LayerNormalization", "InstanceNormalization"})
# The activations of MobileNetV3. Its channels differ too much in magnitude to share a range, and
# cannot be equalized through these. INT8 would not be faster either, since these run in FP32.
HARD_ACTIVATION_OPS = frozenset({"HardSwish", "HardSigmoid"})
# In a quantization-sensitive network, the layers before this total stride stay in FP32.
MIN_QUANTIZED_STRIDE = 8


def quantize_model(
    model_bytes: bytes, calibration_images: Iterable[np.ndarray], *, is_sensitive: bool = False
) -> bytes:
    """Quantize a serialized FP32 graph. See `Exporter.quantize` for the arguments."""
    onnx_model = onnx.load_from_string(model_bytes)
    images = list(calibration_images)
    op_types = {node.op_type for node in onnx_model.graph.node}
    has_normalization = not op_types.isdisjoint(NORMALIZATION_OPS)
    is_convolutional = "MatMul" not in op_types and not has_normalization
    quantizer = ConvolutionQuantizer(onnx_model, images)

    if is_sensitive and is_convolutional and not op_types.isdisjoint(HARD_ACTIVATION_OPS):
        for node in quantizer.nodes:
            quantizer.pack_weight(node)
        return bytes(onnx_model.SerializeToString())

    excluded_names = []
    if is_sensitive:
        excluded_names = _find_early_nodes(onnx_model.graph, quantizer, images[0].shape[2])
    convolutions = [node for node in quantizer.nodes if node.name not in excluded_names]
    quantizer.equalize_channels(convolutions)
    for node in convolutions:
        quantizer.round_weight(node)
    return _quantize_static(
        onnx_model,
        images,
        op_types=WEIGHTED_OPS if has_normalization else WEIGHTED_OPS + WEIGHTLESS_OPS,
        excluded_names=excluded_names,
    )


def is_weights_only(model_bytes: bytes) -> bool:
    """Return whether a serialized graph has INT8 weights, but quantizes no activation."""
    graph = onnx.load_from_string(model_bytes).graph
    if any(node.op_type == "QuantizeLinear" for node in graph.node):
        return False
    return any(tensor.data_type == onnx.TensorProto.INT8 for tensor in graph.initializer)


class _CalibrationReader(quantization.CalibrationDataReader):
    """Feeds calibration images to ONNX Runtime's quantizer."""

    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._feeds = ({INPUT_NAME: image} for image in images)

    @override
    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _find_early_nodes(
    graph: onnx.GraphProto, quantizer: ConvolutionQuantizer, input_height: int
) -> list[str]:
    """Return the names of the nodes before `MIN_QUANTIZED_STRIDE`.

    They have few weights, and cause most of the quantization error.
    """
    max_height = math.ceil(input_height / MIN_QUANTIZED_STRIDE)
    names = [node.name for node in graph.node]
    for node in quantizer.nodes:
        # A height of 1 is that of a pooled map, as in squeeze-and-excitation.
        if 1 < quantizer.get_input_height(node) <= max_height:
            return names[: names.index(node.name)]
    return []


def _quantize_static(
    onnx_model: onnx.ModelProto,
    images: list[np.ndarray],
    *,
    op_types: tuple[str, ...],
    excluded_names: list[str],
) -> bytes:
    """Quantize weights and activations with ONNX Runtime, and keep the metadata."""
    graph = onnx_model.graph
    metadata = {entry.key: entry.value for entry in onnx_model.metadata_props}
    add_pre_process_metadata(onnx_model)  # The exporter has already folded norms and constants.
    output_names = {output.name for output in graph.output}
    # The last layer stays in FP32, because 8-bit logits would tie.
    last_layer_names = [
        node.name
        for node in graph.node
        if node.op_type in WEIGHTED_OPS and node.output[0] in output_names
    ]
    clip_bounds = {name for node in graph.node if node.op_type == "Clip" for name in node.input[1:]}
    # A moving average of the ranges clips some peaks. Global pooling hides that, whereas the peaks
    # of a dense output are the objects.
    is_pooled = len(graph.output[0].type.tensor_type.shape.dim) < 4
    with tempfile.TemporaryDirectory() as directory, _preserve_root_logger():
        path = Path(directory, "int8.onnx")
        quantization.quantize_static(
            onnx_model,
            path,
            _CalibrationReader(images),
            op_types_to_quantize=list(op_types),
            nodes_to_exclude=excluded_names + last_layer_names,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow on x86 without VNNI.
            extra_options={"MatMulConstBOnly": True, "CalibMovingAverage": is_pooled},
        )
        quantized_model = onnx.load(path)
    # A Clip that became a quantization range leaves its bounds, and ONNX Runtime warns about each.
    _remove_unused_constants(quantized_model.graph, clip_bounds)
    onnx.helper.set_model_props(quantized_model, metadata)
    return bytes(quantized_model.SerializeToString())


def _remove_unused_constants(graph: onnx.GraphProto, constant_names: set[str]) -> None:
    """Remove the nodes that produce one of `constant_names` if no node consumes it."""
    unused_names = constant_names - {name for node in graph.node for name in node.input}
    unused_nodes = [node for node in graph.node if node.output[0] in unused_names]
    for node in unused_nodes:
        graph.node.remove(node)


@contextlib.contextmanager
def _preserve_root_logger() -> Iterator[None]:
    """Keep the quantizer's `logging.info` calls from configuring the root logger permanently."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
