"""The attention proxies of Serianni and Kalita (ACL 2023), each summed over the layers."""

from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.proxies.classification import (
    PYTORCH_INIT_GAIN,
    compute_logits,
    create_head_weight,
    create_labeled_batch,
)
from optuna_probenas.estimators.proxies.requirements import require_components
from optuna_probenas.estimators.tracing import ForwardTrace, compute_gradients, trace_forward

BATCH_SIZE = 16
MAX_INPUT_PROJECTIONS = 3  # Query, key and value.


def compute_attention_confidence(candidate: Candidate) -> float:
    """Compute the attention confidence: the mean of each query's largest attention weight."""
    trace = _trace_attention(candidate, estimator="ac")
    return sum(call.weights.amax(-1).mean().item() for call in trace.attention_calls)


def compute_head_confidence(candidate: Candidate) -> float:
    """Compute the head confidence: the mean of each projection's largest output over the tokens."""
    trace = _trace_attention(candidate, estimator="hc")
    confidences = []
    for index in _find_input_projections(trace):
        layer = trace.layers[index]
        tokens = layer.flatten_locations(layer.output).unflatten(0, (BATCH_SIZE, -1))
        confidences.append(tokens.amax(1).mean().item())
    return sum(confidences)


def compute_head_importance(candidate: Candidate) -> float:
    """Compute the head importance: the saliency of the attention projections' weights."""
    trace = _trace_attention(candidate, estimator="hi")
    weights = [trace.layers[index].weight for index in find_attention_projections(trace)]
    # The logits are differentiated, because the sum of a layer-normalized output is constant.
    last_map = trace.feature_maps[-1]
    logits = compute_logits(last_map, create_head_weight(candidate, last_map))
    gradients = compute_gradients(logits.sum(), weights)
    return sum(
        (weight * gradient).abs().sum().item()
        for weight, gradient in zip(weights, gradients, strict=True)
    )


def find_attention_projections(trace: ForwardTrace) -> list[int]:
    """Return the indices in `trace.layers` of the query, key, value and output projections."""
    output_projections = [
        call.preceding_layer_count
        for call in trace.attention_calls
        if call.preceding_layer_count < len(trace.layers)
    ]
    return _find_input_projections(trace) + output_projections


def _find_input_projections(trace: ForwardTrace) -> list[int]:
    """Return the indices of the layers just before each attention that share one input."""
    indices = []
    for call in trace.attention_calls:
        stop = call.preceding_layer_count
        for index in range(max(0, stop - MAX_INPUT_PROJECTIONS), stop):
            if trace.layers[index].input is trace.layers[stop - 1].input:
                indices.append(index)
    return indices


def _trace_attention(candidate: Candidate, *, estimator: str) -> ForwardTrace:
    """Trace one batch, and reject a network without attention."""
    inputs, _ = create_labeled_batch(candidate, batch_size=BATCH_SIZE)
    trace = trace_forward(candidate.fresh(gain=PYTORCH_INIT_GAIN), inputs, detailed=True)
    require_components(trace.attention_calls, estimator=estimator, description="attention")
    return trace
