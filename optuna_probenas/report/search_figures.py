"""Plotly figures of a search. They show measurements, never a trial's placeholder values."""

import html
import itertools
from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from optuna_probenas.hardware.metrics import SCORE, get_metric_label
from optuna_probenas.report.hypervolume import compute_hypervolume_history
from optuna_probenas.report.plotting import (
    CONSTRAINT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    RECOMMENDED_MARKER,
    configure_cost_axis,
    create_figure,
    format_hover_text,
)
from optuna_probenas.report.run_results import RunResults
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trials import TrialResult

_FAMILY_COLORS = (PRIMARY_COLOR, "#00946c", "#b5479a", "#c96a00", "#222222")
_STEP_LINE = {"color": PRIMARY_COLOR, "shape": "hv"}
_MIN_AUTOMATIC_TICK_RANGE = 12
_SCORE_LABEL = get_metric_label(SCORE)
_SCORE_AXIS_TITLE = f"{_SCORE_LABEL} (higher is better)"


def plot_pareto_fronts(run: RunResults) -> dict[str, go.Figure]:
    """Plot the score against each cost objective, with a star on the recommended trial.

    Returns:
        The figures by the name of their cost metric. There are none without a feasible trial.
    """
    results = run.trials
    if not results.feasible:
        return {}
    cost_metrics = [name for name in results.record.objectives if name != SCORE]
    return {name: _plot_pareto_front(run, name) for name in cost_metrics or [results.cost_metric]}


def plot_score_history(results: StudyResults) -> go.Figure:
    """Plot the score of each feasible trial, and the best score so far."""
    trials = sorted(results.feasible, key=lambda trial: trial.number)
    numbers = [trial.number for trial in trials]
    scores = [trial.score for trial in trials]
    figure = create_figure(f"{_SCORE_LABEL} by trial", x_title="Trial", y_title=_SCORE_AXIS_TITLE)
    trace = _create_trace("Feasible", trials, marker={"color": MUTED_COLOR})
    figure.add_trace(trace.update(x=numbers, y=scores))
    best_scores = list(itertools.accumulate(scores, max))
    figure.add_scatter(
        x=numbers,
        y=best_scores,
        name="Best so far",
        mode="lines",
        line=_STEP_LINE,
        hoverinfo="skip",
    )
    return _use_integer_ticks(figure, numbers)


def plot_hypervolume_history(results: StudyResults) -> go.Figure:
    """Plot the hypervolume after each feasible trial. There must be at least one."""
    history = compute_hypervolume_history(results)
    figure = create_figure(
        "Hypervolume by trial", x_title="Trial", y_title="Fraction of the final hypervolume"
    )
    numbers = list(history)
    figure.add_scatter(
        x=numbers,
        y=list(history.values()),
        mode="lines+markers",
        line=_STEP_LINE,
        marker={"size": 4},
        hovertemplate="Trial %{x}: %{y:.1%}<extra></extra>",
    )
    figure.update_yaxes(tickformat=".0%", range=[0, 1.05])
    return _use_integer_ticks(figure, numbers)


def _use_integer_ticks(figure: go.Figure, trial_numbers: Sequence[int]) -> go.Figure:
    """Prevent ticks between the numbers of a few trials."""
    if max(trial_numbers) - min(trial_numbers) < _MIN_AUTOMATIC_TICK_RANGE:
        figure.update_xaxes(dtick=1)
    return figure


def _plot_pareto_front(run: RunResults, cost_metric: str) -> go.Figure:
    """Plot the score against one cost metric. With several families, each has its own color."""
    results = run.trials
    cost_label = get_metric_label(cost_metric)
    figure = create_figure(
        f"{_SCORE_LABEL} vs. {cost_label}", x_title=cost_label, y_title=_SCORE_AXIS_TITLE
    )
    families = sorted({trial.architecture.family for trial in results.feasible})

    def add_trials(name: str, trials: Sequence[TrialResult], marker: Mapping[str, object]) -> None:
        costs = [trial.get_metric(cost_metric) for trial in trials]
        scores = [trial.score for trial in trials]
        figure.add_trace(_create_trace(name, trials, marker=marker).update(x=costs, y=scores))

    def add_families(
        name: str, trials: Sequence[TrialResult], marker: Mapping[str, object]
    ) -> None:
        for family, color in zip(families, itertools.cycle(_FAMILY_COLORS)):
            members = [trial for trial in trials if trial.architecture.family == family]
            if members:
                family_name = html.escape(family, quote=False)
                add_trials(f"{name}: {family_name}", members, {**marker, "color": color})

    if len(families) > 1:
        add_families("Dominated", results.dominated, {"size": 7, "opacity": 0.35})
        add_families("Pareto front", results.front, {"size": 11})
    else:
        add_trials("Dominated", results.dominated, {"size": 7, "color": MUTED_COLOR})
        add_trials("Pareto front", results.front, {"size": 11, "color": PRIMARY_COLOR})
    recommended = [trial for trial in results.feasible if trial.number == run.recommended_number]
    add_trials(run.recommended_label, recommended, RECOMMENDED_MARKER)
    _add_infeasible_trials(figure, results.infeasible, cost_metric)
    configure_cost_axis(figure, results.record.limits.get(cost_metric))
    return figure


def _add_infeasible_trials(
    figure: go.Figure, trials: Sequence[TrialResult], cost_metric: str
) -> None:
    """Add a rug plot below the main plot, because most infeasible trials have no score."""
    measured_trials = [trial for trial in trials if trial.get_metric(cost_metric) is not None]
    if not measured_trials:
        return
    marker = {"color": CONSTRAINT_COLOR, "symbol": "x", "size": 8}
    trace = _create_trace("Infeasible", measured_trials, marker=marker)
    costs = [trial.get_metric(cost_metric) for trial in measured_trials]
    figure.add_trace(trace.update(x=costs, y=[0] * len(costs), yaxis="y2"))
    figure.update_layout(
        xaxis={"anchor": "y2"},
        yaxis={"domain": [0.1, 1]},
        yaxis2={"domain": [0, 0.07], "visible": False},
    )


def _create_trace(
    name: str, trials: Sequence[TrialResult], *, marker: Mapping[str, object]
) -> go.Scatter:
    """Create a scatter trace with the hover text of `trials`, but without coordinates."""
    hover_texts = [
        format_hover_text(trial.number, trial.measurements, trial.architecture) for trial in trials
    ]
    return go.Scatter(name=name, mode="markers", marker=marker, text=hover_texts, hoverinfo="text")
