"""Which files are the masks of an image, and in which orientation."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw

import optuna_probenas as pn
from optuna_probenas.data.source import open_dataset
from tests.data.helpers import ITEMS, parse_dataset
from tests.support.annotated_datasets import IMAGE_SIZE, apply_palette, render_mask, write_file

# The transform that gives the stored image from the upright one, by EXIF orientation.
INVERSE_TRANSFORMS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    6: Image.Transpose.ROTATE_90,
    8: Image.Transpose.ROTATE_270,
}


def render_binary_mask(item):
    return render_mask(item).point([0] + [255] * 255)


def render_color_mask(item):
    return apply_palette(render_mask(item)).convert("RGB")


def render_instances(item):
    mask = Image.new("L", IMAGE_SIZE)
    for number, (_, *box) in enumerate(item.objects, 1):
        mask.paste(number, box)
    return mask


def render_field_of_view(item):
    mask = Image.new("L", IMAGE_SIZE)
    ImageDraw.Draw(mask).ellipse((0, 0, *IMAGE_SIZE), 255)
    return mask


def get_image(item):
    return item.image


def write_layout(root, renderer_by_pattern):
    for index, item in enumerate(ITEMS):
        for pattern, render in renderer_by_pattern.items():
            write_file(root / pattern.format(index), render(item))


def assert_masks_equal(root, render=render_mask, task=None):
    annotations = parse_dataset(root, task).annotations
    masks = [annotations[stem].decompress() for stem in sorted(annotations)]
    np.testing.assert_array_equal(masks, [np.asarray(render(item)) for item in ITEMS])


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(
            {
                "leftImg8bit/train/ulm/ulm_{:06}_leftImg8bit.png": get_image,
                "gtFine/train/ulm/ulm_{:06}_gtFine_labelIds.png": render_mask,
                "gtFine/train/ulm/ulm_{:06}_gtFine_color.png": render_color_mask,
                "gtFine/train/ulm/ulm_{:06}_gtFine_instanceIds.png": render_instances,
            },
            id="Cityscapes",
        ),
        pytest.param(
            {
                "JPEGImages/{:02}.jpg": get_image,
                "SegmentationClassPNG/{:02}.png": render_mask,
                "SegmentationClassVisualization/{:02}.jpg": get_image,
                "SegmentationObjectPNG/{:02}.png": render_instances,
                "SegmentationObjectVisualization/{:02}.jpg": get_image,
            },
            id="labelme2voc",
        ),
        pytest.param(
            {"images/{:02}_training.tif": get_image, "1st_manual/{:02}_manual1.tif": render_mask},
            id="DRIVE without the field of view",
        ),
        pytest.param(
            {
                "images/{:02}.png": get_image,
                "masks/{:02}.png": render_mask,
                "masks_color/{:02}.png": render_color_mask,
                "edges/{:02}.png": render_field_of_view,
                "labels/{:02}.png": render_mask,
            },
            id="auxiliary maps and a copy",
        ),
    ],
)
def test_class_masks_are_found_among_other_maps(layout, tmp_path, caplog):
    write_layout(tmp_path, layout)
    assert_masks_equal(tmp_path)
    assert not caplog.text


@pytest.mark.parametrize(
    ("first_pattern", "second_pattern"),
    [
        ("1st_manual/{:02}_manual1.gif", "mask/{:02}_training_mask.gif"),
        ("masks/{:02}_training.png", "vessels/{:02}_training.png"),
        ("masks/{:02}_training.png", "masks_v2/{:02}_training.png"),
        ("masks/{:02}_disc.png", "masks/{:02}_vessels.png"),
        ("masks/{:02}_training_1.png", "masks/{:02}_training_2.png"),
    ],
)
def test_two_different_sets_of_masks_are_rejected(first_pattern, second_pattern, tmp_path):
    layout = {
        "images/{:02}_training.png": get_image,
        first_pattern: render_binary_mask,
        second_pattern: render_field_of_view,
    }
    write_layout(tmp_path, layout)
    with pytest.raises(pn.ProbeNASError) as error_info:
        parse_dataset(tmp_path)
    assert first_pattern.format(0) in str(error_info.value)
    assert second_pattern.format(0) in str(error_info.value)


def test_class_directories_with_same_file_names_are_not_masks(tmp_path):
    write_layout(tmp_path, {"photos/{}.png": get_image, "paintings/{}.png": get_image})
    assert open_dataset(tmp_path).task == "classify"


def test_mask_without_image_does_not_annotate_another_directory(tmp_path, caplog):
    for batch in ("batch1", "batch2"):
        layout = {f"{batch}/images/{{}}.png": get_image, f"{batch}/masks/{{}}.png": render_mask}
        write_layout(tmp_path, layout)
    (tmp_path / "batch1/masks/1.png").unlink()
    (tmp_path / "batch2/images/1.png").unlink()
    assert "1" not in parse_dataset(tmp_path).annotations
    assert "1 masks without an image" in caplog.text


@pytest.mark.parametrize(
    "patterns",
    [
        ("a ({:02}).png", "a ({:02})_mask.png", "a ({:02})_mask_1.png"),
        ("images/{:02}.png", "masks/{:02}_mask1.png", "masks/{:02}_mask2.png"),
        ("images/{:02}.png", "masks/{:02}.png", "masks/{:02}_1.png"),
    ],
)
def test_numbered_masks_of_one_image_are_united(patterns, tmp_path, caplog):
    def render_first_object(item):
        return render_mask(item._replace(objects=item.objects[:1]))

    def render_second_object(item):
        return render_mask(item._replace(objects=item.objects[1:]))

    renderers = (get_image, render_first_object, render_second_object)
    write_layout(tmp_path, dict(zip(patterns, renderers, strict=True)))
    assert_masks_equal(tmp_path)
    assert not caplog.text


def test_numbered_masks_with_conflicting_classes_exclude_their_image(tmp_path, caplog):
    write_layout(tmp_path, {"{}.png": get_image, "{}_mask.png": render_mask})
    write_file(tmp_path / "1_mask_1.png", render_mask(ITEMS[1]).point([0, 2, 1] + [0] * 253))
    assert "1" not in parse_dataset(tmp_path).annotations
    assert "different classes" in caplog.text


def write_rotated_sample(root, index, orientation, *, is_mask_upright, size=IMAGE_SIZE, image=None):
    """Write an image with an EXIF orientation, and its mask. Return the upright mask."""
    item = ITEMS[index]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    inverse = INVERSE_TRANSFORMS[orientation]
    (image or item.image).resize(size).transpose(inverse).save(root / f"{index}.jpg", exif=exif)
    mask = render_mask(item).resize(size, Image.Resampling.NEAREST)
    write_file(root / f"{index}_mask.png", mask if is_mask_upright else mask.transpose(inverse))
    return mask


@pytest.mark.parametrize("is_mask_upright", [False, True])
@pytest.mark.parametrize(
    ("orientation", "size"), [(3, IMAGE_SIZE), (2, IMAGE_SIZE), (6, (96, 96)), (8, (97, 96))]
)
def test_mask_is_aligned_if_its_shape_fits_both_orientations(
    orientation, size, is_mask_upright, tmp_path
):
    expected_masks = [
        write_rotated_sample(
            tmp_path, index, orientation, is_mask_upright=is_mask_upright, size=size
        )
        for index in range(4)
    ]
    annotations = parse_dataset(tmp_path).annotations
    for index, expected in enumerate(expected_masks):
        np.testing.assert_array_equal(annotations[str(index)].decompress(), expected)


def test_orientation_without_evidence_is_rejected_unless_other_masks_tell(tmp_path):
    blank_image = Image.new("RGB", IMAGE_SIZE)
    expected = write_rotated_sample(tmp_path, 1, 3, is_mask_upright=False, image=blank_image)
    with pytest.raises(pn.ProbeNASError, match="1_mask.png.*before or after the EXIF rotation"):
        parse_dataset(tmp_path)
    write_rotated_sample(tmp_path, 2, 6, is_mask_upright=False)
    np.testing.assert_array_equal(parse_dataset(tmp_path).annotations["1"].decompress(), expected)


def test_mixture_of_orientations_is_rejected(tmp_path):
    for index in range(1, 5):
        write_rotated_sample(tmp_path, index, 3, is_mask_upright=index % 2 == 0)
    with pytest.raises(pn.ProbeNASError, match="before or after the EXIF rotation"):
        parse_dataset(tmp_path)
