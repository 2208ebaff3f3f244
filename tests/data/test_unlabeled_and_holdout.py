"""The unlabeled images for distillation, and the holdout set of successive halving."""

import random
from pathlib import Path

import pytest

from tests.support.image_edits import rotate_and_crop
from tests.support.images import generate_smooth_image, make_splits, save_image


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    root = tmp_path_factory.mktemp("unlabeled")
    for index in range(12):
        split = "val" if index < 4 else "train"
        save_image(root, f"{split}/{'ab'[index % 2]}/{index}.png", generate_smooth_image(index))
    near_duplicate = rotate_and_crop(generate_smooth_image(0), random.Random(0))
    save_image(root, "unlabeled/near.png", near_duplicate)
    save_image(root, "unlabeled/same.png", generate_smooth_image(1))
    save_image(root, "unlabeled/new.png", generate_smooth_image(50))
    return make_splits(root)


def test_split_excludes_unlabeled_duplicates_of_test_images(splits):
    assert [Path(sample.image.name).name for sample in splits.unlabeled] == ["new.png"]


def test_holdout_set_shares_no_cluster_with_other_training_images(splits):
    cluster_ids = [sample.cluster_id for sample in splits.training]
    assert splits.holdout_count > 0
    assert set(cluster_ids[-splits.holdout_count :]).isdisjoint(
        cluster_ids[: -splits.holdout_count]
    )
