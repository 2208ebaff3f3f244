import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.probing.held_out import count_required_examples, train_and_evaluate
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from optuna_probenas.estimators.probing.tasks.color_shape import COLOR_SHAPE, COLORS
from optuna_probenas.estimators.probing.tasks.inpainting import INPAINTING
from optuna_probenas.estimators.probing.tasks.jigsaw import JIGSAW
from optuna_probenas.estimators.probing.tasks.memorization import MEMORIZATION, compute_retention
from optuna_probenas.estimators.probing.tasks.motion import MOTION
from optuna_probenas.estimators.probing.tasks.rotation import ROTATION
from optuna_probenas.estimators.probing.transforms import (
    create_pixel_grid,
    resample_images,
    rotate_grid,
    sample_crops,
)
from tests.support.images import make_search_subset


@pytest.fixture(scope="module")
def subset():
    return make_search_subset(None, side=96)


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def compute_patch_indices(jigsaw_targets):
    columns, rows = ((jigsaw_targets + 1) * 3).floor().long().T
    return rows * 6 + columns


@pytest.mark.parametrize("task", PROBING_TASKS, ids=lambda task: task.name)
@pytest.mark.parametrize("size", [16, 36, 48])
def test_examples_are_seeded_and_targets_get_best_metric(task, size, subset):
    examples = task.generate(subset, size, 30, create_generator(0))
    same_seed = task.generate(subset, size, 30, create_generator(0))
    other_seed = task.generate(subset, size, 30, create_generator(1))

    assert examples.images.shape == (30, 3, size, size)
    assert examples.images.min() >= 0
    assert examples.images.max() <= 1 + 1e-6
    assert torch.equal(examples.images, same_seed.images)
    assert not torch.equal(examples.images, other_seed.images)
    correct_metric = task.metric(examples.targets, examples)
    shuffled_metric = task.metric(examples.targets.roll(1, 0), examples)
    if task.higher_is_better:
        assert correct_metric == pytest.approx(1, abs=1e-5)
        assert shuffled_metric < 0.5
    else:
        assert correct_metric == pytest.approx(0, abs=1e-5)
        assert shuffled_metric > 0.1


def test_jigsaw_targets_reassemble_original_image(subset):
    examples = JIGSAW.generate(subset, 48, 1, create_generator())
    order = compute_patch_indices(examples.targets[0]).argsort()
    patches = F.unfold(examples.images, 8, stride=8)[..., order]

    expected = sample_crops(subset, 1, size=48, generator=create_generator())
    torch.testing.assert_close(F.fold(patches, 48, 8, stride=8), expected)


def test_jigsaw_metric_excludes_only_confusions_of_similar_patches(subset):
    examples = JIGSAW.generate(subset, 48, 1, create_generator())
    predictions = examples.targets.clone()
    is_first_patch = compute_patch_indices(predictions[0]) == 0
    predictions[0, is_first_patch, 0] += 1  # Three patches to the right.

    examples.similar_regions[:] = False
    assert JIGSAW.metric(predictions, examples) == pytest.approx(3 / 36)
    examples.similar_regions[0, 0, 3] = True
    assert JIGSAW.metric(predictions, examples) == 0


def test_inpainting_occludes_6_to_12_pixels_with_dimmed_other_image(subset):
    examples = INPAINTING.generate(subset, 48, 100, create_generator())
    originals = sample_crops(subset, 100, size=48, generator=create_generator())
    is_occluded = examples.regions.bool().expand(-1, 3, -1, -1)
    occlusion_heights = examples.regions.amax(3).sum(2).flatten()

    assert set(occlusion_heights.tolist()) == set(range(6, 13))
    assert torch.equal(examples.targets[examples.mask > 0], originals[is_occluded])
    expected_images = torch.where(is_occluded, originals.roll(1, 0) / 2, originals)
    assert torch.equal(examples.images, expected_images)


def test_inpainting_metric_penalizes_constant_prediction(subset):
    examples = INPAINTING.generate(subset, 48, 1, create_generator())
    pixels = examples.targets[examples.mask > 0]
    expected = float((pixels - 0.5).norm() + 0.2 * pixels.std(correction=0))

    error = INPAINTING.metric(torch.full_like(examples.targets, 0.5), examples)

    assert error == pytest.approx(expected, rel=1e-4)


def test_rotation_target_rotates_first_copy_onto_second(subset):
    examples = ROTATION.generate(subset, 48, 8, create_generator())
    target_angles = torch.atan2(examples.targets[:, 0, 1], examples.targets[:, 0, 0])

    def compute_error(angles):
        grid = rotate_grid(create_pixel_grid(48)[None], angles)
        return (
            (resample_images(examples.images[:, :1], grid) - examples.images[:, 1:2]).abs().mean()
        )

    assert compute_error(target_angles) < 0.4 * compute_error(target_angles + math.pi / 2)


def test_color_shape_target_is_class_of_larger_object(subset):
    examples = COLOR_SHAPE.generate(subset, 48, 300, create_generator())
    labels = examples.targets.argmax(2).flatten()
    colors = torch.tensor(COLORS)[:, :, None, None]
    color_areas = (examples.images[:, None] == colors).all(2).sum((2, 3))

    assert len(labels.unique()) == 24
    assert torch.equal(color_areas.argmax(1), labels // 6)


def test_motion_target_is_one_step_after_last_frame(subset):
    examples = MOTION.generate(subset, 48, 200, create_generator())
    last_frames = (examples.images[:, 2] == 1)[..., None]
    last_centers = (last_frames * create_pixel_grid(48)).sum((1, 2)) / last_frames.sum((1, 2))
    distances = (examples.targets[:, 0] - last_centers).norm(dim=1)

    assert distances.mean() > 0.1
    assert distances.max() < 0.6
    assert examples.targets.abs().max() < 1


def test_memorization_splits_use_disjoint_images():
    # Every pixel of an image has the image's index as its value.
    pixels = torch.arange(40, dtype=torch.uint8).view(40, 1, 1, 1).expand(40, 3, 8, 8)
    class_rows = tuple(tuple(range(start, start + 4)) for start in range(0, 40, 4))
    subset = SearchSubset(pixels=pixels, class_rows=class_rows)

    examples = MEMORIZATION.generate(subset, 16, 200, create_generator())

    indices = (examples.images[:, 0, 0, 0] * 255).round().long()
    assert torch.equal(indices // 4, examples.targets.argmax(2).flatten())
    assert set(indices[:100].tolist()).isdisjoint(indices[100:].tolist())
    assert compute_retention(train_accuracy=1.0, test_accuracy=0.75) == 0.5


def test_train_and_evaluate_beats_chance(subset):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 64, 5, stride=2), nn.ReLU())
    example_count = count_required_examples(MEMORIZATION)
    examples = MEMORIZATION.generate(subset, 32, example_count, create_generator())

    assert train_and_evaluate(backbone, MEMORIZATION, examples) > 0.4
