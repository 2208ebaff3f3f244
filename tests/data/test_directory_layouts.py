"""The inference of classes and splits from directory names."""

import pytest
from PIL import Image

import optuna_probenas as pn
from tests.support.images import make_splits, write_noise_directories


@pytest.mark.parametrize(
    ("train_template", "test_template"),
    [
        ("Training__{}", "Testing__{}"),
        ("train_set__{}", "test_set__{}"),
        ("TrainData__{}", "ValidationData__{}"),
        ("seg_train__seg_train__{}", "seg_test__seg_test__{}"),
        ("training__{}", "validation__{}"),
        ("{}__train", "{}__test"),
    ],
)
def test_splits_are_inferred_from_structure(tmp_path, train_template, test_template):
    image_counts = {train_template.format(label): 9 for label in "abc"}
    image_counts |= {test_template.format(label): 4 for label in "abc"}
    splits = make_splits(write_noise_directories(tmp_path, **image_counts))
    assert splits.labels == ["a", "b", "c"]
    assert len(splits.test) == 12


def test_every_skipped_file_is_logged_once(tmp_path, caplog):
    write_noise_directories(tmp_path, train__a=5, train__b=5, val__a=2, val__b=2, extra=3)
    image = Image.open(tmp_path / "train/a/0.png")
    for index, suffix in enumerate(("ppm", "mpo", "gif", "tga"), 1):
        image.rotate(20 * index).save(tmp_path / f"train/a/other.{suffix}")
    corrupt_path = tmp_path / "train/b/corrupt.avif"
    image.resize((64, 64)).save(corrupt_path)
    content = corrupt_path.read_bytes()
    corrupt_path.write_bytes(content[: content.index(b"mdat") + 4].ljust(len(content), b"\0"))
    (tmp_path / "train/b/dangling.jpg").symlink_to("missing")
    (tmp_path / "train/b/raw.CR2").write_text("raw")
    image.convert("1").save(tmp_path / "train/b/0_mask.png")
    splits = make_splits(tmp_path)
    assert len(splits.training + splits.validation) == 14
    for expected in (
        "corrupt.avif",
        "dangling.jpg",
        "3 images that are in no split",
        "1 '.cr2', 1 '.png'",
    ):
        assert sum(expected in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("image_counts", "expected_labels"),
    [
        ({"bus": 5, "car": 5, "train": 5}, ["bus", "car", "train"]),
        ({"train__valid": 5, "train__invalid": 5}, ["invalid", "valid"]),
        ({"bus": 5, "freight train": 5, "test tube": 5}, ["bus", "freight train", "test tube"]),
        ({"mask": 5, "no mask": 5, "a": 5, "A": 5}, ["A", "a", "mask", "no mask"]),
        ({"a": 5, "a ": 5, "b": 5}, ["a", "b"]),
        ({"a__2023": 3, "a__2024": 3, "b__2023": 3, "b__2024": 3}, ["a", "b"]),
        ({"a": 5, "b": 5, "val__a": 1, "val__b": 1}, ["a", "b"]),
    ],
)
def test_classes_may_be_named_like_splits(tmp_path, image_counts, expected_labels):
    assert make_splits(write_noise_directories(tmp_path, **image_counts)).labels == expected_labels


@pytest.mark.parametrize(
    ("image_counts", "message"),
    [
        ({"images": 20}, "at least two classes"),
        ({"a": 9, "b": 9, "c": 0}, "'c' .* has no images"),
        ({"a": 9, "b": 2}, "'b' has too few images: 2 .* requires 3"),
        ({"train__a": 5, "train__b": 5, "val__a": 2, "val__B": 2}, "differ.*'B', 'b'"),
        ({"x__a": 5, "x__b": 5, "y__a": 2, "y__b": 2}, "either level could be the classes"),
        ({"train__steam": 5, "train__diesel": 5, "bus": 5, "car": 5}, "a split, or a class"),
        ({"cat": 5, "Cat": 5, "dog": 5}, "'Cat' and 'cat' differ only in case"),
        ({"images": 5, "masks": 5}, "segmentation"),
        ({"train__images": 5, "train__labels": 0, "val__images": 5}, "segmentation or detection"),
        ({"valid": 5, "invalid": 5, "unsure": 5}, "could be a class"),
        ({"train__a": 5, "train__b": 5, "other__a": 2, "other__b": 2}, "same subdirectories"),
    ],
)
def test_unusable_labels_name_cause(tmp_path, image_counts, message):
    write_noise_directories(tmp_path, **image_counts)
    with pytest.raises(pn.ProbeNASError, match=message):
        make_splits(tmp_path)
