"""The interface through which the search, the training loop and the pipeline use a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from PIL import Image
from torch import Tensor, nn

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.inspection import InspectedImage
from optuna_probenas.data.samples import Sample, UsedImageHashes
from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.data.source import DataSource, open_dataset
from optuna_probenas.data.splits import Splits
from optuna_probenas.data.targets import SampleTarget, TargetBatch
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.space import Space
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.schemas.images import LabelIssues
from optuna_probenas.schemas.model_metadata import ObjectStatistics
from optuna_probenas.tasks.descriptor import TaskDescriptor, TaskFields
from optuna_probenas.tasks.loss import TaskLoss
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.tasks.resources import ResourceProfile
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress


@dataclass(frozen=True)
class Task(ABC):
    """Everything that depends on what a model predicts.

    The fields are the values that change the head, and therefore the cost of a model.

    Attributes:
        descriptor: The part of the task that loads without PyTorch.
        resource_profile: The time and memory parameters.
        default_pretrained_estimator: The stored name of the estimator for pretrained spaces.
        supports_distillation: Whether training can use a teacher.
        supports_supernet: Whether a weight-sharing supernet can score candidates.
        num_classes: The number of classes.
    """

    descriptor: ClassVar[TaskDescriptor]
    resource_profile: ClassVar[ResourceProfile] = ResourceProfile()
    default_pretrained_estimator: ClassVar[str]
    supports_distillation: ClassVar[bool] = False
    supports_supernet: ClassVar[bool] = False

    num_classes: int

    @property
    def name(self) -> str:
        """The name under which the task is registered and stored."""
        return self.descriptor.name

    # Construction and storage

    @classmethod
    @abstractmethod
    def from_dataset(cls, dataset: ImageDataset, progress: ProgressCallback) -> Self:
        """Create the task with a head that fits the targets of `dataset`."""

    @classmethod
    def from_fields(cls, num_classes: int, fields: TaskFields) -> Self:
        """Create the task from stored `fields`, which include those of `get_metadata_fields`."""
        return cls(num_classes)

    def get_metadata_fields(self) -> dict[str, int]:
        """Return the fields other than `num_classes`, under their stored keys."""
        return {}

    def to_dict(self) -> dict[str, str | int]:
        """Return the form in which a study stores the task."""
        return {"name": self.name, "classes": self.num_classes, **self.get_metadata_fields()}

    # Datasets

    def open_dataset(self, data: DataSource) -> ImageDataset:
        """Open `data` to train the candidates of a search for this task.

        Raises:
            ProbeNASError: If `data` is labeled for another task.
        """
        return open_dataset(data, task=self.name)

    def split_dataset(
        self,
        dataset: ImageDataset,
        *,
        seed: int,
        used_hashes: UsedImageHashes,
        progress: ProgressCallback = ignore_progress,
    ) -> Splits:
        """Read `dataset` and split it into training, validation and test sets.

        Args:
            dataset: A dataset that is labeled for this task.
            seed: Seeds the split.
            used_hashes: The images that must stay out of the test set.
            progress: Receives the progress of reading the images.

        Raises:
            ProbeNASError: If the targets are not suitable for training.
        """
        return self.descriptor.split_dataset(
            dataset, seed=seed, used_hashes=used_hashes, progress=progress
        )

    @abstractmethod
    def read_evaluation_samples(
        self,
        dataset: ImageDataset,
        model_labels: Sequence[list[str]],
        *,
        progress: ProgressCallback = ignore_progress,
    ) -> tuple[list[InspectedImage], list[str]]:
        """Read the labeled images of all splits of `dataset`, to evaluate trained models on them.

        Args:
            dataset: A dataset that is labeled for this task.
            model_labels: The class names of each model.
            progress: Receives the progress of reading the images.

        Returns:
            The images, and the class names that their targets index. These are the classes that
            the dataset and all models have.

        Raises:
            ProbeNASError: If the dataset has a class that no model has.
        """

    # Models

    def adapt_space(self, space: Space, subset: SearchSubset) -> Space:
        """Return `space` with the hyperparameters that the task and the images in `subset` need."""
        return space

    @abstractmethod
    def build_model(self, architecture: Architecture, seed: int | None = None) -> nn.Module:
        """Build an untrained model with a `backbone` and this task's head.

        Args:
            architecture: An architecture from the result of `adapt_space`.
            seed: Fixes the weights without changing PyTorch's global random state.
        """

    @abstractmethod
    def estimate_cost(self, architecture: Architecture) -> Cost | None:
        """Compute the cost of the model by formula. Return None if `architecture` has none."""

    def copy_task_layers(self, source_model: nn.Module, target_model: nn.Module) -> None:  # noqa: B027
        """Copy the trained layers after the backbone that do not depend on the classes."""

    def decode_outputs(self, outputs: Tensor, input_shape: Shape) -> Tensor:
        """Convert a batch of head outputs to the outputs of the exported graph."""
        return outputs

    # Training

    def get_recipe(
        self, *, fine_tuning: bool, image_count: int, epochs: int | None = None, seed: int = 0
    ) -> Recipe:
        """Return the training recipe.

        Args:
            fine_tuning: Whether training starts from pretrained weights.
            image_count: The size of the training set.
            epochs: The epoch count. With None, it depends on `image_count`.
            seed: The seed of the recipe.
        """
        recipe_class = self.descriptor.get_recipe_class(fine_tuning=fine_tuning)
        if epochs is None:
            epochs = recipe_class.get_default_epochs(image_count)
        return recipe_class(epochs=epochs, seed=seed)

    @abstractmethod
    def create_loss(
        self, model: nn.Module, targets: TargetBatch, label_smoothing: float
    ) -> TaskLoss:
        """Create the loss of `model`. It balances the classes of the training set's `targets`."""

    @abstractmethod
    def compute_sampling_weights(self, targets: TargetBatch) -> np.ndarray:
        """Compute the relative frequency with which each training image is sampled."""

    def find_unlabeled(self, targets: TargetBatch) -> np.ndarray:
        """Return a boolean mask of the images that only distillation can train on."""
        return np.zeros(len(targets), dtype=bool)

    # Evaluation

    @abstractmethod
    def compute_metrics(
        self,
        outputs: Iterable[Tensor],
        targets: TargetBatch,
        cluster_ids: Tensor,
        *,
        settings: TaskFields | None = None,
    ) -> Metrics:
        """Compare the outputs of a model with the targets.

        Args:
            outputs: The output of the exported graph for each image.
            targets: The target of each image.
            cluster_ids: The duplicate cluster of each image. Confidence intervals do not treat
                the images of a cluster as independent samples.
            settings: A result of `Metrics.get_settings`. With None, the settings are tuned on
                these images.
        """

    @abstractmethod
    def outputs_differ(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Return whether two outputs for one image are different predictions, beyond rounding."""

    def compute_object_statistics(
        self, splits: Splits, architecture: Architecture
    ) -> ObjectStatistics | None:
        """Measure the training objects at the input of `architecture`, if the task has any."""
        return None

    def find_label_issues(
        self,
        samples: Sequence[Sample],
        teacher_embeddings: Tensor | None,
        *,
        labels: Sequence[str],
        other_samples: Iterable[Sample] = (),
    ) -> LabelIssues:
        """Find training images that are probably mislabeled.

        Args:
            samples: The training samples.
            teacher_embeddings: One row for each of the first samples, or None without a teacher.
            labels: The name of each class.
            other_samples: File names are relative to the deepest directory that contains both the
                reported samples and these.
        """
        return LabelIssues(checked_count=0, issues=[])

    def draw_prediction(
        self,
        image: Image.Image,
        output: np.ndarray,
        *,
        target: SampleTarget,
        labels: Sequence[str],
        fields: TaskFields,
    ) -> Image.Image:
        """Return `image` with the ground truth in white and the prediction in class colors.

        A task that overrides this method sets `draws_predictions` in its descriptor.

        Args:
            image: The RGB image, at any size. It is not modified.
            output: The output of the exported graph for the image.
            target: The ground truth.
            labels: The name of each class.
            fields: The task-specific fields of model.json.
        """
        return image
