"""The content of a bundle's `model.json`."""

from typing import Annotated, ClassVar, override

from pydantic import Field

from optuna_probenas.runtime.constants import BUNDLE_FORMAT
from optuna_probenas.schemas.architecture import ArchitectureRecord
from optuna_probenas.schemas.base import FileRecord, JsonObject, Record
from optuna_probenas.schemas.costs import CostRecord
from optuna_probenas.schemas.migrations import migrate_model_metadata
from optuna_probenas.schemas.precision import WeightsOnlyFlag, format_precision
from optuna_probenas.schemas.selection import RungOutcome
from optuna_probenas.schemas.target import TargetRecord


class PreprocessingRecord(Record):
    """How an image becomes the model's input.

    Attributes:
        steps: The steps as text.
        resize_mode: "stretch", or "centre" for a center crop.
        intensity_range: The values of an image of over 8 bits that map to 0 and 256.
        mean: Subtracted from a float input after scaling it to [0, 1].
        std: Divisor of a float input after subtracting `mean`.
        layout: "NCHW" or "NHWC".
        channels: 3 for RGB, or 1 for grayscale.
        dtype: "float32" or "uint8".
        input_name: Name of the graph's input.
    """

    steps: str
    resize_mode: Annotated[str, Field(alias="fit")]
    intensity_range: Annotated[tuple[float, float], Field(alias="levels")]
    mean: float
    std: float
    layout: str
    channels: int = 3
    dtype: Annotated[str, Field(alias="type")] = "float32"
    input_name: Annotated[str, Field(alias="input")]


class DeviceCheck(Record):
    """A comparison of predictions on the target device with those on the training machine.

    Attributes:
        image_count: Number of images that were run on both.
        changed_count: Number of those whose predictions differ.
    """

    image_count: Annotated[int, Field(alias="photos")]
    changed_count: Annotated[int, Field(alias="changed")]


class PretrainedModelRecord(Record):
    """A base model or a teacher, with its license if it states one and the hash of its weights."""

    name: str
    license: Annotated[str | None, Field(alias="licence")]
    sha256: str


class PrecisionRecord(CostRecord):
    """The results of a model in one data type. The task's test metrics are extra keys.

    Attributes:
        validation_metric: The task's selection metric on the validation set, from 0 to 1.
        is_weights_only: Whether the file stores INT8 weights but computes in FP32.
    """

    validation_metric: Annotated[float, Field(alias="choice_accuracy")]
    is_weights_only: WeightsOnlyFlag = False


class ObjectStatistics(Record):
    """The objects of the training set, relative to the input and the output of a dense model.

    Attributes:
        stride: Distance between two locations of the output map, in input pixels.
        median_sizes: Median object size of each class that was measured, in input pixels.
        max_count: Highest number of objects in one image. Null if the task does not count them.
        max_output_count: Highest number of objects that the model can output for one image.
    """

    stride: int
    median_sizes: dict[str, float]
    max_count: int | None = None
    max_output_count: int | None = None


class TrainingRecord(Record):
    """How a model was trained. The other hyperparameters of the recipe are extra keys.

    Attributes:
        key: Hash of everything that determines the trained weights.
        time_limit: Time budget of the whole run in seconds, or None if it had none.
        epochs: Number of epochs in the recipe.
        epochs_done: Number of completed epochs, which may be fractional. Absent in format 1.
        best_epoch: The epoch whose weights were kept, counted from 1.
    """

    key: str
    time_limit: float | None = None
    epochs: int
    epochs_done: float | None = None
    best_epoch: Annotated[int, Field(alias="chosen_epoch")]


class SplitSummary(Record):
    """The sizes of the dataset's splits, and what limits the validity of the test metrics.

    Attributes:
        test_source: The directory of the test set, or a description of how it was drawn.
        test_cluster_count: Number of near-duplicate clusters in the test set. Absent in format 1.
        leaked_test_count: Number of test images with a near-duplicate in the training set.
        leaked_validation_count: The same for the validation set. Absent if it is 0.
        shared_sequence_test_count: Number of other test images whose video or source image also
            has blocks in the training set. Absent if it is 0.
        untested_labels: Classes without a test image.
        single_cluster_labels: Classes whose images are nearly all in one cluster.
    """

    training_count: Annotated[int, Field(alias="training")]
    validation_count: Annotated[int, Field(alias="choice")]
    test_count: Annotated[int, Field(alias="held_out")]
    unlabeled_count: Annotated[int, Field(alias="unlabelled")] = 0
    test_source: Annotated[str, Field(alias="held_out_from")]
    test_cluster_count: Annotated[int | None, Field(alias="held_out_groups")] = None
    leaked_test_count: Annotated[int, Field(alias="held_out_with_near_copy")] = 0
    leaked_validation_count: Annotated[int, Field(alias="choice_with_near_copy")] = 0
    shared_sequence_test_count: Annotated[int, Field(alias="held_out_with_shared_sequence")] = 0
    untested_labels: Annotated[list[str], Field(alias="untested")] = Field(default_factory=list)
    single_cluster_labels: Annotated[list[str], Field(alias="one_scene")] = Field(
        default_factory=list
    )

    @property
    def epoch_size(self) -> int:
        """The number of samples in one epoch."""
        return self.training_count + self.unlabeled_count


class ModelMetadata(CostRecord, FileRecord):
    """The description of a trained model. The task's settings and test metrics are extra keys.

    The cost metrics are those of the deployed file.

    Attributes:
        score: The estimator's score in the search, or None if the trial had none.
        task: Name of the task.
        input_size: Side of a square with the area of the input, in pixels.
        labels: Class names, in output order.
        input_shape: Height and width of the input.
        validation_metric: The task's selection metric on the validation set, from 0 to 1.
        validation_loss: Loss on the validation set. Absent in bundles of early releases.
        precision: Data type of the deployed file.
        is_weights_only: Whether that file stores INT8 weights but computes in FP32.
        is_precision_requested: Whether the user required that data type. Absent if not.
        precision_reason: Why that data type was selected.
        latency_drift: Slowdown of the device that the latencies were divided by.
        target: Where the latencies were measured.
        timed_on_device: Whether that is the search's target device.
        device_check: Present if the model was run on a remote device.
        limits: The constraints that applied. Absent in bundles of early releases.
        violated_constraints: Names of the metrics that are beyond their limits.
        precisions: Results of each data type that the device could run.
        opset: ONNX operator set version.
        beats_chance: Whether the model is significantly better than a constant prediction.
        crop_teacher: The second teacher, if it was also trained on crops.
        started_from: The `key` of the bundle whose weights initialized the training.
        rung_result: The model's last result in successive halving.
        objects: Present for a dense task, except in bundles of early releases.
        key: Hash of everything that determines the deployed file.
    """

    FORMAT: ClassVar[int] = BUNDLE_FORMAT

    trial_number: Annotated[int, Field(alias="trial")]
    score: float | None
    trained: bool
    task: str
    input_size: int
    labels: list[str]
    input_shape: tuple[int, int]
    preprocessing: PreprocessingRecord
    validation_metric: Annotated[float, Field(alias="choice_accuracy")]
    validation_loss: Annotated[float | None, Field(alias="choice_loss")] = None
    precision: str
    is_weights_only: WeightsOnlyFlag = False
    is_precision_requested: Annotated[bool, Field(alias="precision_requested")] = False
    precision_reason: str
    latency_drift: float | None = None
    target: TargetRecord
    timed_on_device: bool
    device_check: DeviceCheck | None = None
    limits: dict[str, float] | None = None
    violated_constraints: Annotated[list[str], Field(alias="broken_limits")]
    precisions: dict[str, PrecisionRecord]
    opset: int
    beats_chance: Annotated[bool, Field(alias="beats_guessing")] = True
    base_model: Annotated[PretrainedModelRecord | None, Field(alias="donor")] = None
    teacher: PretrainedModelRecord | None = None
    crop_teacher: PretrainedModelRecord | None = None
    started_from: str | None = None
    rung_result: Annotated[RungOutcome | None, Field(alias="race")] = None
    splits: Annotated[SplitSummary, Field(alias="photos")]
    architecture: ArchitectureRecord
    training: TrainingRecord
    objects: ObjectStatistics | None = None
    key: str

    @property
    def precision_label(self) -> str:
        """The data type for display."""
        return format_precision(self.precision, is_weights_only=self.is_weights_only)

    @classmethod
    @override
    def migrate(cls, stored: JsonObject, format_version: int) -> JsonObject:
        return migrate_model_metadata(stored, format_version)
