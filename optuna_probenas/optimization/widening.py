"""Detection of limits that are too tight for the default values of a search space."""

from optuna_probenas.estimators.registry import ESTIMATORS
from optuna_probenas.hardware.constraints import compute_violations, list_violated
from optuna_probenas.hardware.metrics import SCORE
from optuna_probenas.optimization.evaluator import EvaluationJob, Evaluator
from optuna_probenas.optimization.resolved import ResolvedSearch

SAMPLE_COUNT = 41


def needs_widening(resolved: ResolvedSearch) -> bool:
    """Return whether a family's median-MACs network violates a cost limit.

    Only families that `Space.widened` can extend with smaller values are checked.
    """
    cost_limits = {name: limit for name, limit in resolved.limits.items() if name != SCORE}
    if not cost_limits:
        return False
    # Only the costs matter, and the parameter count is a score that takes no time.
    evaluator = Evaluator(resolved=resolved.with_estimator(ESTIMATORS["params"]))
    for subspace in resolved.space.get_subspaces():
        if subspace.widened().values == subspace.values:
            continue
        architectures = resolved.sample_architectures(SAMPLE_COUNT, subspace)
        median_architecture = sorted(architectures, key=resolved.estimate_macs)[SAMPLE_COUNT // 2]
        measurements = evaluator(EvaluationJob(architecture=median_architecture))
        if list_violated(compute_violations(measurements.to_metrics(), cost_limits)):
            return True
    return False
