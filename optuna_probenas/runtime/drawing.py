"""Visualization of predicted boxes and masks."""

from __future__ import annotations

import colorsys
import os
import re
import unicodedata
from collections import Counter
from typing import Iterable, NamedTuple, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from optuna_probenas.runtime.images import Pixels

MASK_OPACITY = 0.55
# The font size as a fraction of the image's longer side. It stays legible on a phone.
FONT_SIZE_RATIO = 1 / 30
MIN_FONT_SIZE_PIXELS = 12
MAX_CAPTION_LABEL_LENGTH = 20
ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


class Box(NamedTuple):
    """A detected object. The coordinates are in pixels of the upright image."""

    label: str
    score: float
    x0: float
    y0: float
    x1: float
    y1: float


class _Rectangle(NamedTuple):
    x0: int
    y0: int
    x1: int
    y1: int

    def overlaps(self, other: _Rectangle) -> bool:
        overlaps_in_x = self.x0 < other.x1 and other.x0 < self.x1
        return overlaps_in_x and self.y0 < other.y1 and other.y0 < self.y1


def get_class_color(class_id: int) -> tuple[int, ...]:
    """Return the RGB color of a class. Golden-ratio steps keep any number of hues apart."""
    hue = (0.6 + 0.618 * class_id) % 1
    brightness = (1.0, 0.8, 0.9)[class_id % 3]
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.9, brightness))


def abbreviate_labels(labels: Sequence[str], max_length: int) -> list[str]:
    """Shorten class names to about `max_length` characters, and keep them distinct.

    A long name loses the prefix that it shares with others, and then its end. Names that are still
    equal get their class ID.
    """
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(label[: max_length // 2], []).append(label)
    prefixes = {key: os.path.commonprefix(group) for key, group in groups.items() if len(group) > 1}
    short_labels = []
    for label in labels:
        short_label = label
        prefix = prefixes.get(label[: max_length // 2])
        if len(label) > max_length and prefix:
            # Keep the start of the word in which the names differ.
            start = len(re.sub(r"[^\W_]{1,8}$", "", prefix))
            short_label = ELLIPSIS + label[start:]
        if len(short_label) > max_length:
            short_label = short_label[: max_length - 1] + ELLIPSIS
        short_labels.append(short_label)
    counts = Counter(short_labels)
    return [
        label if counts[label] == 1 else f"{label} #{class_id}"
        for class_id, label in enumerate(short_labels)
    ]


def draw_boxes(
    image: Image.Image, boxes: Iterable[Box], labels: Sequence[str], *, show_scores: bool = True
) -> Image.Image:
    """Return a copy of the image with boxes in their class colors, and their captions.

    Captions are added in descending order of score. One that would cover another is omitted.
    """
    canvas = image.copy()
    draw = ImageDraw.Draw(canvas)
    font_size = max(MIN_FONT_SIZE_PIXELS, round(FONT_SIZE_RATIO * max(image.size)))
    line_width = max(2, round(font_size / 6))
    ranked_boxes = sorted(boxes, key=lambda box: box.score, reverse=True)
    for box in reversed(ranked_boxes):
        # The black border separates the line from a background of the same color.
        border = (box.x0 - 1, box.y0 - 1, box.x1 + 1, box.y1 + 1)
        draw.rectangle(border, outline="black", width=line_width + 2)
        color = get_class_color(labels.index(box.label))
        draw.rectangle((box.x0, box.y0, box.x1, box.y1), outline=color, width=line_width)

    font = ImageFont.load_default(font_size)
    captions = abbreviate_labels(
        [_transliterate_label(label, class_id) for class_id, label in enumerate(labels)],
        MAX_CAPTION_LABEL_LENGTH,
    )
    padding = font_size // 4
    occupied: list[_Rectangle] = []
    for box in ranked_boxes:
        class_id = labels.index(box.label)
        text = f"{captions[class_id]} {box.score:.2f}" if show_scores else captions[class_id]
        size = (round(font.getlength(text)) + 2 * padding, font_size + padding)
        area = _find_caption_area(box, size, image_size=image.size, occupied=occupied)
        if area is None:
            continue
        occupied.append(area)
        color = get_class_color(class_id)
        draw.rectangle(area, fill=color, outline="black")
        origin = (area.x0 + padding, (area.y0 + area.y1) / 2)
        draw.text(origin, text, fill=_select_text_color(color), font=font, anchor="lm")
    return canvas


def draw_mask(image: Image.Image, mask: Pixels) -> Image.Image:
    """Return the image blended with the class colors of a mask of the same size."""
    overlay = Image.fromarray(mask)
    overlay.putpalette([value for class_id in range(256) for value in get_class_color(class_id)])
    return Image.blend(image, overlay.convert("RGB"), MASK_OPACITY)


def _transliterate_label(label: str, class_id: int) -> str:
    """Reduce a name to the ASCII of the built-in font. If that loses letters, add the class ID."""
    decomposed = unicodedata.normalize("NFKD", label)
    unaccented = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    text = re.sub("[^ -~]+", "?", unaccented)
    return text if text == unaccented else f"#{class_id} {text}"


def _find_caption_area(
    box: Box, size: tuple[int, int], *, image_size: tuple[int, int], occupied: Sequence[_Rectangle]
) -> _Rectangle | None:
    """Return a free area of `size` (width, height) at a corner of `box`, if there is one."""
    width, height = size
    for top in (box.y0 - height, box.y1, box.y0, box.y1 - height):
        for left in (box.x0 - 1, box.x1 + 1 - width):
            x0 = max(0, min(round(left), image_size[0] - width - 1))
            y0 = max(0, min(round(top), image_size[1] - height - 1))
            area = _Rectangle(x0, y0, x0 + width, y0 + height)
            if not any(map(area.overlaps, occupied)):
                return area
    return None


def _select_text_color(background: tuple[int, ...]) -> str:
    """Select white or black, whichever has the higher WCAG contrast with the background."""
    luminance = np.dot((np.array(background) / 255) ** 2.2, (0.2126, 0.7152, 0.0722))
    return "white" if luminance < 0.18 else "black"
