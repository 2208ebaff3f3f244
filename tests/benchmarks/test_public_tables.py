import dataclasses
from pathlib import Path

import pytest
import torch

from benchmarks.public.autoformer import AutoFormerBackbone, AutoFormerConfig
from benchmarks.public.macro import canonicalize_encoding
from benchmarks.public.tables import create_public_tables
from optuna_probenas.hardware.counting import count_macs

TABLES = create_public_tables(Path())
PUBLISHED_ROWS = {
    "Macro": {"arch": "00000010", "params": "791594"},
    "NB-201": {
        "arch": "|nor_conv_3x3~0|+|nor_conv_3x3~0|avg_pool_3x3~1|"
        "+|skip_connect~0|nor_conv_3x3~1|skip_connect~2|",
        "params": "802426",
    },
    "PiT": {
        "base_dim": "16",
        "depth": "2 8 4",
        "mlp_ratio": "6",
        "num_heads": "2 4 4",
        "params": "893828",
    },
    "Channel": {"arch": "1111112", "params": "144874"},
}


@pytest.mark.parametrize(
    ("name", "expected_map_count"), [("Macro", 3), ("NB-201", 3), ("PiT", 3), ("Channel", 2)]
)
def test_build_backbone_has_published_parameter_count(name, expected_map_count):
    table = TABLES[name]
    row = PUBLISHED_ROWS[name] | {"id": "0"}
    table.validate_parameter_count(row)
    with pytest.raises(ValueError, match="parameters"):
        table.validate_parameter_count(row | {"params": "1"})
    feature_maps = table.build_backbone(row)(torch.randn(2, 3, 32, 32))
    assert len(feature_maps) == expected_map_count


def test_autoformer_count_macs_matches_traced_count():
    config = AutoFormerConfig(width=24, head_counts=(1, 2), mlp_ratios=(3.5, 4.0))
    backbone = AutoFormerBackbone(config, image_size=224, patch_size=16)
    head_macs = 24 * 100
    assert config.count_macs() == count_macs(backbone, (224, 224)) + head_macs


@pytest.mark.parametrize("encoding", ["00010201", "00001210", "00010210"])
def test_canonicalize_encoding_moves_identities_to_end_of_stage(encoding):
    assert canonicalize_encoding(encoding) == "00010210"


def test_read_rows_excludes_equivalents_of_test_networks_from_tuning_split(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("same_as\n" + "".join(f"{index // 2}\n" for index in range(20)))
    table = dataclasses.replace(TABLES["NB-201"], path=path, test_count=5, tuning_count=20)
    test_ids = {row["same_as"] for row in table.read_rows("test")}
    tuning_ids = {row["same_as"] for row in table.read_rows("tuning")}
    assert tuning_ids
    assert tuning_ids.isdisjoint(test_ids)
