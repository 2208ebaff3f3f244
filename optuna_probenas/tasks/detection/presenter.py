"""Presentation of ground-truth boxes."""

from collections.abc import Sequence
from typing import cast, override

from PIL import Image, ImageDraw

from optuna_probenas.data.targets import Boxes, SampleTarget
from optuna_probenas.runtime.drawing import Box, draw_boxes
from optuna_probenas.tasks.presenter import TargetPresenter

COORDINATE_DECIMALS = 2


class BoxPresenter(TargetPresenter):
    """Presents the boxes that are trained on. Ignored boxes are only drawn, in gray."""

    count_description = "Boxes per class"

    @override
    def serialize_target(
        self, target: SampleTarget, labels: Sequence[str]
    ) -> list[list[str | float]]:
        boxes = cast(Boxes, target)
        return [
            [box.label, box.x0, box.y0, box.x1, box.y1]
            for box in _scale_boxes(boxes, labels, size=boxes.shape[::-1])
        ]

    @override
    def draw_target(
        self, image: Image.Image, target: SampleTarget, labels: Sequence[str]
    ) -> Image.Image:
        boxes = cast(Boxes, target)
        canvas = image.copy()
        draw = ImageDraw.Draw(canvas)
        for x0, y0, x1, y1 in boxes.boxes_xyxy[boxes.is_crowd] * [*image.size, *image.size]:
            draw.rectangle((x0, y0, x1, y1), outline="gray", width=2)
            draw.text((x0 + 4, y0 + 3), "ignored", "white", stroke_width=1, stroke_fill="black")
        trained_boxes = _scale_boxes(boxes, labels, size=image.size)
        return draw_boxes(canvas, trained_boxes, labels, show_scores=False)


def _scale_boxes(boxes: Boxes, labels: Sequence[str], *, size: tuple[int, int]) -> list[Box]:
    """Convert the boxes that are not ignored to pixels of an image of `size` (width, height)."""
    coordinates = boxes.boxes_xyxy[~boxes.is_crowd].astype(float) * [*size, *size]
    rows = coordinates.round(COORDINATE_DECIMALS).tolist()
    return [
        Box(labels[class_id], 1.0, *row)
        for class_id, row in zip(boxes.get_class_ids(), rows, strict=True)
    ]
