"""Count the parameters of a model, and its multiply-accumulate operations (MACs)."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, override
from unittest.mock import patch

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from optuna_probenas.exceptions import UnsupportedNetworkError
from optuna_probenas.export.inference_mode import has_torchscript_tracer, inference_mode
from optuna_probenas.hardware.mac_formulas import MAC_FORMULAS, NEGLIGIBLE_OPERATORS, MacFormula
from optuna_probenas.runtime.constants import Shape

# The inputs or the outputs of one operator in a traced graph.
type _Values = Sequence[torch.Value]

_FUSED_ATTENTION_LAYERS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def count_parameters(model: nn.Module) -> int:
    """Count the elements of all parameters."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_macs(model: nn.Module, input_shape: Shape) -> int:
    """Count the MACs of convolutions, linear layers, attention and selective scans.

    fvcore traces the model. In a PyTorch without the tracer, the slower `torch.export` does.

    Args:
        model: A module that takes a batch of RGB images.
        input_shape: Height and width of the one image that is counted.

    Raises:
        UnsupportedNetworkError: If the model uses an operator whose MACs are unknown.
    """
    first_parameter = next(model.parameters(), torch.empty(0))
    image = first_parameter.new_zeros(1, 3, *input_shape)
    with inference_mode(model):
        if has_torchscript_tracer():
            return _count_with_fvcore(model, image)
        return _count_with_torch_export(model, image)


def _reject_operators(names: Collection[str]) -> None:
    """Raise `UnsupportedNetworkError` if there are any `names` of uncounted operators."""
    if names:
        raise UnsupportedNetworkError(
            f"Cannot count the MACs of these operators: {', '.join(sorted(names))}."
        )


def _count_with_fvcore(model: nn.Module, image: Tensor) -> int:
    analysis = _import_fvcore_analysis()(model, image)
    analysis.set_op_handle(**dict.fromkeys(NEGLIGIBLE_OPERATORS, lambda inputs, outputs: 0))
    for name, formula in MAC_FORMULAS.items():
        analysis.set_op_handle(name, functools.partial(_apply_to_traced_values, formula))
    analysis.unsupported_ops_warnings(False)
    analysis.uncalled_modules_warnings(False)
    if any(isinstance(layer, _FUSED_ATTENTION_LAYERS) for layer in model.modules()):
        with _UnfusedAttentionMode():
            mac_count = analysis.total()
    else:
        mac_count = analysis.total()
    _reject_operators(analysis.unsupported_ops())
    return int(mac_count)


def _import_fvcore_analysis() -> Any:
    """Import fvcore's `FlopCountAnalysis`, which fails without the TorchScript tracer."""
    # fvcore also compiles two unrelated losses with `torch.jit.script`, which PyTorch removed.
    with patch.object(torch.jit, "script", lambda function: function, create=True):
        from fvcore.nn import FlopCountAnalysis
    return FlopCountAnalysis


def _apply_to_traced_values(formula: MacFormula, inputs: _Values, outputs: _Values) -> int:
    arguments = [_describe_traced_value(value) for value in inputs]
    return formula(arguments, _describe_traced_value(outputs[0]))


def _describe_traced_value(value: Any) -> Any:
    """Return the shape of a tensor, the descriptions of a list's items, or a constant."""
    if value.isCompleteTensor():
        return value.type().sizes()
    if value.node().kind() == "prim::ListConstruct":
        return [_describe_traced_value(item) for item in value.node().inputs()]
    return value.toIValue()


class _UnfusedAttentionMode(TorchFunctionMode):
    """Changes no result. PyTorch's attention layers skip their fused kernels under any mode."""

    @override
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        return func(*args, **(kwargs or {}))


def _count_with_torch_export(model: nn.Module, image: Tensor) -> int:
    mac_count = 0
    unsupported_names = set()
    for node in torch.export.export(model, (image,)).graph.nodes:
        # The other nodes are inputs, outputs and Python functions such as `getitem`.
        if not isinstance(node.target, torch._ops.OperatorBase):
            continue
        name = node.target.name().partition(".")[0]
        if name in MAC_FORMULAS:
            arguments = fx.map_arg(node.args, _get_node_shape)
            mac_count += MAC_FORMULAS[name](arguments, _get_node_shape(node))
        elif name not in NEGLIGIBLE_OPERATORS and not _is_view_or_pointwise(node.target):
            unsupported_names.add(name)
    _reject_operators(unsupported_names)
    return mac_count


def _get_node_shape(node: fx.Node) -> Any:
    """Return the shape of a node's value, or None if that is not a tensor."""
    return getattr(node.meta.get("val"), "shape", None)


def _is_view_or_pointwise(operator: object) -> bool:
    if not isinstance(operator, torch._ops.OpOverload):
        return False
    return operator.is_view or torch.Tag.pointwise in operator.tags
