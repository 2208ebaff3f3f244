"""LabelMe's JSON files."""

import base64
import io
import math

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.data.readers.directory import read_directory
from optuna_probenas.data.targets import IGNORE_INDEX
from tests.data.small_datasets import (
    BOXES,
    HEIGHT,
    WIDTH,
    read_boxes,
    read_labels,
    read_masks,
    write_images,
    write_json,
)


def create_shape(label, shape_type, points, **fields):
    return {"label": label, "shape_type": shape_type, "points": points, **fields}


def write_labelme(path, shapes, **fields):
    size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    write_json(path, {"shapes": shapes, "imagePath": f"{path.stem}.png", **size, **fields})


def write_rectangles(directory, **fields):
    for stem, boxes in BOXES.items():
        # The rectangles are drawn from the bottom right.
        shapes = [create_shape(box[0], "rectangle", [box[3:], box[1:3]]) for box in boxes]
        write_labelme(directory / f"{stem}.json", shapes, **fields)


def create_mask_shape(label, pixels, left, top, **fields):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    points = [[left, top], [left + pixels.shape[1] - 1, top + pixels.shape[0] - 1]]
    mask = base64.b64encode(buffer.getvalue()).decode()
    return create_shape(label, "mask", points, mask=mask, **fields)


@pytest.mark.parametrize("fields", [{}, {"imagePath": "..\\old\\b.png"}, {"imageWidth": None}])
def test_rectangles_are_boxes(tmp_path, fields):
    write_rectangles(write_images(tmp_path), **fields)
    assert read_boxes(tmp_path) == BOXES


def test_image_path_identifies_image_of_renamed_file(tmp_path):
    write_rectangles(write_images(tmp_path))
    (tmp_path / "a.json").rename(tmp_path / "first.json")
    assert read_boxes(tmp_path) == BOXES


def test_shapes_give_masks_and_boxes(tmp_path):
    pixels = np.array([[0, 1, 1], [0, 0, 1]], np.uint8)
    shapes = [
        create_shape("disc", "circle", [[30, 30], [42, 46]]),
        create_shape("wedge", None, [[60, 0], [100, 0], [100, 40]]),
        create_mask_shape("spot", pixels, 70, 78),
        create_shape("nose", "point", [[5, 5]]),
    ]
    write_labelme(write_images(tmp_path, "a") / "a.json", shapes)
    labels, masks = read_masks(tmp_path)
    assert labels == ["background", "disc", "spot", "wedge"]
    assert (masks["a"] == 1).sum() == pytest.approx(math.pi * 20**2, rel=0.02)
    assert np.argwhere(masks["a"] == 2).tolist() == [[78, 71], [78, 72], [79, 72]]
    assert read_boxes(tmp_path, "detect")["a"] == [
        ("disc", 10, 10, 50, 50),
        ("spot", 71, 78, 73, 80),
        ("wedge", 60, 0, 100, 40),
    ]


def test_later_shapes_cover_earlier_ones(tmp_path):
    shapes = [
        create_shape("cat", "rectangle", [[0, 0], [20, 10]]),
        create_shape("dog", "rectangle", [[10, 0], [50, 10]]),
        create_shape("_background_", "rectangle", [[40, 0], [45, 10]]),
        create_shape("__ignore__", "rectangle", [[50, 0], [60, 10]]),
    ]
    write_labelme(write_images(tmp_path, "a") / "a.json", shapes)
    labels, masks = read_masks(tmp_path, "segment")
    assert labels == ["background", "cat", "dog"]
    assert masks["a"][5, [5, 15, 42, 55]].tolist() == [1, 2, 0, IGNORE_INDEX]
    assert [box[0] for box in read_boxes(tmp_path)["a"]] == ["cat", "dog"]


def test_parts_of_group_are_one_object(tmp_path):
    shapes = [
        create_shape("cat", "polygon", [[0, 0], [10, 0], [0, 10]], group_id=0),
        create_mask_shape("cat", np.ones((2, 2), np.uint8), 30, 30, group_id=0),
        create_shape("dog", "polygon", [[50, 0], [60, 0], [50, 10]], group_id=0),
    ]
    write_labelme(write_images(tmp_path, "a") / "a.json", shapes)
    assert read_boxes(tmp_path, "detect")["a"] == [("cat", 0, 0, 32, 32), ("dog", 50, 0, 60, 10)]
    assert read_masks(tmp_path)[1]["a"][[2, 20, 31], [2, 20, 31]].tolist() == [1, 0, 1]


def test_flags_are_image_labels(tmp_path):
    for stem, label in (("a", "cat"), ("b", "dog"), ("c", "__ignore__")):
        flags = {name: name == label for name in ("__ignore__", "cat", "dog")}
        write_labelme(write_images(tmp_path, stem) / f"{stem}.json", [], flags=flags)
    assert read_labels(tmp_path) == {"a": ("train", "cat"), "b": ("train", "dog")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"shapes": [\n{"label": ', "b.json', line 2"),
        ('{"shapes": [{"label": null, "points": [[0, 0], [9, 0], [0, 9]]}]}', "b.json', shape 1"),
        ('{"shapes": [{"label": "x", "shape_type": "circle", "points": [[1, 2]]}]}', "shape 1"),
    ],
)
def test_invalid_file_excludes_its_image(tmp_path, caplog, text, message):
    write_rectangles(write_images(tmp_path))
    (tmp_path / "b.json").write_text(text)
    assert read_boxes(tmp_path) == {stem: BOXES[stem] for stem in "ac"}
    assert message in caplog.text


def test_lines_alone_are_an_error(tmp_path):
    shapes = [create_shape("crack", "linestrip", [[0, 0], [9, 9]])]
    write_labelme(write_images(tmp_path, "a") / "a.json", shapes)
    assert "Points and lines are not supported" in read_directory(tmp_path).layout_error
