"""The choice of the deployed data type, and the benchmark behind it."""

import dataclasses
import itertools
from types import SimpleNamespace

import optuna
import pytest

import optuna_probenas as pn
from optuna_probenas.exceptions import DeviceError
from optuna_probenas.hardware.local import LocalBackend
from optuna_probenas.pipeline.precision import (
    DeploymentRequirements,
    PrecisionCandidate,
    choose_precision,
)
from optuna_probenas.runtime.timing import Latency
from optuna_probenas.storage.finalists import read_finalist_metadata
from tests.support.toy_spaces import ToySpace

REQUIREMENTS = DeploymentRequirements(
    limits={}, minimizes_size=False, search_precision="fp32", is_on_device=True
)


def make_candidate(precision, *, model_bytes, latency_ms, correct_count):
    return PrecisionCandidate(
        precision=precision,
        model_bytes=model_bytes,
        latency=Latency(latency_ms, latency_ms, 20),
        validation_metrics=SimpleNamespace(selection_metric=correct_count / 100, image_count=100),
    )


def patch_latencies(monkeypatch, latencies_ms, drift=1):
    """Make successive benchmarks return `latencies_ms`, and then repeat the last one."""
    remaining_ms = itertools.chain(latencies_ms, itertools.repeat(latencies_ms[-1]))

    def benchmark(*_):
        latency_ms = next(remaining_ms)
        return Latency(latency_ms, latency_ms, 20, drift)

    monkeypatch.setattr(LocalBackend, "benchmark_session", benchmark)


@pytest.mark.parametrize(
    ("int8_ms", "int8_correct_count", "changes", "expected", "reason"),
    [
        (1, 89, {}, "int8", "is faster"),
        (3, 90, {}, "fp32", "is slower"),
        (2, 90, {}, "fp32", "not clearly faster"),
        (1, 88, {}, "fp32", "loses 2.0 points"),
        (1, 92, {}, "int8", "gains 2.0 points"),
        (1, 80, {"limits": {"latency_ms": 1.5}}, "int8", "Only int8 satisfies"),
        (3, 90, {"limits": {"size_bytes": 2}}, "int8", "Only int8 satisfies"),
        (1, 90, {"limits": {"latency_p95_ms": 0.5}}, "int8", "Neither"),
        (3, 90, {"minimizes_size": True}, "int8", "File size"),
        (1, 90, {"is_on_device": False}, "fp32", "on another device"),
        (1, 90, {"is_on_device": False, "limits": {"latency_ms": 1.5}}, "fp32", "search's target"),
    ],
)
def test_choose_precision_selects_better_data_type(
    int8_ms, int8_correct_count, changes, expected, reason
):
    fp32 = make_candidate("fp32", model_bytes=b"four", latency_ms=2, correct_count=90)
    int8 = make_candidate(
        "int8", model_bytes=b"1", latency_ms=int8_ms, correct_count=int8_correct_count
    )
    choice = choose_precision(fp32, int8, dataclasses.replace(REQUIREMENTS, **changes))
    assert choice.candidate.precision == expected
    assert reason in choice.reason


@pytest.mark.parametrize(
    ("trained_ms", "drift", "expected_ms"),
    [
        pytest.param([0.97], 1, 0.97, id="feasible"),
        pytest.param([1.03], 1, 0.99, id="within noise"),
        pytest.param([1.3], 1.4, 0.99, id="busy device"),
        pytest.param([1.3] * 10 + [0.98], 1, 0.98, id="feasible in second attempt"),
        pytest.param([1.3], 1, 1.3, id="infeasible in all attempts"),
    ],
)
@pytest.mark.all_timing_rounds
def test_train_does_not_report_noise_as_violation(
    labeled_directory, tmp_path, monkeypatch, trained_ms, drift, expected_ms
):
    patch_latencies(monkeypatch, [0.99])
    objective = pn.Objective(
        ToySpace(width=16),
        labeled_directory,
        estimator="params",
        teacher=None,
        limits={"latency_ms": 1},
    )
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)
    pn.export_front(study, tmp_path / "front")
    patch_latencies(monkeypatch, trained_ms, drift)

    pn.train(study, labeled_directory, tmp_path / "models", epochs=1, precision="fp32")

    (metadata,) = read_finalist_metadata(tmp_path / "models")
    assert metadata.latency_ms == expected_ms
    assert bool(metadata.violated_constraints) == (expected_ms > 1)


def test_train_deploys_precision_of_target(toy_study, labeled_directory, tmp_path):
    target = pn.Target(precision="int8")
    pn.train(toy_study, labeled_directory, tmp_path, epochs=1, target=target)
    assert read_finalist_metadata(tmp_path)[0].precision_label == "int8"
    with pytest.raises(pn.ProbeNASError, match="but the target's is 'int8'"):
        pn.train(toy_study, labeled_directory, tmp_path, epochs=1, target=target, precision="fp32")


def test_train_deploys_fp32_if_device_rejects_int8(
    toy_study, labeled_directory, tmp_path, monkeypatch
):
    benchmark = LocalBackend.benchmark

    def benchmark_fp32_only(backend, model_bytes, config):
        if b"QuantizeLinear" in model_bytes:
            raise DeviceError("The device cannot run the model.")
        return benchmark(backend, model_bytes, config)

    monkeypatch.setattr(LocalBackend, "benchmark", benchmark_fp32_only)
    pn.train(toy_study, labeled_directory, tmp_path, epochs=1)
    (metadata,) = read_finalist_metadata(tmp_path)
    assert metadata.precision_reason == "The target device runs the model only in fp32."
