"""COCO, YOLO and Pascal VOC as particular annotation tools write them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import optuna_probenas as pn
from optuna_probenas.data.source import open_dataset
from tests.data.helpers import parse_dataset
from tests.support.annotated_datasets import write_file

IMAGE = Image.new("RGB", (100, 60))
# Columns 10 to 29 of IMAGE, in column-major order.
RLE = {"size": [60, 100], "counts": [600, 1200, 4200]}


def read_boxes(root, task=None):
    """Return the label and the pixel coordinates of each box that is not ignored, by image stem."""
    labels, annotations, _ = parse_dataset(root, task)
    boxes_by_stem = {}
    for stem, boxes in annotations.items():
        rows = (boxes.boxes_xyxy * np.tile(boxes.shape[::-1], 2)).round(2).tolist()
        boxes_by_stem[stem] = [
            (labels[class_id], *row)
            for class_id, row, is_crowd in zip(boxes.class_ids, rows, boxes.is_crowd, strict=True)
            if not is_crowd
        ]
    return boxes_by_stem


def build_coco(entries_by_name, category_name="cat"):
    """Build a COCO file. Each entry overrides keys of a default annotation."""
    return {
        "images": [
            {"id": index, "file_name": name, "width": 100, "height": 60}
            for index, name in enumerate(entries_by_name)
        ],
        "annotations": [
            {"image_id": index, "category_id": 1, "bbox": [10, 20, 30, 10]} | entry
            for index, entries in enumerate(entries_by_name.values())
            for entry in entries
        ],
        "categories": [{"id": 1, "name": category_name}],
    }


def write_images(root, *names):
    for name in names:
        write_file(root / name, IMAGE)


def write_rotated_image(path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    IMAGE.save(path, exif=exif)


def write_yolo(root, class_ids, prefix="a"):
    for class_id in class_ids:
        write_file(root / "images" / f"{prefix}{class_id}.png", IMAGE)
        write_file(root / "labels" / f"{prefix}{class_id}.txt", f"{class_id} 0.5 0.5 0.2 0.2")


def read_labels_by_stem(root):
    return {stem: boxes[0][0] for stem, boxes in read_boxes(root).items()}


def format_voc(box=(11, 21, 40, 30), header="", fields="<difficult>0</difficult>", name="cat"):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    bndbox = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    element = f"<object><name>{name}</name>{fields}<bndbox>{bndbox}</bndbox></object>"
    return f"<annotation>{header}{element}</annotation>"


@pytest.mark.parametrize(
    ("info", "second_box", "expected_box"),
    [
        ({"contributor": "Label Studio"}, [0, 0, 9, 9], (10, 20, 40, 30)),
        ({}, [0, 80, 9, 9], (10, 20, 40, 30)),
        ({}, [0, 0, 9, 9], (30, 10, 40, 40)),
    ],
    ids=["Label Studio", "another box fits only upright", "stated size"],
)
def test_coco_with_size_before_exif_rotation(info, second_box, expected_box, tmp_path):
    for name in ("a.jpg", "b.jpg"):
        write_rotated_image(tmp_path / name, 6)
    content = build_coco({"a.jpg": [{}], "b.jpg": [{"bbox": second_box}]})
    write_file(tmp_path / "result.json", content | {"info": info})
    assert read_boxes(tmp_path)["a"] == [("cat", *expected_box)]


def test_half_turn_is_unrotated_like_the_quarter_turns_of_its_dataset(tmp_path):
    write_rotated_image(tmp_path / "a.jpg", 3)
    write_rotated_image(tmp_path / "b.jpg", 6)
    write_file(tmp_path / "result.json", build_coco({"a.jpg": [{}], "b.jpg": [{}]}))
    assert read_boxes(tmp_path)["a"] == [("cat", 60, 30, 90, 40)]


@pytest.mark.parametrize(
    ("first_entry", "attributes", "expected_boxes"),
    [
        ({}, {"occluded": False}, [("cat", 10, 0, 30, 60)]),
        ({"iscrowd": 1}, None, [("cat", 10, 0, 30, 60)]),
        ({}, None, []),
    ],
    ids=["CVAT", "only crowds", "crowd"],
)
def test_coco_iscrowd_may_only_mark_rle(first_entry, attributes, expected_boxes, tmp_path):
    write_images(tmp_path, "a.png", "b.png")
    entry = {"iscrowd": 1, "segmentation": RLE, "bbox": None, "attributes": attributes}
    write_file(tmp_path / "coco.json", build_coco({"a.png": [first_entry], "b.png": [entry]}))
    assert read_boxes(tmp_path, "detect")["b"] == expected_boxes


def test_coco_rotation_gives_enclosing_box(tmp_path):
    write_images(tmp_path, "a.png")
    write_file(tmp_path / "coco.json", build_coco({"a.png": [{"attributes": {"rotation": 90}}]}))
    assert read_boxes(tmp_path)["a"] == [("cat", 20, 10, 30, 40)]


def test_split_with_withheld_annotations_is_excluded(tmp_path):
    for split, entries in (("train", [{}]), ("val", [{}]), ("test", [])):
        write_images(tmp_path / "coco" / split, "a.png")
        write_file(tmp_path / "coco" / split / "coco.json", build_coco({"a.png": entries}))
        write_yolo(tmp_path / "yolo" / split, [0])
    write_file(tmp_path / "yolo/test/labels/a0.txt", "")
    for name in ("coco", "yolo"):
        assert list(open_dataset(tmp_path / name).eval_splits) == ["val"]


def test_annotations_of_missing_directory_match_no_other_image(tmp_path, caplog):
    write_images(tmp_path / "coco/images", "a/0.png", "a/1.png")
    content = build_coco({"a/0.png": [{}], "b/0.png": [{"bbox": [0, 0, 9, 9]}], "b/1.png": [{}]})
    write_file(tmp_path / "coco/coco.json", content)
    assert read_boxes(tmp_path / "coco") == {"0": [("cat", 10, 20, 40, 30)]}
    assert "2 missing images: 'b/0.png'" in caplog.text

    write_images(tmp_path / "yolo/images", "a/0.png", "a/1.png")
    for name in ("a/0.txt", "b/1.txt"):
        write_file(tmp_path / "yolo/labels" / name, "0 0.5 0.5 0.2 0.2")
    assert read_boxes(tmp_path / "yolo")["1"] == []


def test_coco_names_that_collide_after_flattening_are_rejected(tmp_path):
    write_images(tmp_path, "images/0.png")
    write_file(tmp_path / "coco.json", build_coco({"a/0.png": [{}], "b/0.png": [{}]}))
    with pytest.raises(pn.ProbeNASError, match="'a/0.png' and 'b/0.png'"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("name", [None, "", " ", ["cat"]])
def test_coco_category_without_name_is_rejected(name, tmp_path):
    write_images(tmp_path, "a.png")
    write_file(tmp_path / "coco.json", build_coco({"a.png": [{}]}, name))
    with pytest.raises(pn.ProbeNASError, match="id 1 in .*coco.json' has no name"):
        open_dataset(tmp_path)


def test_two_coco_files_must_agree_or_have_different_classes(tmp_path):
    write_images(tmp_path, "a.png")
    write_file(tmp_path / "new.json", build_coco({"a.png": [{}]}))
    write_file(tmp_path / "old.json", build_coco({"a.png": [{"bbox": [10.4, 20, 30, 10]}]}))
    assert read_boxes(tmp_path) == {"a": [("cat", 10, 20, 40, 30)]}
    write_file(tmp_path / "old.json", build_coco({"a.png": [{}]}, "dog"))
    assert [box[0] for box in read_boxes(tmp_path)["a"]] == ["cat", "dog"]
    write_file(tmp_path / "old.json", build_coco({"a.png": [{"bbox": [50, 20, 30, 10]}]}))
    with pytest.raises(pn.ProbeNASError, match="new.json' and .*old.json' have different"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "class_ids", "expected_labels"),
    [
        ("1 euro\n2 euro\n5 cent", [0, 1, 2], ["1 euro", "2 euro", "5 cent"]),
        ("0 stars\n1 star\n2 stars", [0, 1, 2], ["0 stars", "1 star", "2 stars"]),
        ("1 cent\n2 euro", [0, 1], ["1 cent", "2 euro"]),
        ("1 dog\n0 cat", [0, 1], ["cat", "dog"]),
        ("1 cat\n2 dog", [1, 2], ["cat", "dog"]),
        ("cat\n\ndog", [0, 2], ["cat", "dog"]),
        ("cat\n\ndog", [0, 1], ["cat", "dog"]),
        ("cat\r\r\ndog\r\r\nfox\r\r\n", [0, 2], ["cat", "fox"]),
    ],
)
def test_yolo_class_list_is_numbered_to_fit_labels(text, class_ids, expected_labels, tmp_path):
    write_yolo(tmp_path, class_ids)
    write_file(tmp_path / "classes.txt", text)
    assert list(read_labels_by_stem(tmp_path).values()) == expected_labels


@pytest.mark.parametrize(
    ("text_by_name", "message"),
    [
        ({"classes.txt": "1 cat\n2 dog"}, "class 1 could be '2 dog' or 'cat'"),
        ({"data.yaml": "names: [a, b]", "data - Copy.yaml": "names: [b, a]"}, "Copy.*data.yaml"),
        ({"data.yaml": "names: [a, b]", "labels/classes.txt": "b\na"}, "data.yaml.*classes.txt"),
        ({"data.yaml": "names: [a, '']"}, "Class 1 in .*data.yaml' has an empty name"),
        ({"data.yaml": "names: [a, [b]]"}, "class 1 in .*data.yaml' is not a string"),
        ({"classes.txt": "\ufeff\r\n"}, "classes.txt' is empty"),
        ({"data.yaml": ""}, "data.yaml' is empty"),
        ({"data.yaml": "nc: 2\nnames: []"}, "data.yaml' is empty"),
        ({"data.yaml": "names: [a, b"}, "data.yaml', line 1 is not valid YAML"),
    ],
)
def test_ambiguous_yolo_class_names_are_rejected(text_by_name, message, tmp_path):
    write_yolo(tmp_path, [1])
    for name, text in text_by_name.items():
        write_file(tmp_path / name, text)
    with pytest.raises(pn.ProbeNASError, match=message):
        open_dataset(tmp_path)


@pytest.mark.parametrize("has_keys", [True, False])
def test_yaml_class_names_are_text_as_written(has_keys, tmp_path):
    names = ["null", "no", "on", "1.10", "1.1", "007", "~", "2024-01-01"]
    lines = [f"  {index}: {name}" if has_keys else f"- {name}" for index, name in enumerate(names)]
    write_yolo(tmp_path, range(len(names)))
    write_file(tmp_path / "data.yaml", "\n".join(["names:", *lines]))
    assert list(read_labels_by_stem(tmp_path).values()) == names


@pytest.mark.parametrize("name", ["class_list.txt", "label_names.txt", "classes.txt.txt"])
def test_class_list_takes_precedence_over_empty_one(name, tmp_path):
    write_yolo(tmp_path, [0])
    write_file(tmp_path / "obj.names", "")
    write_file(tmp_path / name, "cat")
    assert read_labels_by_stem(tmp_path) == {"a0": "cat"}


def test_corners_instead_of_sizes_are_rejected_but_truncated_objects_are_not(tmp_path):
    write_images(tmp_path, "a.png")
    entries = [{"bbox": [60 + offset, 10, 90, 30]} for offset in range(12)]
    write_file(tmp_path / "coco.json", build_coco({"a.png": entries}))
    with pytest.raises(pn.ProbeNASError, match="12 of 12 boxes exceed their image.*coco.json"):
        read_boxes(tmp_path)
    entries += [{"bbox": [-30, 10, 60 + offset, 30]} for offset in range(12)]
    write_file(tmp_path / "coco.json", build_coco({"a.png": entries}))
    assert len(read_boxes(tmp_path)["a"]) == 24


def test_yolo_exports_use_separate_class_lists(tmp_path):
    for name, text in (("north", "cat\ndog"), ("south", "dog\ncat")):
        write_yolo(tmp_path / name, [0], prefix=name)
        write_file(tmp_path / name / "classes.txt", text)
    assert read_labels_by_stem(tmp_path) == {"north0": "cat", "south0": "dog"}


def test_numeric_classes_keep_their_order(tmp_path):
    write_yolo(tmp_path, range(12))
    assert parse_dataset(tmp_path).labels == [str(class_id) for class_id in range(12)]


def test_unrelated_files_are_ignored(tmp_path):
    write_yolo(tmp_path, [0])
    (tmp_path / "data.yaml").write_bytes("# 类别\nnames: [cat]".encode("gbk"))
    write_file(tmp_path / "deploy.yml", "kind: Service\n---\nkind: Deployment\n")
    write_file(tmp_path / "chart.yaml", "image: {{ .Values.image }\n")
    (tmp_path / "README.txt").write_bytes("说明".encode("gbk"))
    (tmp_path / "notes.json").write_bytes('{"note": "说明"}'.encode("gbk"))
    assert read_labels_by_stem(tmp_path) == {"a0": "cat"}


@pytest.mark.parametrize(
    ("xml", "expected_box"),
    [
        (format_voc(), (10, 20, 40, 30)),
        (format_voc((1, 1, 100, 60)), (0, 0, 100, 60)),
        (format_voc(header="<path>a.png</path>"), (11, 21, 40, 30)),
        (format_voc(header="<source><database>roboflow.com</database></source>"), (10, 20, 39, 29)),
        (format_voc((0, 21, 40, 30)), (0, 21, 40, 30)),
        (format_voc((10.5, 21, 40, 30)), (10.5, 21, 40, 30)),
        (format_voc(fields=""), (11, 21, 40, 30)),
        (
            format_voc(
                (10, 20, 40, 30),
                fields="<attributes><attribute><name>rotation</name><value>90.0</value></attribute>"
                "</attributes>",
            ),
            (20, 10, 30, 40),
        ),
    ],
    ids=["devkit", "whole image", "labelImg", "Roboflow", "zero", "fraction", "script", "CVAT"],
)
def test_voc_coordinates_follow_their_tool(xml, expected_box, tmp_path):
    write_images(tmp_path, "a.png")
    write_file(tmp_path / "a.xml", xml)
    assert read_boxes(tmp_path)["a"] == [("cat", *expected_box)]


def test_voc_difficult_object_is_an_ignored_region(tmp_path):
    write_images(tmp_path, "a.png", "b.png")
    write_file(tmp_path / "a.xml", format_voc())
    write_file(tmp_path / "b.xml", format_voc(fields="<difficult>1</difficult>"))
    annotations = parse_dataset(tmp_path).annotations
    assert annotations["a"].is_crowd.tolist() == [False]
    assert annotations["b"].is_crowd.tolist() == [True]


def test_voc_previews_are_not_images(tmp_path):
    write_images(tmp_path, "JPEGImages/a.png", "AnnotationsVisualization/a.png")
    write_file(tmp_path / "Annotations/a.xml", format_voc())
    (image,) = open_dataset(tmp_path).list_images()
    assert "JPEGImages" in image.name


def test_voc_code_page_matters_only_in_class_names(tmp_path):
    write_images(tmp_path, "a.png")
    (tmp_path / "a.xml").write_bytes(format_voc(header="<folder>图片</folder>").encode("gbk"))
    assert parse_dataset(tmp_path).labels == ["cat"]
    (tmp_path / "a.xml").write_bytes(format_voc(name="圆形").encode("gbk"))
    with pytest.raises(pn.ProbeNASError, match="a.xml', line 1 is not encoded in UTF-8"):
        open_dataset(tmp_path)


def test_class_names_that_differ_only_in_case_are_rejected(tmp_path):
    for stem, name in (("a", "cat"), ("b", "Cat")):
        write_images(tmp_path, f"{stem}.png")
        write_file(tmp_path / f"{stem}.xml", format_voc(name=name))
    with pytest.raises(pn.ProbeNASError, match="'Cat' and 'cat' differ only in case"):
        parse_dataset(tmp_path)
