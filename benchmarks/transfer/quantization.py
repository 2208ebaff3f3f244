"""Compare FP32 with INT8 for each default base model, unpruned and pruned."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import optuna

import optuna_probenas as pn
from benchmarks.output import print_environment, print_table
from optuna_probenas.models.pretrained.space import (
    ANCHOR_PRUNING_VALUES,
    DEFAULT_BASE_MODELS,
    UNPRUNED_VALUES,
)
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.finalists import require_model_metadata
from optuna_probenas.utils.process import tune_process_for_training

RESOLUTION = 64
EPOCHS = 3
PRUNING_VALUES = {"unpruned": UNPRUNED_VALUES, "pruned": ANCHOR_PRUNING_VALUES[0]}
HEADER = ("Model", "FP32 accuracy (%)", "INT8 accuracy (%)", "Speedup", "Compression ratio")


def generate_rows(data: Path, output_directory: Path) -> Iterator[list[str]]:
    """Fine-tune each model on `data`, and yield its table row."""
    for base_model in DEFAULT_BASE_MODELS:
        for variant, values in PRUNING_VALUES.items():
            space = pn.PretrainedSpace(base_model, resolution=RESOLUTION, **values)
            metadata = _train_model(space, data, output_directory / f"{base_model}-{variant}")
            fp32 = metadata.precisions["fp32"]
            int8 = metadata.precisions["int8"]
            yield [
                f"{base_model.partition('.')[0]}, {variant}",
                f"{100 * fp32.require_metric('accuracy'):.1f}",
                f"{100 * int8.require_metric('accuracy'):.1f}",
                f"{fp32.require_metric('latency_ms') / int8.require_metric('latency_ms'):.1f}x",
                f"{fp32.require_metric('size_bytes') / int8.require_metric('size_bytes'):.1f}x",
            ]


def _train_model(space: pn.Space, data: Path, models_directory: Path) -> ModelMetadata:
    """Fine-tune the only architecture of `space`, without distillation."""
    objective = pn.Objective(space, data, estimator="params", teacher="none")
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)
    (bundle,) = pn.train(study, data, models_directory, epochs=EPOCHS)
    return require_model_metadata(bundle)


def main() -> None:
    """Print one table for each dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="+", help="dataset with `train`, and `val` or `test`"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("runs/transfer"), help="default: %(default)s"
    )
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tune_process_for_training()
    print_environment()
    for data in arguments.data:
        rows = list(generate_rows(data, arguments.out / f"quantization-{data.name}"))
        print_table(f"INT8 quantization on {data.name}", HEADER, rows)


if __name__ == "__main__":
    main()
