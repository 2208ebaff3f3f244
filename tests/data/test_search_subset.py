"""The subset of a dataset that a search reads."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import optuna_probenas as pn
from tests.support.images import generate_noise, make_search_subset, make_splits


def compute_digest(data):
    return make_search_subset(data, side=32).digest


@pytest.fixture(scope="module")
def labeled_images(image_directory):
    paths = sorted(image_directory.glob("*/*"))
    return list(map(Image.open, paths)), [path.parent.name for path in paths]


def test_builtin_images_each_form_one_class():
    subset = make_search_subset(None, side=32)
    assert [len(rows) for rows in subset.class_rows] == [1] * 10


def test_class_directories_reserve_a_fifth_for_testing(image_directory):
    subset = make_search_subset(image_directory, side=32)
    assert [len(rows) for rows in subset.class_rows] == [3] * 10


def test_digest_ignores_names_links_and_unrelated_files(image_directory, tmp_path, caplog):
    clean = tmp_path / ".clean"
    shutil.copytree(image_directory, clean / "train")
    shutil.copytree(image_directory / "class 5", clean / "test" / "class 5")
    train = shutil.copytree(image_directory, tmp_path / "Train")
    (train / "class 5").rename(train / "ångström 猫")
    (train / "class 6" / "0.png").rename(train / "class 6" / "zé 猫.png")
    (train / "class 7" / "nested").mkdir()
    (train / "class 7" / "0.png").rename(train / "class 7" / "nested" / "0.png")
    shutil.rmtree(train / "class 8")
    (train / "class 8").symlink_to(image_directory / "class 8")
    shutil.copytree(image_directory / "class 0", tmp_path / "val" / "class 0")
    shutil.copytree(image_directory / "class 0", train / "__MACOSX")
    shutil.copytree(image_directory / "class 0", train / ".ipynb_checkpoints")
    for name in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt"):
        (train / "class 1" / name).write_text("x")
    (train / "class 2" / "0.png").rename(train / "class 2" / "0.PNG")
    (train / "class 3" / "loop").symlink_to(train / "class 3")
    (train / "class 4" / "broken.jpg").write_text("x")
    assert compute_digest(tmp_path) == compute_digest(clean)
    assert "broken.jpg" in caplog.text


def test_digest_ignores_wrapping_directories(image_directory, tmp_path):
    shutil.copytree(image_directory, tmp_path / "archive" / "train" / "images")
    shutil.copytree(image_directory / "class 0", tmp_path / "archive" / "test")
    assert compute_digest(tmp_path) == compute_digest(image_directory)


def test_large_dataset_decodes_only_drawn_images(image_directory, tmp_path, monkeypatch):
    for directory in image_directory.iterdir():
        (tmp_path / directory.name).mkdir()
        for index in range(100):
            (tmp_path / directory.name / f"{index}.png").symlink_to(directory / "0.png")
    opened_paths = []
    open_image = Image.open

    def record_and_open(path):
        opened_paths.append(path)
        return open_image(path)

    monkeypatch.setattr(Image, "open", record_and_open)
    assert len(make_search_subset(tmp_path, side=32).pixels) == 200
    assert len(opened_paths) == 200


def test_in_memory_data_gives_same_subset_as_directory(image_directory, labeled_images):
    images, labels = labeled_images
    array = np.stack(images)
    _, class_ids = np.unique(labels, return_inverse=True)
    floats = torch.from_numpy(array).permute(0, 3, 1, 2) / 255
    expected_digest = compute_digest(image_directory)
    for data in (
        (array, class_ids),
        (array.astype(np.uint16) * 257, class_ids),
        (array.astype(float), np.array(labels)),
        list(zip(images, labels, strict=True)),
        torch.utils.data.TensorDataset(floats, torch.from_numpy(class_ids)),
    ):
        assert compute_digest(data) == expected_digest
    assert len(make_search_subset(array[..., 0], side=32).pixels) == 32


def test_invalid_in_memory_data_names_cause(labeled_images):
    array = np.stack(labeled_images[0])
    class_ids = np.arange(len(array)) // 4
    floats = torch.from_numpy(array).permute(0, 3, 1, 2) / 255
    for data, message in (
        (floats * 4 - 2, "without normalization"),
        ((array, class_ids[:3]), "40 images but 3 labels"),
        ((array, class_ids / 7), "integer or a string"),
        (array[0], "one image"),
        (np.zeros((20, 7, 7, 7)), "is not an image"),
        (iter(array), "with a length"),
    ):
        with pytest.raises(pn.ProbeNASError, match=message):
            compute_digest(data)


def test_flat_directory_reserves_a_fifth_for_testing(image_directory, tmp_path):
    for index, path in enumerate(image_directory.glob("*/*")):
        shutil.copy(path, tmp_path / f"{index}.png")
    assert len(make_search_subset(tmp_path, side=32).pixels) == 32


def test_unusable_directory_names_cause(image_directory, tmp_path):
    for directory, message in (
        (tmp_path / "missing", "does not exist"),
        (tmp_path, "no training images"),
        ("", "empty"),
        (image_directory / "class 0" / "0.png", "is a file"),
        (image_directory / "class 0", "at least 10"),
    ):
        with pytest.raises(pn.ProbeNASError, match=message):
            make_search_subset(directory, side=32)


def test_images_that_differ_only_at_edge_are_distinct():
    frames = np.repeat(generate_noise(1, 45, 80), 20, 0)
    frames[:, :, :8] = generate_noise(20, 45, 8)
    assert len(set(make_search_subset(frames).resized_pixel_hashes)) == 16
    splits = make_splits((frames, np.arange(20) % 2))
    assert len(splits.training + splits.validation + splits.test) == 20
