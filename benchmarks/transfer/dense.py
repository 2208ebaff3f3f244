"""Compare detectors and segmenters from `probenas run` with torchvision and unpruned models.

Each dataset gets three runs with equal time budgets. The first has half the latency of
torchvision's model as its limit. The second searches only unpruned base models, with twice the
latency of the first result. The third has half the latency of the second result. Finished runs in
--out are reused.
"""

import argparse
import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, override

import torch
import torchvision
from torch import Tensor, nn

from benchmarks.output import print_environment, print_table
from benchmarks.transfer.latency import measure_latencies_ms
from benchmarks.transfer.probenas_run import CLI_OPTIONS_BY_METHOD, ResourceUsage, profile_run
from benchmarks.transfer.results import PROBENAS_METHOD
from optuna_probenas.data.source import open_dataset
from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.report.formatting import describe_origin, format_shape
from optuna_probenas.report.recommendation import summarize_test_metrics
from optuna_probenas.runtime.constants import DETECT, SEGMENT, Shape
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import MODEL_FILE, get_bundle_directory
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.tasks.registry import get_task_descriptor

REFERENCE_NAME = "torchvision"
HEADER = (
    "Run",
    "Architecture",
    "Input shape",
    "Neck",
    "MACs (M)",
    "Latency (ms)",
    "Speedup over torchvision",
    "Test metrics (95% CI)",
    "FP32",
    "INT8",
    "Duration (s)",
    "Peak memory (GB)",
)


class SSDLite(nn.Module):
    """torchvision's SSDLite without box decoding, which the compared models include."""

    input_shape: ClassVar[Shape] = (320, 320)
    # Options of the first run that is compared with this model.
    cli_options: ClassVar[tuple[str, ...]] = ("--max-macs=200M",)

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
            weights_backbone=None, num_classes=num_classes + 1
        )

    @override
    def forward(self, images: Tensor) -> Tensor:
        feature_maps = list(self.model.backbone(images).values())
        return torch.cat(list(self.model.head(feature_maps).values()), dim=2)


class LRASPP(nn.Module):
    """torchvision's LR-ASPP without the per-pixel argmax, which the compared models include."""

    input_shape: ClassVar[Shape] = (360, 480)
    cli_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(
            weights_backbone=None, num_classes=num_classes
        )

    @override
    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)["out"]


REFERENCE_CLASSES: dict[str, type[SSDLite | LRASPP]] = {DETECT: SSDLite, SEGMENT: LRASPP}


@dataclass(frozen=True, kw_only=True)
class FinishedRun:
    """The recommended model of a run, and the resources that the run used."""

    metadata: ModelMetadata
    model_bytes: bytes
    usage: ResourceUsage


@dataclass(frozen=True, kw_only=True)
class DenseExperiment:
    """The runs on one dataset.

    Attributes:
        data: A dataset with boxes or masks.
        output_directory: The parent of the run directories.
        budget_seconds: The time budget of each run.
        seed: The seed of each run.
    """

    data: Path
    output_directory: Path
    budget_seconds: int
    seed: int

    def print_comparison(self) -> None:
        """Execute the three runs, measure all latencies together and print them as a table."""
        dataset = open_dataset(self.data)
        reference_class = REFERENCE_CLASSES[dataset.task]
        reference_model = reference_class(len(dataset.load_annotations().labels))
        models = {REFERENCE_NAME: convert_to_onnx(reference_model, reference_class.input_shape)}
        runs = self._execute_runs(
            measure_latencies_ms(models)[REFERENCE_NAME], reference_class.cli_options
        )

        models.update({name: run.model_bytes for name, run in runs.items()})
        latencies_ms = measure_latencies_ms(models)
        reference_ms = latencies_ms[REFERENCE_NAME]
        rows = [
            [name, *_format_run(run, latency_ms=latencies_ms[name], reference_ms=reference_ms)]
            for name, run in runs.items()
        ]
        title = f"{self.data.name}: {reference_class.__name__} takes {reference_ms:.2f} ms"
        print_table(title, HEADER, rows)

    def _execute_runs(
        self, reference_ms: float, first_run_options: tuple[str, ...]
    ) -> dict[str, FinishedRun]:
        first = self._execute_run(PROBENAS_METHOD, reference_ms / 2, list(first_run_options))
        limit_ms = 2 * first.metadata.require_metric("latency_ms")
        unpruned = self._execute_run("unpruned", limit_ms, CLI_OPTIONS_BY_METHOD["unpruned"])
        limit_ms = unpruned.metadata.require_metric("latency_ms") / 2
        half_latency = self._execute_run("half-latency", limit_ms, [])
        return {PROBENAS_METHOD: first, "unpruned": unpruned, "half-latency": half_latency}

    def _execute_run(self, name: str, limit_ms: float, cli_options: list[str]) -> FinishedRun:
        """Execute `probenas run` unless it has finished before, and read its results."""
        directory_name = f"{self.data.name}-{name}-{self.budget_seconds}-{self.seed}"
        run_path = self.output_directory / directory_name
        usage_path = run_path / "benchmark.json"
        if not usage_path.exists():
            usage = profile_run(
                self.data,
                run_path,
                limit_ms=limit_ms,
                budget_seconds=self.budget_seconds,
                seed=self.seed,
                cli_options=cli_options,
            )
            usage_path.write_text(json.dumps(dataclasses.asdict(usage)))
        metadata = read_finalist_metadata(run_path / "models")[0]
        bundle = get_bundle_directory(run_path / "models", metadata.trial_number)
        return FinishedRun(
            metadata=metadata,
            model_bytes=(bundle / MODEL_FILE).read_bytes(),
            usage=ResourceUsage(**json.loads(usage_path.read_text())),
        )


def _format_run(run: FinishedRun, *, latency_ms: float, reference_ms: float) -> list[object]:
    metadata = run.metadata
    metric_name = get_task_descriptor(metadata.task).primary_metric
    return [
        describe_origin(metadata.architecture),
        format_shape(metadata.input_shape),
        "/".join(map(str, metadata.architecture.neck or ())),
        round(metadata.require_metric("macs") / 1e6),
        f"{latency_ms:.2f} ({metadata.precision})",
        f"{reference_ms / latency_ms:.1f}x",
        summarize_test_metrics(metadata).text,
        f"{metadata.precisions['fp32'].require_metric(metric_name):.1%}",
        f"{metadata.precisions['int8'].require_metric(metric_name):.1%}",
        run.usage.elapsed_seconds,
        run.usage.peak_memory_gb,
    ]


def main() -> None:
    """Print one table for each dataset."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="+", help="dataset with boxes or masks")
    parser.add_argument("--seconds", type=int, default=1200, help="budget per run, on two cores")
    parser.add_argument("--seed", type=int, default=0, help="seed of each run")
    parser.add_argument("--out", type=Path, default=Path("runs/transfer"), help="output directory")
    arguments = parser.parse_args()
    print_environment()
    for data in arguments.data:
        experiment = DenseExperiment(
            data=data,
            output_directory=arguments.out,
            budget_seconds=arguments.seconds,
            seed=arguments.seed,
        )
        experiment.print_comparison()


if __name__ == "__main__":
    main()
