"""What limits the result of a run, and the remedies. It reads stored records, without PyTorch."""

import math
from dataclasses import dataclass
from typing import Literal

import optuna

from optuna_probenas.pipeline.front_selection import MIN_FRONT_SPAN, compute_span
from optuna_probenas.pipeline.policy import DEFAULT_POLICY
from optuna_probenas.schemas.model_metadata import ModelMetadata, ObjectStatistics
from optuna_probenas.storage.bundles import describe_quality_problem, get_recipe_class
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.study_attributes import is_stopped_by_time
from optuna_probenas.storage.trained_front import TrainedModels
from optuna_probenas.tasks.recipe import MIN_COMPLETED_EPOCH_FRACTION

# The suggested resolution makes an object span this many locations of the output map.
SUGGESTED_OBJECT_LOCATIONS = 2
RESOLUTION_STEP = 32
# Above this resolution, only tiling is suggested.
MAX_SUGGESTED_RESOLUTION = 1024
MAX_LISTED_LABELS = 3

_TILING_REMEDY = "Split the images into tiles, in training and in deployment."

type FindingKind = Literal["few_candidates", "small_objects", "many_objects"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A limitation of a run that does not prevent deployment.

    Attributes:
        kind: Which limitation it is.
        message: A sentence that states it.
        remedy: A sentence that says how to remove it.
    """

    kind: FindingKind
    message: str
    remedy: str

    @property
    def text(self) -> str:
        """The message, followed by the remedy."""
        return f"{self.message} {self.remedy}"


def list_search_findings(study: optuna.Study, results: StudyResults) -> list[Finding]:
    """Report a search that its time limit ended after a few scored candidates."""
    scored_count = len(results.feasible)
    is_short = 0 < scored_count < DEFAULT_POLICY.min_scored_trial_count
    if not is_short or not is_stopped_by_time(study):
        return []
    noun = "candidate" if scored_count == 1 else "candidates"
    remedy = "Repeat the command with a longer --time to continue the search."
    if len(results.infeasible) > scored_count:
        remedy += f" Looser limits would help too: {len(results.infeasible)} trials violate them."
    message = (
        f"The search scored only {scored_count} {noun} within the time limit, so better"
        " architectures probably exist."
    )
    return [Finding(kind="few_candidates", message=message, remedy=remedy)]


def list_model_findings(metadata: ModelMetadata) -> list[Finding]:
    """Report objects that are too small or too numerous for a detector or a segmenter."""
    if metadata.objects is None:
        return []
    findings = (
        _find_small_objects(metadata.objects, metadata.input_size),
        _find_many_objects(metadata.objects),
    )
    return [finding for finding in findings if finding is not None]


def describe_incomplete_front(trained: TrainedModels) -> str | None:
    """Say why the trained front is smaller or narrower than requested, if it is."""
    front = trained.compute_front()
    if trained.requested_size == 1 or not front:
        return None
    span = compute_span([trained.get_cost(model) for model in front])
    if len(front) < trained.requested_size:
        text = f"The front has {len(front)} of the {trained.requested_size} requested models"
    elif span < MIN_FRONT_SPAN:
        text = f"The costs of the front differ only by a factor of {span:.1f}"
    else:
        return None
    if trained.is_time_limited:
        return f"{text}, because the time limit was too short to train more."
    other_count = len(trained.list_others())
    if other_count and len(front) < trained.requested_size:
        return f"{text}. Of the trained ones, {other_count} turned out dominated or not deployable."
    return f"{text}, because the search found too few trials that cost less than the best one."


def get_finishing_arguments(metadata: ModelMetadata) -> list[str] | None:
    """Return the options of `probenas train` that give a model its full schedule.

    Returns:
        None if the model is deployable, or if a longer training would not make it so.
    """
    training = metadata.training
    is_shortened = (
        training.epochs_done is not None
        and training.epochs_done < MIN_COMPLETED_EPOCH_FRACTION * training.epochs
    )
    if metadata.violated_constraints or not is_shortened:
        return None
    if describe_quality_problem(metadata) is None:
        return None
    return ["--trial", str(metadata.trial_number), *get_recipe_arguments(metadata)]


def get_recipe_arguments(metadata: ModelMetadata) -> list[str]:
    """Return the options of `probenas train` that repeat a model's splits, recipe and data type."""
    training = metadata.training
    arguments = []
    if training.epochs != get_recipe_class(metadata).get_default_epochs(metadata.splits.epoch_size):
        arguments += ["--epochs", str(training.epochs)]
    if seed := training.extras.get("seed"):  # It determines the splits.
        arguments += ["--seed", str(seed)]
    if metadata.is_precision_requested:
        arguments += ["--precision", metadata.precision]
    return arguments


def _find_small_objects(objects: ObjectStatistics, input_size: int) -> Finding | None:
    """Find the classes whose median object is smaller than one location of the output map."""
    sizes = objects.median_sizes
    labels = [label for label, size in sizes.items() if size < objects.stride]
    if not labels:
        return None
    labels.sort(key=sizes.__getitem__)
    listed = ", ".join(
        f"{label!r} ({sizes[label]:.1f} pixels)" for label in labels[:MAX_LISTED_LABELS]
    )
    if len(labels) > MAX_LISTED_LABELS:
        listed += f" and {len(labels) - MAX_LISTED_LABELS} more"
    message = (
        f"At the model's input, the median object is smaller than the output stride of"
        f" {objects.stride} pixels for {listed}, so many will be missed."
    )
    remedy = _TILING_REMEDY
    relative_size = sizes[labels[0]] / input_size
    required_pixels = SUGGESTED_OBJECT_LOCATIONS * objects.stride
    if relative_size * MAX_SUGGESTED_RESOLUTION >= required_pixels:
        step_count = math.ceil(required_pixels / relative_size / RESOLUTION_STEP)
        remedy = (
            f"Start a new run with --resolution {RESOLUTION_STEP * step_count}, or split the images"
            " into tiles."
        )
    return Finding(kind="small_objects", message=message, remedy=remedy)


def _find_many_objects(objects: ObjectStatistics) -> Finding | None:
    if objects.max_count is None or objects.max_output_count is None:
        return None
    if objects.max_count <= objects.max_output_count:
        return None
    message = (
        f"A training image has {objects.max_count:,} objects, but the model outputs at most"
        f" {objects.max_output_count:,}."
    )
    return Finding(kind="many_objects", message=message, remedy=_TILING_REMEDY)
