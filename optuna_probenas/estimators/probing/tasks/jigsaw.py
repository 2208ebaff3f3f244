"""Local-global jigsaw: predict the original position of each shuffled patch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.probing.examples import Examples, ProbingTask
from optuna_probenas.estimators.probing.transforms import create_pixel_grid, sample_crops

PATCH_SIZE = 8
SIMILARITY_THRESHOLD = 0.9  # Cosine similarity from which two patches are interchangeable.


def generate_examples(
    subset: SearchSubset, image_size: int, count: int, generator: torch.Generator
) -> Examples:
    """Shuffle the patches of each crop. A patch's target is its original center."""
    grid_size = image_size // PATCH_SIZE
    patch_count = grid_size * grid_size
    crop_size = grid_size * PATCH_SIZE
    crops = sample_crops(subset, count, size=crop_size, generator=generator)
    patches = F.unfold(crops, PATCH_SIZE, stride=PATCH_SIZE)
    permutations = torch.rand(count, patch_count, generator=generator).argsort(1)
    shuffled_patches = patches.gather(2, permutations[:, None].expand_as(patches))
    images = F.fold(shuffled_patches, crop_size, PATCH_SIZE, stride=PATCH_SIZE)
    regions = torch.eye(patch_count).view(1, patch_count, grid_size, grid_size)
    targets = create_pixel_grid(grid_size).view(patch_count, 2)[permutations]
    return Examples(
        images=F.interpolate(images, image_size),
        regions=F.interpolate(regions, image_size).expand(count, -1, -1, -1),
        targets=targets,
        mask=torch.ones_like(targets),
        similar_regions=_find_similar_patches(patches),
    )


def compute_grid_distance(predictions: Tensor, examples: Examples) -> Tensor:
    """Compute the mean distance in patches, excluding confusions between similar patches."""
    assert examples.similar_regions is not None
    patch_count = predictions.shape[1]
    grid_size = round(patch_count**0.5)
    predicted_xy = _convert_to_grid_coordinates(predictions, grid_size)
    target_xy = _convert_to_grid_coordinates(examples.targets, grid_size)
    predicted_indices = _convert_to_patch_indices(predicted_xy, grid_size)
    target_indices = _convert_to_patch_indices(target_xy, grid_size)
    pair_indices = target_indices * patch_count + predicted_indices
    is_counted = ~examples.similar_regions.flatten(1).gather(1, pair_indices)
    distances = (predicted_xy - target_xy).norm(dim=-1)
    return (distances * is_counted).sum() / is_counted.sum().clamp_min(1)


def _find_similar_patches(patches: Tensor) -> Tensor:
    """Return an (N, patches, patches) mask of the pairs of distinct but similar patches."""
    # Raw pixels are all positive, so without centering nearly every pair would be similar.
    directions = F.normalize(patches - patches.mean((1, 2), keepdim=True), dim=1)
    is_same_patch = torch.eye(patches.shape[2], dtype=torch.bool)
    return (directions.mT @ directions >= SIMILARITY_THRESHOLD) & ~is_same_patch


def _convert_to_grid_coordinates(points: Tensor, grid_size: int) -> Tensor:
    """Convert points from -1 to 1 to the column and row of the patch that contains them."""
    return ((points + 1) * grid_size / 2).floor().clamp(0, grid_size - 1)


def _convert_to_patch_indices(xy: Tensor, grid_size: int) -> Tensor:
    """Convert columns and rows to row-major indices."""
    return (xy[..., 1] * grid_size + xy[..., 0]).long()


JIGSAW = ProbingTask(
    name="jigsaw", generate=generate_examples, metric=compute_grid_distance, higher_is_better=False
)
