"""The rows of the table, and its CSV files."""

import csv
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from optuna_probenas.models.pretrained.architecture import PrunedArchitecture
from optuna_probenas.models.pretrained.pruning import PruningConfig
from optuna_probenas.models.pretrained.space import PretrainedSpace
from optuna_probenas.utils.file_locks import acquire_lock

TABLE_DIRECTORY = Path(__file__).parent
# The length of a training in the main part of the table.
SAMPLE_COUNT = 10_000
# The validation set's share of the images that are not trained on.
VALIDATION_FRACTION = 0.27


class Row(BaseModel, frozen=True):
    """A row of the CSV file `file_name`, whose columns are the fields."""

    file_name: ClassVar[str]

    @classmethod
    def read_all(cls, directory: Path) -> list[Self]:
        """Read the rows of the file in `directory`. A missing file has none."""
        path = directory / cls.file_name
        if not path.exists():
            return []
        with path.open(newline="") as file:
            return [cls.model_validate(cells) for cells in csv.DictReader(file)]

    @classmethod
    def append_all(cls, directory: Path, rows: Iterable[Self]) -> None:
        """Append `rows` to the file in `directory`. Other processes may do so at the same time."""
        path = directory / cls.file_name
        lock_path = Path(tempfile.gettempdir(), f"probenas-{cls.file_name}.lock")
        with acquire_lock(lock_path), path.open("a", newline="") as file:
            writer = csv.DictWriter(file, list(cls.model_fields), lineterminator="\n")
            if file.tell() == 0:
                writer.writeheader()
            writer.writerows(row.model_dump() for row in rows)


class Network(Row, frozen=True):
    """A subnetwork, by the hyperparameters of `PretrainedSpace`.

    Attributes:
        network: The ID that the other files refer to.
        origin: "uniform" for a uniform draw, "knapsack" for widths from randomly perturbed
            sensitivities, or "prior" for the result of `draw_promising_networks`.
        widths: The `width` of each block, separated by spaces.
        latency_ms: The median latency for a square input and ten classes, on one thread.
    """

    file_name = "networks.csv"

    network: int
    origin: str
    donor: str
    resolution: int
    depth: float
    gates: str
    relu: bool
    kernel_size: int
    widths: str
    latency_ms: float

    def create_architecture(self, space: PretrainedSpace) -> PrunedArchitecture:
        """Return the architecture for a square input."""
        values = self.model_dump() | {
            "width": tuple(map(float, self.widths.split())),
            "repeats": PruningConfig.residual_fractions,
        }
        architecture = space.architecture(values)
        assert isinstance(architecture, PrunedArchitecture)
        return architecture


class Training(Row, frozen=True):
    """The result of training a network once. Accuracies are balanced, and in percent.

    Attributes:
        sample_count: The length of the schedule, before it is rounded to whole epochs.
        validation_loss: The cross-entropy after the head is calibrated on the validation set.
        test_loss: The same on the test set.
    """

    file_name = "trainings.csv"

    network: int
    dataset: str
    seed: int
    sample_count: int
    validation_accuracy: float
    validation_loss: float
    test_accuracy: float
    test_loss: float

    @property
    def accuracy(self) -> float:
        """The accuracy on both sets together."""
        difference = self.validation_accuracy - self.test_accuracy
        return self.test_accuracy + VALIDATION_FRACTION * difference

    @property
    def loss(self) -> float:
        """The loss on both sets together."""
        return self.test_loss + VALIDATION_FRACTION * (self.validation_loss - self.test_loss)


class Probe(Row, frozen=True):
    """The signals of the linear probes for a network on a dataset."""

    file_name = "probes.csv"

    network: int
    dataset: str
    labels: float
    teacher: float
