"""Adapts the input of an ONNX graph to camera frames: uint8 pixels, one channel, or both."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from optuna_probenas.export.onnx.session import INPUT_NAME
from optuna_probenas.runtime.constants import PIXEL_MEAN, PIXEL_STD
from optuna_probenas.runtime.preprocessing import is_grayscale_input


def convert_input_kind(model_bytes: bytes, input_kind: str) -> bytes:
    """Prepend the nodes that convert an input of `input_kind` to what the network takes.

    Args:
        model_bytes: A graph that takes normalized floats of shape (1, 3, height, width).
        input_kind: As in `Target.input`. A uint8 input has the shape (1, height, width, channels).
    """
    if input_kind == "float32":
        return model_bytes
    onnx_model = onnx.load_from_string(model_bytes)
    graph = onnx_model.graph
    _, _, height, width = (dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim)
    channels = 1 if is_grayscale_input(input_kind) else 3

    chain = _InputChain(graph)
    if input_kind.endswith("uint8"):
        element_type = TensorProto.UINT8
        shape = [1, height, width, channels]
        chain.append("Transpose", attribute=helper.make_attribute("perm", [0, 3, 1, 2]))
        chain.append("Cast", attribute=helper.make_attribute("to", TensorProto.FLOAT))
        chain.append("Mul", operand=np.array(1 / 255 / PIXEL_STD, np.float32))
        chain.append("Add", operand=np.array(-PIXEL_MEAN / PIXEL_STD, np.float32))
    else:
        element_type = TensorProto.FLOAT
        shape = [1, channels, height, width]
    if channels == 1:
        chain.append("Expand", operand=np.array([1, 3, height, width], np.int64))
    chain.insert_into_graph()

    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT_NAME, element_type, shape))
    stale_entries = [info for info in graph.value_info if info.name == INPUT_NAME]
    for info in stale_entries:
        graph.value_info.remove(info)
    return bytes(onnx_model.SerializeToString())


class _InputChain:
    """A sequence of nodes between the input of a graph and the nodes that consumed it."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._nodes: list[onnx.NodeProto] = []
        self._output_name = INPUT_NAME

    def append(
        self,
        op_type: str,
        *,
        operand: np.ndarray | None = None,
        attribute: onnx.AttributeProto | None = None,
    ) -> None:
        """Add a node, with `operand` as its constant second input."""
        name = f"{INPUT_NAME}/{op_type}"
        node = helper.make_node(op_type, [self._output_name], [name])
        if operand is not None:
            constant = numpy_helper.from_array(operand, f"{name}/constant")
            self._graph.initializer.append(constant)
            node.input.append(constant.name)
        if attribute is not None:
            node.attribute.append(attribute)
        self._nodes.append(node)
        self._output_name = name

    def insert_into_graph(self) -> None:
        """Connect the consumers of the input to the last node, and prepend all nodes."""
        for node in self._graph.node:
            node.input[:] = [
                self._output_name if name == INPUT_NAME else name for name in node.input
            ]
        for index, node in enumerate(self._nodes):
            self._graph.node.insert(index, node)
