"""The interface through which `inspect` serializes and draws the ground truth of any task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from PIL import Image

from optuna_probenas.data.targets import SampleTarget

# A class name; rows of a class name, x0, y0, x1 and y1; or the pixel count of each class name.
type SerializedTarget = str | list[list[str | float]] | dict[str, int]


class TargetPresenter(ABC):
    """Presents the targets of one task.

    Attributes:
        count_description: What `SampleTarget.get_class_ids` counts, as the title of a table.
    """

    count_description: ClassVar[str]

    @abstractmethod
    def serialize_target(self, target: SampleTarget, labels: Sequence[str]) -> SerializedTarget:
        """Convert `target` to a JSON value, with class names and in pixels of the upright image."""

    def draw_target(
        self, image: Image.Image, target: SampleTarget, labels: Sequence[str]
    ) -> Image.Image:
        """Return `image` with `target` drawn in class colors.

        Args:
            image: The upright RGB image, at any size. It is not modified.
            target: The ground truth.
            labels: The name of each class.
        """
        return image
