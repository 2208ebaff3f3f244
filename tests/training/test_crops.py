"""Distillation on crops, and rotations."""

import dataclasses

import numpy as np
import pytest
import torch

from optuna_probenas.tasks.loss import AugmentedBatch
from optuna_probenas.tasks.recipe import Augmentation, Recipe
from optuna_probenas.training.augmentation import augment_images, crop_images, rotate_batch
from optuna_probenas.training.criterion import Criterion
from optuna_probenas.training.crops import CropBank, draw_crop_boxes, get_crop_fraction
from optuna_probenas.training.loop import train_network
from optuna_probenas.training.validation import evaluate_model
from tests.support.training import build_tiny_classifier, generate_stripes, prepare_training


def create_bank(image_count, crop_count):
    boxes = draw_crop_boxes(crop_count, np.random.default_rng(0))
    embeddings = torch.from_numpy(boxes).flatten(1).half()
    return CropBank(image_count=image_count, boxes=boxes, embeddings=embeddings)


def test_draw_crops_reaches_every_crop_of_an_image_and_no_other():
    bank = create_bank(image_count=4, crop_count=10)
    indices = np.arange(400) % 4

    crops = bank.draw_crops(indices, np.random.default_rng(0), fraction=0.5)

    assert 0.4 < crops.mask.mean() < 0.6
    assert (crops.rows % 4 == indices)[crops.mask].all()
    assert set(crops.rows[crops.mask]) == set(range(10))
    assert set(crops.rows[~crops.mask]) == {10}


def test_short_training_uses_fewer_crops():
    assert [get_crop_fraction(epochs) for epochs in (5, 10, 15, 20, 60)] == [0, 0, 0.25, 0.5, 0.5]


def test_student_sees_region_that_teacher_embedded():
    rows, columns = np.mgrid[:60, :80]
    image = np.stack([4 * rows, 3 * columns, rows + columns], axis=2).astype(np.uint8)
    pixels = np.stack([image] * 16)
    rng = np.random.default_rng(0)
    crops = create_bank(16, 16).draw_crops(np.arange(16), rng, fraction=0.5)
    augmentation = Augmentation(color_jitter=0, unwarped_fraction=0.5)

    batch = augment_images(pixels, (24, 32), rng, augmentation, crops)

    expected = crop_images(pixels[crops.mask], crops.boxes, (24, 32))
    mirrored = batch.mirrored[crops.mask]
    expected[mirrored] = expected[mirrored].flip(3)
    assert 0 < mirrored.sum() < len(mirrored)
    torch.testing.assert_close(batch.images[crops.mask], expected, atol=0.06, rtol=0)


def test_labels_of_crops_do_not_affect_loss():
    config, _ = prepare_training(generate_stripes([20, 20]), epochs=1)
    labels = config.training_images.targets[:16]
    rng = np.random.default_rng(0)
    bank = create_bank(16, 32)
    crops = bank.draw_crops(np.arange(16), rng, fraction=0.5)
    batch = augment_images(config.training_images.pixels[:16], (32, 32), rng, crops=crops)
    criterion = Criterion(
        config.task.create_loss(build_tiny_classifier(), labels, 0.0),
        teacher_embeddings=None,
        distillation_weight=1.0,
        crop_embeddings=bank.embeddings,
    ).eval()

    def compute_loss(is_flipped):
        targets = torch.where(torch.from_numpy(is_flipped), 1 - labels, labels)
        return criterion(batch, targets, torch.arange(16), crops).item()

    unchanged_loss = compute_loss(np.zeros(16, bool))
    assert compute_loss(crops.mask) == unchanged_loss
    assert compute_loss(~crops.mask) != unchanged_loss


def test_training_fits_crop_embeddings():
    config, _ = prepare_training(generate_stripes([20, 20]), epochs=1)
    bank = create_bank(len(config.training_images), 100)
    bank = dataclasses.replace(bank, embeddings=bank.embeddings + 2)
    recipe = Recipe(epochs=20, batch_size=4, rotates=True)

    history = train_network(
        build_tiny_classifier(), dataclasses.replace(config, recipe=recipe, crop_bank=bank)
    )

    assert history[-1].loss < 0.3 * history[0].loss


@pytest.mark.parametrize(("shape", "turn_counts"), [((3, 3), {0, 1, 2, 3}), ((2, 3), {0, 2})])
def test_rotate_batch_keeps_shape_and_sets_mirrored_for_rotated_images(shape, turn_counts):
    image = torch.arange(3.0 * shape[0] * shape[1]).view(3, *shape)
    images = torch.stack([image] * 40)
    batch = AugmentedBatch(images=images, mirrored=torch.zeros(40, dtype=bool), y=None, x=None)

    rotate_batch(batch, np.random.default_rng(0))

    expected = {tuple(image.rot90(count, (1, 2)).flatten().tolist()) for count in turn_counts}
    assert {tuple(rotated.flatten().tolist()) for rotated in images} == expected
    assert batch.mirrored.tolist() == [not rotated.equal(image) for rotated in images]


def test_rotations_keep_classes_learnable_that_differ_by_rotation():
    config, test_images = prepare_training(generate_stripes([100, 100]), epochs=1)
    model = build_tiny_classifier()

    train_network(model, dataclasses.replace(config, recipe=Recipe(epochs=30, rotates=True)))

    assert evaluate_model(model, config.task, test_images, batch_size=32).accuracy > 0.9
