"""Trace a forward pass at the operator level, so that any module structure can be analyzed."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from optuna_probenas.models.features import as_feature_maps
from optuna_probenas.ops.dispatch import KernelDispatchMode

# The channel axis of each operator that counts as a layer.
CHANNEL_AXES = {"conv1d": 1, "conv2d": 1, "linear": -1}
ACTIVATION_OPERATORS = frozenset(
    {"relu", "relu6", "hardtanh", "leaky_relu", "prelu", "elu", "gelu", "silu", "hardswish", "mish"}
)


@dataclass(frozen=True, kw_only=True)
class LayerCall:
    """One call of a convolution or a linear layer.

    Attributes:
        input: The layer's input.
        weight: The layer's weight, with the output channels first.
        output: The layer's output, before any activation.
        channel_axis: Axis of the channels in `input` and `output`: 1 or -1.
    """

    input: Tensor
    weight: Tensor
    output: Tensor
    channel_axis: int

    def flatten_locations(self, tensor: Tensor) -> Tensor:
        """Reshape a tensor with the shape of `output` to (batch * locations, channels)."""
        return tensor.movedim(self.channel_axis, -1).reshape(-1, len(self.weight))


@dataclass(frozen=True, kw_only=True)
class AttentionCall:
    """One attention operation.

    Attributes:
        preceding_layer_count: Number of layer calls before it.
        weights: Attention weights after the softmax, with the keys on the last axis.
    """

    preceding_layer_count: int
    weights: Tensor


class ForwardTrace(TorchFunctionMode):
    """A context manager that records the operators which run inside it.

    Args:
        detailed: Also record the inputs of activations and batch norms, and attention weights.

    Attributes:
        layers: The convolutions and linear layers, in call order.
        batch_norm_count: Number of batch norm calls.
        activation_inputs: The input of each activation function, if `detailed`.
        batch_norm_inputs: The input of each batch norm, if `detailed`.
        attention_calls: The attention operations. The list is complete only if `detailed`.
        feature_maps: The network's outputs, which the caller assigns.
    """

    def __init__(self, *, detailed: bool = False) -> None:
        super().__init__()
        self._detailed = detailed
        self.layers: list[LayerCall] = []
        self.batch_norm_count = 0
        self.activation_inputs: list[Tensor] = []
        self.batch_norm_inputs: list[Tensor] = []
        self.attention_calls: list[AttentionCall] = []
        self.feature_maps: list[Tensor] = []

    @override
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        operator = getattr(func, "__name__", "").rstrip("_")  # In-place variants count too.
        operands = (*args, *kwargs.values())
        self._record_input(operator, operands)
        output = func(*args, **kwargs)
        if operator in CHANNEL_AXES:
            self._record_layer(operands[0], operands[1], output, axis=CHANNEL_AXES[operator])
            return output.clone()  # The module may modify its copy in place.
        if operator == "multi_head_attention_forward":
            arguments = inspect.signature(func).bind(*args, **kwargs).arguments
            self._record_multihead_attention(arguments, output[0])
        elif self._detailed and operator == "scaled_dot_product_attention":
            self._record_attention(_compute_attention_weights(operands[0], operands[1]))
        elif self._detailed and operator == "softmax" and output.dim() >= 3:
            self._record_attention(output)
        return output

    def _record_input(self, operator: str, operands: Sequence[Tensor]) -> None:
        """Record a batch norm or an activation, before it can modify its input in place."""
        if operator == "batch_norm":
            self.batch_norm_count += 1
            if self._detailed:
                self.batch_norm_inputs.append(operands[0].detach())
        elif self._detailed and operator in ACTIVATION_OPERATORS:
            self.activation_inputs.append(operands[0].detach().clone())

    def _record_layer(self, inputs: Tensor, weight: Tensor, output: Tensor, *, axis: int) -> None:
        self.layers.append(LayerCall(input=inputs, weight=weight, output=output, channel_axis=axis))

    def _record_attention(self, weights: Tensor) -> None:
        call = AttentionCall(preceding_layer_count=len(self.layers), weights=weights.detach())
        self.attention_calls.append(call)

    def _record_multihead_attention(self, arguments: Mapping[str, Any], output: Tensor) -> None:
        """Record the two linear layers and the attention that `nn.MultiheadAttention` fuses."""
        tokens = arguments["query"].transpose(0, 1)
        in_proj_weight = arguments["in_proj_weight"]
        if in_proj_weight is not None:
            projected = F.linear(tokens, in_proj_weight)
            self._record_layer(tokens, in_proj_weight, projected, axis=-1)
            heads = projected.unflatten(2, (3, arguments["num_heads"], -1))
            query, key, _ = heads.permute(2, 0, 3, 1, 4)
            self._record_attention(_compute_attention_weights(query, key))
        self._record_layer(tokens, arguments["out_proj_weight"], output.transpose(0, 1), axis=-1)


def trace_forward(backbone: nn.Module, inputs: Tensor, *, detailed: bool = False) -> ForwardTrace:
    """Run `backbone` on the optimized kernels and return its `ForwardTrace`."""
    trace = ForwardTrace(detailed=detailed)
    with KernelDispatchMode(), trace:
        trace.feature_maps = as_feature_maps(backbone(inputs))
    return trace


def compute_gradients(
    output: Tensor,
    inputs: Sequence[Tensor],
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> list[Tensor]:
    """Differentiate a scalar like `torch.autograd.grad`, but tolerate disconnected tensors.

    Returns:
        One gradient per input. It is zero if `output` does not depend on the input, or if the
        input does not require a gradient.
    """
    gradients_by_id = {}
    differentiable_inputs = [tensor for tensor in inputs if tensor.requires_grad]
    if output.requires_grad and differentiable_inputs:
        gradients = torch.autograd.grad(
            output,
            differentiable_inputs,
            retain_graph=retain_graph,
            create_graph=create_graph,
            allow_unused=True,
        )
        for tensor, gradient in zip(differentiable_inputs, gradients, strict=True):
            if gradient is not None:
                gradients_by_id[id(tensor)] = gradient
    return [
        gradients_by_id[id(tensor)] if id(tensor) in gradients_by_id else torch.zeros_like(tensor)
        for tensor in inputs
    ]


def _compute_attention_weights(query: Tensor, key: Tensor) -> Tensor:
    """Compute the weights of scaled dot-product attention."""
    return (query @ key.mT / math.sqrt(query.shape[-1])).softmax(-1)
