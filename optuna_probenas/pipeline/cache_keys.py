"""The keys that decide whether stored work is still valid.

Runs and bundles store these keys, so changing the input of a hash discards finished work. Each
input is therefore built explicitly, with its stored names.
"""

from dataclasses import dataclass

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.pipeline.precision import DeploymentRequirements
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.schemas.model_metadata import PretrainedModelRecord
from optuna_probenas.schemas.target import TargetRecord
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.utils.hashing import hash_json


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The models that have contributed to a finalist's weights.

    Attributes:
        base_model: The model that supplied the initial weights, if any.
        teacher: The teacher of its distillation, if any.
        crop_teacher: The second teacher, if it was trained on crops.
        initial_bundle_key: The key of the bundle that initialized the training, if any.
    """

    base_model: PretrainedModelRecord | None
    teacher: PretrainedModelRecord | None
    crop_teacher: PretrainedModelRecord | None = None
    initial_bundle_key: str | None = None


def compute_training_key(
    architecture: Architecture, *, recipe: Recipe, splits_digest: str, provenance: Provenance
) -> str:
    """Hash everything that determines the trained weights: `training.key` in `model.json`."""
    sources: dict[str, object] = {
        "donor": None if provenance.base_model is None else provenance.base_model.to_dict(),
        "teacher": None if provenance.teacher is None else provenance.teacher.to_dict(),
    }
    if provenance.crop_teacher is not None:
        sources["crop_teacher"] = provenance.crop_teacher.to_dict()
    if provenance.initial_bundle_key is not None:
        sources["started_from"] = provenance.initial_bundle_key
    return hash_json(architecture.to_dict(), recipe.to_dict(), splits_digest, sources)


def compute_bundle_key(
    training_key: str, *, target: TargetRecord, requirements: DeploymentRequirements
) -> str:
    """Hash everything that determines the deployed file: `key` in `model.json`."""
    stored_target = {**target.to_dict(), "precision": None}
    stored_requirements = {
        "limits": dict(requirements.limits),
        "size_matters": requirements.minimizes_size,
        "searched_precision": requirements.search_precision,
        "on_device": requirements.is_on_device,
    }
    return hash_json(
        training_key, stored_target, stored_requirements, requirements.requested_precision
    )


def get_checkpoint_name(bundle_name: str, *, training_key: str, time_limit: float | None) -> str:
    """Return the name of a finalist's checkpoint file.

    It depends on `time_limit`, because a time limit can compress the learning rate schedule.
    """
    return f".{bundle_name}.{hash_json(training_key, time_limit)}.checkpoint"


def get_teacher_cache_name(
    teacher_key: str, *, splits_digest: str, time_limit: float | None
) -> str:
    """Return the name of the file that holds the teacher embeddings.

    Args:
        teacher_key: The result of `compute_teacher_key`.
        splits_digest: Hash of the splits.
        time_limit: The time limit that reduced the embeddings, or None if they are complete.
    """
    return f".teacher.{hash_json(teacher_key, splits_digest, time_limit)}"


def compute_halving_key(spec: TrainingSpec) -> str:
    """Hash the settings that stored results of successive halving are valid for."""
    teacher = spec.sources.teacher
    teacher_sha256 = None if teacher is None else teacher.compute_sha256()
    options = [spec.options.epochs, spec.options.seed, spec.options.time_limit]
    return hash_json(spec.splits.compute_digest(), teacher_sha256, options)


def compute_recipe_key(spec: TrainingSpec) -> str:
    """Hash the settings that a stored choice of the recipe is valid for."""
    return hash_json(spec.splits.compute_digest(), spec.options.seed)


def compute_selection_key(spec: TrainingSpec, *, n_trials: int | None) -> str:
    """Hash the settings that a stored selection of finalists is valid for."""
    options = spec.options
    settings = [
        options.time_limit,
        n_trials,
        options.finalist_count,
        spec.selection_rule,
        options.epochs,
    ]
    if options.front_model_count > 1:
        settings.append(options.front_model_count)
    return hash_json(*settings)
