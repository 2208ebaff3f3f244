"""Study attributes that describe a search: its settings, images and pretrained models."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from optuna_probenas.schemas.base import Record
from optuna_probenas.schemas.target import TargetRecord

STUDY_FORMAT = 3


class SpaceRecord(Record):
    """A search space.

    Attributes:
        name: Name of the space's class.
        values: Choices of each hyperparameter.
        weight_hashes: SHA-256 of each base model's weights, by name. Absent if there is none.
    """

    name: str
    values: dict[str, object]
    weight_hashes: Annotated[dict[str, str] | None, Field(alias="weights")] = None


class EstimatorRecord(Record):
    """The estimator that scores a study's trials. Its own settings are extra keys.

    Attributes:
        name: Name of the estimator.
        version: Scores of different versions are not comparable.
        image_size: Side of the probing images, in pixels.
        seed: Seed of the search.
    """

    name: Annotated[str, Field(alias="estimator")]
    version: int
    image_size: int
    seed: int


class TaskRecord(Record):
    """The task of a search. Settings of a particular task are extra keys."""

    name: str
    class_count: Annotated[int, Field(alias="classes")]


class InputRecord(Record):
    """How a resolution determines the input shape.

    Attributes:
        aspect_ratio: Width divided by height.
        shape: Fixed height and width, or None.
        resize_mode: "stretch", or "centre" for a center crop.
    """

    aspect_ratio: Annotated[float, Field(alias="aspect")]
    shape: tuple[int, int] | None
    resize_mode: Annotated[str, Field(alias="fit")]


class SearchSettingsRecord(Record):
    """Everything that determines the results of a trial.

    Attributes:
        subset_digest: Hash of the pixels of the images that the search reads.
        objectives: Names of the metrics that are optimized.
        limits: Bound of each constrained metric, by name.
    """

    space: SpaceRecord
    estimator: Annotated[EstimatorRecord, Field(alias="recipe")]
    subset_digest: Annotated[str, Field(alias="photos")]
    task: TaskRecord
    input: InputRecord
    target: TargetRecord
    objectives: list[str]
    limits: dict[str, float]


class StudyRecord(SearchSettingsRecord):
    """The settings that a study was created with, and its format version."""

    format: int

    @property
    def settings(self) -> SearchSettingsRecord:
        """The record without its format version."""
        stored = self.to_dict()
        del stored["format"]
        return SearchSettingsRecord.from_dict(stored)


class SearchSubsetRecord(Record):
    """The images that a search reads, in enough detail to find them in a changed dataset.

    Attributes:
        members: Hash and file size of each image.
        class_rows: For each probing class, the indices of its images in `members`.
        aspect_ratio: Typical width divided by height.
        class_ids: Class of each image.
        cluster_ids: Near-duplicate cluster of each image.
    """

    members: Sequence[tuple[str, int]]
    class_rows: Annotated[Sequence[Sequence[int]], Field(alias="classes")]
    aspect_ratio: Annotated[float, Field(alias="aspect")] = 1.0
    class_ids: Annotated[Sequence[int], Field(alias="labels")] = ()
    cluster_ids: Annotated[Sequence[int], Field(alias="groups")] = ()


class PretrainedSourcesRecord(Record):
    """Where training finds the pretrained models of a search.

    Attributes:
        base_models: The timm name or the directory of each base model, by name.
        teacher: The timm name or the directory of the teacher, or "none".
    """

    base_models: Annotated[dict[str, str], Field(alias="donors")]
    teacher: str
