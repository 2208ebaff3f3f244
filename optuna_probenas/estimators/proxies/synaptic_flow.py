"""SynFlow and DSS: zero-cost proxies that pass an all-ones image through non-negative weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.proxies.attention import find_attention_projections
from optuna_probenas.estimators.proxies.classification import (
    PYTORCH_INIT_GAIN,
    compute_logits,
    create_head_weight,
)
from optuna_probenas.estimators.proxies.requirements import require_components
from optuna_probenas.estimators.tracing import ForwardTrace, compute_gradients, trace_forward


def compute_synflow(candidate: Candidate) -> float:
    """Compute the logarithm of SynFlow, since the sum spans a hundred orders of magnitude."""
    pairs = _compute_flow_gradients(candidate, _trace_flow(candidate))
    return math.log1p(sum((weight * gradient).abs().sum().item() for weight, gradient in pairs))


def compute_dss(candidate: Candidate) -> float:
    """Compute DSS: the synaptic diversity of attention plus the synaptic saliency of the rest."""
    trace = _trace_flow(candidate)
    require_components(trace.attention_calls, estimator="dss", description="attention")
    attention_indices = find_attention_projections(trace)
    layer_scores = []
    for index, (weight, gradient) in enumerate(_compute_flow_gradients(candidate, trace)):
        if index in attention_indices:
            layer_score = _compute_nuclear_norm(weight) * _compute_nuclear_norm(gradient)
        else:
            layer_score = (weight * gradient).abs().sum()
        layer_scores.append(layer_score.item())
    return sum(layer_scores)


def _compute_nuclear_norm(weight: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(weight.flatten(1), "nuc")


def _trace_flow(candidate: Candidate) -> ForwardTrace:
    """Trace an all-ones image in FP64, with absolute weights and without batch norm."""
    network = candidate.fresh(gain=PYTORCH_INIT_GAIN).double()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.abs_()
    ones = torch.ones_like(candidate.data.generate_noise(1), dtype=torch.float64)
    with _SkipBatchNormMode():
        return trace_forward(network, ones, detailed=True)


def _compute_flow_gradients(
    candidate: Candidate, trace: ForwardTrace
) -> list[tuple[Tensor, Tensor]]:
    """Pair each layer's weight, and then the head's, with the gradient of the summed logits."""
    last_map = trace.feature_maps[-1]
    head_weight = create_head_weight(candidate, last_map).abs()
    weights = [*(layer.weight for layer in trace.layers), head_weight]
    gradients = compute_gradients(compute_logits(last_map, head_weight).sum(), weights)
    return [
        (weight.detach(), gradient) for weight, gradient in zip(weights, gradients, strict=True)
    ]


class _SkipBatchNormMode(TorchFunctionMode):
    """Replaces every batch norm with the identity."""

    @override
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if func is F.batch_norm:
            return args[0]
        return func(*args, **(kwargs or {}))
