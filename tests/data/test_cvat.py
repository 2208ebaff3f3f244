"""CVAT's XML files."""

import numpy as np
import pytest

from optuna_probenas.exceptions import ProbeNASError
from tests.data.small_datasets import (
    BOXES,
    HEIGHT,
    WIDTH,
    list_split_stems,
    read_boxes,
    read_labels,
    read_masks,
    write_images,
)


def format_box(box, attributes):
    return '<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(*box, attributes)


def format_image(stem, children, attributes=""):
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    return f'<image name="{stem}.png" {size} {attributes}>{"".join(children)}</image>'


def format_boxes(stem, attributes=""):
    boxes = [format_box(box, f'label="{label}"') for label, *box in BOXES[stem]]
    return format_image(stem, boxes, attributes)


def write_cvat(directory, elements):
    lines = ["<annotations>", *elements, "</annotations>"]
    (directory / "annotations.xml").write_text("\n".join(lines))


def test_project_has_subsets(tmp_path):
    write_images(tmp_path / "images" / "Train", "ab")
    write_images(tmp_path / "images" / "Validation", "c")
    subsets = {"a": "Train", "b": "Train", "c": "Validation"}
    write_cvat(tmp_path, [format_boxes(stem, f'subset="{name}"') for stem, name in subsets.items()])
    assert read_boxes(tmp_path) == BOXES
    assert list_split_stems(tmp_path, "val") == ["c"]


def test_rotated_shapes_give_enclosing_boxes(tmp_path):
    shapes = [
        format_box((20, 35, 80, 45), 'label="bar" rotation="90.00"'),
        '<ellipse label="egg" cx="30" cy="30" rx="20" ry="5" rotation="270"/>',
        '<polyline label="lane" points="0,0;9,9"/>',
    ]
    write_cvat(write_images(tmp_path, "a"), [format_image("a", shapes)])
    assert read_boxes(tmp_path)["a"] == [("bar", 45, 10, 55, 70), ("egg", 25, 10, 35, 50)]


def test_masks_and_polygons_follow_z_order(tmp_path):
    shapes = [
        '<mask label="spot" rle="1, 2, 2, 1" left="70" top="10" width="3" height="2"/>',
        '<polygon label="car" points="0,0;40,0;40,40;0,40" z_order="1"/>',
        '<polygon label="road" points="30,0;50,0;50,10;30,10" z_order="0"/>',
    ]
    write_cvat(write_images(tmp_path, "a"), [format_image("a", shapes)])
    labels, masks = read_masks(tmp_path)
    spot_pixels = np.argwhere(masks["a"] == labels.index("spot"))
    assert spot_pixels.tolist() == [[10, 71], [10, 72], [11, 72]]
    assert [labels[class_id] for class_id in masks["a"][5, [35, 45]]] == ["car", "road"]
    assert ("spot", 71, 10, 73, 12) in read_boxes(tmp_path, "detect")["a"]


def test_tracks_annotate_frames(tmp_path):
    write_images(tmp_path / "images", [f"frame_00000{index}" for index in range(3)])
    boxes = [
        format_box((frame, 0, 20, 20), f'frame="{frame}" outside="{int(frame == 2)}"')
        for frame in range(3)
    ]
    write_cvat(tmp_path, ['<track id="0" label="car">', *boxes, "</track>"])
    assert read_boxes(tmp_path) == {
        "frame_000000": [("car", 0, 0, 20, 20)],
        "frame_000001": [("car", 1, 0, 20, 20)],
        "frame_000002": [],
    }


def test_tags_are_image_labels_unless_there_are_shapes(tmp_path):
    images = [format_image("a", ['<tag label="day"/>']), format_image("b", ['<tag label="dusk"/>'])]
    expected = {"a": ("train", "day"), "b": ("train", "dusk")}
    write_cvat(write_images(tmp_path), images)
    assert read_labels(tmp_path) == expected
    write_cvat(tmp_path, [*images, format_boxes("c")])
    assert read_boxes(tmp_path)["c"] == BOXES["c"]
    assert read_labels(tmp_path, "classify") == expected


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="cat" xtl="1" ytl="2" xbr="x" ybr="4"/>',
        '<mask label="cat" rle="1, 99999999999" left="0" top="0" width="2" height="2"/>',
    ],
)
def test_invalid_shape_excludes_its_image(tmp_path, caplog, shape):
    images = [format_boxes("a"), format_image("b", [shape]), format_boxes("c")]
    write_cvat(write_images(tmp_path), images)
    assert read_boxes(tmp_path).keys() == {"a", "c"}
    assert "annotations.xml', line 3" in caplog.text


def test_invalid_xml_names_line(tmp_path):
    write_cvat(write_images(tmp_path), [format_boxes("a"), "<image <"])
    with pytest.raises(ProbeNASError, match=r"annotations\.xml', line 3"):
        read_boxes(tmp_path)
