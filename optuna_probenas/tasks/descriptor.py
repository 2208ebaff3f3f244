"""The part of a task that loads without PyTorch: splitting, and how its metrics are presented."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from optuna_probenas.schemas.base import Record
from optuna_probenas.schemas.images import ImagePrediction
from optuna_probenas.tasks.presenter import TargetPresenter
from optuna_probenas.tasks.recipe import FineTuningRecipe, Recipe
from optuna_probenas.tasks.summaries import ErrorSummary, MetricSummary, MetricValue

if TYPE_CHECKING:
    from optuna_probenas.data.dataset import ImageDataset
    from optuna_probenas.data.samples import Sample, UsedImageHashes
    from optuna_probenas.data.splits import Splits
    from optuna_probenas.tasks.base import Task
    from optuna_probenas.utils.progress import ProgressCallback

# Stored keys and their JSON values, including the task-specific ones of model.json.
type TaskFields = Mapping[str, Any]


class TaskDescriptor(ABC):
    """Describes a task to the command line and the report.

    Attributes:
        name: The name under which the task is registered and stored.
        metrics_record_class: The schema of the test metrics in model.json.
        target_presenter: Serializes and draws the ground truth.
        primary_metric: The key of the metric by which two models are compared.
        primary_metric_label: Its display name.
        selection_metric_label: The name of `Metrics.selection_metric` inside a sentence.
        has_validation_loss: Whether `Metrics.loss` is a loss of its own, and not one minus the
            selection metric.
        chance_baseline: Completes the sentence "The model is not clearly better than ...".
        recipe_class: The recipe for training from random weights.
        fine_tuning_recipe_class: The recipe for training from pretrained weights.
        predict_arguments: The options of predict.py that demonstrate the model's output.
        thumbnail_side: The longer side of an image in the report, in pixels.
        draws_predictions: Whether thumbnails show the prediction, and so depend on the model.
    """

    name: ClassVar[str]
    metrics_record_class: ClassVar[type[Record]]
    target_presenter: ClassVar[TargetPresenter]
    primary_metric: ClassVar[str]
    primary_metric_label: ClassVar[str]
    selection_metric_label: ClassVar[str]
    has_validation_loss: ClassVar[bool] = False
    chance_baseline: ClassVar[str] = "always predicting the most frequent class"
    recipe_class: ClassVar[type[Recipe]] = Recipe
    fine_tuning_recipe_class: ClassVar[type[Recipe]] = FineTuningRecipe
    predict_arguments: ClassVar[tuple[str, ...]] = ()
    thumbnail_side: ClassVar[int] = 192
    draws_predictions: ClassVar[bool] = False

    @abstractmethod
    def load_task_class(self) -> type[Task]:
        """Import the task, and with it PyTorch."""

    @abstractmethod
    def split_dataset(
        self,
        dataset: ImageDataset,
        *,
        seed: int,
        used_hashes: UsedImageHashes,
        progress: ProgressCallback,
    ) -> Splits:
        """Implement `Task.split_dataset`, which `inspect` needs without PyTorch."""

    @abstractmethod
    def summarize_metrics(self, fields: TaskFields) -> MetricSummary:
        """Select and label the test metrics to display."""

    @abstractmethod
    def summarize_errors(
        self, predictions: Sequence[ImagePrediction], *, labels: Sequence[str], fields: TaskFields
    ) -> ErrorSummary:
        """Build the error analysis of a model.

        Args:
            predictions: The result of `Metrics.create_predictions`, or its stored form.
            labels: The model's class names.
            fields: The test metrics on the same images.
        """

    @abstractmethod
    def select_worst_predictions(
        self, predictions: Sequence[ImagePrediction]
    ) -> Sequence[ImagePrediction]:
        """Select the predictions whose images `summarize_errors` shows, the worst first."""

    @abstractmethod
    def score_prediction(self, prediction: ImagePrediction) -> float:
        """Return how good `prediction` is, from 0 to 1, for a paired comparison of two models."""

    def get_primary_metric(self, fields: TaskFields) -> MetricValue:
        """Return the value of `primary_metric`, with its confidence interval."""
        interval = fields.get(f"{self.primary_metric}_interval")
        return MetricValue(
            label=self.primary_metric_label,
            value=fields[self.primary_metric],
            interval=None if interval is None else tuple(interval),
        )

    def get_recipe_class(self, *, fine_tuning: bool) -> type[Recipe]:
        """Return the recipe for training from pretrained or from random weights."""
        return self.fine_tuning_recipe_class if fine_tuning else self.recipe_class

    def describe_empty_output(self, fields: TaskFields) -> str | None:
        """Return a verb phrase if the test metrics show that a model finds nearly nothing."""
        return None

    def describe_wins(self, names: tuple[str, str], win_counts: tuple[int, int]) -> str:
        """Describe a paired comparison of two models in one sentence.

        Args:
            names: How to refer to each model after "the", such as "first" and "second".
            win_counts: The number of images on which each model has the higher score.
        """
        return (
            f"The {names[0]} scores higher on {win_counts[0]:,} images, and the {names[1]} on"
            f" {win_counts[1]:,}."
        )

    def describe_targets(self, samples: Sequence[Sample]) -> str:
        """Return the text that follows the image count in the summary of a dataset."""
        return ""
