"""PyTorch compatibility: `torch.export`, the C++ standard and a missing TorchScript tracer."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import optuna_probenas as pn
from tests.support.constants import TESTS_DIRECTORY


@pytest.mark.parametrize("run_name", ["classes-format-3", "boxes-format-3", "masks-format-3"])
def test_torch_export_captures_loaded_bundle(run_name):
    model = pn.load(TESTS_DIRECTORY / "stored" / run_name / "models" / "trial-0")
    images = torch.randn(1, 3, *model.input_shape)
    program = torch.export.export(model, (images,))
    torch.testing.assert_close(program.module()(images), model(images))


def test_mamba_instructions_use_the_cpp_standard_that_pytorch_requires():
    header = Path(torch.__file__).with_name("include") / "torch/csrc/api/include/torch/all.h"
    required_standard = re.search(r"#error C\+\+(\d+)", header.read_text())[1]
    manual = (TESTS_DIRECTORY.parent / "docs" / "spaces.md").read_text()
    assert f"/-std=c++{required_standard}/" in manual


def test_modules_import_without_tracer():
    code = """
import torch
del torch.jit._get_trace_graph
import optuna_probenas.cli.main, optuna_probenas as pn
[getattr(pn, name) for name in pn.__all__]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.usefixtures("missing_tracer")
def test_measure_works_without_tracer():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU())
    measurement = pn.measure(model, 16, pn.Target(precision="int8"))
    assert measurement.macs == 27 * 8 * 14 * 14
    assert measurement.latency_ms > 0
