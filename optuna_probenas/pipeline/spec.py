"""The immutable specification of what all finalists are trained on, and how."""

from __future__ import annotations

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path

import torch

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.samples import Sample, UsedImageHashes
from optuna_probenas.data.splits import Splits
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.pipeline.options import HALVING_RULE, SPREAD_RULE, TrainingOptions
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.runtime.preprocessing import is_grayscale_input
from optuna_probenas.schemas.selection import RecipeChoice
from optuna_probenas.storage.previous_model import PreviousModel
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.tasks.registry import infer_task
from optuna_probenas.training.crops import MIN_CROP_EPOCHS
from optuna_probenas.utils.devices import resolve_device
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """The task, data, options and pretrained models that all finalists share.

    Attributes:
        task: The task that the dataset is labeled for.
        splits: The training, validation and test sets.
        options: The user's options.
        device: The training device.
        sources: The base models and the teacher.
        previous_model: A model from a previous training. It initializes the finalist with the
            same architecture, and is compared with the recommended one.
        recipe_choice: The changes to the default recipe that successive halving has selected.
    """

    task: Task
    splits: Splits
    options: TrainingOptions
    device: torch.device
    sources: PretrainedSources
    previous_model: PreviousModel | None = None
    recipe_choice: RecipeChoice = dataclasses.field(default_factory=RecipeChoice)

    @property
    def selection_rule(self) -> str:
        """The requested selection rule, or the default for the search space."""
        if self.options.selection_rule is not None:
            return self.options.selection_rule
        return HALVING_RULE if self.sources.base_models else SPREAD_RULE

    @property
    def uses_halving(self) -> bool:
        """Whether the selection rule is successive halving."""
        return self.selection_rule == HALVING_RULE

    @property
    def training_samples(self) -> list[Sample]:
        """The labeled and unlabeled training samples, with the holdout and its gap last."""
        labeled = self.splits.training
        gap_start = len(labeled) - self.splits.holdout_count - self.splits.holdout_gap_count
        return [*labeled[:gap_start], *self.splits.unlabeled, *labeled[gap_start:]]

    @property
    def training_sample_count(self) -> int:
        """The length of `training_samples`."""
        return len(self.splits.training) + len(self.splits.unlabeled)

    def get_initial_model(self, architecture: Architecture) -> PreviousModel | None:
        """Return the previous model if it initializes `architecture`.

        It does not if the dataset is unchanged, because that would only train it for longer.
        """
        model = self.previous_model
        if model is not None and model.has_architecture(architecture):
            return model if model.is_outdated(self.splits) else None
        return None

    def get_recipe(self, architecture: Architecture) -> Recipe:
        """Return the recipe for a full training of `architecture`."""
        has_initial_weights = (
            self.sources.get_base_model(architecture) is not None
            or self.get_initial_model(architecture) is not None
        )
        return self.task.get_recipe(
            fine_tuning=has_initial_weights,
            image_count=self.training_sample_count,
            epochs=self.options.epochs,
            seed=self.options.seed,
        ).with_choice(self.recipe_choice)

    def get_crop_teacher(self, architecture: Architecture) -> PretrainedModel | None:
        """Return the second teacher if `architecture` would otherwise memorize its images.

        That takes a long training at the higher learning rate. Any other only loses from crops.
        """
        recipe = self.get_recipe(architecture)
        has_higher_rate = recipe.is_tunable and self.recipe_choice.learning_rate_factor > 1
        uses_crops = has_higher_rate and recipe.epochs >= MIN_CROP_EPOCHS
        return self.sources.crop_teacher if uses_crops else None

    def compute_required_sample_count(self, recipe: Recipe) -> float:
        """Compute how many samples a model must train on with `recipe` to be recommended."""
        required_epochs = recipe.compute_required_epochs(
            epochs=recipe.epochs,
            image_count=self.training_sample_count,
            class_count=self.task.num_classes,
        )
        return required_epochs * self.training_sample_count

    def disable_distillation(self) -> TrainingSpec:
        """Return a copy without a teacher."""
        sources = dataclasses.replace(self.sources, teacher=None, crop_teacher=None)
        return dataclasses.replace(self, sources=sources)

    def disable_crops(self) -> TrainingSpec:
        """Return a copy without the second teacher."""
        sources = dataclasses.replace(self.sources, crop_teacher=None)
        return dataclasses.replace(self, sources=sources)

    def validate_input_kind(self, input_kind: str) -> None:
        """Check that a model with `input_kind` can represent the dataset's images.

        Raises:
            ProbeNASError: If `input_kind` is grayscale and an image is in color.
        """
        if is_grayscale_input(input_kind) and self.splits.color_image_name:
            raise ProbeNASError(
                f"input={input_kind!r} requires grayscale images, but"
                f" {self.splits.color_image_name!r} is in color."
            )


def create_training_spec(
    dataset: ImageDataset,
    used_hashes: UsedImageHashes,
    *,
    options: TrainingOptions,
    sources: PretrainedSources,
    previous_model: PreviousModel | None = None,
    models_directory: Path | None = None,
    progress: ProgressCallback = ignore_progress,
) -> TrainingSpec:
    """Split a dataset and create the specification of its training.

    Args:
        dataset: The labeled dataset.
        used_hashes: The images that the search has used. They are excluded from the test set.
        options: The user's options.
        sources: The base models and the teacher.
        previous_model: A model from a previous run. It is ignored if it is for another task.
        models_directory: The output directory, whose models take precedence over
            `previous_model`. Its recommended model becomes the previous model as soon as the
            dataset has changed.
        progress: Receives progress events.
    """
    task = infer_task(dataset, progress=progress)
    device = resolve_device(options.device)

    def create_spec(model: PreviousModel | None) -> TrainingSpec:
        if model is not None and model.metadata.task != task.name:
            model = None
        excluded_hashes = used_hashes if model is None else model.extend_used_hashes(used_hashes)
        splits = task.split_dataset(
            dataset, seed=options.seed, used_hashes=excluded_hashes, progress=progress
        )
        if sources.teacher is None:
            splits = _drop_unlabeled_samples(splits)
        return TrainingSpec(
            task=task,
            splits=splits,
            options=options,
            device=device,
            sources=sources,
            previous_model=model,
        )

    if models_directory is None:
        return create_spec(previous_model)
    spec = create_spec(PreviousModel.from_copy(models_directory) or previous_model)
    recommended_model = PreviousModel.from_recommended(models_directory)
    if recommended_model is not None and recommended_model.is_outdated(spec.splits):
        return create_spec(recommended_model)
    return spec


def _drop_unlabeled_samples(splits: Splits) -> Splits:
    """Remove the samples that only distillation could use."""
    if not splits.unlabeled:
        return splits
    logger.warning(
        "Skipped %d unlabeled images, such as %r.",
        len(splits.unlabeled),
        splits.unlabeled[0].image.name,
    )
    return dataclasses.replace(splits, unlabeled=())
