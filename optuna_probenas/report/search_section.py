"""The part of a run's report that describes the search."""

from dataclasses import dataclass

import optuna
import plotly.graph_objects as go

from optuna_probenas.report import formatting, search_figures
from optuna_probenas.report.heatmaps import Heatmap, build_probing_heatmap
from optuna_probenas.report.importances import compute_importances
from optuna_probenas.report.run_results import RunResults
from optuna_probenas.report.tables import build_front_table
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.tasks.summaries import Table


@dataclass(frozen=True, kw_only=True)
class SearchSection:
    """The values that `search.html` renders.

    Attributes:
        results: The trials of the study.
        trial_counts: A sentence that counts the architectures by outcome.
        constraints: One inequality per constraint.
        target: A sentence that says where latency was measured.
        front_figures: One figure per cost objective.
        front_table: One row per member of the Pareto front.
        front_architectures: The lines that describe the architecture of each of those rows.
        probing_heatmap: None if the estimator does not use the probing tasks.
        importances: Hyperparameter importances of each objective that has any.
        history_figures: Figures of the search's progress.
    """

    results: StudyResults
    trial_counts: str
    constraints: list[str]
    target: str
    front_figures: list[go.Figure]
    front_table: Table
    front_architectures: list[list[str]]
    probing_heatmap: Heatmap | None
    importances: dict[str, dict[str, float]]
    history_figures: list[go.Figure]


def build_search_section(study: optuna.Study, run: RunResults) -> SearchSection:
    """Build the tables and figures of a search."""
    results = run.trials
    return SearchSection(
        results=results,
        trial_counts=formatting.describe_trial_counts(run.search),
        constraints=formatting.format_constraints(results.record.limits),
        target=formatting.describe_target(results.record.target),
        front_figures=list(search_figures.plot_pareto_fronts(run).values()),
        front_table=build_front_table(run),
        front_architectures=[
            formatting.describe_architecture(trial.architecture) for trial in results.front
        ],
        probing_heatmap=build_probing_heatmap(results),
        importances={name: values for name, values in compute_importances(study).items() if values},
        history_figures=_plot_history(run),
    )


def _plot_history(run: RunResults) -> list[go.Figure]:
    """Plot the progress of the search, which takes at least two feasible trials."""
    if len(run.search.feasible) < 2:
        return []
    score_figure = search_figures.plot_score_history(run.trials)
    if len(run.search.record.objectives) == 1:
        return [score_figure]
    return [search_figures.plot_hypervolume_history(run.search), score_figure]
