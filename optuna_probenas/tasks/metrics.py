"""The interface of a task's evaluation metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from optuna_probenas.data.samples import Sample
from optuna_probenas.schemas.images import ImagePrediction


class Metrics(ABC):
    """How well a model's outputs match the targets of a set of images.

    The dictionaries that the methods return use the keys of model.json.
    """

    @property
    @abstractmethod
    def image_count(self) -> int:
        """The number of evaluated images."""

    @property
    @abstractmethod
    def selection_metric(self) -> float:
        """The value, from 0 to 1, that selects the data type and the finalist. Higher is better."""

    @property
    def loss(self) -> float:
        """The value that selects the epoch. Lower is better."""
        return 1 - self.selection_metric

    @abstractmethod
    def get_primary_metrics(self) -> dict[str, float]:
        """Return the metrics that are reported for each data type."""

    def get_settings(self) -> dict[str, float]:
        """Return the settings that the metrics were measured with, such as a score threshold."""
        return {}

    @abstractmethod
    def compute_details(self) -> dict[str, Any]:
        """Compute the confidence intervals, the per-class metrics and `beats_guessing`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the primary metrics, the settings and the details together."""
        return self.get_primary_metrics() | self.get_settings() | self.compute_details()

    @abstractmethod
    def create_predictions(
        self,
        samples: Sequence[Sample],
        labels: Sequence[str],
        *,
        other_samples: Iterable[Sample] = (),
    ) -> list[ImagePrediction]:
        """Create the stored prediction record of each image.

        Args:
            samples: The evaluated samples, in the order of the outputs.
            labels: The name of each class.
            other_samples: File names are relative to the deepest directory that contains both
                `samples` and these.
        """
