"""The classification task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, cast, override

import numpy as np
import torch
from torch import Tensor, nn

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.inspection import InspectedImage, inspect_images
from optuna_probenas.data.samples import Sample, UsedImageHashes
from optuna_probenas.data.source import DataSource, open_dataset
from optuna_probenas.data.targets import UNLABELED, TargetBatch
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import DEFAULT_NUM_CLASSES, Architecture
from optuna_probenas.models.classifier import Classifier
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.cost_estimation import estimate_classifier_cost
from optuna_probenas.schemas.images import ClassPrediction, LabelIssues
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.classification.datasets import (
    select_evaluation_images,
)
from optuna_probenas.tasks.classification.descriptor import DESCRIPTOR
from optuna_probenas.tasks.classification.label_issues import suggest_labels
from optuna_probenas.tasks.classification.loss import BalancedSoftmaxLoss
from optuna_probenas.tasks.classification.metrics import ClassificationMetrics
from optuna_probenas.tasks.descriptor import TaskFields
from optuna_probenas.tasks.file_names import get_relative_file_names
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress


@dataclass(frozen=True)
class Classification(Task):
    """Predicts one class per image, with a linear head on the pooled last feature map."""

    descriptor = DESCRIPTOR
    default_pretrained_estimator = "read-out"
    supports_distillation = True
    supports_supernet = True

    num_classes: int = DEFAULT_NUM_CLASSES

    @classmethod
    @override
    def from_dataset(cls, dataset: ImageDataset, progress: ProgressCallback) -> Self:
        if dataset.class_count < 2:
            return cls()  # A search needs no labels, only a head to count and benchmark.
        return cls(dataset.class_count)

    @override
    def open_dataset(self, data: DataSource) -> ImageDataset:
        dataset = super().open_dataset(data)
        if dataset.layout_error or dataset.class_count < 2:
            detected_task = open_dataset(data).task
            if detected_task != self.name:
                raise ProbeNASError(
                    f"The search was for the task {self.name!r}, but the dataset {dataset.name!r}"
                    f" is labeled for {detected_task!r}. Run a new search with this dataset."
                )
        return dataset

    @override
    def read_evaluation_samples(
        self,
        dataset: ImageDataset,
        model_labels: Sequence[list[str]],
        *,
        progress: ProgressCallback = ignore_progress,
    ) -> tuple[list[InspectedImage], list[str]]:
        images, labels = select_evaluation_images(dataset, model_labels)
        return inspect_images(dataset, images, UsedImageHashes(), progress=progress), labels

    @override
    def build_model(self, architecture: Architecture, seed: int | None = None) -> Classifier:
        return architecture.build(self.num_classes, seed)

    @override
    def estimate_cost(self, architecture: Architecture) -> Cost | None:
        return estimate_classifier_cost(architecture, self.num_classes)

    @override
    def create_loss(
        self, model: nn.Module, targets: TargetBatch, label_smoothing: float
    ) -> BalancedSoftmaxLoss:
        labels = torch.as_tensor(targets)
        return BalancedSoftmaxLoss(cast(Classifier, model), labels, label_smoothing)

    @override
    def compute_sampling_weights(self, targets: TargetBatch) -> np.ndarray:
        """Sample each class in proportion to the square root of its size.

        An unlabeled image has the mean weight of the labeled ones, but unlabeled images fill at
        most half of a batch.
        """
        labels = torch.as_tensor(targets).numpy()
        is_labeled = labels != UNLABELED
        weights = np.bincount(labels[is_labeled])[labels] ** -0.5
        larger_count = max(is_labeled.sum(), (~is_labeled).sum())
        return np.where(is_labeled, weights, weights[is_labeled].sum() / larger_count)

    @override
    def find_unlabeled(self, targets: TargetBatch) -> np.ndarray:
        return np.asarray(targets) == UNLABELED

    @override
    def compute_metrics(
        self,
        outputs: Iterable[Tensor],
        targets: TargetBatch,
        cluster_ids: Tensor,
        *,
        settings: TaskFields | None = None,
    ) -> ClassificationMetrics:
        logits = torch.stack(list(outputs))
        return ClassificationMetrics.from_logits(logits, torch.as_tensor(targets), cluster_ids)

    @override
    def outputs_differ(self, first: np.ndarray, second: np.ndarray) -> bool:
        return bool(first.argmax() != second.argmax())

    @override
    def find_label_issues(
        self,
        samples: Sequence[Sample],
        teacher_embeddings: Tensor | None,
        *,
        labels: Sequence[str],
        other_samples: Iterable[Sample] = (),
    ) -> LabelIssues:
        if teacher_embeddings is None:
            return LabelIssues(checked_count=0, issues=[])
        class_ids = torch.tensor([sample.target.stratum for sample in samples])
        (indices,) = torch.where(class_ids[: len(teacher_embeddings)] != UNLABELED)
        if len(indices) == 0:
            return LabelIssues(checked_count=0, issues=[])
        suggestions = suggest_labels(teacher_embeddings[indices], class_ids[indices])
        suspects = [samples[int(indices[suggestion.image_index])] for suggestion in suggestions]
        files = get_relative_file_names(suspects, other_samples)
        issues = [
            ClassPrediction(
                file=file,
                image_hash=sample.image_hash,
                label=labels[sample.target.stratum],
                predicted=labels[suggestion.class_id],
                probability=None,
            )
            for sample, file, suggestion in zip(suspects, files, suggestions, strict=True)
        ]
        return LabelIssues(checked_count=len(indices), issues=issues)
