"""Presentation of ground-truth masks."""

import math
from collections.abc import Sequence
from typing import cast, override

import numpy as np
from PIL import Image

from optuna_probenas.data.targets import IGNORE_INDEX, Mask, SampleTarget
from optuna_probenas.runtime.drawing import draw_mask, get_class_color
from optuna_probenas.runtime.postprocessing import resize_mask
from optuna_probenas.tasks.presenter import TargetPresenter

HATCH_PERIOD_PIXELS = 8
OUTLINE_WIDTH_PIXELS = 2


class MaskPresenter(TargetPresenter):
    """Presents a mask as pixel counts, or as an overlay in which ignored pixels are hatched."""

    count_description = "Images that contain each class"

    @override
    def serialize_target(self, target: SampleTarget, labels: Sequence[str]) -> dict[str, int]:
        mask = cast(Mask, target)
        pixel_counts = mask.compute_class_fractions(len(labels)) * math.prod(mask.shape)
        count_by_label = dict.fromkeys(labels, 0)
        for label, pixel_count in zip(labels, pixel_counts.tolist(), strict=True):
            count_by_label[label] += round(pixel_count)
        return count_by_label

    @override
    def draw_target(
        self, image: Image.Image, target: SampleTarget, labels: Sequence[str]
    ) -> Image.Image:
        class_ids = resize_mask(cast(Mask, target).decompress(), image.size)
        pixels = np.array(draw_mask(image, class_ids))
        # Unlike the blend, an outline has exactly the color of the legend.
        is_outline = _find_outlines(class_ids)
        for class_id in target.get_class_ids():
            pixels[is_outline & (class_ids == class_id)] = get_class_color(class_id)
        diagonals = np.add.outer(np.arange(image.height), np.arange(image.width))
        is_stripe = diagonals % HATCH_PERIOD_PIXELS < HATCH_PERIOD_PIXELS // 2
        is_ignored = class_ids == IGNORE_INDEX
        pixels[is_ignored] = np.asarray(image)[is_ignored]
        pixels[is_ignored & is_stripe] = 0
        return Image.fromarray(pixels)


def _find_outlines(class_ids: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the pixels within `OUTLINE_WIDTH_PIXELS` of another class."""
    width = OUTLINE_WIDTH_PIXELS
    padded = np.pad(class_ids, width, mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, class_ids.shape)
    return (windows != class_ids).any(axis=(0, 1))
