"""`evaluate` excludes copies of the training images, and reproduces the stored test set."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from optuna_probenas.data.inspection import inspect_images
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.evaluation.unseen_samples import select_unseen_samples
from optuna_probenas.schemas.images import ImageManifest, ImagePrediction
from tests.support.images import generate_smooth_image, save_image


def inspect_dataset(data):
    dataset = open_dataset(data)
    return inspect_images(
        dataset, [(image, 0) for image in dataset.list_images()], UsedImageHashes()
    )


def build_manifest(training_images=(), test_images=(), **fields):
    samples = [inspected.sample for inspected in training_images]
    manifest = ImageManifest(
        test_predictions=[
            ImagePrediction(file="", image_hash=inspected.sample.image_hash)
            for inspected in test_images
        ],
        training_hashes=[sample.image_hash for sample in samples],
        validation_hashes=[],
        content_digest="",
        seen_fingerprints=[sample.fingerprint.hex() for sample in samples],
        **fields,
    )
    return ImageManifest.from_dict(manifest.to_dict())


@pytest.mark.parametrize(
    "edit",
    [
        lambda image: image,
        lambda image: image.resize((80, 80)),
        lambda image: ImageEnhance.Brightness(ImageOps.mirror(image)).enhance(0.9),
    ],
)
def test_reencoded_training_images_are_excluded_without_the_originals(tmp_path, caplog, edit):
    manifest = build_manifest(inspect_dataset(list(map(generate_smooth_image, range(12)))))
    for seed in range(8, 16):
        save_image(tmp_path, f"{seed}.jpg", edit(generate_smooth_image(seed)))
    samples = select_unseen_samples(inspect_dataset(tmp_path), [manifest], dataset_name="data")
    expected_names = [str(tmp_path / f"{seed}.jpg") for seed in range(12, 16)]
    assert sorted(sample.image.name for sample in samples) == expected_names
    assert "Excluded 4 images" in caplog.text


def test_new_images_of_a_fixed_camera_are_not_excluded():
    rng = np.random.default_rng(0)
    background = np.asarray(generate_smooth_image(0))
    frames = [
        Image.fromarray((background + rng.normal(0, 4, background.shape)).clip(0, 255).astype("u1"))
        for _ in range(40)
    ]
    manifest = build_manifest(inspect_dataset(frames[:30]))
    samples = select_unseen_samples(inspect_dataset(frames[30:]), [manifest], dataset_name="data")
    assert len(samples) == 10


@pytest.mark.parametrize(
    ("fields", "expected_ids"),
    [({}, [0, 1, 2, 3]), ({"test_cluster_ids": [7, 7, 2, 2]}, [7, 7, 2, 2])],
)
def test_own_test_images_get_their_stored_order_and_clusters(fields, expected_ids):
    images = inspect_dataset(list(map(generate_smooth_image, range(4))))
    manifest = build_manifest(test_images=images[::-1], **fields)
    samples = select_unseen_samples(images, [manifest], dataset_name="data")
    assert [sample.image for sample in samples] == [image.sample.image for image in images[::-1]]
    assert [sample.cluster_id for sample in samples] == expected_ids
