"""The Pareto front of trained models, and its files `front.json` and `front.csv`."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.metrics import COST_METRICS
from optuna_probenas.samplers.pareto import count_dominators
from optuna_probenas.schemas.front import FrontEntry
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.trained_front import TrainedFrontEntry, TrainedFrontRecord
from optuna_probenas.storage.bundles import (
    describe_problem,
    get_bundle_directory,
    read_image_manifest,
    read_model_metadata,
)
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.records import read_record, write_record
from optuna_probenas.storage.results import DEFAULT_COST_METRIC, StudyResults
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.utils.files import write_atomically

INDEX_FILE = "front.json"
TABLE_FILE = "front.csv"
INTERVAL_SUFFIX = "_interval"


@dataclass(frozen=True, kw_only=True)
class TrainedModels:
    """The models of a directory that were tested on the same images and the same target.

    Attributes:
        finalists: The models of the last training, with the recommended one first.
        previous: Models that previous trainings left in the directory.
        cost_metric: Name of the cost that quality is traded against.
        requested_size: The number of front models that the last training aimed for.
        is_time_limited: Whether its time limit left the front incomplete.
    """

    finalists: list[ModelMetadata]
    previous: list[ModelMetadata] = field(default_factory=list)
    cost_metric: str = DEFAULT_COST_METRIC
    requested_size: int = 1
    is_time_limited: bool = False

    @property
    def models(self) -> list[ModelMetadata]:
        """The finalists, followed by the previous models."""
        return self.finalists + self.previous

    @property
    def recommended(self) -> ModelMetadata | None:
        """The model to deploy, or None if the last training has no deployable one."""
        if self.finalists and describe_problem(self.finalists[0]) is None:
            return self.finalists[0]
        return None

    def get_cost(self, model: ModelMetadata) -> float:
        """Return the cost of a deployed file, or infinity if it was not measured."""
        cost = model.get_metric(self.cost_metric)
        return math.inf if cost is None else cost

    def compute_front(self) -> list[ModelMetadata]:
        """Compute the non-dominated deployable models, sorted by increasing cost.

        Quality is the validation loss, because accuracy on a small validation set changes in
        coarse steps. The recommended model was selected on more evidence than that, so no other
        finalist removes it from the front.
        """
        front = self._select_non_dominated(self.models)
        best = self.recommended
        if best not in front and best in self._select_non_dominated(
            self.models[:1] + self.previous
        ):
            front.append(self.finalists[0])
        return sorted(front, key=self.get_cost)

    def list_others(self) -> list[ModelMetadata]:
        """List the finalists that are dominated or not deployable, sorted by increasing cost."""
        front = self.compute_front()
        return sorted((model for model in self.finalists if model not in front), key=self.get_cost)

    def _select_non_dominated(self, models: Sequence[ModelMetadata]) -> list[ModelMetadata]:
        models = [model for model in models if describe_problem(model) is None]
        errors = [model.validation_loss for model in models]
        if None in errors:  # Bundles of early releases have no loss.
            errors = [1 - model.validation_metric for model in models]
        counts = count_dominators(np.array([list(map(self.get_cost, models)), errors]).T)
        return [model for model, count in zip(models, counts, strict=True) if count == 0]


def read_trained_models(models_directory: Path) -> TrainedModels:
    """Read the finalists, and the previous models that `front.json` lists."""
    finalists = read_finalist_metadata(models_directory)
    record = read_trained_front(models_directory)
    if record is None or not finalists:
        return TrainedModels(finalists=finalists)
    numbers = {entry.trial_number for entry in record.models}
    numbers -= {model.trial_number for model in finalists}
    return TrainedModels(
        finalists=finalists,
        previous=_read_models(models_directory, numbers),
        cost_metric=record.cost_metric,
        requested_size=record.requested_size,
        is_time_limited=record.is_time_limited,
    )


def read_comparable_models(
    models_directory: Path, finalists: Sequence[ModelMetadata], results: StudyResults
) -> list[ModelMetadata]:
    """Read the other models of a study that share the splits, limits and target of `finalists`."""

    def read_conditions(model: ModelMetadata) -> object:
        manifest = read_image_manifest(get_bundle_directory(models_directory, model.trial_number))
        if manifest is None:
            return None
        test_hashes = {prediction.image_hash for prediction in manifest.test_predictions}
        target = model.target.replace(precision=None)
        images = (manifest.content_digest, manifest.validation_hashes, test_hashes)
        return images, model.limits, target

    numbers = {trial.number for trial in results.feasible + results.infeasible}
    numbers -= {model.trial_number for model in finalists}
    models = select_study_models(results, _read_models(models_directory, numbers))
    conditions = read_conditions(finalists[0]) if models else None
    return [model for model in models if conditions and read_conditions(model) == conditions]


def select_study_models[ModelT: (ModelMetadata, FrontEntry)](
    results: StudyResults, models: Iterable[ModelT]
) -> list[ModelT]:
    """Select the models that come from these trials, and not from those of another study."""
    architectures = {
        trial.number: trial.architecture.to_dict()
        for trial in results.feasible + results.infeasible
    }
    return [
        model
        for model in models
        if architectures.get(model.trial_number) == model.architecture.to_dict()
    ]


def read_trained_front(models_directory: Path) -> TrainedFrontRecord | None:
    """Read `front.json`, or return None if there is none."""
    return read_record(models_directory / INDEX_FILE, TrainedFrontRecord)


def validate_trained_front_replaceable(models_directory: Path) -> None:
    """Raise a `ProbeNASError` if `write_trained_front` would replace a file of another kind."""
    if any(models_directory.glob("trial-*-untrained.onnx")):
        raise ProbeNASError(
            f"{str(models_directory)!r} holds an untrained front, whose {INDEX_FILE} the trained"
            " front would replace. Train into another directory."
        )
    table_path = models_directory / TABLE_FILE
    if read_trained_front(models_directory) is None and table_path.exists():
        raise ProbeNASError(
            f"{str(table_path)!r} was written by another program. Move it to keep it."
        )


def write_trained_front(models_directory: Path, trained: TrainedModels) -> None:
    """Replace `front.json` and `front.csv`. `trained` must have at least one finalist."""
    best = trained.finalists[0]
    entries = [
        _create_entry(model, is_recommended=model is best) for model in trained.compute_front()
    ]
    record = TrainedFrontRecord(
        task=best.task,
        metric=get_task_descriptor(best.task).primary_metric,
        cost_metric=trained.cost_metric,
        limits=best.limits or {},
        requested_size=trained.requested_size,
        is_time_limited=trained.is_time_limited,
        models=entries,
    )
    write_record(models_directory / INDEX_FILE, record)
    text = _format_csv(entries, _list_test_metrics(best))
    write_atomically(models_directory / TABLE_FILE, text.encode())


def _read_models(models_directory: Path, numbers: Iterable[int]) -> list[ModelMetadata]:
    bundles = (get_bundle_directory(models_directory, number) for number in sorted(numbers))
    return [model for model in map(read_model_metadata, bundles) if model is not None]


def _list_test_metrics(model: ModelMetadata) -> list[str]:
    """List the keys of the task's metrics that have a confidence interval."""
    return [name for name in model.extras if name + INTERVAL_SUFFIX in model.extras]


def _create_entry(model: ModelMetadata, *, is_recommended: bool) -> TrainedFrontEntry:
    entry = TrainedFrontEntry(
        trial_number=model.trial_number,
        bundle=get_bundle_directory(Path(), model.trial_number).name,
        is_recommended=is_recommended,
        precision=model.precision,
        input_shape=model.input_shape,
        validation_metric=model.validation_metric,
        validation_loss=model.validation_loss,
    )
    keys = [key for name in _list_test_metrics(model) for key in (name, name + INTERVAL_SUFFIX)]
    entry = entry.merge({key: model.extras[key] for key in keys})
    return entry.merge({name: model.get_metric(name) for name in COST_METRICS})


def _format_csv(entries: Sequence[TrainedFrontEntry], metric_names: Sequence[str]) -> str:
    """Return the content of `front.csv`. No cell holds user input, so none can be a formula."""
    metric_columns = [name + suffix for name in metric_names for suffix in ("", "_low", "_high")]
    columns = ["trial", "bundle", *metric_columns, *COST_METRICS, "precision"]
    columns += ["input_height", "input_width", "recommended"]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore")
    writer.writeheader()
    for entry in entries:
        row = entry.to_dict()
        row["input_height"], row["input_width"] = entry.input_shape
        for name in metric_names:
            interval = row.get(name + INTERVAL_SUFFIX) or (None, None)
            row[f"{name}_low"], row[f"{name}_high"] = interval
        writer.writerow(row)
    return text.getvalue()
