"""Boxes from YOLO, COCO and Pascal VOC files."""

import json

import pytest

import optuna_probenas as pn
from optuna_probenas.data.source import open_dataset
from tests.data.helpers import ITEMS, SPLIT_BY_STEM, convert_to_objects, parse_dataset
from tests.support import annotated_datasets as datasets
from tests.support.annotated_datasets import CLASS_NAMES, write_file


def assert_boxes_match_items(parsed):
    for item in ITEMS:
        objects = convert_to_objects(parsed.labels, parsed.annotations[item.name])
        assert objects == sorted(item.objects)


@pytest.mark.parametrize(
    "write_dataset",
    [
        datasets.write_roboflow_yolo,
        datasets.write_cvat_yolo,
        datasets.write_ultralytics_polygons,
        datasets.write_roboflow_coco,
        datasets.write_cvat_coco,
        datasets.write_pascal_voc,
    ],
)
def test_all_formats_give_same_boxes(write_dataset, tmp_path):
    write_dataset(tmp_path, ITEMS)
    parsed = parse_dataset(tmp_path)
    assert parsed.labels == sorted(CLASS_NAMES)
    assert parsed.splits == SPLIT_BY_STEM
    assert_boxes_match_items(parsed)


def test_boxes_scale_with_images_resized_after_annotation(tmp_path):
    resized_items = [item._replace(image=item.image.reduce(2)) for item in ITEMS]
    datasets.write_roboflow_coco(tmp_path, resized_items)
    assert_boxes_match_items(parse_dataset(tmp_path))


@pytest.mark.parametrize(
    ("row", "message", "expected_image_count"),
    [
        ("2 0.5 0.5 0.2 0.2", "names no class 2", 11),
        ("0 40 30 20 20", "from 0 to 1", 11),
        ("0 0.5 0.5 nan 0.2", "not a number", 11),
        ("0 0.5 0.5", "four numbers", 11),
        ("0 0.5 0.5 0 0.2", "1 boxes that are empty", 12),
        (datasets.format_yolo_rows(ITEMS[1]).splitlines()[0], "1 duplicate boxes", 12),
    ],
)
def test_invalid_row_is_logged_with_location(row, message, expected_image_count, tmp_path, caplog):
    datasets.write_roboflow_yolo(tmp_path, ITEMS)
    write_file(tmp_path / "train/labels/0-1.txt", datasets.format_yolo_rows(ITEMS[1]) + row)
    annotations = parse_dataset(tmp_path).annotations
    assert "0-1.txt', line 3" in caplog.text
    assert message in caplog.text
    assert len(annotations) == expected_image_count
    assert len(annotations.get("0-1", annotations["0-2"]).class_ids) == 2


def test_mostly_invalid_annotations_are_rejected(tmp_path):
    datasets.write_roboflow_yolo(tmp_path, ITEMS)
    write_file(tmp_path / "data.yaml", "names: [only]")
    with pytest.raises(pn.ProbeNASError, match=r"are invalid.*line \d.*names no class 1"):
        parse_dataset(tmp_path)


def test_voc_reader_logs_invalid_xml(tmp_path, caplog):
    datasets.write_pascal_voc(tmp_path, ITEMS)
    write_file(tmp_path / "VOC/Annotations/0-2.xml", datasets.format_voc_xml(ITEMS[2].objects)[:-4])
    assert len(parse_dataset(tmp_path).annotations) == 11
    assert "0-2.xml', line 5" in caplog.text


def test_coco_reader_names_location_of_errors(tmp_path, caplog):
    datasets.write_roboflow_coco(tmp_path, ITEMS)
    path = tmp_path / "train/_annotations.coco.json"
    content = json.loads(path.read_text())
    content["annotations"][2]["category_id"] = 99
    write_file(path, content)
    assert len(parse_dataset(tmp_path).annotations) == 11
    assert "annotation 3: no category" in caplog.text
    write_file(path, "{\n\n" + json.dumps(content)[1:-9])
    with pytest.raises(pn.ProbeNASError, match="coco.json', line 3 is not valid JSON"):
        parse_dataset(tmp_path)


def test_only_images_among_annotated_ones_count_as_negatives(tmp_path, caplog):
    datasets.write_roboflow_yolo(tmp_path, ITEMS)
    for name in ("train/images/night/kept", "train/images/unlabelled/a", "test/images/b", "plot"):
        write_file(tmp_path / f"{name}.png", ITEMS[0].image)
    assert parse_dataset(tmp_path).annotations.keys() == {*SPLIT_BY_STEM, "kept"}
    assert "Assumed that 1 images without an annotation" in caplog.text
    assert "Excluded 3 images" in caplog.text


@pytest.mark.parametrize("names_file", ["data.yaml", "labels.txt"])
def test_single_split_takes_class_names_from_parent_directory(names_file, tmp_path):
    datasets.write_roboflow_yolo(tmp_path, ITEMS)
    write_file(tmp_path / "labels.csv", "file,camera\n0-1.png,left\n0-2.png,right")
    if names_file != "data.yaml":
        (tmp_path / "data.yaml").unlink()
        write_file(tmp_path / names_file, "\n".join(CLASS_NAMES))
    labels, annotations, _ = parse_dataset(tmp_path / "valid")
    assert labels == sorted(CLASS_NAMES)
    assert convert_to_objects(labels, annotations["0-3"]) == sorted(ITEMS[3].objects)


def test_images_with_same_name_get_their_own_annotations(tmp_path):
    items = [
        ITEMS[1]._replace(name="a", split="train"),
        ITEMS[2]._replace(name="a", split="valid"),
    ]
    datasets.write_roboflow_yolo(tmp_path, items)
    dataset = open_dataset(tmp_path)
    annotations = dataset.load_annotations().annotations
    for item, split in zip(items, (dataset, dataset.eval_splits["val"]), strict=True):
        boxes = annotations[split.list_images()[0].name]
        assert convert_to_objects(sorted(CLASS_NAMES), boxes) == sorted(item.objects)


def test_class_directories_are_ambiguous_with_boxes_but_not_with_captions(tmp_path):
    for index, item in enumerate(ITEMS):
        directory = tmp_path / ("mask", "face")[index % 2]
        write_file(directory / f"{index // 2}.png", item.image)
        write_file(directory / f"{index // 2}.txt", "an image of 2 shapes")
    assert open_dataset(tmp_path).task == "classify"
    with pytest.raises(pn.ProbeNASError, match="has no boxes"):
        open_dataset(tmp_path, task="detect")

    (tmp_path / "mask").rename(tmp_path / "hat")
    for path in tmp_path.glob("*/*.txt"):
        write_file(path, "0 0.5 0.5 0.2 0.2")
    with pytest.raises(pn.ProbeNASError, match="classify or detect"):
        open_dataset(tmp_path)
    assert list(open_dataset(tmp_path, task="classify").images_by_label) == ["face", "hat"]
