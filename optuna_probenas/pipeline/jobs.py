"""The jobs that a training worker receives, and the records that it sends back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.training.crops import CropBank
from optuna_probenas.training.history import EpochResult
from optuna_probenas.utils.deadline import Deadline


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingJob:
    """The full training of a finalist, followed by its export and evaluation.

    Attributes:
        architecture: The finalist's architecture.
        recipe: The training recipe.
        bundle: The finalist's output directory.
        checkpoint_path: The file from which an interrupted training resumes.
        validation_images: The validation set at the architecture's input shape.
        test_images: The test set at that shape.
        deadline: The time by which the training must end.
        precisions: The data types to export.
        input_kind: Data type and color format of the exported model's input.
        export_metadata: Key-value pairs to store in the exported model.
        reuses_weights: Whether `bundle` already holds the trained weights, so that the job only
            exports and evaluates them.
        initial_bundle: A bundle of the same architecture that supplies the initial weights.
        crop_bank: Crops of the training images with their embeddings, or None to train without.
    """

    architecture: Architecture
    recipe: Recipe
    bundle: Path
    checkpoint_path: Path
    validation_images: ImageCache
    test_images: ImageCache
    deadline: Deadline
    precisions: tuple[str, ...]
    input_kind: str
    export_metadata: Mapping[str, str]
    reuses_weights: bool = False
    initial_bundle: Path | None = None
    crop_bank: CropBank | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class RungJob:
    """A short training of a candidate in successive halving, from its initial weights.

    Attributes:
        architecture: The candidate's architecture.
        recipe: The training recipe, with the epochs of the rung.
        holdout_count: Number of images at the end of the training set that are used for
            evaluation instead of training.
        validation_images: The other evaluation images, at any shape.
        timeout: Time limit in seconds, including the initialization of the weights.
        holdout_gap_count: Number of images before the holdout that are not used.
        rotates_evaluation: Whether to evaluate on rotated images.
    """

    architecture: Architecture
    recipe: Recipe
    holdout_count: int
    validation_images: ImageCache
    timeout: float
    holdout_gap_count: int = 0
    rotates_evaluation: bool = False


@dataclass(frozen=True, kw_only=True)
class TrainingUpdate:
    """A progress message of a `TrainingJob`.

    Attributes:
        bundle_name: Name of the job's output directory.
        completed_fraction: Fraction of the job's computation that is done.
        status: The epoch, loss and validation metric as text.
    """

    bundle_name: str
    completed_fraction: float
    status: str


@dataclass(frozen=True, kw_only=True)
class EvaluatedModel:
    """An exported model in one data type, with the metrics of that file."""

    model_bytes: bytes
    validation_metrics: Metrics
    test_metrics: Metrics


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The result of a `TrainingJob`.

    Attributes:
        weights_bytes: The PyTorch weights in safetensors format.
        history: The result of each epoch. It is empty if the job reused trained weights.
        model_costs: The cost metrics that do not depend on the data type, by name.
        exported_models: The exported models, by data type.
    """

    weights_bytes: bytes
    history: list[EpochResult]
    model_costs: Mapping[str, float | None]
    exported_models: Mapping[str, EvaluatedModel]
