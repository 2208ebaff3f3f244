"""Search spaces in which an evaluation is a table lookup."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from optuna.distributions import BaseDistribution, CategoricalDistribution

from benchmarks.accuracy_table import read_csv_rows
from benchmarks.public import macro, nb201
from benchmarks.public.tables import MACRO_FILE_NAME, NB201_FILE_NAME

type Params = Mapping[str, object]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The objective values of one network.

    Attributes:
        key: Identifies the network. Parameters that describe the same network have the same key.
        quality: The accuracy or the score, which is maximized.
        cost: The latency or the size, which is minimized.
    """

    key: str
    quality: float
    cost: float


@dataclass(frozen=True, kw_only=True)
class TabularSpace:
    """A search space with known objective values.

    Attributes:
        distributions: Optuna's description of the space.
        evaluate: Looks up the network with the given parameters.
        population: Every network, or a uniform sample if there are too many.
    """

    distributions: dict[str, BaseDistribution]
    evaluate: Callable[[Params], Evaluation]
    population: list[Evaluation]


def load_nb201_space(directory: Path, quality_column: str, cost_column: str) -> TabularSpace:
    """Load NAS-Bench-201. Isomorphic cells are distinct, because their latencies differ."""
    population = _read_evaluations(directory / NB201_FILE_NAME, quality_column, cost_column)
    by_operations = {
        tuple(re.findall(r"(\w+)~", evaluation.key)): evaluation for evaluation in population
    }
    distributions: dict[str, BaseDistribution] = {
        f"edge{index}": CategoricalDistribution(nb201.OPERATIONS)
        for index in range(nb201.EDGE_COUNT)
    }

    def evaluate(params: Params) -> Evaluation:
        return by_operations[tuple(params[name] for name in distributions)]

    return TabularSpace(distributions=distributions, evaluate=evaluate, population=population)


def load_macro_space(directory: Path, quality_column: str, cost_column: str) -> TabularSpace:
    """Load NAS-Bench-Macro. Encodings of the same network share one evaluation."""
    population = _read_evaluations(directory / MACRO_FILE_NAME, quality_column, cost_column)
    by_encoding = {evaluation.key: evaluation for evaluation in population}
    distributions: dict[str, BaseDistribution] = {
        f"layer{index}": CategoricalDistribution(macro.LAYER_CODES)
        for index in range(macro.LAYER_COUNT)
    }

    def evaluate(params: Params) -> Evaluation:
        encoding = "".join(str(params[name]) for name in distributions)
        return by_encoding[macro.canonicalize_encoding(encoding)]

    return TabularSpace(distributions=distributions, evaluate=evaluate, population=population)


def _read_evaluations(path: Path, quality_column: str, cost_column: str) -> list[Evaluation]:
    return [
        Evaluation(
            key=row["arch"], quality=float(row[quality_column]), cost=float(row[cost_column])
        )
        for row in read_csv_rows(path)
    ]
