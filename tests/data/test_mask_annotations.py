"""Masks from image files and from polygons."""

from functools import partial

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter, ImageOps

import optuna_probenas as pn
from tests.data.helpers import ITEMS, SPLIT_BY_STEM, convert_to_objects, parse_dataset
from tests.support import annotated_datasets as datasets
from tests.support.annotated_datasets import (
    CLASS_NAMES,
    IMAGE_SIZE,
    apply_palette,
    render_mask,
    write_file,
    write_grayscale_masks,
)


def compute_max_error_rate(annotations, render=render_mask):
    return max((annotations[item.name].decompress() != render(item)).mean() for item in ITEMS)


@pytest.mark.parametrize(
    ("write_dataset", "task", "tolerance"),
    [
        (write_grayscale_masks, None, 0),
        (partial(write_grayscale_masks, names=CLASS_NAMES), None, 0),
        (partial(write_grayscale_masks, transform=apply_palette), None, 0),
        (partial(write_grayscale_masks, transform=lambda mask: mask.convert("RGB")), None, 0),
        (datasets.write_roboflow_masks, None, 0),
        (datasets.write_cvat_masks, None, 0),
        (partial(datasets.write_roboflow_coco, polygons=True), None, 0.02),
        (datasets.write_ultralytics_polygons, "segment", 0.02),
    ],
)
def test_all_formats_give_same_masks(write_dataset, task, tolerance, tmp_path):
    write_dataset(tmp_path, ITEMS)
    labels, annotations, splits = parse_dataset(tmp_path, task)
    assert labels == ["background", *CLASS_NAMES]
    assert splits == SPLIT_BY_STEM
    assert compute_max_error_rate(annotations) <= tolerance


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("blur_radius", [0, 1])
def test_binary_mask_has_white_foreground_despite_blur(suffix, blur_radius, tmp_path):
    def binarize_and_blur(mask):
        binary_mask = mask.point(lambda value: 255 if value else 0)
        return binary_mask.filter(ImageFilter.GaussianBlur(blur_radius))

    def render_foreground(item):
        return np.asarray(render_mask(item)) > 0

    write_grayscale_masks(tmp_path, ITEMS, binarize_and_blur, names=(), suffix=suffix)
    labels, annotations, _ = parse_dataset(tmp_path)
    assert labels == ["background", "foreground"]
    assert compute_max_error_rate(annotations, render_foreground) < 0.003


def test_blurred_colors_without_class_list_give_solid_colors(tmp_path):
    def colorize_and_blur(mask):
        return apply_palette(mask).convert("RGB").filter(ImageFilter.GaussianBlur(0.7))

    write_grayscale_masks(tmp_path, ITEMS, colorize_and_blur, names=())
    assert parse_dataset(tmp_path).labels == ["0", "#33ddff", "#fa3253"]


@pytest.mark.parametrize(
    ("names", "expected_labels"),
    [((), ["0", "100", "255"]), (("0 none", "100 a", "255 b"), ["none", "a", "b"])],
)
def test_blurred_gray_levels_give_three_classes(names, expected_labels, tmp_path):
    def spread_and_blur(mask):
        return mask.point([0, 100, 255] + [0] * 253).filter(ImageFilter.GaussianBlur(0.6))

    # The name of the dataset's directory must not make all its images count as masks.
    write_grayscale_masks(tmp_path / "segmentation data", ITEMS, spread_and_blur, names=names)
    labels, annotations, _ = parse_dataset(tmp_path)
    assert labels == expected_labels
    assert compute_max_error_rate(annotations) < 0.03


def test_value_255_among_class_ids_is_ignored(tmp_path):
    def add_border(mask):
        return ImageOps.expand(ImageOps.crop(mask, 2), 2, 255)

    write_grayscale_masks(tmp_path, ITEMS, add_border, names=())
    labels, annotations, _ = parse_dataset(tmp_path)
    assert labels == ["0", "1", "2"]
    assert set(annotations["0-0"].decompress().ravel()) == {0, 255}


@pytest.mark.parametrize("is_annotated_unrotated", [False, True])
@pytest.mark.parametrize(
    ("orientation", "inverse"), [(6, Image.Transpose.ROTATE_90), (8, Image.Transpose.ROTATE_270)]
)
def test_annotations_follow_exif_orientation(
    is_annotated_unrotated, orientation, inverse, tmp_path
):
    item = ITEMS[1]
    box = item.objects[0][1:]
    upright_mask = Image.new("L", IMAGE_SIZE)
    upright_mask.paste(1, box)
    mask = upright_mask.transpose(inverse) if is_annotated_unrotated else upright_mask
    xml = datasets.format_voc_xml([(0, *mask.getbbox())], mask.size)
    write_file(tmp_path / "labels/a.xml", xml)
    write_file(tmp_path / "masks/a.png", mask)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    item.image.transpose(inverse).save(tmp_path / "a.jpg", exif=exif)

    labels, boxes, _ = parse_dataset(tmp_path, "detect")
    assert convert_to_objects(labels, boxes["a"]) == [(0, *box)]
    masks = parse_dataset(tmp_path, "segment").annotations
    assert np.array_equal(masks["a"].decompress(), upright_mask)
    with pytest.raises(pn.ProbeNASError, match="--task.*detect or segment"):
        parse_dataset(tmp_path)


def test_invalid_masks_are_logged_and_excluded(tmp_path, caplog):
    write_grayscale_masks(tmp_path, ITEMS)
    write_file(tmp_path / "train/masks/0-1.png", Image.new("L", (96, 96)))
    write_file(tmp_path / "train/masks/0-2.png", Image.new("L", IMAGE_SIZE, 9))
    (tmp_path / "train/masks/0-4.png").unlink()
    expected_stems = SPLIT_BY_STEM.keys() - {"0-1", "0-2", "0-4"}
    assert parse_dataset(tmp_path).annotations.keys() == expected_stems
    for message in ("is 96×96", "value 9", "1 images without annotations"):
        assert message in caplog.text
