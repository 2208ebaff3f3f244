"""Access to the feature maps that a backbone returns."""

from collections.abc import Sequence

from torch import Tensor

from optuna_probenas.exceptions import UnsupportedNetworkError


def as_feature_maps(output: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """Convert a backbone's output to a list of (B, C, h, w) feature maps.

    Raises:
        UnsupportedNetworkError: If `output` is neither such a map nor a non-empty list of them.
    """
    items = list(output) if isinstance(output, list | tuple) else [output]
    feature_maps = [item for item in items if isinstance(item, Tensor) and item.dim() == 4]
    if not items or len(feature_maps) < len(items):
        descriptions = [
            tuple(item.shape) if isinstance(item, Tensor) else type(item).__name__ for item in items
        ]
        raise UnsupportedNetworkError(
            "A backbone must return a (B, C, h, w) feature map or a list of them, but returned"
            f" {descriptions}."
        )
    return feature_maps


def pool_features(feature_maps: Sequence[Tensor]) -> Tensor:
    """Apply global average pooling to the last feature map, and return (B, C) features."""
    # Reducing in this layout makes the gradient channels-last, like the other tensors in training.
    return feature_maps[-1].permute(0, 2, 3, 1).mean((1, 2))
