"""Duration of the commands and public functions other than a search, at two input sizes."""

import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import optuna_probenas as pn
from benchmarks.output import print_table
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import (
    CLI_COMMAND,
    measure_command_seconds,
    measure_seconds,
    measure_train_command_seconds,
)
from benchmarks.speed.synthetic import create_synthetic_run, write_noise_images
from optuna_probenas.storage.run_directory import RunDirectory

TRIAL_COUNT = 200
IMAGE_COUNT = 100
MODEL_COUNT = 2
IMAGE_SIZE = (640, 480)
LARGE_INPUT_MULTIPLIER = 10


def benchmark_operations(config: SpeedConfig) -> None:
    """Measure each operation on a small input, and on one that is ten times as large."""
    small_input_seconds = _measure_operations(multiplier=1, seed=config.seed)
    large_input_seconds = _measure_operations(multiplier=LARGE_INPUT_MULTIPLIER, seed=config.seed)
    rows = [
        [name, f"{seconds:.2f}", f"{large_input_seconds[name]:.2f}"]
        for name, seconds in small_input_seconds.items()
    ]
    header = ["Operation, input size", "1x input", f"{LARGE_INPUT_MULTIPLIER}x input"]
    print_table("Seconds of other operations", header, rows)


def _measure_operations(*, multiplier: int, seed: int) -> dict[str, float]:
    """Return the seconds of each operation, with all input sizes multiplied by `multiplier`."""
    with tempfile.TemporaryDirectory() as directory:
        run_directory = create_synthetic_run(
            Path(directory, "run"), n_trials=multiplier * TRIAL_COUNT, seed=seed
        )
        return {
            **_measure_study_operations(run_directory, Path(directory)),
            **_measure_bundle_operations(run_directory, Path(directory), multiplier=multiplier),
            **_measure_model_operations(multiplier=multiplier, seed=seed),
        }


def _measure_study_operations(run_directory: RunDirectory, directory: Path) -> dict[str, float]:
    study = run_directory.load_study()
    seconds = {}
    for name in ("report", "export", "measure"):
        seconds[f"probenas {name}"] = measure_command_seconds(
            *CLI_COMMAND, name, run_directory.path
        )
    seconds["probenas dashboard"] = measure_seconds(lambda: _query_new_dashboard(run_directory))
    seconds["pn.export_front"] = measure_seconds(
        lambda: pn.export_front(study, directory / "front")
    )
    return {f"`{name}`, {TRIAL_COUNT} trials": value for name, value in seconds.items()}


def _measure_bundle_operations(
    run_directory: RunDirectory, directory: Path, *, multiplier: int
) -> dict[str, float]:
    study = run_directory.load_study()
    data = directory / "images"
    image_paths = write_noise_images(
        data, image_count=multiplier * IMAGE_COUNT, image_size=IMAGE_SIZE
    )
    cli_options = [f"--data={data}", "--top=1", "--select=small", "--epochs=1", "--teacher=none"]
    seconds = {}
    seconds[f"`probenas train`, 1 epoch, {IMAGE_COUNT} images"] = measure_train_command_seconds(
        run_directory.path, cli_options
    )
    seconds[f"`pn.train`, 1 epoch, {IMAGE_COUNT} images"] = measure_seconds(
        lambda: pn.train(
            study, data, directory / "models", top=1, select="small", epochs=1, teacher=None
        )
    )
    (bundle,) = run_directory.models_directory.glob("trial-*")
    seconds[f"`predict.py`, {IMAGE_COUNT} images"] = measure_command_seconds(
        sys.executable, bundle / "predict.py", *image_paths
    )
    seconds["`pn.load`, 1 bundle"] = measure_seconds(
        lambda: [pn.load(bundle) for _ in range(multiplier)]
    )
    return seconds


def _measure_model_operations(*, multiplier: int, seed: int) -> dict[str, float]:
    architectures = pn.CNNSpace().sample(multiplier * MODEL_COUNT, seed)
    models = [architecture.build() for architecture in architectures]
    backbones = [model.backbone for model in models]
    return {
        f"`pn.score`, {MODEL_COUNT} CNNs": measure_seconds(lambda: pn.score(backbones)),
        f"`pn.measure`, {MODEL_COUNT} CNNs": measure_seconds(
            lambda: [pn.measure(model, 160) for model in models]
        ),
    }


def _query_new_dashboard(run_directory: RunDirectory) -> None:
    """Start `probenas dashboard` on a free port, fetch the study once and stop the server."""
    command = [*CLI_COMMAND, "dashboard", str(run_directory.path), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            dashboard_url = server.stdout.readline().split()[1]
            base_url = dashboard_url.partition("/dashboard/")[0]
            with urllib.request.urlopen(f"{base_url}/api/studies/1") as response:
                response.read()
        finally:
            server.terminate()
