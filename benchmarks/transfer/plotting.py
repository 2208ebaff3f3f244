"""The plot of accuracy against latency in docs/benchmarks/transfer.md."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.transfer.results import BASELINE_METHOD, PROBENAS_METHOD, ResultTable
from benchmarks.transfer.summary import (
    MeanResult,
    average_over_seeds,
    compute_baseline_front,
    filter_results,
)

BASELINE_COLOR = "#566070"
PROBENAS_COLOR = "#0b62d6"
PANEL_WIDTH_INCHES = 3.6
PANEL_HEIGHT_INCHES = 3.2
DOTS_PER_INCH = 110


def plot_results(table: ResultTable, path: Path) -> None:
    """Save a figure with one panel for each dataset that has results of both methods."""
    means = average_over_seeds(table)
    datasets = sorted({mean.dataset for mean in means if mean.method == PROBENAS_METHOD})
    datasets = [dataset for dataset in datasets if compute_baseline_front(means, dataset)]
    figure = Figure(figsize=(PANEL_WIDTH_INCHES * len(datasets), PANEL_HEIGHT_INCHES))
    (panels,) = figure.subplots(1, len(datasets), sharex=True, sharey=True, squeeze=False)
    for dataset, axes in zip(datasets, panels, strict=True):
        _plot_dataset(axes, means, dataset)
    panels[0].legend(loc="upper left", frameon=False, fontsize="small")
    figure.tight_layout()
    figure.savefig(path, dpi=DOTS_PER_INCH)


def _plot_dataset(axes: Axes, means: Sequence[MeanResult], dataset: str) -> None:
    x, y = _get_coordinates(filter_results(means, dataset=dataset, method=BASELINE_METHOD))
    axes.scatter(x, y, color=BASELINE_COLOR, marker="o", label="Fine-tuned MobileNets")
    x, y = _get_coordinates(filter_results(means, dataset=dataset, method=PROBENAS_METHOD))
    axes.scatter(x, y, color=PROBENAS_COLOR, marker="D", label="probenas run")
    x, y = _get_coordinates(compute_baseline_front(means, dataset))
    axes.plot(x, y, color=BASELINE_COLOR)

    axes.set(title=dataset, xscale="log", xlabel="Latency (ms)", ylabel="Accuracy (%)")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.label_outer()
    axes.spines[["top", "right"]].set_visible(False)


def _get_coordinates(means: Sequence[MeanResult]) -> tuple[list[float], list[float]]:
    return [mean.latency_ms for mean in means], [mean.accuracy_percent for mean in means]
