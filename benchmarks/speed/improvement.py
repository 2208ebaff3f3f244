"""Duration of the operations that follow a first model: retraining, evaluation and warm starts."""

import sys
import tempfile
from pathlib import Path

import optuna

import optuna_probenas as pn
from benchmarks.output import print_table
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import CLI_COMMAND, measure_command_seconds, measure_seconds
from benchmarks.speed.synthetic import write_noise_images
from optuna_probenas.report.run_report import write_report
from optuna_probenas.storage.bundles import get_bundle_directory
from optuna_probenas.storage.run_directory import RunDirectory

IMAGE_COUNTS = (1_000, 10_000)
IMAGE_SIZE = (320, 240)
TRIAL_COUNT = 10
RESOLUTION = 64
WARM_START_LIMIT_MS = 50


def benchmark_improvement_workflow(config: SpeedConfig) -> None:
    """Measure each operation on datasets of `IMAGE_COUNTS` images.

    The images are noise, so nearly all predictions are wrong and the report has its maximum size.
    """
    columns = [_measure_workflow(image_count) for image_count in IMAGE_COUNTS]
    rows = [[name, *(f"{column[name]:.1f}" for column in columns)] for name in columns[0]]
    header = ["Operation", *(f"{image_count:,} images" for image_count in IMAGE_COUNTS)]
    print_table("Seconds to improve a model", header, rows)


def _measure_workflow(image_count: int) -> dict[str, float]:
    """Return the seconds of each operation, and the size of the report."""
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory, "images")
        new_data = Path(directory, "new_images")
        write_noise_images(data, image_count=image_count, image_size=IMAGE_SIZE)
        write_noise_images(new_data, image_count=image_count, image_size=IMAGE_SIZE, seed=1)
        run_directory = RunDirectory(Path(directory, "run"))
        models_directory = run_directory.models_directory
        study = pn.search(
            "cnn",
            run_directory.path,
            data,
            resolution=RESOLUTION,
            trials=TRIAL_COUNT,
            teacher="none",
        )
        trial_number = study.best_trials[0].number
        training_seconds = measure_seconds(
            lambda: pn.train(study, data, models_directory, trial=trial_number, epochs=1)
        )
        bundle = get_bundle_directory(models_directory, trial_number)
        return {
            "`pn.train(trial=)`, 1 epoch": training_seconds,
            **_measure_evaluation(bundle, new_data, report_path=Path(directory, "evaluation.html")),
            **_measure_report(study, run_directory),
            **_measure_warm_start(run_directory.path, data, output_directory=Path(directory)),
        }


def _measure_evaluation(bundle: Path, data: Path, *, report_path: Path) -> dict[str, float]:
    return {
        "`pn.evaluate`, with a report": measure_seconds(
            lambda: pn.evaluate(bundle, data, report=report_path)
        ),
        "`probenas evaluate`": measure_command_seconds(
            *CLI_COMMAND, "evaluate", bundle, f"--data={data}", f"--report={report_path}"
        ),
        "`predict.py DIRECTORY`": measure_command_seconds(
            sys.executable, bundle / "predict.py", data
        ),
    }


def _measure_report(study: optuna.Study, run_directory: RunDirectory) -> dict[str, float]:
    return {
        "The report, from Python": measure_seconds(lambda: write_report(study, run_directory)),
        "`probenas report`": measure_command_seconds(*CLI_COMMAND, "report", run_directory.path),
        "Report size (MB)": run_directory.report_path.stat().st_size / 1e6,
    }


def _measure_warm_start(run_path: Path, data: Path, *, output_directory: Path) -> dict[str, float]:
    api_seconds = measure_seconds(
        lambda: pn.search(
            "cnn",
            output_directory / "api_warm_start",
            data,
            resolution=RESOLUTION,
            trials=TRIAL_COUNT,
            teacher="none",
            from_run=run_path,
            limits={"latency_ms": WARM_START_LIMIT_MS},
        )
    )
    cli_seconds = measure_command_seconds(
        *CLI_COMMAND,
        "search",
        f"--out={output_directory / 'cli_warm_start'}",
        f"--data={data}",
        f"--resolution={RESOLUTION}",
        f"--trials={TRIAL_COUNT}",
        "--teacher=none",
        f"--from={run_path}",
        f"--max-latency-ms={WARM_START_LIMIT_MS}",
    )
    return {
        f"`pn.search(from_run=)`, {TRIAL_COUNT} trials": api_seconds,
        "`probenas search --from`": cli_seconds,
    }
