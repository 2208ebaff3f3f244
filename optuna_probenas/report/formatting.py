"""Text for shapes, architectures, targets and trial counts."""

from collections import Counter
from collections.abc import Mapping, Sequence

from optuna_probenas.hardware.constraints import get_direction, list_violated
from optuna_probenas.hardware.metrics import format_metric, get_metric_label
from optuna_probenas.schemas.architecture import ArchitectureRecord
from optuna_probenas.schemas.costs import CostRecord
from optuna_probenas.schemas.target import TargetRecord
from optuna_probenas.storage.results import StudyResults


def format_shape(shape: Sequence[int]) -> str:
    """Format a shape as "96×128"."""
    return "×".join(map(str, shape))


def format_latency(costs: CostRecord) -> str:
    """Format the median latency and its 95th percentile, if any: "1.260 ms (p95 1.410 ms)"."""
    text = f"{format_metric('latency_ms', costs.latency_ms)} ms"
    if costs.latency_p95_ms is None:
        return text
    return f"{text} (p95 {format_metric('latency_p95_ms', costs.latency_p95_ms)} ms)"


def format_constraints(limits: Mapping[str, float]) -> list[str]:
    """Format each limit as an inequality, such as "MACs ≤ 1.50 M"."""
    inequalities = []
    for name, limit in limits.items():
        relation = "≥" if get_direction(name) == "maximize" else "≤"
        inequalities.append(f"{get_metric_label(name)} {relation} {format_metric(name, limit)}")
    return inequalities


def describe_target(target: TargetRecord) -> str:
    """Return a sentence that says where latency was measured. Data types are stated per model."""
    threads = "1 thread" if target.threads == 1 else f"{target.threads} threads"
    provider = target.provider
    if target.provider_options:
        assignments = (f"{key}={value}" for key, value in target.provider_options.items())
        provider += f" ({', '.join(assignments)})"
    parts = (target.device, provider, threads, target.runtime)
    return f"Latency measured on {', '.join(parts)}."


def describe_trial_counts(results: StudyResults) -> str:
    """Count the architectures by outcome, and the violations by constraint."""
    trials_by_outcome = {
        "Pareto-optimal": results.front,
        "dominated": results.dominated,
        "infeasible": results.infeasible,
        "failed": results.failed,
    }
    counts = [f"{len(trials)} {name}" for name, trials in trials_by_outcome.items() if trials]
    text = f"Unique architectures: {', '.join(counts) or 'none'}."
    violation_counts = Counter(
        name
        for trial in results.infeasible
        for name in list_violated(results.compute_violations(trial))
    )
    if violation_counts:
        violations = (
            f"{get_metric_label(name)} ({count})" for name, count in violation_counts.most_common()
        )
        text += f" Constraint violations: {', '.join(violations)}."
    return text


def describe_origin(architecture: ArchitectureRecord) -> str:
    """Return the base model and whether it is pruned, or else the name of the family."""
    if architecture.base_model_name is None:
        return architecture.family
    model_name = architecture.base_model_name.partition(".")[0]  # Drop timm's pretrained tag.
    if not architecture.is_pretrained:
        has_stem = "stem_blocks" in architecture.extras
        return f"{architecture.family} on {model_name}" if has_stem else architecture.family
    return f"unpruned {model_name}" if architecture.is_unpruned else f"pruned {model_name}"


def describe_architecture(architecture: ArchitectureRecord) -> list[str]:
    """Return one "name: value" line per stored field. Per-stage values are joined by slashes."""
    fields = architecture.to_dict()
    if architecture.neck is not None:
        fields["neck"] = "width {}, depth {}, stride {}".format(*architecture.neck)
    blocks_key = "blocks" if architecture.family == "pretrained" else "stem_blocks"
    for source_index, is_residual, layers in fields.pop(blocks_key, []):
        name = f"block {source_index} (residual)" if is_residual else f"block {source_index}"
        fields[name] = ", ".join(_describe_layer(*layer) for layer in layers)
    return [f"{name}: {_format_field(value)}" for name, value in fields.items()]


def _format_field(value: object) -> str:
    return " / ".join(map(str, value)) if isinstance(value, list) else str(value)


def _describe_layer(kind: str, width: int, kernel_size: int, stride: int, activation: str) -> str:
    """Describe a layer of a pruned subnetwork from its stored fields, in their stored order."""
    if kind == "gate":
        return f"squeeze-excite {width}"
    text = kind
    if kernel_size > 1:
        text += f" {kernel_size}×{kernel_size}"
    if stride > 1:
        text += f"/{stride}"
    text += f" {width}"
    if activation != "none":
        text += f" {activation}"
    return text
