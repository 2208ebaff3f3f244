"""Quantization of convolution weights that preserves the outputs of a pretrained network.

It uses cross-layer equalization and bias correction, with statistics from calibration images.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from optuna_probenas.export.onnx.session import INPUT_NAME, load_session

# The largest quantized weights of ONNX Runtime's quantizer, with and without `reduce_range`.
MAX_REDUCED_RANGE_WEIGHT = 64
MAX_FULL_RANGE_WEIGHT = 127
MAX_STATISTICS_IMAGE_COUNT = 64
# A channel's equalization gain is (largest peak / (peak + floor)) ** exponent. The floor is a
# fraction of the largest peak, and bounds the gain of channels that are nearly always zero.
EQUALIZATION_FLOOR_FRACTION = 0.02
EQUALIZATION_EXPONENT = 0.75

# The indices of the inputs of a Conv node.
_WEIGHT = 1
_BIAS = 2


@dataclass(kw_only=True)
class _InputStatistics:
    """Statistics of the input of one convolution, averaged over the calibration images.

    Attributes:
        means: The mean of each channel.
        peaks: The largest absolute value of each channel.
        height: The height of the feature map.
    """

    means: np.ndarray
    peaks: np.ndarray
    height: int


class ConvolutionQuantizer:
    """Rewrites the weights of the 2D convolutions of a graph in place.

    Args:
        onnx_model: The model to modify.
        calibration_images: Inputs of shape (1, 3, height, width).

    Attributes:
        nodes: The convolutions whose weight and bias no other node uses, in graph order.
    """

    def __init__(
        self, onnx_model: onnx.ModelProto, calibration_images: Sequence[np.ndarray]
    ) -> None:
        self._graph = onnx_model.graph
        self._initializers = {tensor.name: tensor for tensor in self._graph.initializer}
        self._consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self._graph.node:
            for name in node.input:
                self._consumers[name].append(node)
        self.nodes = [node for node in self._graph.node if self._is_supported(node)]
        self._statistics = _collect_input_statistics(
            onnx_model, self.nodes, calibration_images[:MAX_STATISTICS_IMAGE_COUNT]
        )

    def get_input_height(self, node: onnx.NodeProto) -> int:
        """Return the height of the feature map that one of `nodes` takes."""
        return self._statistics[node.name].height

    def equalize_channels(self, nodes: list[onnx.NodeProto]) -> None:
        """Apply cross-layer equalization to each pair of consecutive convolutions in `nodes`.

        An activation tensor has one quantization range for all channels. So the first convolution
        scales its small channels up, and the second one divides by the same factors.
        """
        for node in nodes:
            successor = self._find_successor(node)
            if successor is None or successor not in nodes:
                continue
            statistics = self._statistics[successor.name]
            max_peak = statistics.peaks.max()
            floored_peaks = statistics.peaks + EQUALIZATION_FLOOR_FRACTION * max_peak
            gains = ((max_peak + 1e-9) / (floored_peaks + 1e-9)) ** EQUALIZATION_EXPONENT
            successor_weight = self._read(successor, _WEIGHT)
            input_gains = _broadcast_over_inputs(gains, successor_weight)
            if input_gains is None:
                continue
            self._write(node, _WEIGHT, self._read(node, _WEIGHT) * gains[:, None, None, None])
            self._write(node, _BIAS, self._read(node, _BIAS) * gains)
            self._write(successor, _WEIGHT, successor_weight / input_gains)
            statistics.means *= gains

    def round_weight(self, node: onnx.NodeProto) -> None:
        """Round the weight of `node` to values that ONNX Runtime's quantizer stores exactly."""
        weight = self._read(node, _WEIGHT)
        scales = _compute_max_abs(weight, (1, 2, 3)) / MAX_REDUCED_RANGE_WEIGHT
        self._replace_weight(node, np.rint(weight / scales) * scales)

    def pack_weight(self, node: onnx.NodeProto) -> None:
        """Store the weight of `node` as INT8, with a scale for each output and input channel.

        This is weight-only quantization. The convolution still computes in FP32, because the
        runtime folds the dequantization into a constant when it loads the graph.
        """
        weight = self._read(node, _WEIGHT)
        normalized_weight = weight / _compute_max_abs(weight, (1, 2, 3))
        input_scales = _compute_max_abs(normalized_weight, (0, 2, 3))
        output_scales = _compute_max_abs(weight / input_scales, (1, 2, 3)) / MAX_FULL_RANGE_WEIGHT
        quantized = np.rint(weight / input_scales / output_scales).astype(np.int8)
        self._replace_weight(node, quantized * output_scales * input_scales)

        name = node.input[_WEIGHT]
        self._graph.initializer.remove(self._initializers[name])
        self._graph.initializer.extend(
            [
                numpy_helper.from_array(quantized, f"{name}.bytes"),
                numpy_helper.from_array(output_scales, f"{name}.rows"),
                numpy_helper.from_array(input_scales, f"{name}.columns"),
            ]
        )
        dequantization_nodes = [
            helper.make_node("Cast", [f"{name}.bytes"], [f"{name}.whole"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.whole", f"{name}.rows"], [f"{name}.scaled"]),
            helper.make_node("Mul", [f"{name}.scaled", f"{name}.columns"], [name]),
        ]
        for index, dequantization_node in enumerate(dequantization_nodes):
            self._graph.node.insert(index, dequantization_node)

    def _is_supported(self, node: onnx.NodeProto) -> bool:
        """Return whether `node` is a 2D convolution with its own constant weight and bias."""
        if node.op_type != "Conv" or len(node.input) != 3:
            return False
        for name in (node.input[_WEIGHT], node.input[_BIAS]):
            if name not in self._initializers or len(self._consumers[name]) != 1:
                return False
        return len(self._initializers[node.input[_WEIGHT]].dims) == 4

    def _find_successor(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        """Return the only consumer of `node`, skipping a ReLU, which commutes with scaling."""
        consumers = self._consumers[node.output[0]]
        if [consumer.op_type for consumer in consumers] == ["Relu"]:
            consumers = self._consumers[consumers[0].output[0]]
        return consumers[0] if len(consumers) == 1 else None

    def _replace_weight(self, node: onnx.NodeProto, rounded_weight: np.ndarray) -> None:
        """Set the weight, and correct the bias for the resulting shift of each output's mean."""
        errors = rounded_weight - self._read(node, _WEIGHT)
        input_means = _broadcast_over_inputs(self._statistics[node.name].means, rounded_weight)
        if input_means is not None:
            mean_shifts = (errors * input_means).sum((1, 2, 3))
            self._write(node, _BIAS, self._read(node, _BIAS) - mean_shifts)
        self._write(node, _WEIGHT, rounded_weight)

    def _read(self, node: onnx.NodeProto, input_index: int) -> np.ndarray:
        return numpy_helper.to_array(self._initializers[node.input[input_index]])

    def _write(self, node: onnx.NodeProto, input_index: int, values: np.ndarray) -> None:
        name = node.input[input_index]
        self._initializers[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))


def _collect_input_statistics(
    onnx_model: onnx.ModelProto, nodes: list[onnx.NodeProto], images: Sequence[np.ndarray]
) -> dict[str, _InputStatistics]:
    """Run the model on `images`, and return the statistics of each node's input by node name."""
    if not nodes:
        return {}
    tensor_names = list(dict.fromkeys(node.input[0] for node in nodes))
    instrumented_model = onnx.ModelProto()
    instrumented_model.CopyFrom(onnx_model)
    instrumented_model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names)
    session = load_session(instrumented_model.SerializeToString())

    means_and_peaks = defaultdict(list)
    heights = {}
    for image in images:
        outputs = session.run(tensor_names, {INPUT_NAME: image})
        for name, (feature_map,) in zip(tensor_names, outputs, strict=True):
            means_and_peaks[name].append(
                (feature_map.mean((1, 2)), np.abs(feature_map).max((1, 2)))
            )
            heights[name] = feature_map.shape[1]

    statistics = {}
    for node in nodes:
        name = node.input[0]
        means, peaks = np.mean(means_and_peaks[name], axis=0)
        statistics[node.name] = _InputStatistics(means=means, peaks=peaks, height=heights[name])
    return statistics


def _broadcast_over_inputs(values: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """Reshape one value per input channel for a dense or depthwise `weight`, else return None."""
    if weight.shape[1] == len(values):
        return values[:, None, None]
    if weight.shape[:2] == (len(values), 1):
        return values[:, None, None, None]
    return None


def _compute_max_abs(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return the largest absolute value over `axes`, offset so that it is safe to divide by."""
    return np.abs(values).max(axes, keepdims=True) + np.float32(1e-20)
