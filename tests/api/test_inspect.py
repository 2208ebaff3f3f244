"""`pn.inspect` and `probenas inspect`."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.report import previews
from optuna_probenas.runtime.drawing import get_class_color
from tests.support import annotated_datasets as datasets
from tests.support.annotated_datasets import CLASS_NAMES, write_file
from tests.support.noise_images import write_color_noise_images
from tests.support.toy_spaces import ToySpace

ITEMS = datasets.generate_images(12)


@pytest.fixture
def class_directories(tmp_path):
    """Three classes, each with the files 0.png to 4.png."""
    (tmp_path / "data").mkdir()
    return write_color_noise_images(tmp_path / "data", count=5, seed=0)


def get_target(inspection, item):
    return next(image.target for image in inspection.images if f"/{item.name}." in image.path)


def has_class_color(preview_path, class_id):
    """Return whether the image, without its legend, has pixels in the color of a class."""
    pixels = np.asarray(Image.open(preview_path), int)[:600]
    return (np.abs(pixels - get_class_color(class_id)).max(2) < 20).sum() > 100


def test_json_has_split_and_label_of_each_image(class_directories, run_cli_in_process):
    write_file(class_directories / "unlabeled/a.png", ITEMS[0].image)
    corrupt_path = write_file(class_directories / "unlabeled/b.png", "not an image")
    status, stdout, stderr = run_cli_in_process("inspect", "--data", class_directories, "--json")
    assert status == 0
    document = json.loads(stdout)
    assert list(document) == ["task", "class_names", "warnings", "images"]
    assert document["task"] == "classify"
    (warning,) = document["warnings"]
    assert str(corrupt_path) in warning
    assert warning in stderr
    images = document["images"]
    images.remove({"path": "unlabeled/a.png", "split": "unlabeled", "target": None})
    assert len(images) == 15
    assert {image["split"] for image in images} == {"train", "validation", "test"}
    assert all(image["path"].startswith(f"{image['target']}/") for image in images)


def test_split_equals_that_of_run_with_same_seed(labeled_directory, tmp_path, monkeypatch):
    recorded_splits = []

    def record_splits(session, runner, spec, **_):
        recorded_splits.append(spec.splits)
        raise KeyboardInterrupt

    monkeypatch.setattr("optuna_probenas.pipeline.run._run_stages", record_splits)
    with pytest.raises(KeyboardInterrupt):
        pn.run(labeled_directory, tmp_path, space=ToySpace(), teacher=None, workers=1, seed=3)
    (splits,) = recorded_splits
    samples = {"train": splits.training, "validation": splits.validation, "test": splits.test}
    expected = {sample.image.name: split for split in samples for sample in samples[split]}
    images = pn.inspect(labeled_directory, seed=3).images
    assert {str(labeled_directory / image.path): image.split for image in images} == expected
    assert pn.inspect(labeled_directory).images != images


def test_boxes_are_listed_in_pixels_and_drawn(tmp_path):
    datasets.write_roboflow_yolo(tmp_path / "data", ITEMS)
    inspection = pn.inspect(tmp_path / "data", draw=tmp_path / "previews")
    assert inspection.task == "detect"
    for item in ITEMS:
        expected = [[CLASS_NAMES[class_id], *box] for class_id, *box in item.objects]
        assert sorted(get_target(inspection, item)) == sorted(expected)
    class_id = inspection.class_names.index(CLASS_NAMES[ITEMS[1].objects[0][0]])
    assert has_class_color(tmp_path / "previews/0-1.jpg", class_id)
    assert not has_class_color(tmp_path / "previews/0-0.jpg", class_id)


def test_masks_are_counted_in_image_pixels_and_drawn(tmp_path):
    def enlarge(mask):
        return mask.resize((2 * mask.width, 2 * mask.height), Image.Resampling.NEAREST)

    datasets.write_grayscale_masks(tmp_path / "data", ITEMS, enlarge)
    inspection = pn.inspect(tmp_path / "data", draw=tmp_path / "previews")
    assert inspection.class_names == ["background", *CLASS_NAMES]
    for item in ITEMS:
        histogram = datasets.render_mask(item).histogram()
        expected = dict(zip(inspection.class_names, histogram, strict=False))
        assert get_target(inspection, item) == expected
    assert has_class_color(tmp_path / "previews/0-1.jpg", 1 + ITEMS[1].objects[0][0])


def test_summary_has_format_task_and_counts_per_split(tmp_path, run_cli_in_process):
    datasets.write_roboflow_coco(tmp_path, ITEMS)
    status, stdout, _ = run_cli_in_process("inspect", "--data", tmp_path)
    assert status == 0
    for text in ("COCO", "'train/_annotations.coco.json'", "Task: detect", "Warnings: none"):
        assert text in stdout
    row = next(line for line in stdout.splitlines() if line.strip().startswith("'square <b>'"))
    *_, train_count, validation_count, test_count = row.split()
    splits = [item.split for item in ITEMS for obj in item.objects if obj[0] == 0]
    assert int(train_count) + int(validation_count) == splits.count("train")
    assert int(test_count) == splits.count("valid")


def test_previews_keep_equal_names_apart_and_replace_only_previews(class_directories, tmp_path):
    directory = tmp_path / "previews"
    user_paths = [write_file(directory / "0.jpg", ITEMS[0].image)]
    user_paths.append(write_file(directory / "1.jpg", "not an image"))
    contents = [path.read_bytes() for path in user_paths]
    first_paths = pn.inspect(class_directories, draw=directory).preview_paths
    assert pn.inspect(class_directories, draw=directory).preview_paths == first_paths
    assert len(list(directory.iterdir())) == 15 + len(user_paths)
    assert [path.read_bytes() for path in user_paths] == contents


def test_bounded_previews_cover_every_class(class_directories, tmp_path, monkeypatch):
    for path in class_directories.glob("*/*.png"):
        path.rename(path.with_stem(f"{ord(path.parent.name[0])}-{path.stem}"))
    monkeypatch.setattr(previews, "MAX_PREVIEW_COUNT", 3)
    paths = pn.inspect(class_directories, draw=tmp_path / "previews").preview_paths
    assert len(paths) == len({path.name.partition("-")[0] for path in paths}) == 3


def test_previews_inside_dataset_are_rejected(class_directories):
    with pytest.raises(pn.ProbeNASError, match="must be outside the dataset"):
        pn.inspect(class_directories, draw=class_directories / "previews")
    assert not (class_directories / "previews").exists()


def test_rejected_dataset_gives_one_line_and_no_json(class_directories, run_cli_in_process):
    for directory in list(class_directories.iterdir())[1:]:
        shutil.rmtree(directory)
    status, stdout, stderr = run_cli_in_process("inspect", "--data", class_directories, "--json")
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)


def test_arrays_are_inspected_and_drawn(tmp_path):
    images = [np.asarray(item.image) for item in ITEMS]
    inspection = pn.inspect((images, ["a", "b"] * 6), draw=tmp_path)
    assert inspection.class_names == ["a", "b"]
    assert len(inspection.images) == len(list(tmp_path.iterdir())) == 12
