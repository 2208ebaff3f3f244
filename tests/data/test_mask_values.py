"""The classes that the values of mask files denote."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import optuna_probenas as pn
from tests.data.helpers import ITEMS, parse_dataset
from tests.support.annotated_datasets import IMAGE_SIZE, render_mask, write_file

CITYSCAPES_IDS = (0, 7, 8, 11, 21, 23, 26)


def render_class_ids(index, class_count):
    """Return the mask of an item, with its objects' classes spread over `class_count` classes."""
    class_ids = np.array(render_mask(ITEMS[index]))
    return np.where(class_ids > 0, 1 + (class_ids + index) % (class_count - 1), 0)


def write_masks(root, values, *, dtype=np.uint8, suffix="png", transform=lambda mask: mask):
    """Write masks in which class `i` has the value or color `values[i]`, and return the classes."""
    expected = {}
    for index, item in enumerate(ITEMS):
        expected[item.name] = render_class_ids(index, len(values))
        mask = Image.fromarray(np.array(values, dtype)[expected[item.name]])
        write_file(root / "images" / f"{item.name}.png", item.image)
        write_file(root / "masks" / f"{item.name}.{suffix}", transform(mask))
    return expected


def compute_max_error_rate(annotations, expected):
    return max((annotations[name].decompress() != expected[name]).mean() for name in expected)


def blur(mask):
    return mask.filter(ImageFilter.GaussianBlur(0.7))


def supersample(mask):
    """Antialias with few intermediate levels."""
    enlarged = mask.resize((2 * mask.width, 2 * mask.height), Image.Resampling.NEAREST)
    return Image.fromarray(np.roll(enlarged, (1, 1), (0, 1))).reduce(2)


def compress(mask, quality=90):
    """Add JPEG artifacts, which a lossless file then keeps."""
    buffer = io.BytesIO()
    mask.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


@pytest.mark.parametrize(
    ("values", "dtype", "suffix"),
    [
        (CITYSCAPES_IDS, np.uint8, "png"),
        (CITYSCAPES_IDS, np.uint16, "png"),
        ((0, 100, 101, 102, 200, 201), np.uint8, "bmp"),
        ((0, 1, 256, 257, 300, 1000, 1001), np.uint16, "png"),
        ((0, 1000, 2000, 3000), np.uint16, "tif"),
        ((0, 70000, 70001), np.int32, "tif"),
        ((0, *range(135, 256, 20)), np.uint8, "png"),
    ],
)
def test_distinct_values_of_lossless_masks_are_classes(values, dtype, suffix, tmp_path):
    expected = write_masks(tmp_path, values, dtype=dtype, suffix=suffix)
    labels, annotations, _ = parse_dataset(tmp_path)
    assert labels == list(map(str, values))
    assert compute_max_error_rate(annotations, expected) == 0


def test_thin_lines_keep_their_classes(tmp_path):
    values = (0, 30, 40, 50, 60, 70)
    mask = Image.new("L", IMAGE_SIZE)
    for value in values:
        ImageDraw.Draw(mask).line((value, 0, value + 40, mask.height), value)
    write_file(tmp_path / "images/a.png", ITEMS[0].image)
    write_file(tmp_path / "masks/a.png", mask)
    assert parse_dataset(tmp_path).labels == list(map(str, values))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ((0, 7, 8, 40, 255), np.uint8),
        ((0, 300, 301, 65535), np.uint16),
        ((0, 1, 2, -1), np.int32),
    ],
)
def test_white_or_negative_value_among_class_ids_is_ignored(values, dtype, tmp_path):
    expected = write_masks(tmp_path, values, dtype=dtype, suffix="tif")
    labels, annotations, _ = parse_dataset(tmp_path)
    assert labels == list(map(str, values[:-1]))
    for name, class_ids in expected.items():
        assert np.array_equal(annotations[name].decompress() == 255, class_ids == len(labels))


def test_palette_indices_with_one_color_stay_separate_classes(tmp_path):
    def apply_palette(mask):
        mask.putpalette([0, 0, 0] + [200, 0, 0] * 255)
        return mask

    expected = write_masks(tmp_path, CITYSCAPES_IDS, transform=apply_palette)
    assert compute_max_error_rate(parse_dataset(tmp_path).annotations, expected) == 0


@pytest.mark.parametrize(
    ("values", "class_list"),
    [
        (CITYSCAPES_IDS, "a\nb\nc\nd\ne\nf\ng"),
        ((0, 1000, 1001), "0 a\n1000 b\n1001 c"),
    ],
)
def test_class_list_names_sparse_values(values, class_list, tmp_path):
    expected = write_masks(tmp_path, values, dtype=np.uint16)
    write_file(tmp_path / "classes.txt", class_list)
    labels, annotations, _ = parse_dataset(tmp_path)
    assert labels == list("abcdefg"[: len(values)])
    assert compute_max_error_rate(annotations, expected) == 0


def test_black_and_white_give_same_masks_in_8_and_16_bits(tmp_path):
    write_masks(tmp_path / "8", (0, 255))
    write_masks(tmp_path / "16", (0, 65535), dtype=np.uint16)
    content_keys = [
        [mask.get_content_key(labels) for mask in annotations.values()]
        for labels, annotations, _ in map(parse_dataset, (tmp_path / "8", tmp_path / "16"))
    ]
    assert content_keys[0] == content_keys[1]


@pytest.mark.parametrize("transform", [blur, supersample, compress])
@pytest.mark.parametrize(
    "values", [(0, 255), (0, 60), (0, 100, 200), ((0, 0, 0), (0, 200, 0), (200, 0, 0))]
)
def test_blends_are_not_classes(values, transform, tmp_path):
    expected = write_masks(tmp_path, values, transform=transform)
    labels, annotations, _ = parse_dataset(tmp_path)
    assert len(labels) == len(values)
    assert compute_max_error_rate(annotations, expected) < 0.03


@pytest.mark.parametrize("factor", [2.5, 4])
@pytest.mark.parametrize(
    ("values", "antialias"),
    [((0, 255), blur), ((0, 100, 200), supersample), (CITYSCAPES_IDS, Image.Image.copy)],
)
def test_enlargement_changes_no_class(values, antialias, factor, tmp_path):
    size = [round(factor * side) for side in IMAGE_SIZE]
    write_masks(
        tmp_path,
        values,
        transform=lambda mask: antialias(mask).resize(size, Image.Resampling.NEAREST),
    )
    assert len(parse_dataset(tmp_path).labels) == len(values)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ((0, 1, 2), {"suffix": "jpg"}),
        (CITYSCAPES_IDS, {"suffix": "jpg"}),
        ((0, 10, 20, 200), {"transform": blur}),
    ],
)
def test_close_values_with_blends_are_rejected(values, options, tmp_path):
    write_masks(tmp_path, values, **options)
    with pytest.raises(pn.ProbeNASError, match="masks.*cannot be separated"):
        parse_dataset(tmp_path)


def test_faint_compression_noise_is_not_a_class(tmp_path):
    expected = write_masks(tmp_path, (0, 255), transform=lambda mask: compress(mask, quality=100))
    assert compute_max_error_rate(parse_dataset(tmp_path).annotations, expected) == 0


def test_color_jpeg_masks_are_recognized(tmp_path):
    colors = ((0, 0, 0), (0, 200, 0), (200, 0, 0))
    expected = write_masks(tmp_path, colors, suffix="jpg")
    assert compute_max_error_rate(parse_dataset(tmp_path).annotations, expected) < 0.02


def test_thin_class_of_color_jpeg_masks_requires_a_color_list(tmp_path):
    mask = Image.new("RGB", IMAGE_SIZE)
    mask.paste((0, 200, 0), (0, 0, 64, 96))
    mask.paste((200, 0, 0), (96, 0, 102, 96))
    write_file(tmp_path / "images/a.png", ITEMS[0].image)
    (tmp_path / "masks").mkdir()
    mask.save(tmp_path / "masks/a.jpg", quality=100)
    with pytest.raises(pn.ProbeNASError, match="could be a class or a compression artifact"):
        parse_dataset(tmp_path)


def test_mixture_of_foreground_values_is_rejected(tmp_path):
    write_masks(tmp_path, (0, 1))
    write_file(tmp_path / "masks/0-1.png", render_mask(ITEMS[1]).point([0] + [255] * 255))
    with pytest.raises(pn.ProbeNASError, match="0-1.png' has 0 and 255"):
        parse_dataset(tmp_path)
