"""Class labels from CSV files and from Hugging Face metadata files."""

import json
import os

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.data.source import open_dataset

LABELS = {f"{index:03}": ("café", "sea, sun", "dog")[index % 3] for index in range(9)}
ONE_HOT_CELLS = {"café": "1, 0, 0", "sea, sun": "0, 1, 0", "dog": "0, 0, 1"}


def format_table(header, row):
    rows = [row.format(stem=stem, label=label) for stem, label in LABELS.items()]
    return "\n".join([header, *rows])


def write_images(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for stem in LABELS:
        Image.fromarray(np.full((4, 4), int(stem), np.uint8)).save(directory / f"{stem}.png")
    return directory


def get_labels(dataset):
    assert dataset.layout_error is None
    return {
        os.path.basename(image.name)[:3]: label
        for label, images in dataset.images_by_label.items()
        for image in images
    }


PLAIN_TABLE = format_table("filename,label", '{stem}.png,"{label}"')
SPREADSHEET_TABLE = format_table(
    "sep=;\nOur images;;\n\nNr;Class;Notes", "{stem};{label};seen {stem}"
)
ONE_HOT_ROWS = [f"{stem}.png, {ONE_HOT_CELLS[label]}" for stem, label in LABELS.items()]
TABLE_VARIANTS = {
    "plain": PLAIN_TABLE.encode(),
    "no-break space": PLAIN_TABLE.replace(" sun", "\xa0sun", 1).encode(),
    "byte order mark": PLAIN_TABLE.encode("utf-8-sig"),
    "cp1252": PLAIN_TABLE.replace("\n", "\r\n\r\n").encode("cp1252"),
    "utf-16": format_table("Datei\tArt", "{stem}.PNG\t{label} ").encode("utf-16"),
    "title and no leading zeros": SPREADSHEET_TABLE.replace("\n00", "\n").encode(),
    "no header": format_table("", '{stem}.png,"{label}"').encode(),
    "extra column": format_table("id,breed,width", '{stem},"{label}",4').encode(),
    "windows paths": format_table(
        ",label,path", '1,"{label}",C:\\Users\\me\\images\\{stem}.png'
    ).encode(),
    "Label Studio upload": format_table(
        "choice,image", '"{label}",/data/upload/1/0a1b2c3d-{stem}.png'
    ).encode(),
    "Label Studio local file": format_table(
        "choice,image", '"{label}",/data/local-files/?d=my%20images%5C{stem}.png'
    ).encode(),
    "signed URL": format_table(
        "url,label", 'https://example.com/{stem}.png?key=a/b,"{label}"'
    ).encode(),
    "concatenated files": PLAIN_TABLE.replace("\n", "\n\ufeff", 3).encode(),
    "one-hot in exponent notation": "\n".join(
        ['file,café,"sea, sun",dog', *(row.replace(" 1", " 1E+00") for row in ONE_HOT_ROWS)]
    ).encode(),
    "one-hot": "\n".join(['filename, café, "sea, sun", dog', *ONE_HOT_ROWS]).encode(),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
@pytest.mark.parametrize("subdirectory", [".", "images"])
def test_table_variants_give_same_labels(tmp_path, variant, subdirectory):
    write_images(tmp_path / subdirectory)
    (tmp_path / "labels.csv").write_bytes(TABLE_VARIANTS[variant])
    assert get_labels(open_dataset(tmp_path)) == LABELS


@pytest.mark.parametrize(
    ("name", "variant"),
    [("labels.txt", "utf-16"), ("labels.csv.txt", "plain"), ("meta/v1/labels.csv", "plain")],
)
def test_table_is_found_under_other_paths(tmp_path, name, variant):
    write_images(tmp_path / "images")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(TABLE_VARIANTS[variant])
    assert get_labels(open_dataset(tmp_path)) == LABELS


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('"{""choices"": [""a"", ""b""]}"', "several classes"),
        ("jabłko", "labels.csv' is not encoded"),
    ],
)
def test_unreadable_cell_is_no_class(tmp_path, cell, message):
    write_images(tmp_path)
    text = format_table("image,choice", "{stem}.png,dog").replace("dog", cell, 1)
    (tmp_path / "labels.csv").write_text(text, "cp1250")
    assert message in open_dataset(tmp_path).layout_error


def test_kaggle_layout_has_unlabeled_test_split(tmp_path):
    write_images(tmp_path / "train_images")
    write_images(tmp_path / "test_images")
    (tmp_path / "train.csv").write_text(PLAIN_TABLE)
    (tmp_path / "test.csv").write_text(format_table("filename", "{stem}.png"))
    (tmp_path / "sample_submission.csv").write_text(format_table("filename,label", "{stem}.png,0"))
    dataset = open_dataset(tmp_path)
    assert get_labels(dataset) == LABELS
    assert len(dataset.eval_splits["test"].unlabeled_images) == 9
    assert all("train_images" in image.name for image in dataset.list_images())


def test_roboflow_layout_has_one_table_per_split(tmp_path):
    for split in ("train", "valid"):
        (write_images(tmp_path / split) / "_classes.csv").write_text(PLAIN_TABLE)
    dataset = open_dataset(tmp_path)
    assert get_labels(dataset) == LABELS
    assert get_labels(dataset.eval_splits["val"]) == LABELS


def test_split_column_assigns_splits(tmp_path):
    table = format_table("file,label,split", '{stem}.png,"{label}",train')
    (write_images(tmp_path) / "all.csv").write_text(table.replace('"dog",train', '"dog",test'))
    assert list(open_dataset(tmp_path).eval_splits["test"].images_by_label) == ["dog"]


def test_unmatched_rows_and_images_are_counted(tmp_path, caplog):
    table = PLAIN_TABLE.replace("004.png", "missing.png")
    (write_images(tmp_path) / "labels.csv").write_text(table)
    assert len(open_dataset(tmp_path).unlabeled_images) == 1
    assert "lists 1 images that do not exist" in caplog.text


def test_table_must_not_contradict_class_directories(tmp_path):
    write_images(tmp_path / "cat")
    (tmp_path / "dog").mkdir()
    (tmp_path / "cat" / "008.png").rename(tmp_path / "dog" / "008.png")
    (tmp_path / "notes.csv").write_text(format_table("file,photographer", '{stem}.png,"{label}"'))
    assert set(get_labels(open_dataset(tmp_path)).values()) == {"cat", "dog"}
    (tmp_path / "labels.csv").write_text(PLAIN_TABLE)
    assert "disagree" in open_dataset(tmp_path).layout_error


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("file,color,kind", '{stem}.png,"{label}",x', "'color', 'kind'. Name one of them label"),
        ("file,cat,dog", "{stem}.png,1,1", "line 2 gives an image several classes"),
        (
            "file,cat,dog\n000.png,n/a,0",
            "{stem}.png,1,0",
            "line 2: the column 'cat' must be 0 or 1",
        ),
        ("file,label", "{stem}.png,", "labels.csv' is empty"),
        ("file,label", "{stem}.jpg,cat", "exists, such as '000.jpg'"),
        ("file,label", '{stem}.png,"cat', "line 2 is not valid CSV"),
        ("file,class,xmin,ymin", "{stem}.png,cat,1,2", "'xmin' of"),
        ("file,label", '{stem}.png,"[{{""x"": 1, ""y"": 2}}]"', "holds coordinates"),
        ("file,label", "{stem}.png,scratch|dent", "several classes, ['scratch', 'dent']"),
        ("file,label", "{stem}.png,\"['a', 'b']\"", "several classes, ['a', 'b']"),
        ("file,label\n000.png,dent", "{stem}.png,scratch; dent", "line 3 gives an image several"),
        ("file,tags\n000.png,a\n001.png,b", "{stem}.png,a b", "several classes, ['a', 'b']"),
        ("file,label", "{stem}.png,{label}", "several classes, ['sea', 'sun']"),
        ("file,label\n003.png,cat", '{stem}.png,"{label}"', "line 2) and 'café'"),
    ],
)
def test_ambiguous_table_names_cause(tmp_path, header, row, message):
    (write_images(tmp_path) / "labels.csv").write_text(format_table(header, row))
    assert message in open_dataset(tmp_path).layout_error


def test_short_utf8_labels_stay_utf8(tmp_path):
    expected = {stem: "\u732b\u72d7"[int(stem) % 2] for stem in LABELS}
    lines = [f"{stem}.png,{label}" for stem, label in expected.items()]
    (write_images(tmp_path) / "labels.csv").write_bytes("\n".join(["file,label", *lines]).encode())
    assert get_labels(open_dataset(tmp_path)) == expected


def test_repeated_row_lists_image_once(tmp_path):
    (write_images(tmp_path) / "labels.csv").write_text(f"{PLAIN_TABLE}\n002.png,dog")
    assert len(open_dataset(tmp_path).list_images()) == len(LABELS)


def test_tables_must_agree(tmp_path):
    (write_images(tmp_path) / "labels.csv").write_text(PLAIN_TABLE)
    (tmp_path / "labels - Copy.csv").write_text(PLAIN_TABLE.replace("dog", "cat"))
    layout_error = open_dataset(tmp_path).layout_error
    assert "labels - Copy.csv', line 4" in layout_error
    assert "labels.csv', line 4" in layout_error


@pytest.mark.parametrize("key", ["label", "scene"])
def test_imagefolder_metadata_labels_all_splits(tmp_path, key):
    records = [
        {"file_name": f"{stem}.png", "text": f"Photo {stem}", key: label}
        for stem, label in LABELS.items()
    ]
    for split in ("train", "validation"):
        path = write_images(tmp_path / "data" / split) / "metadata.jsonl"
        path.write_text("\n".join(map(json.dumps, records)))
    dataset = open_dataset(tmp_path)
    assert get_labels(dataset) == LABELS
    assert get_labels(dataset.eval_splits["val"]) == LABELS
