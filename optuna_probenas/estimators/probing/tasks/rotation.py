"""Rotation match: predict the angle between two rotated copies of one image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.probing.examples import Examples, ProbingTask
from optuna_probenas.estimators.probing.transforms import (
    create_pixel_grid,
    resample_images,
    rotate_grid,
    sample_image_indices,
    sample_uniform,
)


def generate_examples(
    subset: SearchSubset, image_size: int, count: int, generator: torch.Generator
) -> Examples:
    """Put the first copy in the red channel, and the second in the green and blue channels."""
    indices = sample_image_indices(subset, count, generator=generator)
    grayscale = (subset.pixels[indices] / 255).mean(1, keepdim=True)
    grid = create_pixel_grid(image_size)
    first_angles, second_angles = sample_uniform(0, 2 * math.pi, (2, count), generator=generator)
    first = resample_images(grayscale, rotate_grid(grid[None], first_angles))
    second = resample_images(grayscale, rotate_grid(grid[None], second_angles))
    circular_mask = grid.norm(dim=-1) <= 1
    images = torch.cat([first, second, second], 1) * circular_mask
    relative_angles = second_angles - first_angles
    targets = torch.stack([relative_angles.cos(), relative_angles.sin()], 1)
    return Examples.from_image_targets(images, targets)


def compute_chord_distance(predictions: Tensor, examples: Examples) -> Tensor:
    """Compute the mean distance between the predicted and the true point on the unit circle."""
    return (F.normalize(predictions, dim=-1) - examples.targets).norm(dim=-1).mean()


ROTATION = ProbingTask(
    name="rotation",
    generate=generate_examples,
    metric=compute_chord_distance,
    higher_is_better=False,
)
