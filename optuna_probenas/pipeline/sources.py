"""The pretrained models that supply initial weights and teacher embeddings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import optuna

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cnn.architecture import CNNArchitecture
from optuna_probenas.models.cnn.folded import FoldedCNNArchitecture
from optuna_probenas.models.pretrained.model import PretrainedModel, resolve_pretrained_model
from optuna_probenas.models.pretrained.space import get_base_models
from optuna_probenas.models.space import Space
from optuna_probenas.schemas.study import PretrainedSourcesRecord
from optuna_probenas.storage.study_attributes import read_pretrained_sources
from optuna_probenas.storage.study_record import read_study_record
from optuna_probenas.storage.trials import read_trial_results
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.registry import restore_task
from optuna_probenas.training.teacher import is_hub_teacher, resolve_teacher
from optuna_probenas.training.teacher_choice import CROP_TEACHER_MODEL, DEFAULT_TEACHER
from optuna_probenas.training.weight_transfer.cnn import CNN_BASE_MODEL

# Number of architectures that are drawn to detect whether a space contains CNNs.
SPACE_SAMPLE_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class PretrainedSources:
    """The pretrained models of a training.

    Attributes:
        base_models: The models that the search space inherits weights from, by name.
        teacher: The teacher for feature distillation, or None to train without it.
        cnn_base_model: The model that initializes CNNs with batch normalization, or None to train
            them from random weights.
        crop_teacher: The second teacher, which embeds crops, or None to train without crops.
    """

    base_models: Mapping[str, PretrainedModel]
    teacher: PretrainedModel | None
    cnn_base_model: PretrainedModel | None = None
    crop_teacher: PretrainedModel | None = None

    @classmethod
    def from_study(cls, study: optuna.Study, teacher: str) -> PretrainedSources:
        """Resolve the pretrained models of a search.

        Args:
            study: The study of the search.
            teacher: Location of the teacher. `DEFAULT_TEACHER` selects that of the search.
        """
        record = read_pretrained_sources(study)
        if record is None:
            record = PretrainedSourcesRecord(base_models={}, teacher=DEFAULT_TEACHER)
        return _resolve_sources(
            base_models={
                name: resolve_pretrained_model(location, "base model")
                for name, location in record.base_models.items()
            },
            teacher_location=record.teacher if teacher == DEFAULT_TEACHER else teacher,
            architectures=(trial.architecture.to_dict() for trial in read_trial_results(study)),
            task=restore_task(read_study_record(study).task.to_dict()),
        )

    @classmethod
    def from_space(cls, space: Space, teacher: str, task: Task) -> PretrainedSources:
        """Resolve the pretrained models for a search that has not started.

        Args:
            space: The search space.
            teacher: Location of the teacher.
            task: The task, which may not support distillation.
        """
        architectures = space.sample(SPACE_SAMPLE_COUNT, seed=0)
        return _resolve_sources(
            base_models=get_base_models(space),
            teacher_location=teacher,
            architectures=(architecture.to_dict() for architecture in architectures),
            task=task,
        )

    @property
    def all_base_models(self) -> dict[str, PretrainedModel]:
        """Every model that supplies initial weights, by name."""
        if self.cnn_base_model is None:
            return dict(self.base_models)
        return {CNN_BASE_MODEL: self.cnn_base_model, **self.base_models}

    def download_weights(self) -> None:
        """Download and hash all weights, so that an unavailable model fails before any work."""
        for model in (*self.all_base_models.values(), self.teacher, self.crop_teacher):
            if model is not None:
                model.compute_sha256()

    def get_training_architecture(self, architecture: Architecture) -> Architecture:
        """Return the form in which `architecture` is trained.

        A CNN that inherits weights is trained with its batch normalization folded into the
        convolutions. Any other architecture is returned as it is.
        """
        if (
            self.cnn_base_model is not None
            and isinstance(architecture, CNNArchitecture)
            and _is_batch_norm_cnn(architecture.to_dict())
        ):
            return FoldedCNNArchitecture.from_cnn(architecture, CNN_BASE_MODEL)
        return architecture

    def get_base_model(self, architecture: Architecture) -> PretrainedModel | None:
        """Return the model that initializes `architecture`, or None for random weights."""
        name = self.get_training_architecture(architecture).get_base_model_name()
        return None if name is None else self.all_base_models[name]


def _resolve_sources(
    *,
    base_models: Mapping[str, PretrainedModel],
    teacher_location: str,
    architectures: Iterable[Mapping[str, object]],
    task: Task,
) -> PretrainedSources:
    """Resolve the teachers and the base model of CNNs."""
    teacher = resolve_teacher(teacher_location)
    uses_hub = is_hub_teacher(teacher)
    if not task.supports_distillation:
        if teacher is not None and teacher_location != DEFAULT_TEACHER:
            raise ProbeNASError(
                f"teacher is {teacher_location!r}, but the task {task.name!r} does not support"
                " distillation. Omit the teacher."
            )
        teacher = None
    cnn_base_model = None
    if uses_hub and any(_is_batch_norm_cnn(architecture) for architecture in architectures):
        cnn_base_model = resolve_pretrained_model(CNN_BASE_MODEL, "base model")
    crop_teacher = None
    is_fine_tuning = bool(base_models) or cnn_base_model is not None
    if teacher is not None and teacher_location == DEFAULT_TEACHER and is_fine_tuning:
        crop_teacher = resolve_pretrained_model(CROP_TEACHER_MODEL, "teacher")
    return PretrainedSources(
        base_models=base_models,
        teacher=teacher,
        cnn_base_model=cnn_base_model,
        crop_teacher=crop_teacher,
    )


def _is_batch_norm_cnn(architecture: Mapping[str, object]) -> bool:
    return architecture["family"] == CNNArchitecture.family and architecture["norm"] == "batch"
