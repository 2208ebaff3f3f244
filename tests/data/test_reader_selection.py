"""The choice among readers: agreement, conflicts and unknown formats."""

import pytest

import optuna_probenas as pn
from optuna_probenas.data.readers import registry
from optuna_probenas.data.readers.annotations.object_reader import ObjectReader
from optuna_probenas.data.readers.annotations.raw import RawAnnotation, RawAnnotationSet, RawObject
from optuna_probenas.data.readers.text import read_text
from optuna_probenas.data.source import open_dataset
from tests.data.helpers import ITEMS, parse_dataset
from tests.support import annotated_datasets as datasets
from tests.support.annotated_datasets import CLASS_NAMES, write_file

KITTI_ROW = "Car 0.0 0 -1.5 10.0 20.0 40.0 30.0 1.6 1.6 3.6 -0.6 1.7 46.7 -1.6"
VIA_REGION = {"shape_attributes": {"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4}}


class KittiReader(ObjectReader):
    """The example of docs/development.md."""

    format_name = "KITTI"
    file_description = "a text file per image"

    def read_objects(self, files):
        path_by_image, _ = files.matcher.match_files(files.select_files(".txt"))
        raw_set = RawAnnotationSet()
        for image, path in path_by_image.items():
            rows = [line.split() for line in read_text(path).splitlines()]
            if rows and all(len(row) == 15 for row in rows):
                objects = [RawObject(row[0], list(map(float, row[4:8])), path) for row in rows]
                raw_set.add_annotation(image, RawAnnotation(objects=objects))
                raw_set.source_paths.append(path)
        return raw_set if raw_set.source_paths else None


def swap_classes(item):
    return item._replace(objects=[(1 - class_id, *box) for class_id, *box in item.objects])


def shift_boxes(item):
    objects = [(class_id, x0, y0, x1 - 12, y1 - 12) for class_id, x0, y0, x1, y1 in item.objects]
    return item._replace(objects=objects)


def write_images(directory):
    for item in ITEMS:
        write_file(directory / f"{item.name}.png", item.image)


@pytest.mark.parametrize("coco_items", [ITEMS, ITEMS[:6]], ids=["all", "subset"])
@pytest.mark.parametrize("has_yolo_names", [True, False])
def test_exports_that_agree_are_read(coco_items, has_yolo_names, tmp_path):
    datasets.write_roboflow_yolo(tmp_path, ITEMS)
    write_file(tmp_path / "coco.json", datasets.build_coco_json(coco_items))
    if not has_yolo_names:
        (tmp_path / "data.yaml").unlink()
    assert len(parse_dataset(tmp_path).annotations) == len(ITEMS)


@pytest.mark.parametrize(
    "change_item", [swap_classes, shift_boxes, lambda item: item._replace(objects=item.objects[:1])]
)
def test_exports_that_disagree_are_both_named(change_item, tmp_path):
    datasets.write_roboflow_yolo(tmp_path, ITEMS)
    items = [*ITEMS[:-1], change_item(ITEMS[-1])]
    write_file(tmp_path / "coco.json", datasets.build_coco_json(items))
    with pytest.raises(pn.ProbeNASError, match=r"COCO \(.*coco.json'\) and YOLO .*0-11.png"):
        parse_dataset(tmp_path)


def test_exports_of_different_images_are_both_named(tmp_path):
    datasets.write_roboflow_yolo(tmp_path, ITEMS[:8])
    datasets.write_roboflow_coco(tmp_path / "more", ITEMS[8:])
    with pytest.raises(pn.ProbeNASError, match="YOLO .* and COCO .*only the second annotates"):
        parse_dataset(tmp_path)


def test_masks_and_polygons_must_agree(tmp_path):
    datasets.write_grayscale_masks(tmp_path, ITEMS)
    write_file(tmp_path / "coco.json", datasets.build_coco_json(ITEMS, polygons=True))
    assert parse_dataset(tmp_path).labels == ["background", *CLASS_NAMES]
    items = list(map(swap_classes, ITEMS))
    write_file(tmp_path / "coco.json", datasets.build_coco_json(items, polygons=True))
    with pytest.raises(pn.ProbeNASError, match="masks .* and COCO .* disagree"):
        parse_dataset(tmp_path)
    assert open_dataset(tmp_path, task="detect").format_name == "COCO"


@pytest.mark.parametrize(
    ("write_annotations", "task"),
    [(datasets.write_roboflow_yolo, "detect"), (datasets.write_grayscale_masks, "segment")],
)
@pytest.mark.parametrize(
    ("header", "cells"),
    [("file,label", ("cat", "dog")), ("", ("cat", "dog")), ("file,cat,dog", ("1,0", "0,1"))],
)
def test_annotations_beside_label_table_require_task(
    write_annotations, task, header, cells, tmp_path
):
    write_annotations(tmp_path, ITEMS)
    rows = [f"{item.name},{cells[index % 2]}" for index, item in enumerate(ITEMS)]
    write_file(tmp_path / "image_labels.csv", "\n".join([header, *rows]))
    with pytest.raises(pn.ProbeNASError, match=f"image_labels.csv.*--task.*classify or {task}"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, task=task).task == task
    dataset = open_dataset(tmp_path, task="classify")
    assert (list(dataset.images_by_label), dataset.layout_error) == (["cat", "dog"], None)


def test_metadata_table_beside_masks_is_no_task(tmp_path):
    datasets.write_grayscale_masks(tmp_path, ITEMS)
    rows = [f"{item.name},{100 + index // 2}" for index, item in enumerate(ITEMS)]
    write_file(tmp_path / "depths.csv", "\n".join(["id,z", *rows]))
    assert open_dataset(tmp_path).task == "segment"


def test_subset_of_camvid_export_is_no_class(tmp_path):
    write_images(tmp_path / "default")
    for item in ITEMS:
        write_file(tmp_path / "defaultannot" / f"{item.name}.png", datasets.render_mask(item))
    assert open_dataset(tmp_path).task == "segment"


def test_table_must_agree_with_class_directories(tmp_path):
    for name in ("cat/a", "dog/b"):
        write_file(tmp_path / f"{name}.png", ITEMS[0].image)
    write_file(tmp_path / "labels.csv", "file,label\na.png,0\nb.png,1")
    dataset = open_dataset(tmp_path)
    assert (list(dataset.images_by_label), dataset.layout_error) == (["cat", "dog"], None)
    write_file(tmp_path / "labels.csv", "file,label\na.png,dog\nb.png,cat")
    layout_error = open_dataset(tmp_path).layout_error
    assert "class directories" in layout_error
    assert "labels.csv" in layout_error


@pytest.mark.parametrize("directories", [["images"], ["north", "south"]])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("via.json", {"0-1": {"filename": "0-1.png", "regions": [VIA_REGION]}}),
        ("ann/{}.png.json", {"objects": [{"points": {"exterior": [[1, 2], [3, 4]]}}]}),
        ("label_2/{}.txt", KITTI_ROW),
    ],
    ids=["VIA", "Supervisely", "KITTI"],
)
def test_unknown_box_format_lists_known_formats(name, content, directories, tmp_path):
    for index, item in enumerate(ITEMS):
        write_file(
            tmp_path / directories[index % len(directories)] / f"{item.name}.png", item.image
        )
        write_file(tmp_path / name.format(item.name), content)
    with pytest.raises(pn.ProbeNASError, match="unsupported format.*COCO.*Pascal VOC.*YOLO"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, task="classify").task == "classify"


@pytest.mark.parametrize(
    ("content", "message"),
    [({"classes": ["a"], "labels": {"0-1": 0}}, "unsupported format"), ("", "is empty")],
)
def test_unknown_label_file_is_a_layout_error(content, message, tmp_path):
    write_images(tmp_path / "data")
    write_file(tmp_path / "labels.json", content)
    layout_error = open_dataset(tmp_path).layout_error
    assert "labels.json" in layout_error
    assert message in layout_error


def test_text_file_of_images_and_class_ids_is_a_layout_error(tmp_path):
    write_images(tmp_path / "images")
    write_file(tmp_path / "train.txt", "0-0.png 0\n0-1.png 1\n")
    assert "train.txt' appears to hold annotations" in open_dataset(tmp_path).layout_error


def test_metadata_beside_class_directories_is_ignored(tmp_path):
    for index, item in enumerate(ITEMS):
        path = write_file(tmp_path / ("cat", "dog")[index % 2] / f"{item.name}.png", item.image)
        write_file(path.with_suffix(".json"), {"title": path.name, "views": 3})
    write_file(tmp_path / "index.json", [{"file": "cat/0-0.png", "label": "cat"}])
    assert open_dataset(tmp_path).layout_error is None


def test_registered_reader_adds_format(tmp_path, monkeypatch):
    write_images(tmp_path)
    write_file(tmp_path / "0-1.txt", KITTI_ROW)
    monkeypatch.setattr(registry, "READERS", (*registry.READERS, KittiReader()))
    assert parse_dataset(tmp_path).labels == ["Car"]
    assert "KITTI" in registry.describe_formats("detect")
