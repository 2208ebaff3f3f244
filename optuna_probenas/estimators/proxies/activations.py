"""Zero-cost proxies that need only forward passes: NWOT, SWAP, Zen-Score and MeCo.

NWOT and SWAP are defined on ReLU units. For other activations they use the sign of the input.
"""

import math

import torch
from torch import Tensor

from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.probing.loop import extract_feature_maps
from optuna_probenas.estimators.proxies.classification import (
    DEFAULT_BATCH_SIZE,
    PYTORCH_INIT_GAIN,
    create_labeled_batch,
)
from optuna_probenas.estimators.proxies.requirements import require_components
from optuna_probenas.estimators.tracing import trace_forward
from optuna_probenas.models.initialization import WEIGHT_LAYERS

ZEN_BATCH_SIZE = 16
ZEN_PERTURBATION_SCALE = 0.01


def compute_nwot(candidate: Candidate) -> float:
    """Compute NWOT: the log-determinant of the Hamming kernel of the activation patterns."""
    kernel = torch.zeros(DEFAULT_BATCH_SIZE, DEFAULT_BATCH_SIZE, dtype=torch.float64)
    for pattern in _compute_activation_patterns(candidate, estimator="nwot"):
        signs = pattern.float() * 2 - 1
        kernel += ((signs @ signs.T + signs.shape[1]) / 2).cpu()
    # The identity keeps the result finite if two images have the same pattern.
    return torch.logdet(kernel + torch.eye(DEFAULT_BATCH_SIZE)).item()


def compute_swap_score(candidate: Candidate) -> float:
    """Compute the SWAP-Score: the number of distinct sample-wise activation patterns."""
    bit_values = 2 ** torch.arange(DEFAULT_BATCH_SIZE, device=candidate.data.device)[:, None]
    patterns = _compute_activation_patterns(candidate, estimator="swap")
    packed_patterns = torch.cat([(pattern * bit_values).sum(0) for pattern in patterns])
    return len(packed_patterns.unique())


@torch.no_grad()
def compute_zen_score(candidate: Candidate) -> float:
    """Compute the Zen-Score: the log sensitivity to input noise, corrected for batch norm."""
    data = candidate.data
    network = candidate.fresh()
    generator = data.create_generator("zen")
    for module in network.modules():
        if isinstance(module, WEIGHT_LAYERS):
            module.weight.copy_(torch.randn(module.weight.shape, generator=generator))
    inputs = data.generate_noise(ZEN_BATCH_SIZE)
    trace = trace_forward(network, inputs, detailed=True)
    require_components(trace.batch_norm_inputs, estimator="zen", description="batch norm")
    perturbation = ZEN_PERTURBATION_SCALE * data.generate_noise(ZEN_BATCH_SIZE, "step")
    perturbed_output = extract_feature_maps(network, inputs + perturbation)[-1]
    sensitivity = (trace.feature_maps[-1] - perturbed_output).abs().sum().item() / ZEN_BATCH_SIZE
    variances = [
        norm_input.transpose(0, 1).flatten(1).var(1).mean().item()
        for norm_input in trace.batch_norm_inputs
    ]
    log_norm_scale = sum(math.log(variance) / 2 for variance in variances if variance > 0)
    return math.log(sensitivity + 1e-12) + log_norm_scale


@torch.no_grad()
def compute_meco(candidate: Candidate) -> float:
    """Compute MeCo: the sum over layers of the channel correlation's minimum eigenvalue."""
    # MeCo is defined on one image. The second one lets batch norm run on a 1x1 feature map.
    trace = trace_forward(candidate.fresh(gain=PYTORCH_INIT_GAIN), candidate.data.generate_noise(2))
    total = 0.0
    for layer in trace.layers:
        locations = layer.flatten_locations(layer.output)
        first_image = locations[: len(locations) // 2]
        location_count, channel_count = first_image.shape
        if 1 < channel_count < location_count:  # Otherwise the minimum eigenvalue is trivial.
            correlation = torch.corrcoef(first_image.T).nan_to_num(nan=0, posinf=0, neginf=0)
            total += torch.linalg.eigvalsh(correlation)[0].item()
    return total


@torch.no_grad()
def _compute_activation_patterns(candidate: Candidate, *, estimator: str) -> list[Tensor]:
    """Return an (images, units) mask of the active units for each activation function."""
    inputs, _ = create_labeled_batch(candidate)
    network = candidate.fresh(gain=PYTORCH_INIT_GAIN)
    activation_inputs = trace_forward(network, inputs, detailed=True).activation_inputs
    require_components(activation_inputs, estimator=estimator, description="activation functions")
    return [(values > 0).reshape(DEFAULT_BATCH_SIZE, -1) for values in activation_inputs]
