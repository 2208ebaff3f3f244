"""Boxes in CSV files and in Hugging Face metadata files."""

import json

import pytest

from optuna_probenas.data.readers.directory import read_directory
from optuna_probenas.exceptions import ProbeNASError
from tests.data.small_datasets import (
    BOXES,
    HEIGHT,
    ROWS,
    WIDTH,
    list_split_stems,
    read_boxes,
    read_labels,
    write_images,
)

CORNER_HEADER = "filename,class,xmin,ymin,xmax,ymax"
CORNER_ROW = "{file},{label},{x0},{y0},{x1},{y1}"
TABLE_TEMPLATES = {
    "tensorflow": (
        "filename,width,height,class,xmin,ymin,xmax,ymax",
        "{file},100,80,{label},{x0},{y0},{x1},{y1}",
    ),
    "resized images": (
        "filename,width,height,class,xmin,ymin,xmax,ymax",
        "{file},1000,800,{label},{x0}0,{y0}0,{x1}0,{y1}0",
    ),
    "retinanet": ("", "/data/{file},{x0},{y0},{x1},{y1},{label}"),
    "makesense": (
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
        "{label},{x0},{y0},{w},{h},{file},100,80",
    ),
    "makesense without header": ("", "{label},{x0},{y0},{w},{h},{file},100,80"),
    "x and y of corner": ("image,x,y,w,h,type", "{file},{x0},{y0},{w},{h},{label}"),
    "x and y of center": ("image,x,y,width,height,name", "{file},{cx},{cy},{w},{h},{label}"),
    "normalized center": (
        "image_id,class_id,class_name,x_center,y_center,width,height",
        "{stem},{class_id},{label},{cx}e-2,{normalized_cy},{w}e-2,{normalized_h}",
    ),
    "xywh list": (
        "image_id,bbox,label,source",
        '{stem},"[{x0}.0, {y0}, {w}, {h}]",{label},{stem}!',
    ),
    "xyxy list": ("path,bbox,label", "{file},{x0} {y0} {x1} {y1},{label}"),
    "other order": ("Bild,Klasse,X1,X2,Y1,Y2", "{file},{label},{x0},{x1},{y0},{y1}"),
    "spreadsheet": (
        "sep=;\nOur boxes;;\n\nFile;Class;X min;Y min;X max;Y max",
        "{file}; {label} ;{x0},00;{y0},00;{x1},00;{y1},00\r",
    ),
}


def format_table(header, row_template, rows=ROWS):
    lines = [
        row_template.format(
            stem=stem,
            file=f"{stem}.png",
            label=label,
            class_id=int(label == "dog"),
            x0=x0,
            y0=y0,
            x1=x1,
            y1=y1,
            w=x1 - x0,
            h=y1 - y0,
            cx=(x0 + x1) / 2,
            cy=(y0 + y1) / 2,
            normalized_cy=(y0 + y1) / 2 / HEIGHT,
            normalized_h=(y1 - y0) / HEIGHT,
        )
        for stem, label, x0, y0, x1, y1 in rows
    ]
    return "\n".join([header, *lines, ""])


def write_table(directory, text, name="annotations.csv"):
    (write_images(directory) / name).write_text(text)


def write_metadata(directory, records):
    text = "".join(json.dumps(record) + "\n" for record in records)
    (directory / "metadata.jsonl").write_text(text)


def convert_to_xywh(x0, y0, x1, y1):
    return [x0, y0, x1 - x0, y1 - y0]


def create_parallel_lists(boxes):
    return {
        "bbox": [convert_to_xywh(*box[1:]) for box in boxes],
        "category": [box[0] for box in boxes],
    }


@pytest.mark.parametrize("name", TABLE_TEMPLATES)
def test_column_conventions_give_same_boxes(tmp_path, name):
    write_table(tmp_path, format_table(*TABLE_TEMPLATES[name]))
    assert read_boxes(tmp_path) == BOXES


def test_open_images_has_class_descriptions_and_groups(tmp_path):
    lines = ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"]
    lines += [f"{index:016x},xclick,/m/cat,1,0,1,0,1,0" for index in range(300)]
    lines += [
        f"{stem},xclick,/m/{label},1,{x0 / WIDTH},{x1 / WIDTH},{y0 / HEIGHT},{y1 / HEIGHT},"
        + str(int(stem == "b"))
        for stem, label, x0, y0, x1, y1 in ROWS
    ]
    write_table(tmp_path, "\n".join(lines))
    (tmp_path / "class-descriptions-boxable.csv").write_text("/m/cat,cat\n/m/dog,dog\n")
    assert read_boxes(tmp_path) == BOXES
    annotations = read_directory(tmp_path).load_annotations().annotations
    assert annotations[str(tmp_path / "b.png")].is_crowd.tolist() == [True]


def test_class_list_names_class_ids(tmp_path):
    write_table(tmp_path, format_table("", "{file},{x0},{y0},{x1},{y1},{class_id}"))
    assert read_directory(tmp_path).load_annotations().labels == ["0", "1"]
    (tmp_path / "classes.csv").write_text("dog,1\ncat,0\n")
    assert read_boxes(tmp_path) == BOXES


def test_images_without_boxes_are_negatives(tmp_path):
    write_table(tmp_path, format_table(*TABLE_TEMPLATES["retinanet"]) + "d.png,,,,,\n")
    write_images(tmp_path, "de")
    assert read_boxes(tmp_path) == BOXES | {"d": [], "e": []}


def test_total_row_is_not_missing_image(tmp_path, caplog):
    write_table(tmp_path, format_table(CORNER_HEADER, CORNER_ROW) + "Total,,136,116,258,214")
    assert read_boxes(tmp_path) == BOXES
    assert not caplog.text


def test_tables_share_format_and_state_splits(tmp_path):
    template = TABLE_TEMPLATES["x and y of corner"]
    write_table(tmp_path, format_table(*template), "train.csv")
    rows = [("d", "cat", 30, 30, 40, 40)]
    (write_images(tmp_path, "d") / "val.csv").write_text(format_table(*template, rows))
    assert read_boxes(tmp_path)["d"] == [rows[0][1:]]
    assert list_split_stems(tmp_path, "val") == ["d"]


def test_boxes_of_missing_image_stay_off_image_with_same_name(tmp_path, caplog):
    write_images(tmp_path / "day")
    text = format_table(CORNER_HEADER, "day/" + CORNER_ROW) + "night/a.png,cat,1,1,9,9\n"
    (tmp_path / "boxes.csv").write_text(text)
    assert read_boxes(tmp_path) == BOXES
    assert "night/a.png" in caplog.text


def test_one_class_per_image_also_labels_images(tmp_path):
    write_table(tmp_path, format_table(CORNER_HEADER, CORNER_ROW, ROWS[1:]))
    assert read_directory(tmp_path).task == "detect"
    assert read_labels(tmp_path, "classify")["c"] == ("train", "cat")


@pytest.mark.parametrize("cells", ['"1,234.5",7', '"1.234,5",7', "1\xa0234.5,7"])
def test_thousands_separators_are_read(tmp_path, cells):
    write_images(tmp_path, "a", size=(2000, 10))
    (tmp_path / "boxes.csv").write_text(f"{CORNER_HEADER}\na.png,cat,0,0,{cells}\n")
    assert read_boxes(tmp_path) == {"a": [("cat", 0, 0, 1234.5, 7)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,x,y,w,h\na.png,30,30,10,10", r"\(xmin, ymin, box_width.* or \(x_center"),
        ('file,bbox\na.png,"[2, 2, 30, 30]"', "Name the column bbox_xyxy or bbox_xywh"),
        (f"{CORNER_HEADER}\na.png,cat,0,0,1.234,9", "line 2: '1.234' could be 1234"),
        (f"{CORNER_HEADER}\na.png,cat,0,0,500,400", "line 2: the box 0, 0, 500, 400"),
        (f"{CORNER_HEADER}\na.png,cat,0,0,9,9\n,dog,1,1,9,9", "line 3 has a box, but no image"),
        ("a.png,0,2,2,30,30\nb.png,0,4,4,40,50", "has no header"),
        ("file,site,x1,y1,x2,y2\na.png,P,1,1,9,9\nb.png,Q,1,1,9,9", "'site' .* Name it label"),
        (f'{CORNER_HEADER}\na.png,"cat,0,0,9,9\nb.png,cat,0,0,9,9', "line 2 is not valid CSV"),
    ],
)
def test_ambiguous_table_names_cause(tmp_path, text, message):
    write_table(tmp_path, text)
    with pytest.raises(ProbeNASError, match=message):
        read_boxes(tmp_path)


@pytest.mark.parametrize("row", ["b.png,cat,1,,9,9", "b.png,,1,1,9,9", "b.png,cat,1,5,1,9,9"])
def test_invalid_row_excludes_its_image(tmp_path, caplog, row):
    write_table(tmp_path, format_table(CORNER_HEADER, CORNER_ROW) + row)
    assert read_boxes(tmp_path).keys() == {"a", "c"}
    assert "annotations.csv', line 6" in caplog.text


@pytest.mark.parametrize(
    "create_fields",
    [
        lambda boxes: {"objects": create_parallel_lists(boxes), "label": "outdoor", "width": WIDTH},
        lambda boxes: {"objects": [{"label": box[0], "bbox": box[1:]} for box in boxes]},
        create_parallel_lists,
    ],
    ids=["parallel lists", "records with corners", "top-level lists"],
)
def test_imagefolder_objects_are_boxes(tmp_path, create_fields):
    expected = BOXES | {"d": []}
    records = [{"file_name": f"{stem}.png", **create_fields(expected[stem])} for stem in expected]
    write_metadata(write_images(tmp_path / "train", expected), records)
    assert read_boxes(tmp_path) == expected


def test_imagefolder_csv_has_python_literals(tmp_path):
    lines = [f'{stem}.png,"{create_parallel_lists(boxes)}"' for stem, boxes in BOXES.items()]
    write_table(tmp_path, "\n".join(["file_name,objects", *lines]), "metadata.csv")
    assert read_boxes(tmp_path) == BOXES


def test_imagefolder_boxes_default_to_coco_format(tmp_path):
    objects = {"bbox": [[10, 10, 30, 30]], "categories": [0]}
    write_metadata(write_images(tmp_path, "a"), [{"file_name": "a.png", "objects": objects}])
    assert read_boxes(tmp_path) == {"a": [("0", 10, 10, 40, 40)]}


def test_imagefolder_lists_must_have_equal_lengths(tmp_path):
    objects = {"bbox": [[10, 10, 30, 30]], "categories": [0, 1]}
    write_metadata(write_images(tmp_path, "a"), [{"file_name": "a.png", "objects": objects}])
    with pytest.raises(ProbeNASError, match=r"metadata\.jsonl', line 1: .* equal lengths"):
        read_boxes(tmp_path)


def test_numbers_are_not_taken_for_image_names(tmp_path):
    write_images(tmp_path, "123")
    lines = ["id,image_id,class_id,x1,y1,x2,y2", "1,3,1,1,1,9,9", "2,3,2,2,2,9,9", "3,2,3,3,3,9,9"]
    (tmp_path / "boxes.csv").write_text("\n".join(lines))
    assert read_boxes(tmp_path) == {
        "1": [],
        "2": [("3", 3, 3, 9, 9)],
        "3": [("1", 1, 1, 9, 9), ("2", 2, 2, 9, 9)],
    }


def test_table_of_split_does_not_annotate_other_split(tmp_path):
    for split, stems, rows in (("train", "a", ROWS[:3]), ("test", "bc", ROWS[3:])):
        path = write_images(tmp_path / split, stems) / "_annotations.csv"
        path.write_text(format_table(CORNER_HEADER, CORNER_ROW, rows))
    assert read_boxes(tmp_path) == BOXES | {"b": []}


def test_numbers_without_header_do_not_override_class_directories(tmp_path):
    write_images(tmp_path / "cat", "a")
    write_images(tmp_path / "dog", "b")
    (tmp_path / "features.csv").write_text("a.png,0.5,120,33,900\nb.png,0.1,500,2,800")
    assert read_labels(tmp_path) == {"a": ("train", "cat"), "b": ("train", "dog")}
