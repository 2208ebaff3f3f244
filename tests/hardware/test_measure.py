import copy
import logging
import math

import onnx
import pytest
import torch
from torch import nn

import optuna_probenas as pn
from optuna_probenas.hardware.measure import export_for_target, measure_costs_in_stages
from optuna_probenas.runtime.timing import BenchmarkConfig, Latency


def test_measure_returns_costs_without_modifying_model():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))
    state_before = copy.deepcopy(model.state_dict())

    result = pn.measure(model, 16, pn.Target(threads=2))

    assert result.params == 27 * 8 + 8 + 16
    assert result.macs == 27 * 8 * 14 * 14
    assert 0 < result.latency_ms <= result.latency_p95_ms
    assert result.latency_runs >= 20
    assert set(result.target) == {"device", "provider", "threads", "precision", "runtime"}
    assert result.target["threads"] == 2
    assert model.training
    torch.testing.assert_close(model.state_dict(), state_before)


def test_measure_supports_backbones_and_newer_operators(cnn_space):
    (architecture,) = cnn_space.sample(1, 0)
    assert pn.measure(architecture.backbone(), 32).latency_ms > 0
    assert pn.measure(nn.Sequential(nn.Linear(8, 4), nn.RMSNorm(4)), 8).macs == 3 * 8 * 8 * 4


def test_measure_rejects_data_dependent_branch():
    class Branching(nn.Module):
        def forward(self, x):
            return x + 1 if x.abs().sum() == 0 else x * 2

    with pytest.raises(pn.UnsupportedNetworkError, match="differs from PyTorch"):
        pn.measure(Branching(), 8)


def test_int8_target_quantizes_every_family_without_configuring_logging(small_space, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    (architecture,) = small_space.sample(1, 0)
    model = architecture.build(seed=0)
    target = pn.Target(precision="int8")

    exported = export_for_target(model, architecture.input_shape, target)

    initializers = onnx.load_from_string(exported.model_bytes).graph.initializer

    def count_elements(data_type):
        return sum(
            math.prod(tensor.dims) for tensor in initializers if tensor.data_type == data_type
        )

    assert count_elements(onnx.TensorProto.INT8) > count_elements(onnx.TensorProto.FLOAT)
    assert pn.measure(model, architecture.input_shape, target).target["precision"] == "int8"
    assert logging.root.handlers == []


@pytest.mark.parametrize(
    ("known", "expected_stages"),
    [
        ((), ["counting", "export", "timing"]),
        (("params", "macs"), ["export", "timing"]),
        (("params", "macs", "latency_ms", "latency_p95_ms"), ["export"]),
        (("params", "size_bytes", "latency_ms", "latency_p95_ms"), ["counting"]),
        (("macs", "size_bytes", "latency_ms", "latency_p95_ms"), []),
    ],
)
def test_measure_costs_in_stages_skips_known_metrics(known, expected_stages):
    stage_seconds = {}
    stages = measure_costs_in_stages(
        nn.Conv2d(3, 8, 3),
        (8, 8),
        target=pn.Target(),
        config=BenchmarkConfig(),
        stage_seconds=stage_seconds,
        known=known,
        benchmark=lambda model_bytes, config: Latency(1.0, 2.0, 20),
    )

    measured = {name for costs in stages for name in costs}

    assert list(stage_seconds) == expected_stages
    assert measured.isdisjoint(known)
    assert {*measured, *known} >= {"params", "macs", "size_bytes", "latency_ms", "latency_p95_ms"}
