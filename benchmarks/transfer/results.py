"""The CSV file of finished runs."""

import csv
import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Self

import torch
from pydantic import TypeAdapter

PROBENAS_METHOD = "probenas"
BASELINE_METHOD = "baseline"
DISTILLED_BASELINE_METHOD = "baseline-distilled"
BASELINE_METHODS = (BASELINE_METHOD, DISTILLED_BASELINE_METHOD)


@dataclass(frozen=True, kw_only=True)
class RunKey:
    """Identifies a run.

    Attributes:
        dataset: Name of the dataset's directory.
        method: One of `BASELINE_METHODS`, or a variant of `probenas run`.
        setting: "MODEL:RESOLUTION" for a baseline, and otherwise the latency limit in milliseconds.
        budget_seconds: The time budget on two cores.
        seed: Seeds the splits, the search and the training.
    """

    dataset: str
    method: str
    setting: str
    budget_seconds: int
    seed: int

    def to_strings(self) -> list[str]:
        """Convert the fields to text, in order."""
        return [str(value) for value in dataclasses.astuple(self)]

    def get_run_path(self, output_directory: Path) -> Path:
        """Return the subdirectory of `output_directory` that this run writes to."""
        return output_directory / "-".join(self.to_strings())


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The outcome of a run. If no model is feasible, only `model` is set.

    Attributes:
        model: The timm name of a baseline, or a description of the recommended architecture.
        input_shape: Height and width, such as "72×56".
        class_count: Number of classes.
        precision: Data type of the deployed model.
        accuracy: Test accuracy, from 0 to 1.
        latency_ms: Median latency, or None until it is measured.
        step_count: Number of training steps of a baseline.
        elapsed_seconds: Duration of `probenas run`.
        peak_memory_gb: Peak memory of `probenas run`, over all its processes.
    """

    model: str = ""
    input_shape: str = ""
    class_count: int | None = None
    precision: str = ""
    accuracy: float | None = None
    latency_ms: float | None = None
    step_count: int | None = None
    elapsed_seconds: int | None = None
    peak_memory_gb: float | None = None


@dataclass(kw_only=True)
class ResultTable:
    """The results in a CSV file. Each change is written to the file immediately."""

    path: Path
    results: dict[RunKey, RunResult]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the table at `path`, which is empty if the file does not exist."""
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        key_adapter = TypeAdapter(RunKey)
        result_adapter = TypeAdapter(RunResult)
        results = {}
        for row in csv.DictReader(lines):
            values = {column: value for column, value in row.items() if value}
            results[key_adapter.validate_python(values)] = result_adapter.validate_python(values)
        return cls(path=path, results=results)

    def add_result(self, key: RunKey, result: RunResult) -> None:
        """Store the result of a run."""
        self.results[key] = result
        self._write()

    def update_latencies(self, measured_ms: Mapping[RunKey, float]) -> None:
        """Store new latencies, and keep the others comparable with them.

        A stored latency that is not in `measured_ms` is multiplied by the machine's drift: the
        median ratio of new to stored latency over the models that have both.
        """
        stored_ms = {
            key: result.latency_ms
            for key, result in self.results.items()
            if result.latency_ms is not None
        }
        ratios = [measured_ms[key] / stored_ms[key] for key in stored_ms if key in measured_ms]
        drift = median(ratios) if ratios else 1.0
        latencies_ms = {key: drift * latency_ms for key, latency_ms in stored_ms.items()}
        latencies_ms.update(measured_ms)
        for key, latency_ms in latencies_ms.items():
            self.results[key] = dataclasses.replace(
                self.results[key], latency_ms=round(latency_ms, 4)
            )
        self._write()

    def _write(self) -> None:
        fields = (*dataclasses.fields(RunKey), *dataclasses.fields(RunResult))
        with self.path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(field.name for field in fields)
            for key in sorted(self.results, key=RunKey.to_strings):
                writer.writerow([*key.to_strings(), *dataclasses.astuple(self.results[key])])


def get_default_results_path() -> Path:
    """Return the CSV file of this CPU. Time budgets and latencies do not transfer between CPUs."""
    cpu_name = torch.cpu.get_capabilities()["cpu_name"]
    instruction_set = torch.backends.cpu.get_cpu_capability()
    words = re.findall(r"\w+", f"{cpu_name} {instruction_set}".lower())
    return Path(__file__).with_name("-".join(words) + ".csv")
