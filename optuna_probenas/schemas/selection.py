"""Records of how finalists were selected and ranked."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from optuna_probenas.schemas.base import FileRecord, Record


class RungResult(Record):
    """The result of a short training in one rung of successive halving.

    Attributes:
        selection_metric: The task's selection metric, from 0 to 1.
        loss: Loss on the same images.
        image_count: Number of validation and holdout images that were evaluated.
        epochs_done: Number of completed epochs, which may be fractional.
    """

    selection_metric: Annotated[float, Field(alias="accuracy")]
    loss: float
    image_count: Annotated[int, Field(alias="photos")]
    epochs_done: float


class RungFailure(Record):
    """A short training that failed, with the reason."""

    failure: str


type RungOutcome = RungResult | RungFailure
# The key is a trial number, followed by " alone" for a training without distillation.
type RungResults = dict[str, RungOutcome]


class SuccessiveHalvingRecord(Record):
    """The finished trainings of successive halving.

    Attributes:
        key: Hash of the settings that the results are valid for.
        rungs: Results of each rung.
    """

    key: str
    rungs: Annotated[list[RungResults], Field(alias="rounds")]


class RecipeChoice(Record):
    """How the recipe of a fine-tuned classifier differs from the default.

    Attributes:
        learning_rate_factor: Multiplies the learning rate.
        distillation_factor: Multiplies the weight of the distillation loss.
        rotates: Whether the samples are rotated by multiples of 90°.
    """

    learning_rate_factor: float = 1.0
    distillation_factor: float = 1.0
    rotates: bool = False


class RecipeRungRecord(Record):
    """The rung of successive halving that compared recipes.

    Attributes:
        key: Hash of the settings that the choice is valid for.
        trial_number: The trial that all its jobs trained.
        outcomes: The outcome of each job, by "default" or the field of `choice` that it changed.
        choice: The selected recipe.
    """

    key: str
    trial_number: Annotated[int, Field(alias="trial")]
    outcomes: RungResults
    choice: RecipeChoice


class FinalistSelection(Record):
    """The finalists that `run` selected, so that a second call does not search again.

    Attributes:
        key: Hash of the settings that the selection is valid for.
        trial_numbers: The finalists, best first.
        export_seconds: Estimated time to export, test and benchmark all finalists.
        top_trial_seconds: Estimated time to train the first finalist fully on one core.
        uses_distillation: Whether the finalists train with a teacher.
        uses_crops: Whether they may train on crops, which a second teacher has embedded.
        rung_results: Results of the last rung of successive halving.
        halving_inputs: The number of finalists and the number of complete trials that successive
            halving started from, or False with another selection rule.
        is_trained: Whether `run` has finished training these finalists and the front.
    """

    key: str
    trial_numbers: Annotated[list[int], Field(alias="trials")]
    export_seconds: Annotated[float, Field(alias="shipping_seconds")]
    top_trial_seconds: Annotated[float, Field(alias="first_needs")] = 0.0
    uses_distillation: Annotated[bool, Field(alias="taught")] = True
    uses_crops: Annotated[bool, Field(alias="crops")] = False
    rung_results: Annotated[RungResults, Field(alias="heats")] = Field(default_factory=dict)
    halving_inputs: Annotated[tuple[int, int] | Literal[False], Field(alias="raced")] = False
    is_trained: Annotated[bool, Field(alias="trained")] = False


class FinalistIndex(FileRecord):
    """The content of `finalists.json`.

    Attributes:
        trial_numbers: The trials of the last training, the recommended one first.
        previous_model_comparison: Text that compares the recommended model with the previous one.
    """

    FORMAT: ClassVar[int] = 1

    trial_numbers: Annotated[list[int], Field(alias="trials")]
    previous_model_comparison: Annotated[str | None, Field(alias="beside_earlier")] = None
