"""Training recipes: hyperparameters, schedules and augmentation strength."""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from optuna_probenas.runtime.constants import Shape
from optuna_probenas.schemas.selection import RecipeChoice

MIN_IMAGE_SIDE = 32
IMAGE_SIDE_STEP = 8
DROPOUT_WARMUP_EPOCHS = 6
# Progressive resizing: the image size is constant between these fractions of the schedule.
STAGE_BOUNDARIES = (0, 0.5, 0.8, 1)
# A training that completed this fraction of its epochs counts as complete.
MIN_COMPLETED_EPOCH_FRACTION = 0.95
# A training that reaches either of these lengths uses the learning rate of its recipe as it is.
FULL_RATE_EPOCHS = 40
FULL_RATE_SAMPLE_COUNT = 60_000
MAX_SHORT_TRAINING_FACTOR = 2.0


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The strength of data augmentation.

    Attributes:
        min_area_fraction: The smallest region that is magnified, as a fraction of the image area.
        color_jitter: The maximum relative change of brightness, contrast and saturation.
        unwarped_fraction: The fraction of samples that are only resized, as they are at inference.
            Warping blurs the others.
    """

    min_area_fraction: float = 0.25
    color_jitter: float = 0.4
    unwarped_fraction: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The recipe for training a classifier from random weights, and the base of all recipes.

    The fields are stored with a model and are part of its cache key. The class variables are not,
    so increment `version` if a change to them or to the training code must invalidate checkpoints
    and finished models. `progress` in the methods is the completed fraction of the steps, up to 1.

    Attributes:
        is_fine_tuning: Whether training starts from pretrained weights.
        is_tunable: Whether `with_choice` and `get_short_training_factor` have any effect.
        default_sample_count: The number of samples that the default epoch count aims for.
        min_default_epochs: The lower bound of the default epoch count.
        max_default_epochs: The upper bound of the default epoch count.
        min_sample_count: A candidate that has no time to train on this many samples is skipped.
        sufficient_sample_count: A shortened training is representative after this many samples.
        sufficient_samples_per_class: Raises that count for a dataset with many classes.
        sufficient_epochs: Lowers that count for a small dataset.
        warmup_fraction: The progress at which the linear learning rate warmup ends.
        decay_start_fraction: The progress at which the linear decay to zero starts.
        stage_scales: The image scale in each stage of progressive resizing. Small images cost a
            fraction of the time, and are as useful early in training.
        augmentation: The strength of data augmentation.
        selects_best_epoch: Whether to validate after every full-size epoch, not only the last.
        epochs: The length of the schedule.
        seed: Seeds the initial weights, the sample order and the augmentation.
        batch_size: Samples per optimizer step.
        learning_rate: The peak learning rate, relative to the size of each weight.
        weight_decay: The decoupled weight decay.
        label_smoothing: The weight of the class prior in the classification targets.
        distillation_weight: The weight of the distillation loss.
        dropout: The channel dropout probability of the last feature map.
        rotates: Whether each sample is rotated by a random multiple of 90°.
        version: The revision of everything that the other fields do not describe.
    """

    is_fine_tuning: ClassVar[bool] = False
    is_tunable: ClassVar[bool] = False
    default_sample_count: ClassVar[int] = 100_000
    min_default_epochs: ClassVar[int] = 15
    max_default_epochs: ClassVar[int] = 200
    min_sample_count: ClassVar[int] = 40_000
    sufficient_sample_count: ClassVar[int] = 15_000
    sufficient_samples_per_class: ClassVar[int] = 200
    sufficient_epochs: ClassVar[int] = 30
    warmup_fraction: ClassVar[float] = 0.03
    decay_start_fraction: ClassVar[float] = 0.3
    stage_scales: ClassVar[tuple[float, float, float]] = (0.5, 0.75, 1.0)
    augmentation: ClassVar[Augmentation] = Augmentation()
    selects_best_epoch: ClassVar[bool] = True

    epochs: int
    seed: int = 0
    batch_size: int = 32
    learning_rate: float = 1.5e-2
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    distillation_weight: float = 2.0
    dropout: float = 0.0
    rotates: bool = False
    version: int = 5

    @classmethod
    def get_default_epochs(cls, image_count: int) -> int:
        """Return the default epoch count for a training set of `image_count` images."""
        epochs = round(cls.default_sample_count / image_count)
        return max(cls.min_default_epochs, min(cls.max_default_epochs, epochs))

    @classmethod
    def compute_required_epochs(cls, *, epochs: int, image_count: int, class_count: int) -> float:
        """Compute how many epochs must complete for a model to represent its architecture.

        With fewer, its metrics measure the time limit. A complete schedule is always sufficient.

        Args:
            epochs: The length of the schedule.
            image_count: The number of samples in one epoch.
            class_count: The number of classes.
        """
        sample_count = max(
            cls.sufficient_sample_count, cls.sufficient_samples_per_class * class_count
        )
        return min(
            sample_count / image_count, cls.sufficient_epochs, MIN_COMPLETED_EPOCH_FRACTION * epochs
        )

    def to_dict(self) -> dict[str, int | float]:
        """Return the fields under the keys that model.json and the cache keys use."""
        fields = {
            "epochs": self.epochs,
            "seed": self.seed,
            "batch_size": self.batch_size,
            "rate": self.learning_rate,
            "weight_decay": self.weight_decay,
            "label_smoothing": self.label_smoothing,
            "distillation": self.distillation_weight,
            "dropout": self.dropout,
            "version": self.version,
        }
        return fields | {"rotations": True} if self.rotates else fields

    def with_choice(self, choice: RecipeChoice) -> Self:
        """Return the recipe with the changes that successive halving has selected."""
        if not self.is_tunable:
            return self
        return dataclasses.replace(
            self,
            learning_rate=choice.learning_rate_factor * self.learning_rate,
            distillation_weight=choice.distillation_factor * self.distillation_weight,
            rotates=choice.rotates,
        )

    def get_short_training_factor(self, *, epochs: float, sample_count: float) -> float:
        """Return the factor on the learning rate of a training that has this actual length.

        The best rate falls with the square root of the length, so a short training needs a higher
        one. The jobs of successive halving thus compare the rates that a full training would use.
        """
        if not self.is_tunable:
            return 1.0
        length = max(epochs / FULL_RATE_EPOCHS, sample_count / FULL_RATE_SAMPLE_COUNT)
        return float(np.clip(length**-0.5, 1, MAX_SHORT_TRAINING_FACTOR))

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate of the trapezoidal schedule at `progress`."""
        warmup_factor = progress / self.warmup_fraction
        decay_factor = (1 - progress) / (1 - self.decay_start_fraction)
        return self.learning_rate * min(warmup_factor, 1, decay_factor)

    def get_dropout(self, epoch: int) -> float:
        """Return the dropout probability in the zero-based `epoch`.

        It ramps up, because dropout only slows learning until each image was seen a few times.
        """
        return self.dropout * min(1, epoch / DROPOUT_WARMUP_EPOCHS)

    def get_input_shape(self, progress: float, shape: Shape, side_multiple: int = 1) -> Shape:
        """Return the image shape at `progress` for a model whose input has `shape`."""
        stage = sum(progress >= boundary for boundary in STAGE_BOUNDARIES[1:-1])
        return scale_shape(shape, self.stage_scales[stage], side_multiple)

    @property
    def mean_scale(self) -> float:
        """The constant image scale that would cost as much as progressive resizing does."""
        return math.sqrt(self._get_cumulative_areas()[-1])

    def get_compute_fraction(self, progress: float) -> float:
        """Return the fraction of the total computation that is done at `progress`."""
        return float(np.interp(progress, STAGE_BOUNDARIES, self._get_compute_boundaries()))

    def get_progress(self, compute_fraction: float) -> float:
        """Return the progress at `compute_fraction`. This inverts `get_compute_fraction`."""
        return float(np.interp(compute_fraction, self._get_compute_boundaries(), STAGE_BOUNDARIES))

    def _get_compute_boundaries(self) -> np.ndarray:
        """Return the fraction of the computation that is done at each stage boundary."""
        return self._get_cumulative_areas() / self.mean_scale**2

    def _get_cumulative_areas(self) -> np.ndarray:
        """Return the integral of the relative image area up to each stage boundary."""
        stage_areas = np.diff(STAGE_BOUNDARIES) * np.square(self.stage_scales)
        return np.cumsum([0, *stage_areas])


@dataclass(frozen=True, kw_only=True)
class FineTuningRecipe(Recipe):
    """The recipe for fine-tuning a classifier from pretrained weights."""

    is_fine_tuning = True
    is_tunable = True
    default_sample_count = 80_000
    min_default_epochs = 12
    max_default_epochs = 60
    min_sample_count = 3_000
    sufficient_sample_count = 3_000
    sufficient_samples_per_class = 40
    sufficient_epochs = 7
    warmup_fraction = 0.05
    decay_start_fraction = 0.05
    stage_scales = (1.0, 1.0, 1.0)
    augmentation = Augmentation(min_area_fraction=0.5, color_jitter=0.2, unwarped_fraction=0.25)
    selects_best_epoch = False

    learning_rate: float = 5.5e-3
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    dropout: float = 0.4
    version: int = 6


def scale_shape(shape: Shape, scale: float, side_multiple: int) -> Shape:
    """Shrink `shape` by `scale`, but not below the area of a square of `MIN_IMAGE_SIDE`.

    Each side is rounded up to a multiple of `side_multiple`, and never exceeds that of `shape`.
    """
    step = side_multiple * math.ceil(IMAGE_SIDE_STEP / side_multiple)
    scale = max(scale, MIN_IMAGE_SIDE / math.sqrt(math.prod(shape)))
    height, width = (min(side, step * math.ceil(scale * side / step)) for side in shape)
    return height, width
