"""Search a public benchmark by a zero-cost score, and look up the true accuracy of the result."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.accuracy_table import AccuracyTable
from benchmarks.bootstrap import format_median
from benchmarks.output import print_table
from benchmarks.public.tables import create_public_tables
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.search.problems import MACRO_SPEC, RASPBERRY_PI_SPEC, Problem, load_problems
from benchmarks.search.runs import run_search
from benchmarks.search.samplers import SAMPLERS
from benchmarks.search.spaces import Evaluation, Params
from optuna_probenas.samplers.pareto import count_dominators

EVALUATION_COUNT = 50
# The table that builds the networks of each problem.
TABLE_NAMES = {RASPBERRY_PI_SPEC: "NB-201", MACRO_SPEC: "Macro"}
HEADER = ("Problem", "True hypervolume gap (%)", "Accuracy of the top score", "Best accuracy")


def print_results(
    collector: ScoreCollector, tables_directory: Path, *, estimator: str, n_seeds: int
) -> None:
    """Search each problem with `n_seeds` seeds, and print the medians."""

    def generate_rows() -> Iterator[list[str]]:
        tables = create_public_tables(tables_directory)
        for spec, table_name in TABLE_NAMES.items():
            for problem in load_problems(tables_directory, [spec]):
                proxy_problem = _create_proxy_problem(
                    problem, tables[table_name], collector=collector, estimator=estimator
                )
                yield _evaluate_proxy(problem, proxy_problem, n_seeds)

    print_table(f"{EVALUATION_COUNT} evaluations with `{estimator}`", HEADER, generate_rows())


def _create_proxy_problem(
    problem: Problem, table: AccuracyTable, *, collector: ScoreCollector, estimator: str
) -> Problem:
    """Return `problem` with the score as its quality. Infeasible networks are not scored."""

    def evaluate(params: Params) -> Evaluation:
        evaluation = problem.space.evaluate(params)
        if not problem.is_feasible(evaluation):
            return dataclasses.replace(evaluation, quality=-math.inf)
        row = {"id": evaluation.key, "arch": evaluation.key}
        (record,) = collector.collect_records(table, [row], estimator)
        return dataclasses.replace(evaluation, quality=record.score)

    return dataclasses.replace(problem, space=dataclasses.replace(problem.space, evaluate=evaluate))


def _evaluate_proxy(problem: Problem, proxy_problem: Problem, n_seeds: int) -> list[str]:
    """Search `proxy_problem`, and evaluate its fronts and top scores on `problem`."""
    true_evaluations = {evaluation.key: evaluation for evaluation in problem.space.population}
    config = dataclasses.replace(SAMPLERS["masked-infeasible"], evaluation_count=EVALUATION_COUNT)
    fronts = []
    top_accuracies = []
    for seed in range(n_seeds):
        run = run_search(proxy_problem, config, seed)
        feasible = list(filter(problem.is_feasible, run.evaluations))
        fronts.append([true_evaluations[member.key] for member in _select_front(feasible)])
        top_evaluation = max(feasible, key=lambda evaluation: evaluation.quality)
        top_accuracies.append(true_evaluations[top_evaluation.key].quality)
    gaps = problem.compute_hypervolume_gaps(fronts, EVALUATION_COUNT)[:, -1]
    best_accuracy = max(
        evaluation.quality
        for evaluation in problem.space.population
        if problem.is_feasible(evaluation)
    )
    return [
        problem.name,
        format_median(gaps),
        format_median(np.array(top_accuracies)),
        f"{best_accuracy:.2f}",
    ]


def _select_front(evaluations: list[Evaluation]) -> list[Evaluation]:
    losses = np.array([(-evaluation.quality, evaluation.cost) for evaluation in evaluations])
    return [evaluations[index] for index in np.flatnonzero(count_dominators(losses) == 0)]
