"""The interface of a table of networks whose fully trained accuracy is known."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch import nn

type Row = Mapping[str, str]
"""One network: the cells of its CSV row by column name, and a unique "id"."""

type Split = Literal["tuning", "test", "all"]
"""The score's constants are fitted to the tuning split, and evaluated on the test split."""


@dataclass(frozen=True, kw_only=True)
class AccuracyTable(ABC):
    """A CSV file with one trained network per row.

    Attributes:
        name: Name of the table in the output and in the cache.
        path: The CSV file.
        accuracy_column: The column with the accuracy, in percent.
        image_size: Side of the images that estimators run the networks on, in pixels.
    """

    name: str
    path: Path
    accuracy_column: str
    image_size: int

    @abstractmethod
    def read_rows(self, split: Split) -> list[Row]:
        """Read the networks of `split`, in a fixed order."""

    @abstractmethod
    def build_backbone(self, row: Row) -> nn.Module:
        """Build the network without its classifier head, for inputs of `image_size`."""

    def get_input_size(self, row: Row) -> int:
        """Return the `input_size` to score the network with."""
        return self.image_size

    def get_macs(self, row: Row) -> float:
        """Return the MACs of the network as it was trained."""
        return float(row["macs"])


def read_csv_rows(path: Path) -> list[dict[str, str]]:
    """Read a CSV file with a header."""
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
