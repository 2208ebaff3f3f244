"""The reference model, whose latency shows how fast a device is during a benchmark.

Studies store its latency, so the model must never change.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

INPUT_SIDE = 96
IR_VERSION = 8
OPSET = 18


class _Convolution(NamedTuple):
    out_channels: int
    kernel_size: int = 1
    stride: int = 1
    groups: int = 1


# A stem, two inverted residual blocks and a pointwise head.
_LAYERS = (
    _Convolution(16, kernel_size=3, stride=2),
    _Convolution(64),
    _Convolution(64, kernel_size=3, stride=2, groups=64),
    _Convolution(32),
    _Convolution(128),
    _Convolution(128, kernel_size=5, groups=128),
    _Convolution(64),
    _Convolution(256),
)


def build_reference_model() -> bytes:
    """Build the reference model, a small CNN with fixed random weights, as serialized ONNX."""
    rng = np.random.default_rng(0)
    nodes = []
    initializers = []
    channels = 3
    for index, layer in enumerate(_LAYERS):
        kernel_shape = (channels // layer.groups, layer.kernel_size, layer.kernel_size)
        weight = rng.standard_normal((layer.out_channels, *kernel_shape), np.float32)
        fan_in = weight[0].size
        initializers.append(numpy_helper.from_array(weight / fan_in**0.5, f"w{index}"))
        convolution = helper.make_node(
            "Conv",
            inputs=[f"x{index}", f"w{index}"],
            outputs=[f"y{index}"],
            strides=[layer.stride] * 2,
            pads=[layer.kernel_size // 2] * 4,
            group=layer.groups,
        )
        nodes.append(convolution)
        nodes.append(helper.make_node("Relu", [f"y{index}"], [f"x{index + 1}"]))
        channels = layer.out_channels
    nodes.append(helper.make_node("GlobalAveragePool", [f"x{len(_LAYERS)}"], ["pooled"]))

    image = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [1, 3, INPUT_SIDE, INPUT_SIDE])
    pooled = helper.make_tensor_value_info("pooled", TensorProto.FLOAT, [1, channels, 1, 1])
    graph = helper.make_graph(
        nodes, name="reference", inputs=[image], outputs=[pooled], initializer=initializers
    )
    opset_imports = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opset_imports, ir_version=IR_VERSION)
    return model.SerializeToString()
