"""The tables of five public benchmarks, each with a fixed tuning and test split."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import override

from benchmarks.accuracy_table import AccuracyTable, Row, Split, read_csv_rows
from benchmarks.public import autoformer, pit
from benchmarks.public.channel import ChannelBackbone
from benchmarks.public.layers import Backbone
from benchmarks.public.macro import MacroBackbone
from benchmarks.public.nb201 import NB201Backbone

IMAGE_SIZE = 32
# The stem stride of the Transformers at `IMAGE_SIZE`. They were trained with larger ones.
TRANSFORMER_STEM_STRIDE = 4
SPLIT_SEED = 2027
MACRO_FILE_NAME = "nas_bench_macro.csv"
NB201_FILE_NAME = "nas_bench_201.csv"


@dataclass(frozen=True, kw_only=True)
class PublicTable(AccuracyTable):
    """The table of a public benchmark.

    Attributes:
        backbone_factory: Builds the backbone of a row for inputs of `image_size`.
        trained_backbone_factory: Builds it as it was trained, if that is a different network.
        mac_counter: Counts the MACs of a row, if the table has no "macs" column.
        num_classes: Number of classes that the networks were trained on.
        test_count: Number of networks in the test split.
        tuning_count: Maximum number of networks in the tuning split.
    """

    backbone_factory: Callable[[Row], Backbone]
    trained_backbone_factory: Callable[[Row], Backbone] | None = None
    mac_counter: Callable[[Row], int] | None = None
    image_size: int = IMAGE_SIZE
    num_classes: int = 10
    test_count: int = 100
    tuning_count: int = 60

    @override
    def read_rows(self, split: Split) -> list[Row]:
        rows: list[Row] = [
            row | {"id": str(index)} for index, row in enumerate(read_csv_rows(self.path))
        ]
        # The test split is the start of one seeded permutation, and the tuning split is its end.
        random.Random(SPLIT_SEED).shuffle(rows)
        if split == "all":
            return rows
        test_rows = rows[: self.test_count]
        if split == "test":
            return test_rows
        test_ids = {_get_canonical_id(row) for row in test_rows}
        other_rows = [row for row in reversed(rows) if _get_canonical_id(row) not in test_ids]
        return other_rows[: self.tuning_count]

    @override
    def build_backbone(self, row: Row) -> Backbone:
        return self.backbone_factory(row)

    @override
    def get_macs(self, row: Row) -> float:
        if self.mac_counter is None:
            return super().get_macs(row)
        return self.mac_counter(row)

    def validate_parameter_count(self, row: Row) -> None:
        """Check the rebuilt network against the "params" column, if the table has one.

        Raises:
            ValueError: If the counts differ.
        """
        if "params" not in row:
            return
        factory = self.trained_backbone_factory or self.backbone_factory
        backbone = factory(row)
        backbone_count = sum(parameter.numel() for parameter in backbone.parameters())
        count = backbone_count + (backbone.feature_width + 1) * self.num_classes
        if count != int(row["params"]):
            raise ValueError(
                f"The network of {self.name} row {row['id']} has {count} parameters,"
                f" but the table lists {row['params']}."
            )


def create_public_tables(directory: Path) -> dict[str, PublicTable]:
    """Create the tables whose CSV files are in `directory`, by name. No file is read yet."""
    tables = [
        PublicTable(
            name="Macro",
            path=directory / MACRO_FILE_NAME,
            accuracy_column="mean_acc",
            backbone_factory=lambda row: MacroBackbone(row["arch"]),
        ),
        PublicTable(
            name="NB-201",
            path=directory / NB201_FILE_NAME,
            accuracy_column="cifar10_test",
            backbone_factory=lambda row: NB201Backbone(row["arch"]),
        ),
        PublicTable(
            name="PiT",
            path=directory / "vit_bench_pit.csv",
            accuracy_column="c100_base_acc",
            backbone_factory=_build_pit,
            trained_backbone_factory=_build_trained_pit,
            num_classes=100,
            test_count=60,
            tuning_count=40,
        ),
        PublicTable(
            name="Channel",
            path=directory / "channel_bench_mobilenet.csv",
            accuracy_column="mean_acc",
            backbone_factory=lambda row: ChannelBackbone(row["arch"]),
        ),
        PublicTable(
            name="AutoFormer",
            path=directory / "vit_bench_autoformer.csv",
            accuracy_column="c100_kd_acc",
            backbone_factory=_build_autoformer,
            mac_counter=lambda row: autoformer.AutoFormerConfig.from_row(row).count_macs(),
            num_classes=autoformer.TRAINED_CLASS_COUNT,
            test_count=60,
            tuning_count=40,
        ),
    ]
    return {table.name: table for table in tables}


def _get_canonical_id(row: Row) -> str:
    """Return an ID that equivalent networks share. NAS-Bench-201 has isomorphic cells."""
    return row.get("same_as", row["id"])


def _build_pit(row: Row) -> Backbone:
    config = pit.PiTConfig.from_row(row)
    return pit.PiTBackbone(config, image_size=IMAGE_SIZE, stem_stride=TRANSFORMER_STEM_STRIDE)


def _build_trained_pit(row: Row) -> Backbone:
    config = pit.PiTConfig.from_row(row)
    return pit.PiTBackbone(
        config, image_size=pit.TRAINED_IMAGE_SIZE, stem_stride=pit.TRAINED_STEM_STRIDE
    )


def _build_autoformer(row: Row) -> Backbone:
    config = autoformer.AutoFormerConfig.from_row(row)
    return autoformer.AutoFormerBackbone(
        config, image_size=IMAGE_SIZE, patch_size=TRANSFORMER_STEM_STRIDE
    )
