"""Seeded random crops and rotations for the probing tasks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset

MIN_CROP_SCALE = 0.6  # Fraction of the image's side.


def sample_uniform(
    low: float, high: float, shape: tuple[int, ...], *, generator: torch.Generator
) -> Tensor:
    """Sample a tensor from the uniform distribution on [`low`, `high`)."""
    return low + (high - low) * torch.rand(shape, generator=generator)


def create_pixel_grid(size: int) -> Tensor:
    """Create a (size, size, 2) grid with the x and y of each pixel center, from -1 to 1."""
    axis = (2 * torch.arange(size) + 1) / size - 1
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)


def sample_image_indices(subset: SearchSubset, count: int, *, generator: torch.Generator) -> Tensor:
    """Sample `count` image indices, none of which repeats before all have been used."""
    permutation = torch.randperm(len(subset.pixels), generator=generator)
    return permutation[torch.arange(count) % len(permutation)]


def crop_images(
    subset: SearchSubset, indices: Tensor, *, size: int, generator: torch.Generator
) -> Tensor:
    """Take one random square crop of each image in `indices`.

    Returns:
        A tensor of shape (len(indices), 3, size, size), with values from 0 to 1.
    """
    scale = sample_uniform(MIN_CROP_SCALE, 1, (len(indices), 1, 1, 1), generator=generator)
    shift = sample_uniform(-1, 1, (len(indices), 1, 1, 2), generator=generator) * (1 - scale)
    return resample_images(subset.pixels[indices] / 255, create_pixel_grid(size) * scale + shift)


def sample_crops(
    subset: SearchSubset, count: int, *, size: int, generator: torch.Generator
) -> Tensor:
    """Take one random square crop of each of `count` random images, as `crop_images` does."""
    indices = sample_image_indices(subset, count, generator=generator)
    return crop_images(subset, indices, size=size, generator=generator)


def rotate_grid(grid: Tensor, angles: Tensor) -> Tensor:
    """Rotate an (N, H, W, 2) grid about the origin by N `angles`, in radians."""
    cos = angles.cos()[:, None, None]
    sin = angles.sin()[:, None, None]
    x, y = grid.unbind(-1)
    return torch.stack([cos * x - sin * y, sin * x + cos * y], -1)


def resample_images(images: Tensor, grid: Tensor) -> Tensor:
    """Sample `images` bilinearly at the points of `grid`, with border padding."""
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
