"""Decodes each mask file to one code per pixel, and combines the results into annotations."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps

from optuna_probenas.data.grids import compute_pixel_centers
from optuna_probenas.data.readers.annotations.class_names import ClassNames
from optuna_probenas.data.readers.annotations.errors import AnnotationErrors
from optuna_probenas.data.readers.annotations.mask_orientation import (
    AmbiguousMask,
    align_masks,
    list_possible_rotations,
)
from optuna_probenas.data.readers.annotations.mask_statistics import (
    MaskStatistics,
    count_neighborhoods,
)
from optuna_probenas.data.readers.annotations.mask_values import (
    WHITE_16_BIT,
    find_background_id,
    infer_classes,
)
from optuna_probenas.data.readers.annotations.orientation import ExifOrientation, read_orientation
from optuna_probenas.data.targets import (
    IGNORE_INDEX,
    AnnotationSet,
    Mask,
    compute_stored_mask_shape,
)
from optuna_probenas.runtime.images import DECODE_ERRORS, JPEG_FORMATS, open_image
from optuna_probenas.utils.progress import ProgressCallback, track_progress

MAX_THREAD_COUNT = 4
CODE_COUNT = 256
COLOR_CHUNK_SIZE = 4096

_GRAY_PALETTE = np.arange(CODE_COUNT).repeat(3).reshape(-1, 3)


@dataclass(frozen=True, kw_only=True)
class _DecodedMask:
    """A mask file before its codes are mapped to classes.

    Attributes:
        image: Path of its image.
        mask: The codes. They are upright, unless `possible_rotations` has two members.
        statistics: The counts of the codes.
        orientation: The orientation of its image.
        possible_rotations: The result of `list_possible_rotations`.
    """

    image: str
    mask: Mask
    statistics: MaskStatistics
    orientation: ExifOrientation
    possible_rotations: set[bool]


def read_masks(
    paths_by_image: Mapping[str, Sequence[str]],
    class_names: ClassNames,
    *,
    errors: AnnotationErrors,
    progress: ProgressCallback,
) -> AnnotationSet:
    """Decode mask files, and map their values to classes.

    Args:
        paths_by_image: The mask files of each image. Their union is its annotation.
        class_names: What the dataset states about its classes.
        errors: Receives the images whose masks are invalid.
        progress: Receives one step per mask.

    Raises:
        ProbeNASError: If the values or the orientation of the masks are ambiguous.
    """
    decoded_masks = _decode_masks(paths_by_image, errors=errors, progress=progress)
    if not decoded_masks:
        return AnnotationSet(labels=[], annotations={})
    labels, tables = infer_classes([decoded.statistics for decoded in decoded_masks], class_names)
    parts_by_image = defaultdict(list)
    for decoded, table in zip(decoded_masks, tables, strict=True):
        if isinstance(table, str):
            errors.reject_image(decoded.image, repr(decoded.statistics.path), table)
        else:
            parts_by_image[decoded.image].append(decoded.mask.remap_classes(table))
    masks = {}
    for image, parts in parts_by_image.items():
        if union := _compute_union(parts, find_background_id(labels)):
            masks[image] = union
        else:
            location = " and ".join(map(repr, paths_by_image[image]))
            errors.reject_image(image, location, "they give the same pixels different classes")
    masks |= _align_ambiguous_masks(masks, decoded_masks, errors)
    return AnnotationSet(
        labels=labels, annotations=masks, has_class_names=bool(class_names.name_by_id)
    )


def _decode_masks(
    paths_by_image: Mapping[str, Sequence[str]],
    *,
    errors: AnnotationErrors,
    progress: ProgressCallback,
) -> list[_DecodedMask]:
    """Decode the files in parallel, and reject the images of invalid ones."""
    image_by_path = {path: image for image, paths in paths_by_image.items() for path in paths}
    decoded_masks = []
    with ThreadPoolExecutor(min(MAX_THREAD_COUNT, os.cpu_count() or 1)) as executor:
        results = track_progress(
            executor.map(_decode_mask, image_by_path.values(), image_by_path),
            progress,
            stage="Reading masks",
            total=len(image_by_path),
            unit="mask",
        )
        for (path, image), result in zip(image_by_path.items(), results, strict=True):
            if isinstance(result, str):
                errors.reject_image(image, repr(path), result)
            elif result:
                decoded_masks.append(result)
    return decoded_masks


def _decode_mask(image_path: str, mask_path: str) -> _DecodedMask | str | None:
    """Return the mask, or the cause if it is invalid, or None if its image is unreadable."""
    orientation = read_orientation(image_path)
    if orientation is None:
        return None
    try:
        with open_image(mask_path) as file:
            is_lossy = file.format in JPEG_FORMATS
            has_exif_orientation = file.getexif().get(ExifTags.Base.Orientation, 1) != 1
            mask_image = ImageOps.exif_transpose(file)
    except DECODE_ERRORS as error:
        return f"it cannot be read ({error})"
    shape = (mask_image.height, mask_image.width)
    possible_rotations = list_possible_rotations(shape, orientation)
    if not possible_rotations:
        height, width = orientation.upright_shape
        return f"it is {shape[0]}×{shape[1]}, but its image is {height}×{width}"
    if has_exif_orientation and len(possible_rotations) > 1:
        possible_rotations = {False}
    stored_size = compute_stored_mask_shape(shape)[::-1]
    codes, palette = _encode_pixels(mask_image.resize(stored_size, Image.Resampling.NEAREST))
    if possible_rotations == {True}:
        codes = orientation.transform_pixels(codes)
    mask = Mask.from_codes(codes, orientation.upright_shape)
    interior_counts, gradient_counts = count_neighborhoods(codes, mask.pixel_count_by_code)
    statistics = MaskStatistics(
        path=mask_path,
        colors=palette[: len(mask.pixel_count_by_code)],
        pixel_counts=mask.pixel_count_by_code,
        interior_counts=interior_counts,
        gradient_counts=gradient_counts,
        has_palette=mask_image.mode == "P",
        is_lossy=is_lossy,
    )
    return _DecodedMask(
        image=image_path,
        mask=mask,
        statistics=statistics,
        orientation=orientation,
        possible_rotations=possible_rotations,
    )


def _encode_pixels(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return a uint8 code for each pixel, and the RGB color of each code."""
    if image.mode == "P":
        palette = np.reshape(image.getpalette() or [], (-1, 3)).astype(int)
        return np.asarray(image), np.vstack([palette, _GRAY_PALETTE[len(palette) :]])
    if image.mode == "L" and not image.has_transparency_data:
        return np.asarray(image), _GRAY_PALETTE
    if image.mode[0] in "IF":
        return _encode_wide_values(np.asarray(image))
    *bands, alpha = map(np.asarray, image.convert("RGBA").split())
    if np.ptp(alpha) and not any(map(np.ptp, bands)):
        return alpha, _GRAY_PALETTE
    red, green, blue = (np.where(alpha > 127, band, 0) for band in bands)
    if (red == green).all() and (green == blue).all():
        return red, _GRAY_PALETTE
    packed_pixels = red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    packed_colors, counts = np.unique_counts(packed_pixels)
    colors = packed_colors[:, None] >> [16, 8, 0] & 255
    code_by_color, palette = _quantize_colors(colors, counts)
    return code_by_color[np.searchsorted(packed_colors, packed_pixels)], palette


def _encode_wide_values(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Encode values of more than 8 bits as gray levels. A negative value means unlabeled."""
    pixels = np.nan_to_num(pixels).round().clip(-1, np.iinfo(np.int32).max).astype(np.int64)
    pixels[pixels < 0] = WHITE_16_BIT
    values, counts = np.unique_counts(pixels)
    colors = values[:, None].repeat(3, 1)
    # Where possible, the codes are those of the same mask in 8 bits. Stored digests cover them.
    code_by_value = np.where(values < CODE_COUNT, values, values >> 8)
    if code_by_value.max() < CODE_COUNT and len(set(code_by_value.tolist())) == len(values):
        palette = _GRAY_PALETTE.copy()
        palette[code_by_value] = colors
    else:
        code_by_value, palette = _quantize_colors(colors, counts)
    return code_by_value.astype(np.uint8)[np.searchsorted(values, pixels)], palette


def _quantize_colors(colors: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the code of each color, and a palette of the most frequent. The rest are blends."""
    palette = colors[np.argsort(-counts, kind="stable")[:CODE_COUNT]]
    chunks = np.array_split(colors, len(colors) // COLOR_CHUNK_SIZE + 1)
    nearest_codes = [np.abs(chunk[:, None] - palette).sum(2).argmin(1) for chunk in chunks]
    return np.concatenate(nearest_codes).astype(np.uint8), palette


def _compute_union(parts: Sequence[Mask], background_id: int) -> Mask | None:
    """Combine the masks of one image, or return None if they give a pixel two object classes."""
    first, *others = parts
    if not others:
        return first
    union = first.decompress()
    rows, columns = map(compute_pixel_centers, first.stored_shape)
    for part in others:
        class_ids = part.sample_grid(rows, columns)
        has_object = ~np.isin(union, (background_id, IGNORE_INDEX))
        adds_object = ~np.isin(class_ids, (background_id, IGNORE_INDEX))
        if (has_object & adds_object & (union != class_ids)).any():
            return None
        union = np.where(adds_object | (union == background_id), class_ids, union)
    return Mask.from_codes(union, first.shape)


def _align_ambiguous_masks(
    masks: Mapping[str, Mask], decoded_masks: Sequence[_DecodedMask], errors: AnnotationErrors
) -> dict[str, Mask]:
    """Return the upright version of the masks whose shape does not tell their orientation."""
    ambiguous_masks = {}
    known_rotations: set[bool] = set()
    for decoded in decoded_masks:
        if len(decoded.possible_rotations) > 1 and decoded.image in masks:
            ambiguous_masks[decoded.image] = AmbiguousMask(
                path=decoded.statistics.path,
                mask=masks[decoded.image],
                orientation=decoded.orientation,
            )
        elif decoded.orientation.transpose:
            known_rotations |= decoded.possible_rotations
    return align_masks(ambiguous_masks, known_rotations=known_rotations, errors=errors)
