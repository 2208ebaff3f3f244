"""A fixed sample of each built-in space, and the CSV file of its accuracy on Imagenette."""

import csv
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import override

from torch import nn

import optuna_probenas as pn
from benchmarks.accuracy_table import AccuracyTable, Row, Split, read_csv_rows
from optuna_probenas.estimators.scorer import DEFAULT_IMAGE_SIZE

TABLE_PATH = Path(__file__).with_name("imagenette.csv")
SAMPLE_SEED = 2027
# These three are per family. The tuning split and the retrained architectures are the first ones.
ARCHITECTURE_COUNT = 32
TUNING_COUNT = 24
SECOND_SEED_COUNT = 8

RESOLUTIONS = (48, 64, 96)
PATCH_SIZES = (8, 12, 16)
# The value sets are narrowed so that a network trains in minutes on one core. A change to a space
# invalidates its rows.
SPACES: dict[str, pn.Space] = {
    "cnn": pn.CNNSpace(
        resolution=RESOLUTIONS,
        width_multiplier=(0.5, 0.75, 1.0),
        stem_channels=(16, 24),
        channels=(16, 24, 32, 48, 64, 96),
    ),
    "transformer": pn.TransformerSpace(
        resolution=RESOLUTIONS,
        patch_size=PATCH_SIZES,
        embed_dim=(16, 24, 32, 48),
        layers=(4, 6, 8),
        heads=(2, 3),
        qkv_dim=32,
    ),
    "mamba": pn.MambaSpace(
        resolution=RESOLUTIONS, patch_size=PATCH_SIZES, hidden_dim=(32, 48, 64), layers=(4, 6, 8)
    ),
}


@dataclass(frozen=True, kw_only=True)
class FamilyTable(AccuracyTable):
    """The rows of the family `name` that were trained with `seed`."""

    path: Path = TABLE_PATH
    accuracy_column: str = "accuracy"
    image_size: int = DEFAULT_IMAGE_SIZE
    seed: int = 0

    @override
    def read_rows(self, split: Split) -> list[Row]:
        rows: list[Row] = [
            row | {"id": row["index"]}
            for row in read_csv_rows(self.path)
            if row["family"] == self.name and int(row["seed"]) == self.seed
        ]
        rows.sort(key=lambda row: int(row["index"]))
        if split == "tuning":
            return rows[:TUNING_COUNT]
        if split == "test":
            return rows[TUNING_COUNT:]
        return rows

    @override
    def build_backbone(self, row: Row) -> nn.Module:
        return parse_architecture(row).backbone()

    @override
    def get_input_size(self, row: Row) -> int:
        return parse_architecture(row).input_size


FAMILY_TABLES = {family: FamilyTable(name=family) for family in SPACES}


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    """One row of the CSV file, whose columns are these fields.

    Attributes:
        family: A key of `SPACES`.
        index: Index of the architecture in `sample_architectures(family)`.
        seed: Seed of the training.
        accuracy: Test accuracy in percent.
        epochs: Number of training epochs.
        recipe_version: Version of the training recipe.
        cpu_seconds: CPU time of the training and the evaluation.
        params: Number of parameters.
        macs: Number of multiply-accumulate operations.
        architecture: The result of `Architecture.to_json`.
    """

    family: str
    index: int
    seed: int
    accuracy: float
    epochs: int
    recipe_version: int
    cpu_seconds: int
    params: int
    macs: int
    architecture: str


def sample_architectures(family: str) -> list[pn.Architecture]:
    """Draw a family's unique architectures. The sample was fixed before any was scored."""
    architectures = SPACES[family].sample(2 * ARCHITECTURE_COUNT, SAMPLE_SEED)
    return list(dict.fromkeys(architectures))[:ARCHITECTURE_COUNT]


def parse_architecture(row: Row) -> pn.Architecture:
    """Return the architecture of a row."""
    return pn.Architecture.from_json(row["architecture"])


def append_record(path: Path, record: TrainingRecord) -> None:
    """Append a row to a CSV file, after the header if the file is new."""
    row = dataclasses.asdict(record)
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if file.tell() == 0:
            writer.writeheader()
        writer.writerow(row)
