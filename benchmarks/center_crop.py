"""Train one CNN on whole images, and on their center crops at the same input area.

Finished trainings in --out are reused.
"""

import argparse
from pathlib import Path
from statistics import fmean

import optuna
from PIL import Image, ImageOps

import optuna_probenas as pn
from benchmarks.output import print_environment, print_table
from optuna_probenas.report.formatting import format_shape
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.finalists import require_model_metadata
from optuna_probenas.utils.process import tune_process_for_training

HYPERPARAMETERS = {
    "resolution": 96,
    "width_multiplier": 1.0,
    "stem_channels": 16,
    "norm": "batch",
    "activation": "relu",
    "skip": True,
    "blocks": 1,
    "expansion": 3,
    "kernel_size": 3,
    "channels": (16, 24, 48, 96),
}


def write_center_crops(data: Path, output_directory: Path) -> None:
    """Copy a dataset, with each image replaced by its largest centered square."""
    for path in data.glob("*/*/*"):
        output_path = (output_directory / path.relative_to(data)).with_suffix(".png")
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            side = min(image.size)
            ImageOps.fit(image, (side, side)).save(output_path)


def train_model(data: Path, models_directory: Path, *, seed: int) -> ModelMetadata:
    """Train the CNN of `HYPERPARAMETERS` from random weights, without distillation."""
    objective = pn.Objective(pn.CNNSpace(**HYPERPARAMETERS), data, estimator="params", teacher=None)
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)
    bundles = pn.train(study, data, models_directory, precision="fp32", seed=seed)
    return require_model_metadata(bundles[0])


def evaluate_dataset(data: Path, output_directory: Path, *, n_seeds: int) -> list[str]:
    """Train once per seed, and return the input shape, MACs and accuracies as table cells."""
    models = [train_model(data, output_directory / str(seed), seed=seed) for seed in range(n_seeds)]
    accuracies = [100 * model.require_metric("accuracy") for model in models]
    return [
        format_shape(models[0].input_shape),
        f"{models[0].require_metric('macs') / 1e6:.1f}",
        f"{fmean(accuracies):.1f}",
        ", ".join(f"{accuracy:.1f}" for accuracy in accuracies),
    ]


def main() -> None:
    """Print the accuracy on whole images and on center crops."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="dataset with `train` and `val`")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds (default: 3)")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/center_crop"), help="default: %(default)s"
    )
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tune_process_for_training()

    cropped_data = arguments.out / "cropped_images"
    write_center_crops(arguments.data, cropped_data)
    rows = []
    for name, data in {"Whole image": arguments.data, "Center crop": cropped_data}.items():
        output_directory = arguments.out / name.lower().replace(" ", "_")
        rows.append([name, *evaluate_dataset(data, output_directory, n_seeds=arguments.seeds)])
    print_environment()
    header = ["Input", "Shape", "MACs (M)", "Mean accuracy (%)", "Accuracy per seed (%)"]
    print_table("Accuracy on `val`", header, rows)


if __name__ == "__main__":
    main()
