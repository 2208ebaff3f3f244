"""Accuracy and balanced accuracy, with Wilson confidence intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.samples import Sample
from optuna_probenas.schemas.images import ClassPrediction, ImagePrediction
from optuna_probenas.tasks.file_names import get_relative_file_names
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.tasks.wilson import Z_95_ONE_SIDED, compute_wilson_interval


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassificationMetrics(Metrics):
    """The metrics of a classifier. The selection metric is the balanced accuracy.

    Attributes:
        confusion: `confusion[i, j]` counts the images of class i that were predicted as class j.
        cross_entropy: The cross-entropy, with all classes weighted equally.
        squared_cluster_sizes: For each class, the sum of the squared sizes of its duplicate
            clusters.
        predicted_classes: The predicted class ID of each image.
        probabilities: The probability of each predicted class.
    """

    confusion: np.ndarray
    cross_entropy: float
    squared_cluster_sizes: np.ndarray
    predicted_classes: Sequence[int] = ()
    probabilities: Sequence[float] = ()

    @classmethod
    def from_logits(cls, logits: Tensor, labels: Tensor, cluster_ids: Tensor) -> Self:
        """Evaluate `logits`, of shape (images, classes), against the class IDs in `labels`."""
        class_count = logits.shape[1]
        predicted_classes = logits.argmax(1)
        pair_ids = labels * class_count + predicted_classes
        confusion = torch.bincount(pair_ids, minlength=class_count**2).view(class_count, -1)
        class_weights = 1 / confusion.sum(1).clamp(min=1)
        _, cluster_indices, cluster_sizes = cluster_ids.unique(
            return_inverse=True, return_counts=True
        )
        # Each image adds the size of its cluster, so each cluster adds its squared size.
        squared_sizes = torch.bincount(labels, cluster_sizes[cluster_indices].double(), class_count)
        return cls(
            confusion=confusion.numpy(),
            cross_entropy=F.cross_entropy(logits, labels, class_weights).item(),
            squared_cluster_sizes=squared_sizes.numpy(),
            predicted_classes=predicted_classes.tolist(),
            probabilities=logits.double().softmax(1).amax(1).round(decimals=4).tolist(),
        )

    @property
    def accuracy(self) -> float:
        """The fraction of images that were classified correctly."""
        return int(self.confusion.trace()) / self.image_count

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        class_sizes = self.confusion.sum(1)
        is_tested = class_sizes > 0
        return float((self.confusion.diagonal()[is_tested] / class_sizes[is_tested]).mean())

    @property
    @override
    def image_count(self) -> int:
        return int(self.confusion.sum())

    @property
    @override
    def selection_metric(self) -> float:
        return self.balanced_accuracy

    @property
    @override
    def loss(self) -> float:
        return self.cross_entropy

    @override
    def get_primary_metrics(self) -> dict[str, float]:
        return {"accuracy": self.accuracy}

    @override
    def compute_details(self) -> dict[str, Any]:
        class_sizes = self.confusion.sum(1)
        is_tested = class_sizes > 0
        # Kish's effective sample sizes. A duplicate cluster counts as one image, and in the
        # balanced accuracy the images of a rare class have a higher weight.
        sample_size = self.image_count**2 / self.squared_cluster_sizes.sum()
        squared_weights = self.squared_cluster_sizes[is_tested] / class_sizes[is_tested] ** 2
        balanced_sample_size = is_tested.sum() ** 2 / squared_weights.sum()
        # The balanced accuracy of any constant prediction. If only one class is tested, a constant
        # prediction of another class scores zero.
        chance_level = 1 / max(2, int(is_tested.sum()))
        lower_bound, _ = compute_wilson_interval(
            self.balanced_accuracy, balanced_sample_size, Z_95_ONE_SIDED
        )
        return {
            "accuracy_interval": compute_wilson_interval(self.accuracy, sample_size),
            "balanced_accuracy": self.balanced_accuracy,
            "balanced_accuracy_interval": compute_wilson_interval(
                self.balanced_accuracy, balanced_sample_size
            ),
            "beats_guessing": lower_bound > chance_level,
            "confusion": self.confusion.tolist(),
        }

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
            ClassPrediction(
                file=file,
                image_hash=sample.image_hash,
                label=labels[sample.target.stratum],
                predicted=labels[class_id],
                probability=probability,
            )
            for sample, file, class_id, probability in zip(
                samples, files, self.predicted_classes, self.probabilities, strict=True
            )
        ]
