"""Colors, layout and hover text that all Plotly figures share."""

import html
import math
from collections.abc import Sequence

import plotly.graph_objects as go

from optuna_probenas.hardware.metrics import (
    format_metric,
    get_metric_label,
    get_metric_names,
)
from optuna_probenas.report.formatting import describe_origin, format_latency, format_shape
from optuna_probenas.schemas.architecture import ArchitectureRecord
from optuna_probenas.schemas.costs import CostRecord

PRIMARY_COLOR = "#0b62d6"
MUTED_COLOR = "#98a2b0"
CONSTRAINT_COLOR = "#d1422f"
RECOMMENDED_MARKER = {
    "symbol": "star",
    "size": 20,
    "color": "#f5b400",
    "line": {"width": 1, "color": "#5c4400"},
}


def create_figure(title: str, *, x_title: str, y_title: str) -> go.Figure:
    """Create an empty figure with the common layout."""
    return go.Figure().update_layout(
        template="plotly_white",
        title={"text": title, "font": {"size": 16}},
        xaxis_title=x_title,
        yaxis_title=y_title,
        legend={"orientation": "h", "y": -0.2},
        margin={"l": 60, "r": 10, "t": 45, "b": 10},
        hoverlabel={"align": "left"},
        dragmode=False,  # On a touch screen, a swipe must scroll the page instead of zooming.
    )


def configure_cost_axis(figure: go.Figure, limit: float | None) -> None:
    """Mark `limit` on the x axis, and make a wide range logarithmic. Add the traces first."""
    if limit:
        figure.add_shape(
            type="line",
            x0=limit,
            x1=limit,
            y0=0,
            y1=1,
            yref="paper",
            line={"color": CONSTRAINT_COLOR, "dash": "dash"},
            name="Constraint",
            showlegend=True,
        )
    costs = [limit, *(cost for trace in figure.data for cost in trace.x)]
    positive_costs = [cost for cost in costs if cost]
    if ticks := _compute_log_ticks(positive_costs):
        figure.update_xaxes(type="log", tickvals=ticks)
    elif len(set(positive_costs)) == 1:  # The automatic range would include negative costs.
        figure.update_xaxes(range=[0, 2 * positive_costs[0]])


def format_hover_text(
    trial_number: int,
    metrics: CostRecord,
    architecture: ArchitectureRecord,
    *,
    leading_lines: Sequence[str] = (),
) -> str:
    """Return Plotly markup that summarizes a trial in a few lines, with all text escaped."""
    lines = [f"{describe_origin(architecture)}, {format_shape(architecture.input_shape)}"]
    lines += leading_lines
    for name in get_metric_names():
        value = metrics.get_metric(name)
        if value is None or name == "latency_p95_ms":
            continue
        if name == "latency_ms":
            lines.append(f"Latency: {format_latency(metrics)}")
        else:
            lines.append(f"{get_metric_label(name)}: {format_metric(name, value)}")
    escaped_lines = (html.escape(line, quote=False) for line in lines)
    return "<br>".join([f"<b>Trial {trial_number}</b>", *escaped_lines])


def _compute_log_ticks(values: Sequence[float]) -> list[float] | None:
    """Return ticks for a logarithmic axis, or None for a range too narrow to need such an axis.

    By default, the dashboard's Plotly labels such an axis "5 6 7 8 9 0.1 2 3".
    """
    if not values:
        return None
    ratio = max(values) / min(values)
    if ratio < 2:
        return None
    if ratio < 10:
        mantissas = [1, 1.5, 2, 3, 5, 7]
    elif ratio < 300:
        mantissas = [1, 2, 5]
    else:
        mantissas = [1]
    min_exponent = math.floor(math.log10(min(values)))
    max_exponent = math.floor(math.log10(max(values))) + 1
    return [
        float(f"{mantissa}e{exponent}")
        for exponent in range(min_exponent, max_exponent + 1)
        for mantissa in mantissas
    ]
