"""Initialize the layers after a pretrained stem, so that they pass its features on.

A Transformer or a Mamba then starts as accurate as its stem, and its blocks learn the residual.
"""

import torch
from torch import Tensor, nn

from optuna_probenas.models.features import pool_features
from optuna_probenas.models.layers.stem import ConvStem
from optuna_probenas.models.layers.tokens import PreNormResidual
from optuna_probenas.models.transformer.network import PatchMerging
from optuna_probenas.tasks.features import standardize_features
from optuna_probenas.training.weight_transfer.activations import sample_locations

# The weight of the variance within images, beside that between them. With few images, the latter
# has too low a rank to define all components.
LOCAL_VARIANCE_WEIGHT = 0.02


@torch.no_grad()
def fit_stem_output(stem: ConvStem, images: Tensor) -> None:
    """Project the stem's features onto the directions in which `images` differ the most.

    The tokens get a mean of zero, and a mean variance of one.
    """
    feature_map = stem.backbone(images)[-1]
    tokens, mean, std = standardize_features(sample_locations(feature_map))
    pooled = (pool_features([feature_map]) - mean) / std
    covariance = pooled.T @ pooled / len(pooled)
    covariance += LOCAL_VARIANCE_WEIGHT * tokens.T @ tokens / len(tokens)
    _, eigenvectors = torch.linalg.eigh(covariance)  # In ascending order of variance.
    components = eigenvectors.flip(1)[:, : stem.output.out_channels]
    components = components / ((tokens @ components).square().mean().sqrt() + 1e-6)
    weight = components.T / std
    stem.output.weight[: len(weight)] = weight[:, :, None, None]
    stem.output.bias.copy_(-stem.output.weight.flatten(1) @ mean)


def initialize_token_layers(backbone: nn.Module) -> None:
    """Make each block of `backbone` the identity, and each patch merging an average."""
    for module in backbone.modules():
        if isinstance(module, PreNormResidual | PatchMerging):
            module.initialize_as_pass_through()
