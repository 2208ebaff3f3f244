from unittest import mock

import numpy as np
import pytest
from torch import nn

import optuna_probenas as pn
from benchmarks.public.tables import PublicTable
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.metrics import GroundTruth

GROUND_TRUTH = GroundTruth(
    accuracy=np.array([1.0, 2.0, 3.0, 4.0]), macs=np.array([100.0, 110.0, 200.0, 210.0])
)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "toy.csv"
    path.write_text("width\n" + "".join(f"{width}\n" for width in range(1, 21)))
    return PublicTable(
        name="toy",
        path=path,
        accuracy_column="width",
        backbone_factory=mock.Mock(side_effect=lambda row: nn.Conv2d(3, int(row["width"]), 1)),
        test_count=5,
    )


def test_metrics_of_perfect_ranking():
    scores = [1, 2, 3, 4]
    assert GROUND_TRUTH.compute_tau(scores) == 1
    assert GROUND_TRUTH.compute_regret(scores) == 0


def test_metrics_of_ranking_that_swaps_equal_cost_pairs():
    scores = [2, 1, 4, 3]
    assert GROUND_TRUTH.compute_tau(scores) == pytest.approx(1 / 3)
    assert GROUND_TRUTH.compute_equal_cost_tau(scores) == -1
    assert GROUND_TRUTH.compute_top_half_tau(scores) == pytest.approx(-1)
    assert GROUND_TRUTH.compute_regret(scores) == pytest.approx(4 / 9)


def test_collect_scores_builds_each_network_once(table, image_directory, tmp_path):
    expected = [4 * int(row["width"]) for row in table.read_rows("test")]
    collector = ScoreCollector(image_directory, tmp_path / "cache")
    restarted_collector = ScoreCollector(image_directory, tmp_path / "cache")
    for current_collector in (collector, collector, restarted_collector):
        assert current_collector.collect_scores(table, "test", "params").tolist() == expected
        assert table.backbone_factory.call_count == 5


def test_collect_scores_raises_for_unsupported_networks(table, image_directory, tmp_path):
    collector = ScoreCollector(image_directory, tmp_path / "cache")
    with pytest.raises(pn.UnsupportedNetworkError):
        collector.collect_scores(table, "test", "dss")
