"""The base class of the metrics of dense tasks."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from optuna_probenas.data.samples import Sample
from optuna_probenas.schemas.images import ImagePrediction, ImageScore
from optuna_probenas.tasks.file_names import get_relative_file_names
from optuna_probenas.tasks.metrics import Metrics


@dataclass(frozen=True, kw_only=True, eq=False)
class DenseMetrics(Metrics):
    """Metrics whose per-image record is a score.

    Attributes:
        cluster_ids: The duplicate cluster of each image.
    """

    cluster_ids: np.ndarray

    @abstractmethod
    def score_images(self) -> list[tuple[float, str]]:
        """Return a score from 0 to 1 for each image, and a description of that score."""

    @property
    @override
    def image_count(self) -> int:
        return len(self.cluster_ids)

    @override
    def create_predictions(
        self,
        samples: Sequence[Sample],
        labels: Sequence[str],
        *,
        other_samples: Iterable[Sample] = (),
    ) -> list[ImagePrediction]:
        files = get_relative_file_names(samples, other_samples)
        return [
            ImageScore(file=file, image_hash=sample.image_hash, selection_metric=score, note=note)
            for sample, file, (score, note) in zip(samples, files, self.score_images(), strict=True)
        ]
