import numpy as np
import pytest
from PIL import Image, ImageDraw

from optuna_probenas.runtime.drawing import Box, abbreviate_labels, draw_boxes

PREFIX = "printed_circuit_board_defect_"


@pytest.fixture
def drawn_captions(monkeypatch):
    """The text and the bounding box of each caption that is drawn."""
    captions = []

    def record_text(draw, origin, text, *, fill, font, anchor):
        captions.append((text, draw.textbbox(origin, text, font=font, anchor=anchor)))

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record_text)
    return captions


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["cat", "cattle"], ["cat", "cattle"]),
        ([f"{PREFIX}short", f"{PREFIX}spur", "ok"], ["…short", "…spur", "ok"]),
        (["a" * 30, "b" * 30], ["a" * 15 + "…", "b" * 15 + "…"]),
    ],
)
def test_abbreviate_labels_keeps_the_part_that_differs(labels, expected):
    assert abbreviate_labels(labels, 16) == expected


def test_abbreviate_labels_returns_distinct_names():
    labels = [PREFIX, *(f"{PREFIX}{side}_{PREFIX}{size}" for side in "ab" for size in (1, 2))]
    assert len(set(abbreviate_labels(labels, 16))) == len(labels)


@pytest.mark.parametrize("side", [520, 4000])
def test_draw_boxes_keeps_captions_legible_and_apart(side, drawn_captions):
    labels = [f"{PREFIX}short", f"{PREFIX}spur", "café", "猫"]
    boxes = [
        Box(label, 0.9 - index / 10, 0, 0, side, side / 2) for index, label in enumerate(labels)
    ]
    draw_boxes(Image.new("RGB", (side, side)), boxes, labels)

    texts = [text for text, _ in drawn_captions]
    assert texts == ["…short 0.90", "…spur 0.80", "cafe 0.70", "#3 ? 0.60"]
    coverage = np.zeros((side, side), np.uint8)
    for _, bounds in drawn_captions:
        x0, y0, x1, y1 = map(round, bounds)
        assert 0 <= x0 < x1 <= side
        assert y0 >= 0
        assert y1 - y0 >= side / 50
        coverage[y0:y1, x0:x1] += 1
    assert coverage.max() == 1
