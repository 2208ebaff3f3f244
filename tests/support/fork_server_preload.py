"""The fork server imports this module, which loads what each of its children would load first."""

import gc
import importlib

import pytest
from numba.core.registry import cpu_target

from tests.support.short_benchmarks import shorten_benchmarks

MODULE_NAMES = (
    "optuna_probenas.api.run",
    "optuna_probenas.cli",
    "optuna_probenas.optimization.evaluator",
    "optuna_probenas.pipeline.worker",
    "tests.support.forked_workers",
    "timm",
    "torch.onnx",
)

for module_name in MODULE_NAMES:
    importlib.import_module(module_name)
shorten_benchmarks(pytest.MonkeyPatch())
cpu_target.target_context.refresh()  # Numba does this at the first call of any kernel.
gc.freeze()  # A collection in a child would otherwise copy every page.
