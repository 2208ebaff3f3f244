"""Edge Impulse exports."""

import pytest

from optuna_probenas.exceptions import ProbeNASError
from tests.data.small_datasets import (
    BOXES,
    list_split_stems,
    read_boxes,
    read_labels,
    write_images,
    write_json,
)

CATEGORY_BY_STEM = {"a": "training", "b": "training", "c": "testing"}


def create_boxes(stem):
    return [
        {"label": label, "x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0}
        for label, x0, y0, x1, y1 in BOXES[stem]
    ]


def create_entry(stem, directory):
    label = {"type": "label", "label": BOXES[stem][0][0]}
    return {"path": f"{directory}/{stem}.png", "category": CATEGORY_BY_STEM[stem], "label": label}


@pytest.mark.parametrize("has_info_file", [False, True])
def test_boxes_are_read_once(tmp_path, caplog, has_info_file):
    for category, stems in (("training", "ab"), ("testing", "c")):
        boxes = {f"{stem}.png": create_boxes(stem) for stem in stems}
        path = write_images(tmp_path / category, stems) / "bounding_boxes.labels"
        write_json(path, {"version": 1, "type": "bounding-box-labels", "boundingBoxes": boxes})
    if has_info_file:
        entries = [
            create_entry(stem, category) | {"boundingBoxes": create_boxes(stem)}
            for stem, category in CATEGORY_BY_STEM.items()
        ]
        write_json(tmp_path / "info.labels", {"version": 1, "files": entries})
    assert read_boxes(tmp_path) == BOXES
    assert list_split_stems(tmp_path, "test") == ["c"]
    assert not caplog.text


def test_info_file_has_labels_and_splits(tmp_path):
    write_images(tmp_path / "data", "abcd")
    entries = [create_entry(stem, "data") for stem in BOXES]
    entries.append({"path": "data/d.png", "category": "split", "label": {"type": "unlabeled"}})
    write_json(tmp_path / "info.labels", {"version": 1, "files": entries})
    expected = {"a": ("train", "cat"), "b": ("train", "dog"), "c": ("test", "cat")}
    assert read_labels(tmp_path) == expected


@pytest.mark.parametrize("content", [[], {"files": [{}]}, {"boundingBoxes": []}, None])
def test_invalid_structure_names_file(tmp_path, content):
    write_json(write_images(tmp_path) / "info.labels", content)
    with pytest.raises(ProbeNASError, match=r"info\.labels' is not a valid Edge Impulse file"):
        read_boxes(tmp_path)


def test_invalid_json_names_line(tmp_path):
    (write_images(tmp_path) / "info.labels").write_text('{"files": [\n],}')
    with pytest.raises(ProbeNASError, match=r"info\.labels', line 2 is not valid JSON"):
        read_boxes(tmp_path)
