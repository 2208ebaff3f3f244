"""Presentation of class labels."""

from collections.abc import Sequence
from typing import cast, override

from optuna_probenas.data.targets import ClassLabel, SampleTarget
from optuna_probenas.tasks.presenter import TargetPresenter


class ClassLabelPresenter(TargetPresenter):
    """Presents a class label as its name. There is nothing to draw on the image itself."""

    count_description = "Images per class"

    @override
    def serialize_target(self, target: SampleTarget, labels: Sequence[str]) -> str:
        return labels[cast(ClassLabel, target).class_id]
