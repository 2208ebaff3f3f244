"""Rank correlations of the estimators on the test splits of the public benchmarks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, median

from scipy.stats import kendalltau

import optuna_probenas as pn
from benchmarks.accuracy_table import read_csv_rows
from benchmarks.output import print_table
from benchmarks.public.tables import PublicTable
from benchmarks.ranking.capacity import collect_capacities, select_exponents
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.metrics import GroundTruth
from optuna_probenas.estimators.default import compute_terms

# NAS-Bench-Suite-Zero's scores of NAS-Bench-201 cells (Krishnakumar et al., 2022).
PUBLISHED_SCORES_FILE_NAME = "nas_bench_201_proxies.csv"
PUBLISHED_ESTIMATORS = ("grad_norm", "snip", "grasp", "fisher", "synflow", "nwot", "zen")
CAPACITY_ABLATIONS = {
    "…without output channels": (0, 0.5, 0.5),
    "…without effective rank": (0.5, 0, 0.5),
    "…without kernel size": (0.5, 0.5, 0),
}

type ValuesByTable = dict[str, list[float]]
"""One value per test network, by table name. A table that an estimator rejects is absent."""

type Metric = Callable[[GroundTruth, list[float]], float]

SCORE_METRICS: dict[str, Metric] = {
    "Kendall τ": GroundTruth.compute_tau,
    "Half-width of the 95% CI of τ": GroundTruth.compute_tau_margin,
    "τ at equal cost": GroundTruth.compute_equal_cost_tau,
    "Regret (points)": GroundTruth.compute_regret,
}


def print_results(
    collector: ScoreCollector, tables: Mapping[str, PublicTable], estimators: Sequence[str]
) -> None:
    """Print one table per metric, and compare the baselines with their published scores.

    Raises:
        ValueError: If a rebuilt network does not have its published parameter count.
    """
    ground_truths = {}
    for name, table in tables.items():
        rows = table.read_rows("test")
        for row in rows:
            table.validate_parameter_count(row)
        ground_truths[name] = GroundTruth.from_rows(table, rows)

    scores: dict[str, ValuesByTable] = {}
    seconds: dict[str, ValuesByTable] = {}
    for estimator in estimators:
        label = f"`{estimator}`"
        scores[label] = {}
        seconds[label] = {}
        for name, table in tables.items():
            try:
                records = collector.collect_records(table, "test", estimator)
            except pn.UnsupportedNetworkError:
                continue
            scores[label][name] = [record.score for record in records]
            seconds[label][name] = [record.seconds for record in records]
    if "default" in estimators:
        scores |= _collect_ablations(collector, list(tables.values()))

    header = ("Estimator", *tables, "Mean")
    for title, metric in SCORE_METRICS.items():
        print_table(title, header, _format_rows(ground_truths, scores, metric))
    time_rows = _format_rows(ground_truths, seconds, lambda _, values: median(values))
    print_table("Median CPU seconds per network", header, time_rows)
    print_table(
        "Agreement with published scores",
        ("Estimator", "Cells", "τ with published scores", "τ with accuracy", "Published τ"),
        _compare_with_published(collector, tables["NB-201"], estimators),
    )


def _collect_ablations(
    collector: ScoreCollector, tables: Sequence[PublicTable]
) -> dict[str, ValuesByTable]:
    """Return the scores of parts of the default estimator, by row label."""
    cross_validated = {}
    probing_fits = {}
    for table in tables:
        exponents = select_exponents(collector, [other for other in tables if other is not table])
        cross_validated[table.name] = collect_capacities(
            collector, table, split="test", exponents=exponents
        )
        records = collector.collect_records(table, "test", "default")
        probing_fits[table.name] = [compute_terms(record.signals)["fit"] for record in records]
    ablations = {"Capacity, with leave-one-table-out exponents": cross_validated}
    for label, exponents in CAPACITY_ABLATIONS.items():
        ablations[label] = {
            table.name: collect_capacities(collector, table, split="test", exponents=exponents)
            for table in tables
        }
    return ablations | {"Probing fit only": probing_fits}


def _format_rows(
    ground_truths: Mapping[str, GroundTruth], values: Mapping[str, ValuesByTable], metric: Metric
) -> Iterator[list[str]]:
    """Yield one row per label in `values`. The mean is empty unless every table has a result."""
    for label, values_by_table in values.items():
        results = {
            name: metric(ground_truths[name], table_values)
            for name, table_values in values_by_table.items()
        }
        cells = [f"{results[name]:.2f}" if name in results else "" for name in ground_truths]
        is_complete = len(results) == len(ground_truths)
        yield [label, *cells, f"{fmean(results.values()):.2f}" if is_complete else ""]


def _compare_with_published(
    collector: ScoreCollector, table: PublicTable, estimators: Sequence[str]
) -> Iterator[list[str]]:
    """Yield one row per baseline, over the test cells that have published scores."""
    published_path = table.path.with_name(PUBLISHED_SCORES_FILE_NAME)
    published_rows = {row["index"]: row for row in read_csv_rows(published_path)}
    rows = [row for row in table.read_rows("test") if row["index"] in published_rows]
    ground_truth = GroundTruth.from_rows(table, rows)
    for name in PUBLISHED_ESTIMATORS:
        if name not in estimators:
            continue
        scores = collector.collect_scores(table, rows, name)
        published_scores = [float(published_rows[row["index"]][name]) for row in rows]
        yield [
            f"`{name}`",
            str(len(rows)),
            f"{kendalltau(scores, published_scores).statistic:.2f}",
            f"{ground_truth.compute_tau(scores):.2f}",
            f"{ground_truth.compute_tau(published_scores):.2f}",
        ]
