"""Splits that list files define, and splits whose masks are withheld."""

import numpy as np
import pytest
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.data.source import open_dataset
from tests.data.small_datasets import list_split_stems, read_boxes, write_images
from tests.support.annotated_datasets import write_file


def write_yolo(root, stems="abc"):
    write_images(root / "images", stems)
    for stem in stems:
        write_file(root / "labels" / f"{stem}.txt", "0 0.5 0.5 0.2 0.2")


def write_split_masks(root, rows_by_split):
    """Write noise images, and masks whose bands have the values of each of a split's rows."""
    rng = np.random.default_rng(0)
    for split, rows in rows_by_split.items():
        for index, values in enumerate(rows):
            image = Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8))
            mask = Image.fromarray(np.array([values], np.uint8))
            write_file(root / "images" / split / f"{index}.png", image)
            write_file(
                root / "masks" / split / f"{index}.png",
                mask.resize(image.size, Image.Resampling.NEAREST),
            )


@pytest.mark.parametrize(
    "text_by_name",
    [
        {"val2017.txt": "./images/c.png"},
        {"val_list.txt": "images/c.png masks/c_gt_1.png"},
        {"val.txt.txt": "c"},
        {"fold_1.txt": "c.png", "data.yaml": "val: ../dataset/fold_1.txt"},
    ],
)
def test_list_file_defines_split(text_by_name, tmp_path):
    write_yolo(tmp_path)
    for name, text in text_by_name.items():
        write_file(tmp_path / name, text)
    assert list_split_stems(tmp_path, "val") == ["c"]


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "renamed.png"])
def test_list_without_images_is_rejected_unless_all_images_have_a_split(text, tmp_path, caplog):
    write_yolo(tmp_path)
    write_file(tmp_path / "train.txt", "a\nb")
    write_file(tmp_path / "val.txt", text)
    with pytest.raises(pn.ProbeNASError, match="val.txt' names no existing image.*c.png"):
        open_dataset(tmp_path)
    write_file(tmp_path / "train.txt", "a\nb\nc")
    assert len(read_boxes(tmp_path)) == 3
    assert "val.txt" in caplog.text


def test_images_in_no_list_are_counted(tmp_path, caplog):
    write_yolo(tmp_path)
    write_file(tmp_path / "train.txt", "a")
    write_file(tmp_path / "val.txt", "b")
    read_boxes(tmp_path)
    assert "Added 1 images that are in no split list" in caplog.text


def test_annotation_of_image_named_test_is_no_list(tmp_path):
    write_yolo(tmp_path, ["a", "test"])
    assert read_boxes(tmp_path)["test"] == [("0", 40, 32, 60, 48)]


@pytest.mark.parametrize(
    "test_values", [(0,), (255,), (0, 0, 1, 2)], ids=["blank", "ignored", "Cityscapes"]
)
def test_placeholder_masks_are_not_the_test_set(test_values, tmp_path):
    values = (0, 1, 2, 7, 7, 8, 11, 11)
    write_split_masks(
        tmp_path, {"train": [values] * 8, "val": [values] * 3, "test": [test_values] * 3}
    )
    dataset = pn.inspect(tmp_path, show_progress_bar=False)
    test_paths = [image.path for image in dataset.images if image.split == "test"]
    assert sorted(test_paths) == [f"images/val/{index}.png" for index in range(3)]
    assert not any("images/test" in image.path for image in dataset.images)
    assert "Excluded the test split" in dataset.warnings[0]


def test_small_split_may_lack_most_classes(tmp_path):
    training_rows = [(0, class_id) for class_id in range(1, 9)]
    write_split_masks(tmp_path, {"train": training_rows, "test": [(0, 1)]})
    assert open_dataset(tmp_path).eval_splits["test"].has_usable_labels()
