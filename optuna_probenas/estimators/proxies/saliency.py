"""Zero-cost proxies from the gradient of the cross-entropy loss at initialization."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.proxies.classification import (
    PYTORCH_INIT_GAIN,
    compute_logits,
    create_head_weight,
    create_labeled_batch,
)
from optuna_probenas.estimators.tracing import (
    ForwardTrace,
    LayerCall,
    compute_gradients,
    trace_forward,
)
from optuna_probenas.models.features import as_feature_maps


def compute_grad_norm(candidate: Candidate) -> float:
    """Compute the sum over layers of the L2 norm of the weight's gradient."""
    return sum(gradient.norm().item() for _, gradient in _compute_weight_gradients(candidate))


def compute_snip(candidate: Candidate) -> float:
    """Compute SNIP: the sum of the connection sensitivities ``|weight * gradient|``."""
    pairs = _compute_weight_gradients(candidate)
    return sum((weight * gradient).abs().sum().item() for weight, gradient in pairs)


def compute_zico(candidate: Candidate) -> float:
    """Compute ZiCo: the gradients' inverse coefficient of variation, over two batches."""
    first_pairs = _compute_weight_gradients(candidate, batch_index=0)
    second_pairs = _compute_weight_gradients(candidate, batch_index=1)
    total = 0.0
    for (_, first), (_, second) in zip(first_pairs, second_pairs, strict=True):
        std = (first - second).abs() / 2
        mean_magnitude = (first.abs() + second.abs()) / 2
        has_variance = std > 0
        if has_variance.any():
            total += (mean_magnitude[has_variance] / std[has_variance]).sum().log().item()
    return total


def compute_fisher(candidate: Candidate) -> float:
    """Compute the sum of the Fisher pruning saliencies of all channels."""
    inputs, labels = create_labeled_batch(candidate)
    trace = trace_forward(candidate.fresh(gain=PYTORCH_INIT_GAIN), inputs)
    loss, layers = _compute_loss(candidate, trace, labels)
    gradients = compute_gradients(loss, [layer.output for layer in layers])
    total = 0.0
    for layer, gradient in zip(layers, gradients, strict=True):
        products = layer.flatten_locations(layer.output * gradient).detach()
        image_sums = products.reshape(len(inputs), -1, products.shape[1]).sum(1)
        # The published values count each channel's term once for each of its weights.
        total += image_sums.square().mean(0).sum().item() / 2 * layer.weight[0].numel()
    return total


def compute_grasp(candidate: Candidate) -> float:
    """Compute GraSP: the negative sum of the weights times the Hessian-gradient product."""
    inputs, labels = create_labeled_batch(candidate)
    network = candidate.fresh(gain=PYTORCH_INIT_GAIN)
    # The optimized kernels have no second derivatives, so this uses PyTorch's plain operators.
    network.to(memory_format=torch.contiguous_format)
    with sdpa_kernel(SDPBackend.MATH), ForwardTrace() as trace:
        trace.feature_maps = as_feature_maps(network(inputs.contiguous()))
    loss, layers = _compute_loss(candidate, trace, labels)
    weights = [layer.weight for layer in layers]
    gradients = compute_gradients(loss, weights, create_graph=True)
    squared_norms = torch.stack([(gradient * gradient.detach()).sum() for gradient in gradients])
    hessian_products = compute_gradients(squared_norms.sum(), weights)
    return -sum(
        (weight * product).sum().item()
        for weight, product in zip(weights, hessian_products, strict=True)
    )


def _compute_loss(
    candidate: Candidate, trace: ForwardTrace, labels: Tensor
) -> tuple[Tensor, list[LayerCall]]:
    """Return the loss with a random head, and the traced layers followed by that head."""
    last_map = trace.feature_maps[-1]
    head_weight = create_head_weight(candidate, last_map)
    logits = compute_logits(last_map, head_weight)
    head = LayerCall(input=last_map, weight=head_weight, output=logits, channel_axis=-1)
    return F.cross_entropy(logits, labels), [*trace.layers, head]


def _compute_weight_gradients(
    candidate: Candidate, batch_index: int = 0
) -> list[tuple[Tensor, Tensor]]:
    """Pair each layer's weight with the gradient of the loss on one batch."""
    inputs, labels = create_labeled_batch(candidate, batch_index=batch_index)
    trace = trace_forward(candidate.fresh(gain=PYTORCH_INIT_GAIN), inputs)
    loss, layers = _compute_loss(candidate, trace, labels)
    weights = [layer.weight for layer in layers]
    gradients = compute_gradients(loss, weights)
    return [
        (weight.detach(), gradient) for weight, gradient in zip(weights, gradients, strict=True)
    ]
