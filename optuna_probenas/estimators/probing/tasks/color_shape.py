"""Color-shape binding: classify the color and the shape of the larger of two objects."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.probing.examples import Examples, ProbingTask, compute_accuracy
from optuna_probenas.estimators.probing.transforms import create_pixel_grid, sample_uniform

SHAPE_COUNT = 6
COLORS = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (1.0, 1.0, 0.0))
CLASS_COUNT = SHAPE_COUNT * len(COLORS)
OBJECT_RADII = (0.42, 0.24)  # In grid coordinates, which range from -1 to 1.
BACKGROUND_INTENSITY = 0.5


def generate_examples(
    subset: SearchSubset, image_size: int, count: int, generator: torch.Generator
) -> Examples:
    """Render two objects per image, with the class of the larger one as the target."""
    object_labels = torch.randint(CLASS_COUNT, (2, count), generator=generator)
    angles = sample_uniform(0, 2 * math.pi, (count,), generator=generator)
    directions = torch.stack([angles.cos(), angles.sin()], 1)[:, None, None]
    images = torch.full((count, 3, image_size, image_size), BACKGROUND_INTENSITY)
    for labels, radius, sign in zip(object_labels, OBJECT_RADII, (1, -1), strict=True):
        # The objects lie on opposite sides of a line through the center, so they never overlap.
        distances = sample_uniform(radius, 1 - radius, (count, 1, 1, 1), generator=generator)
        centers = sign * directions * distances
        shape_masks = _rasterize_shapes((create_pixel_grid(image_size) - centers) / radius)
        object_masks = shape_masks[labels % SHAPE_COUNT, range(count)]
        colors = torch.tensor(COLORS)[labels // SHAPE_COUNT]
        images = torch.where(object_masks[:, None], colors[:, :, None, None], images)
    return Examples.from_image_targets(images, F.one_hot(object_labels[0], CLASS_COUNT).float())


def _rasterize_shapes(grid: Tensor) -> Tensor:
    """Return one mask per shape, each within the unit circle of `grid`."""
    abs_x = grid[..., 0].abs()
    y = grid[..., 1]
    min_offset = torch.minimum(abs_x, y.abs())
    max_offset = torch.maximum(abs_x, y.abs())
    disc = grid.norm(dim=-1) <= 1
    square = max_offset <= 0.7
    diamond = min_offset + max_offset <= 1
    triangle = (y <= 0.5) & (math.sqrt(3) * abs_x <= y + 1)
    cross = (min_offset <= 0.3) & (max_offset <= 0.95)
    bar = (abs_x <= 0.92) & (y.abs() <= 0.35)
    return torch.stack([disc, square, diamond, triangle, cross, bar])


COLOR_SHAPE = ProbingTask(
    name="colour_shape", generate=generate_examples, metric=compute_accuracy, higher_is_better=True
)
