"""The Plotly figure of the trained models."""

import functools
from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from optuna_probenas.hardware.metrics import get_metric_label, is_device_dependent
from optuna_probenas.report.plotting import (
    CONSTRAINT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    RECOMMENDED_MARKER,
    configure_cost_axis,
    create_figure,
    format_hover_text,
)
from optuna_probenas.report.recommendation import get_confidence_bounds, summarize_test_metrics
from optuna_probenas.report.run_results import RunResults
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import describe_problem

_FRONT_MARKER = {"color": PRIMARY_COLOR, "size": 11}
_FRONT_LINE = {
    "mode": "lines",
    "line": {"color": PRIMARY_COLOR, "width": 1.5},
    "error_y": {"visible": False},
    "showlegend": False,
    "hoverinfo": "skip",
}
_DOMINATED_MARKER = {"color": MUTED_COLOR, "size": 9}
_REJECTED_MARKER = {"color": CONSTRAINT_COLOR, "size": 11, "symbol": "x"}


def plot_trained_front(run: RunResults) -> go.Figure:
    """Plot the test metric of each trained model, with its confidence interval, against its cost.

    A latency limit is marked only if the models were benchmarked on the device that it is for.
    """
    trained = run.trained
    best = trained.finalists[0]
    metric = summarize_test_metrics(best).headline
    cost_label = get_metric_label(trained.cost_metric)
    figure = create_figure(
        f"{metric.label} vs. {cost_label}",
        x_title=cost_label,
        y_title=f"Test {metric.inline_label} (95% CI)",
    )
    front = trained.compute_front()
    others = [model for model in trained.list_others() if model is not trained.recommended]
    create_trace = functools.partial(_create_trace, cost_metric=trained.cost_metric)
    figure.add_trace(create_trace("Pareto front", front, _FRONT_MARKER).update(_FRONT_LINE))
    members = [model for model in front if model is not trained.recommended]
    dominated = [model for model in others if describe_problem(model) is None]
    rejected = [model for model in others if describe_problem(model) is not None]
    figure.add_trace(create_trace("Pareto front", members, _FRONT_MARKER))
    figure.add_trace(create_trace("Dominated", dominated, _DOMINATED_MARKER))
    figure.add_trace(create_trace("Not deployable", rejected, _REJECTED_MARKER))
    if trained.recommended is not None:
        figure.add_trace(create_trace("Recommended", [best], RECOMMENDED_MARKER))
    limits = run.search.record.limits if best.limits is None else best.limits
    has_limit = best.timed_on_device or not is_device_dependent(trained.cost_metric)
    configure_cost_axis(figure, limits.get(trained.cost_metric) if has_limit else None)
    figure.update_layout(showlegend=True)
    return figure.update_yaxes(tickformat=".0%")


def _create_trace(
    name: str, models: Sequence[ModelMetadata], marker: Mapping[str, object], *, cost_metric: str
) -> go.Scatter:
    """Create a scatter trace whose error bars are confidence intervals."""
    metrics = [summarize_test_metrics(metadata).headline for metadata in models]
    error_bars = {
        "array": [get_confidence_bounds(metric)[1] - metric.value for metric in metrics],
        "arrayminus": [metric.value - get_confidence_bounds(metric)[0] for metric in metrics],
        "color": MUTED_COLOR,
    }
    hover_texts = [
        format_hover_text(
            metadata.trial_number,
            metadata,
            metadata.architecture,
            leading_lines=[f"{metric.label}: {metric.format_with_interval()}"],
        )
        for metadata, metric in zip(models, metrics, strict=True)
    ]
    return go.Scatter(
        x=[metadata.get_metric(cost_metric) for metadata in models],
        y=[metric.value for metric in metrics],
        error_y=error_bars,
        name=name,
        mode="markers",
        marker=marker,
        text=hover_texts,
        hoverinfo="text",
    )
