"""The contract that every type of target implements."""

import numpy as np
import pytest

from optuna_probenas.data.targets import (
    Boxes,
    ClassLabel,
    Mask,
    collate_targets,
    concatenate_targets,
)

LABELS = ["a", "b", "c"]
# Each contains class 2 only.
TARGETS = [
    ClassLabel(2),
    Boxes(
        shape=(4, 4),
        boxes_xyxy=np.array([[0, 0, 0.5, 0.5]]),
        class_ids=np.array([2]),
        is_crowd=np.array([False]),
    ),
    Mask.from_codes(np.full((4, 4), 2, np.uint8), (4, 4)),
]


@pytest.mark.parametrize("target", TARGETS)
def test_remap_classes_changes_class_ids_and_content_key(target):
    remapped = target.remap_classes([2, 1, 0])
    assert target.get_class_ids() == [2]
    assert remapped.get_class_ids() == [0]
    assert remapped.get_content_key(LABELS) != target.get_content_key(LABELS)


@pytest.mark.parametrize("target", TARGETS)
def test_batches_can_be_sliced_and_concatenated(target):
    batch = collate_targets([target] * 3)
    concatenated = concatenate_targets([batch, batch[:2]])
    assert type(concatenated) is type(batch)
    assert concatenated.shape == (5,)
