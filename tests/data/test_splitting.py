"""The assignment of images to the training, validation and test sets."""

import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.data.image_refs import ImageFile
from optuna_probenas.data.partitioning import partition_samples
from optuna_probenas.data.samples import Sample
from optuna_probenas.data.targets import ClassLabel
from tests.support.constants import CLASS_NAMES
from tests.support.images import make_search_subset, make_splits, write_noise_directories


def get_hashes(samples):
    return {sample.image_hash for sample in samples}


def count_per_class(samples):
    return np.bincount([sample.target.class_id for sample in samples]).tolist()


def test_split_is_stratified_seeded_and_avoids_searched_images(tmp_path):
    write_noise_directories(tmp_path, cat=40, dog=10)
    searched_hashes = set(make_search_subset(tmp_path, seed=3).resized_pixel_hashes)
    splits = make_splits(tmp_path, searched_hashes)
    assert count_per_class(splits.test) == [8, 2]
    assert count_per_class(splits.validation) == [3, 1]
    non_test_samples = splits.training + splits.validation
    assert len(get_hashes(non_test_samples + splits.test)) == 50
    assert [sample.is_used_by_search for sample in non_test_samples] == [True] * 40
    assert splits.compute_digest() == make_splits(tmp_path, searched_hashes).compute_digest()
    assert splits.compute_digest() != make_splits(tmp_path, seed=1).compute_digest()


def test_many_small_classes_give_a_tenth_for_validation(tmp_path):
    image_counts = {f"train__{class_id}": 4 for class_id in range(100)}
    splits = make_splits(write_noise_directories(tmp_path, **image_counts, test__0=2))
    assert (len(splits.training), len(splits.validation)) in ((360, 40), (359, 41))


@pytest.mark.parametrize("name", ["val", "Valid", "VALIDATION", "test"])
def test_sole_user_split_becomes_test_set(tmp_path, name):
    image_counts = {"TRAIN__a": 10, "TRAIN__b": 10, f"{name}__a": 3, f"{name}__b": 2}
    splits = make_splits(write_noise_directories(tmp_path, **image_counts))
    assert [name in sample.image.name.split("/") for sample in splits.test] == [True] * 5
    assert len(splits.training) == 18
    assert len(splits.validation) == 2


def test_two_user_splits_become_validation_and_test_sets(tmp_path):
    write_noise_directories(
        tmp_path, train__a=5, train__b=5, val__a=2, val__b=2, test__a=3, test__b=3
    )
    splits = make_splits(tmp_path)
    assert list(map(len, (splits.training, splits.validation, splits.test))) == [10, 4, 6]


def test_class_without_test_images_is_trained_and_reported(tmp_path):
    write_noise_directories(tmp_path, train__a=5, train__b=5, train__c=5, test__a=2, test__b=2)
    splits = make_splits(tmp_path)
    assert len(splits.labels) == 3
    assert list(splits.to_record().untested_labels) == ["c"]


def test_search_before_labeling_leaves_a_test_set(tmp_path):
    labeled = write_noise_directories(tmp_path / "labeled", a=20, b=20, c=20)
    flat = tmp_path / "flat"
    flat.mkdir()
    for path in labeled.glob("*/*"):
        shutil.copy(path, flat / f"{path.parent.name}{path.name}")
    splits = make_splits(labeled, set(make_search_subset(flat).resized_pixel_hashes))
    assert len(splits.test) >= 8
    assert not any(sample.is_used_by_search for sample in splits.test)


def test_unlabeled_test_directory_is_not_test_set(tmp_path):
    write_noise_directories(tmp_path, train__a=5, train__b=5, val__a=2, val__b=2, test=9)
    assert make_splits(tmp_path).test_source == "val"


def test_exact_duplicates_occur_in_one_split_only(tmp_path, caplog):
    write_noise_directories(tmp_path, train__a=10, train__b=10, val__a=3, val__b=3)
    shutil.copy(tmp_path / "val/a/0.png", tmp_path / "train/a/leak.png")
    Image.open(tmp_path / "train/a/1.png").save(tmp_path / "train/a/converted.bmp")
    shutil.copy(tmp_path / "train/a/2.png", tmp_path / "train/b/conflict.png")
    splits = make_splits(tmp_path)
    samples = splits.training + splits.validation + splits.test
    assert len(samples) == 25
    assert len(get_hashes(samples)) == 25
    assert "two classes" in caplog.text
    (leak,) = [sample for sample in splits.test if sample.image.name.endswith("a/0.png")]
    assert leak.image_hash not in get_hashes(make_splits(tmp_path, {leak.image_hash}).test)


def test_digest_depends_only_on_pixels_and_labels(labeled_directory, tmp_path):
    root = shutil.copytree(labeled_directory, tmp_path / "wrapper" / "dataset")
    directory = root / CLASS_NAMES[0]
    (directory / "0.png").rename(directory / "zzz é.PNG")
    (directory / "truncated.png").write_bytes((directory / "1.png").read_bytes()[:200])
    (directory / "Thumbs.db").write_text("x")
    shutil.copy(directory / "2.png", directory / "2 copy.png")
    (root / CLASS_NAMES[1]).rename(root / unicodedata.normalize("NFD", CLASS_NAMES[1]))
    paths = list(labeled_directory.glob("*/*"))
    arrays = (np.stack(list(map(Image.open, paths))), [path.parent.name for path in paths])
    expected_digest = make_splits(labeled_directory).compute_digest()
    assert make_splits(tmp_path).compute_digest() == expected_digest
    assert make_splits(arrays).compute_digest() == expected_digest


def test_classes_keep_large_clusters_once_the_validation_set_is_sufficient():
    samples = [
        Sample(
            image=ImageFile(str(index)),
            target=ClassLabel(index // 30),
            image_hash=str(index),
            is_used_by_search=False,
            cluster_id=index // 10,
        )
        for index in range(30 * 30)
    ]
    partition = partition_samples(
        samples, needs_test=True, needs_validation=True, trained_hashes=set()
    )
    assert list(map(len, (partition.training, partition.validation))) == [500, 100]
