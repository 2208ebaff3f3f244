"""Predicts a cost metric of pruned subnetworks from their workload, between benchmarks."""

from collections.abc import Mapping

import numpy as np

from optuna_probenas.models.pretrained.workload import Workload

# Milliseconds per unit, for ONNX Runtime in FP32 on one AVX2 core. The standard error is 7%.
LATENCY_UNIT_COSTS = Workload(
    dense_macs=2.76e-8,
    depthwise_macs=9.68e-8,
    weights=9.58e-8,
    convolutions=1.25e-3,
    gates=1.07e-2,
    swish_values=2.54e-7,
)
# Every other metric is assumed to resemble the latency.
UNIT_COSTS: Mapping[str, Workload] = {
    "macs": Workload(dense_macs=1, depthwise_macs=1),
    "params": Workload(weights=1, convolutions=100),
    "size_bytes": Workload(weights=4, convolutions=1000),
}
# The variance of a measurement's relative error over that of a unit cost's logarithm.
RIDGE_PENALTY = 0.02
FIT_STEP_COUNT = 6
# Other programs can only slow a benchmark down. A measurement gets half the weight if its residual,
# in log space, exceeds the lower quartile of the residuals by this much.
DISTURBANCE_SCALE = 0.15


def get_unit_costs(metric_name: str) -> np.ndarray:
    """Return the assumed cost per unit of each field of `Workload`, before any measurement."""
    return np.array(UNIT_COSTS.get(metric_name, LATENCY_UNIT_COSTS))


def fit_unit_costs(metric_name: str, workloads: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fit the unit costs of a metric to measurements, on any device and in any data type.

    The logarithms of the costs are fitted by Gauss-Newton steps, so the costs stay positive. Their
    ratios are shrunk towards those of `get_unit_costs`, and their common scale is free.

    Args:
        metric_name: The name of a cost metric.
        workloads: The `Workload` of each measured network, of shape (networks, fields).
        values: The measured value of each network.
    """
    default_costs = get_unit_costs(metric_name)
    if not len(values):
        return default_costs
    field_count = len(default_costs)
    penalty = RIDGE_PENALTY * (np.eye(field_count) - 1 / field_count)
    log_factors = np.zeros(field_count)
    for _ in range(FIT_STEP_COUNT):
        terms = workloads * default_costs * np.exp(log_factors)
        predictions = terms.sum(axis=1)
        jacobian = terms / predictions[:, None]
        residuals = np.log(values / predictions)
        excess = np.maximum(0, residuals - np.quantile(residuals, 0.25))
        weighted_jacobian = jacobian.T / (1 + (excess / DISTURBANCE_SCALE) ** 2)
        gradient = weighted_jacobian @ residuals - penalty @ log_factors
        log_factors += np.linalg.solve(weighted_jacobian @ jacobian + penalty, gradient)
    return default_costs * np.exp(log_factors)
