"""What a finalist's bundle must contain, and how much of that already exists."""

import math
from dataclasses import dataclass
from pathlib import Path

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.pipeline.cache_keys import (
    Provenance,
    compute_bundle_key,
    compute_training_key,
    get_checkpoint_name,
)
from optuna_probenas.pipeline.precision_selector import PrecisionSelector
from optuna_probenas.pipeline.selection import load_architecture
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.schemas.model_metadata import ModelMetadata, PretrainedModelRecord
from optuna_probenas.storage.bundles import (
    PAYLOAD_FILES,
    get_bundle_directory,
    read_model_metadata,
)
from optuna_probenas.storage.previous_model import PreviousModel
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.tasks.recipe import MIN_COMPLETED_EPOCH_FRACTION, Recipe


@dataclass(frozen=True, kw_only=True)
class BundlePlan:
    """The plan for the bundle of one finalist.

    Attributes:
        trial: The finalist's trial.
        architecture: Its architecture.
        recipe: Its training recipe.
        initial_model: The previous model, if it supplies the initial weights.
        provenance: The models that contribute to the weights.
        directory: The output directory.
        checkpoint_path: The checkpoint of an unfinished training.
        training_key: Hash of everything that determines the weights.
        bundle_key: Hash of everything that determines the deployed file.
        reusable_metadata: The metadata in `directory`, if the weights there need no retraining.
    """

    trial: TrialResult
    architecture: Architecture
    recipe: Recipe
    initial_model: PreviousModel | None
    provenance: Provenance
    directory: Path
    checkpoint_path: Path
    training_key: str
    bundle_key: str
    reusable_metadata: ModelMetadata | None

    @property
    def finished_metadata(self) -> ModelMetadata | None:
        """The metadata in `directory`, if the bundle there needs neither training nor export."""
        if self.reusable_metadata is not None and self.reusable_metadata.key == self.bundle_key:
            return self.reusable_metadata
        return None


def plan_bundle(
    trial: TrialResult, spec: TrainingSpec, *, selector: PrecisionSelector, models_directory: Path
) -> BundlePlan:
    """Compute the cache keys of `trial`, and compare them with those of its existing bundle."""
    architecture = load_architecture(trial)
    recipe = spec.get_recipe(architecture)
    provenance = _get_provenance(spec, architecture)
    time_limit = spec.options.time_limit
    directory = get_bundle_directory(models_directory, trial.number)
    training_key = compute_training_key(
        architecture,
        recipe=recipe,
        splits_digest=spec.splits.compute_digest(),
        provenance=provenance,
    )
    checkpoint_name = get_checkpoint_name(
        directory.name, training_key=training_key, time_limit=time_limit
    )
    return BundlePlan(
        trial=trial,
        architecture=architecture,
        recipe=recipe,
        initial_model=spec.get_initial_model(architecture),
        provenance=provenance,
        directory=directory,
        checkpoint_path=models_directory / checkpoint_name,
        training_key=training_key,
        bundle_key=compute_bundle_key(
            training_key, target=selector.target_record, requirements=selector.requirements
        ),
        reusable_metadata=_read_reusable_metadata(directory, training_key, time_limit),
    )


def _get_provenance(spec: TrainingSpec, architecture: Architecture) -> Provenance:
    teacher = _create_model_record(spec.sources.teacher)
    crop_teacher = _create_model_record(spec.get_crop_teacher(architecture))
    initial_model = spec.get_initial_model(architecture)
    if initial_model is None:
        base_model = _create_model_record(spec.sources.get_base_model(architecture))
        return Provenance(base_model=base_model, teacher=teacher, crop_teacher=crop_teacher)
    # The models that contributed to the initial weights also contribute to the new ones.
    return Provenance(
        base_model=initial_model.metadata.base_model,
        teacher=teacher or initial_model.metadata.teacher,
        crop_teacher=crop_teacher or initial_model.metadata.crop_teacher,
        initial_bundle_key=initial_model.metadata.key,
    )


def _create_model_record(model: PretrainedModel | None) -> PretrainedModelRecord | None:
    if model is None:
        return None
    return PretrainedModelRecord(
        name=model.name, license=model.license, sha256=model.compute_sha256()
    )


def _read_reusable_metadata(
    bundle: Path, training_key: str, time_limit: float | None
) -> ModelMetadata | None:
    """Read the metadata of `bundle`, if its weights are those that `training_key` identifies.

    A training that its time limit has shortened is repeated only with a higher `time_limit`.
    """
    if not all((bundle / name).exists() for name in PAYLOAD_FILES):
        return None
    metadata = read_model_metadata(bundle)
    if metadata is None or metadata.training.key != training_key:
        return None
    training = metadata.training
    is_complete = (training.epochs_done or 0) >= MIN_COMPLETED_EPOCH_FRACTION * training.epochs
    had_as_much_time = (training.time_limit or math.inf) >= (time_limit or math.inf)
    return metadata if is_complete or had_as_much_time else None
