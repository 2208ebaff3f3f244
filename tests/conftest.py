"""Settings and fixtures for the whole test suite."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import huggingface_hub.constants
import optuna
import pytest
import torch
from hypothesis import settings
from PIL import Image

from optuna_probenas import cli
from optuna_probenas.models.pretrained.model import MAX_HUB_TIMEOUT_SECONDS
from optuna_probenas.storage.finalists import find_recommended_bundle
from tests.support.constants import CLASS_NAMES, SMALL_SPACES, TESTS_DIRECTORY
from tests.support.images import make_search_subset
from tests.support.noise_images import write_color_noise_images
from tests.support.short_benchmarks import shorten_benchmarks
from tests.support.toy_spaces import BLOCKING_FILE_VARIABLE

pytest_plugins = ["tests.support.forked_workers", "tests.support.servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
optuna.logging.set_verbosity(optuna.logging.ERROR)
# Two test processes share the cores, so each uses one thread, and its searches use one worker.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# A shell's background job ignores SIGINT, and the searches that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class CompletedRun(NamedTuple):
    """A run directory, and the arguments and result of the command that last wrote to it."""

    path: Path
    arguments: tuple
    result: subprocess.CompletedProcess


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_machine_lock(tmp_path_factory):
    """Give each test process its own lock files, so that it never waits for another's benchmark."""
    directory = str(tmp_path_factory.mktemp("t"))  # The path of a Unix socket must be short.
    tempfile.tempdir = directory
    os.environ["TMPDIR"] = directory


@pytest.fixture(autouse=True)
def short_benchmarks(request, monkeypatch):
    """Shorten the benchmarks. Those of `run_cli` and of a device still have their full length."""
    if not request.node.get_closest_marker("all_timing_rounds"):
        shorten_benchmarks(monkeypatch)


@pytest.fixture(params=SMALL_SPACES)
def small_space(request):
    return SMALL_SPACES[request.param]()


@pytest.fixture
def cnn_space():
    return SMALL_SPACES["cnn"]()


@pytest.fixture
def missing_tracer(monkeypatch):
    """Simulate a PyTorch without the TorchScript tracer."""
    from torch._dynamo.eval_frame import TorchPatcher

    TorchPatcher.patch()  # This PyTorch wraps the tracer once, which one without it would not.
    monkeypatch.delattr(torch.jit, "_get_trace_graph")


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Ten classes, each with four crops of one built-in sample image."""
    root = tmp_path_factory.mktemp("images")
    for class_id, pixels in enumerate(make_search_subset(None, side=128).pixels[:10]):
        class_directory = root / f"class {class_id}"
        class_directory.mkdir()
        image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
        for index, (left, top) in enumerate([(0, 0), (32, 0), (0, 32), (32, 32)]):
            image.crop((left, top, left + 96, top + 96)).save(class_directory / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def labeled_directory(tmp_path_factory):
    """Thirty noise images for each of `CLASS_NAMES`."""
    return write_color_noise_images(tmp_path_factory.mktemp("labeled"), count=30, seed=0)


@pytest.fixture(scope="session")
def new_image_directory(tmp_path_factory):
    """Ten other images per class. Two of the second class are mislabeled as the first."""
    root = write_color_noise_images(tmp_path_factory.mktemp("new"), count=10, seed=1)
    for name in ("8.png", "9.png"):
        (root / CLASS_NAMES[1] / name).rename(root / CLASS_NAMES[0] / f"misfiled {name}")
    return root


@pytest.fixture(scope="session")
def run_cli():
    """Run the command line in a new interpreter. `run_forked_cli` starts much faster."""

    def run(*arguments, wait=True, **options):
        command = [sys.executable, "-m", "optuna_probenas", *map(str, arguments)]
        options |= {"cwd": TESTS_DIRECTORY.parent, "text": True}
        if wait:
            return subprocess.run(command, capture_output=True, timeout=240, **options)
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)

    return run


@pytest.fixture
def run_cli_in_process(monkeypatch, capsys):
    """Run the command line without loading PyTorch again. It returns status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["probenas", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr("optuna_probenas.utils.process.tune_process_for_training", lambda: None)
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        stdout, stderr = capsys.readouterr()
        return exit_info.value.code or 0, stdout, stderr

    return run


@pytest.fixture(scope="session")
def finished_run(run_forked_cli, image_directory, tmp_path_factory):
    """A search with feasible and infeasible trials, in a directory whose name needs escaping."""
    path = tmp_path_factory.mktemp("runs") / "größe 100% ?<b>"
    arguments = (
        "search",
        *("--space", "tests.support.toy_spaces:create_small_cnn_space"),
        *("--trials", 14),
        *("--sampler", "random"),
        *("--data", image_directory),
        *("--max-macs", "1.5M"),
        *("--workers", 2),
        *("--teacher", "none"),
        *("--out", path),
    )
    result = run_forked_cli(*arguments)
    assert result.returncode == 0, result.stderr
    return CompletedRun(path, arguments, result)


@pytest.fixture(scope="session")
def trained_run(run_forked_cli, finished_run, labeled_directory, tmp_path_factory):
    """A copy of `finished_run` with two trained models. `arguments` has the options of `train`."""
    path = shutil.copytree(finished_run.path, tmp_path_factory.mktemp("runs") / "trained")
    arguments = ("--data", labeled_directory, "--top", 2, "--select", "top", "--epochs", 20)
    result = run_forked_cli("train", path, *arguments)
    assert result.returncode == 0, result.stderr
    return CompletedRun(path, arguments, result)


@pytest.fixture
def bundle(trained_run):
    """The recommended bundle of `trained_run`."""
    return find_recommended_bundle(trained_run.path / "models")


@pytest.fixture(scope="session")
def device_python():
    """A Python with only the oldest supported NumPy, Pillow and ONNX Runtime. See the Makefile."""
    return os.path.join(sys.prefix, "device", "bin", "python")


@pytest.fixture(scope="session")
def pretrained_name():
    """The smallest real pretrained model. An unreachable hub skips the test, except in CI."""
    name = "mobilenetv3_small_050.lamb_in1k"
    hub = huggingface_hub.constants
    # The package applies the same cap, but tests also call timm directly.
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    try:
        huggingface_hub.hf_hub_download(f"timm/{name}", "model.safetensors")
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs the model hub: {error}")
    return name


@pytest.fixture
def blocking_file(tmp_path, monkeypatch):
    """The path of a file that blocks the construction of toy architectures while it exists."""
    path = tmp_path / "blocking-file"
    monkeypatch.setenv(BLOCKING_FILE_VARIABLE, str(path))
    return path
