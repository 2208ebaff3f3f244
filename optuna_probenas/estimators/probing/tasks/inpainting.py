"""Occlusion inpainting: reconstruct a rectangle that a dimmed copy of another image covers."""

import torch
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.probing.examples import PAPER_IMAGE_SIZE, Examples, ProbingTask
from optuna_probenas.estimators.probing.transforms import sample_crops

MIN_OCCLUSION_PIXELS = 6  # Side of the rectangle at PAPER_IMAGE_SIZE.
MAX_OCCLUSION_PIXELS = 12
OVERLAY_BRIGHTNESS = 0.5
STD_PENALTY_WEIGHT = 0.2


def generate_examples(
    subset: SearchSubset, image_size: int, count: int, generator: torch.Generator
) -> Examples:
    """Occlude one rectangle per crop. The target is its pixels, padded to the largest size."""
    min_side = MIN_OCCLUSION_PIXELS * image_size // PAPER_IMAGE_SIZE
    max_side = MAX_OCCLUSION_PIXELS * image_size // PAPER_IMAGE_SIZE
    images = sample_crops(subset, count, size=image_size, generator=generator)
    overlays = images.roll(1, 0) * OVERLAY_BRIGHTNESS
    regions = torch.zeros(count, 1, image_size, image_size)
    targets = torch.zeros(count, 3, max_side, max_side)
    mask = torch.zeros_like(targets)
    sides = torch.randint(min_side, max_side + 1, (count, 2), generator=generator)
    corners = (torch.rand(count, 2, generator=generator) * (image_size - sides + 1)).long()
    for index, (height, width, top, left) in enumerate(torch.cat([sides, corners], 1).tolist()):
        occlusion = (index, slice(None), slice(top, top + height), slice(left, left + width))
        targets[index, :, :height, :width] = images[occlusion]
        mask[index, :, :height, :width] = 1
        images[occlusion] = overlays[occlusion]
        regions[occlusion] = 1
    return Examples(
        images=images,
        regions=regions,
        targets=targets.view(count, 1, -1),
        mask=mask.view(count, 1, -1),
    )


def compute_reconstruction_error(predictions: Tensor, examples: Examples) -> Tensor:
    """Compute the L2 distance over the occluded pixels, plus a penalty for a flat prediction."""
    distance = ((predictions - examples.targets) * examples.mask).norm(dim=-1)
    prediction_std = _compute_masked_std(predictions, examples.mask)
    target_std = _compute_masked_std(examples.targets, examples.mask)
    return (distance + STD_PENALTY_WEIGHT * (prediction_std - target_std).abs()).mean()


def _compute_masked_std(pixels: Tensor, mask: Tensor) -> Tensor:
    """Compute the standard deviation over the last axis, where `mask` is 1."""
    mean = (pixels * mask).sum(-1, keepdim=True) / mask.sum(-1, keepdim=True)
    variance = ((pixels - mean) * mask).square().sum(-1) / mask.sum(-1)
    return variance.sqrt()


INPAINTING = ProbingTask(
    name="inpainting",
    generate=generate_examples,
    metric=compute_reconstruction_error,
    higher_is_better=False,
)
