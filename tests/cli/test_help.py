import shutil
import subprocess
import sys

import click
import pytest

import optuna_probenas as pn
from optuna_probenas.cli.main import probenas
from optuna_probenas.hardware.metrics import COST_METRICS
from tests.support.constants import STORED_RUNS_DIRECTORY


def run_with_import_log(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "optuna_probenas", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    return result.stdout, modules


def test_help_imports_no_heavy_library():
    stdout, modules = run_with_import_log("search", "--help")
    assert all(metric.option in stdout for metric in COST_METRICS.values())
    assert "click" in modules
    assert not modules & {"torch", "numpy", "optuna", "pydantic"}


def test_report_does_not_import_pytorch(tmp_path):
    run_path = shutil.copytree(STORED_RUNS_DIRECTORY / "boxes-format-3", tmp_path / "run")
    stdout, modules = run_with_import_log("report", run_path)
    assert "Report:" in stdout
    assert "torch" not in modules


def test_version_prints_package_version(run_cli_in_process):
    assert run_cli_in_process("--version") == (0, f"probenas, version {pn.__version__}\n", "")


@pytest.mark.parametrize("name", probenas.commands)
def test_every_option_has_help_text(name):
    parameters = probenas.commands[name].params
    assert all(option.help for option in parameters if isinstance(option, click.Option))
