from pathlib import Path

import pytest
import torch

from benchmarks import transfer
from benchmarks.transfer.baseline import BaselineExperiment
from benchmarks.transfer.baseline_model import BaselineClassifier, export_timm_model
from benchmarks.transfer.results import ResultTable, RunKey, RunResult
from benchmarks.transfer.summary import (
    average_over_seeds,
    compare_with_front,
    compute_baseline_front,
    filter_results,
)
from optuna_probenas.training import teacher


def create_key(method="probenas", setting="2", seed=0):
    return RunKey(dataset="toy", method=method, setting=setting, budget_seconds=9, seed=seed)


def test_compare_with_front_interpolates_at_equal_accuracy_and_at_equal_latency(tmp_path):
    table = ResultTable.read(tmp_path / "results.csv")
    table.add_result(create_key("baseline", "a"), RunResult(latency_ms=1, accuracy=0.8))
    table.add_result(create_key("baseline", "b"), RunResult(latency_ms=2, accuracy=0.7))
    table.add_result(create_key("baseline", "c"), RunResult(latency_ms=4, accuracy=0.9))
    table.add_result(create_key(seed=0), RunResult(latency_ms=2, accuracy=0.84))
    table.add_result(create_key(seed=1), RunResult(latency_ms=2, accuracy=0.96))

    stored_table = ResultTable.read(table.path)
    assert create_key(seed=1) in stored_table.results
    means = average_over_seeds(stored_table)
    (result,) = filter_results(means, dataset="toy", method="probenas")
    comparison = compare_with_front(result, compute_baseline_front(means, "toy"))
    assert comparison.speedup == pytest.approx(2)
    assert comparison.baseline_accuracy_percent == pytest.approx(85)
    assert comparison.error_reduction == pytest.approx(1 / 3)


def test_update_latencies_applies_the_drift_to_models_that_were_not_remeasured(tmp_path):
    table = ResultTable.read(tmp_path / "results.csv")
    for seed, latency_ms in enumerate([0.2, 0.5, None]):
        table.add_result(create_key(seed=seed), RunResult(latency_ms=latency_ms))
    table.update_latencies({create_key(seed=1): 1.0, create_key(seed=2): 3.0})
    stored_results = ResultTable.read(table.path).results.values()
    assert [result.latency_ms for result in stored_results] == [0.4, 1.0, 3.0]


@pytest.mark.parametrize("file_name", ["amd-epyc-avx2.csv", "families.csv"])
def test_result_table_rewrites_committed_results_unchanged(tmp_path, file_name):
    path = Path(transfer.__file__).with_name(file_name)
    copy = ResultTable(path=tmp_path / file_name, results=ResultTable.read(path).results)
    copy.update_latencies({})
    assert copy.path.read_bytes() == path.read_bytes()


def test_baseline_head_classifies_before_first_step(pretrained_name):
    labels = torch.arange(48) % 3
    noise = torch.randn(48, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    images = 0.3 * noise + 2 * torch.eye(3)[labels, :, None, None]
    classifier = BaselineClassifier(pretrained_name, num_classes=3, embedding_dim=1)

    classifier.fit_head(images, labels)

    assert (classifier(images).argmax(1) == labels).float().mean() > 0.9


def test_baseline_experiment_runs_with_distillation(
    labeled_directory, monkeypatch, pretrained_name
):
    monkeypatch.setattr(teacher, "DEFAULT_TEACHER_MODEL", pretrained_name)
    experiment = BaselineExperiment(labeled_directory, setting="v3-half:32", seed=0)
    assert experiment.estimate_step_count(3600) > 60
    result = experiment.run(60, device=torch.device("cpu"), uses_distillation=True)
    assert result.input_shape == "28×36"
    assert result.class_count == 3
    assert export_timm_model(result.model, (28, 36), result.class_count)
