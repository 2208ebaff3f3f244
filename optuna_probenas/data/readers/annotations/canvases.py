"""Infers the coordinate system of annotations: the image size and the EXIF orientation."""

from collections.abc import Mapping
from typing import NamedTuple

from optuna_probenas.data.readers.annotations.orientation import ExifOrientation, read_orientation
from optuna_probenas.data.readers.annotations.raw import (
    NORMALIZED_SHAPE,
    RawAnnotation,
    RawAnnotationSet,
)
from optuna_probenas.runtime.constants import Shape


class Canvas(NamedTuple):
    """The coordinate system of an image's annotation.

    Attributes:
        orientation: The EXIF orientation of the image.
        shape: The height and width that the coordinates refer to.
        is_unrotated: Whether they refer to the stored image, before the orientation is applied.
    """

    orientation: ExifOrientation
    shape: Shape
    is_unrotated: bool


def infer_canvases(raw_set: RawAnnotationSet) -> dict[str, Canvas]:
    """Infer the coordinate system of each readable image."""
    orientations = {
        image: orientation
        for image in raw_set.annotations
        if (orientation := read_orientation(image))
    }
    original_shapes = _find_original_shapes(raw_set, orientations)
    unrotated_images = _find_unrotated_images(
        raw_set.annotations,
        {
            image: orientation
            for image, orientation in orientations.items()
            if image not in original_shapes and _is_rotation_open(raw_set.annotations[image])
        },
    )
    canvases = {}
    for image, orientation in orientations.items():
        if raw_set.annotations[image].stated_shape == NORMALIZED_SHAPE:
            shape = NORMALIZED_SHAPE
        elif image in unrotated_images:
            shape = orientation.stored_shape
        else:
            shape = original_shapes.get(image, orientation.upright_shape)
        canvases[image] = Canvas(orientation, shape, is_unrotated=image in unrotated_images)
    return canvases


def _find_original_shapes(
    raw_set: RawAnnotationSet, orientations: Mapping[str, ExifOrientation]
) -> dict[str, Shape]:
    """Return the stated shapes of the images that were resized after they were annotated.

    A stated size that differs from the image's is usually just wrong. It counts only if the objects
    fit the stated sizes, but not the actual ones.
    """
    conflicting_shapes = {}
    for image, orientation in orientations.items():
        shape = raw_set.annotations[image].stated_shape
        if shape and shape not in (NORMALIZED_SHAPE, *_list_shapes(orientation)):
            conflicting_shapes[image] = shape
    fit_stated_shapes = all(
        raw_set.annotations[image].is_within(shape) for image, shape in conflicting_shapes.items()
    )
    fit_actual_shapes = all(
        any(map(raw_set.annotations[image].is_within, _list_shapes(orientations[image])))
        for image in conflicting_shapes
    )
    were_resized = fit_stated_shapes and not fit_actual_shapes
    source = "annotation" if were_resized else "image"
    template = f"For {{}} images whose annotation states another size, the {source}'s size is used"
    for image in conflicting_shapes:
        raw_set.errors.add_warning(template, repr(image))
    return conflicting_shapes if were_resized else {}


def _list_shapes(orientation: ExifOrientation) -> tuple[Shape, Shape]:
    return orientation.upright_shape, orientation.stored_shape


def _is_rotation_open(annotation: RawAnnotation) -> bool:
    return not annotation.is_upright and annotation.stated_shape != NORMALIZED_SHAPE


def _find_unrotated_images(
    annotations: Mapping[str, RawAnnotation], orientations: Mapping[str, ExifOrientation]
) -> set[str]:
    """Find the images that were annotated without their EXIF orientation.

    Only images whose sides the orientation swaps are evidence. In order of precedence:

    1. The boxes of the image fit only one of its two shapes.
    2. The annotation states the upright shape.
    3. The boxes of the other images fit only one shape, and agree on it.
    4. The annotation states the stored shape.
    5. The images that are evidence all were annotated unrotated.
    """
    swapped = {
        image: orientation
        for image, orientation in orientations.items()
        if orientation.upright_shape != orientation.stored_shape
    }
    is_unrotated = {}
    for image, orientation in swapped.items():
        fits_upright, fits_stored = map(annotations[image].is_within, _list_shapes(orientation))
        if fits_upright != fits_stored:
            is_unrotated[image] = fits_stored
    box_evidence = set(is_unrotated.values())
    for image, orientation in swapped.items():
        stated_shape = annotations[image].stated_shape
        if stated_shape == orientation.upright_shape:
            is_unrotated.setdefault(image, False)
        elif stated_shape == orientation.stored_shape:
            is_unrotated.setdefault(image, box_evidence != {False})
    if set(is_unrotated.values()) == {True}:
        return set(orientations)
    return {image for image, value in is_unrotated.items() if value}
