"""The problems and their hypervolume metric. Both were fixed before any sampler was run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.search.spaces import Evaluation, TabularSpace, load_macro_space, load_nb201_space

# The fraction of the networks that satisfy the limit of a constrained problem.
FEASIBLE_FRACTION = 0.05
REFERENCE_QUALITY_PERCENTILE = 5


class ProblemSpec(NamedTuple):
    """Two columns of a public benchmark, which define a pair of problems."""

    name: str
    load_space: Callable[[Path, str, str], TabularSpace]
    quality_column: str
    cost_column: str


RASPBERRY_PI_SPEC = ProblemSpec("Raspberry Pi 4", load_nb201_space, "cifar10_test", "raspi4_ms")
MACRO_SPEC = ProblemSpec("Macro", load_macro_space, "mean_acc", "macs")
TEST_SPECS = (
    RASPBERRY_PI_SPEC,
    ProblemSpec("Pixel 3", load_nb201_space, "cifar10_test", "pixel3_ms"),
    ProblemSpec("Edge GPU", load_nb201_space, "cifar10_test", "edgegpu_ms"),
    MACRO_SPEC,
)
TUNING_SPECS = (
    ProblemSpec("ImageNet-16, MACs", load_nb201_space, "imagenet16_test", "macs"),
    ProblemSpec("Macro, parameters", load_macro_space, "test_acc_1", "params"),
)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Maximize quality and minimize cost, subject to `max_cost` unless it is None."""

    name: str
    space: TabularSpace
    max_cost: float | None = None

    def is_feasible(self, evaluation: Evaluation) -> bool:
        """Return whether the network satisfies the constraint."""
        return self.max_cost is None or evaluation.cost <= self.max_cost

    def compute_hypervolume_gaps(
        self, runs: Sequence[Sequence[Evaluation]], evaluation_count: int
    ) -> np.ndarray:
        """Compute the percentage of the population's hypervolume that each run has not found.

        The hypervolume is over quality and log cost. Its reference point is the 5th percentile
        of the quality and the highest cost of the feasible networks.

        Args:
            runs: The networks that each run evaluated, in order.
            evaluation_count: Length of the result. A shorter run keeps its last gap.

        Returns:
            The gap after each evaluation, with shape ``(len(runs), evaluation_count)``.
        """
        feasible_points = _to_points(filter(self.is_feasible, self.space.population))
        min_quality = float(np.percentile(feasible_points[:, 0], REFERENCE_QUALITY_PERCENTILE))
        max_cost = feasible_points[:, 1].max()
        hypervolumes = [
            [
                _compute_hypervolume(points[:count], min_quality, max_cost)
                for count in range(1, evaluation_count + 1)
            ]
            for points in map(_to_points, runs)
        ]
        best_hypervolume = _compute_hypervolume(feasible_points, min_quality, max_cost)
        return 100 - 100 * (np.array(hypervolumes) / best_hypervolume)


def create_problem_pair(name: str, space: TabularSpace) -> list[Problem]:
    """Create the unconstrained and the constrained problem of a space."""
    costs = [evaluation.cost for evaluation in space.population]
    max_cost = float(np.quantile(costs, FEASIBLE_FRACTION))
    return [
        Problem(name=name, space=space),
        Problem(name=f"{name}, constrained", space=space, max_cost=max_cost),
    ]


def load_problems(directory: Path, specs: Iterable[ProblemSpec]) -> list[Problem]:
    """Load both problems of each of `specs` from the CSV files in `directory`."""
    problems = []
    for spec in specs:
        space = spec.load_space(directory, spec.quality_column, spec.cost_column)
        problems += create_problem_pair(spec.name, space)
    return problems


def _to_points(evaluations: Iterable[Evaluation]) -> np.ndarray:
    return np.array([(evaluation.quality, evaluation.cost) for evaluation in evaluations])


def _compute_hypervolume(points: np.ndarray, min_quality: float, max_cost: float) -> float:
    """Integrate the best quality above `min_quality` over the log cost, up to `max_cost`."""
    qualities, costs = points[np.argsort(points[:, 1])].T
    widths = np.diff(np.log(np.minimum(costs, max_cost)), append=np.log(max_cost))
    heights = np.maximum(np.maximum.accumulate(qualities) - min_quality, 0)
    return float(widths @ heights)
