"""Run one search as an Optuna study, and cache its result on disk."""

import dataclasses
import json
import math
import re
import time
from dataclasses import dataclass
from pathlib import Path

import optuna

from benchmarks.search.problems import Problem
from benchmarks.search.samplers import SAMPLERS, SamplerConfig
from benchmarks.search.spaces import Evaluation

# A repeated network does not count as an evaluation, so this ends a sampler that only repeats.
MAX_TRIALS_PER_EVALUATION = 2


@dataclass(frozen=True, kw_only=True)
class SearchRun:
    """The result of one search.

    Attributes:
        evaluations: The unique networks, in the order of their first trials.
        sampler_seconds: The sampler's cumulative CPU time at each of `evaluations`.
        trial_feasibility: Whether each trial was feasible, including the repeated networks.
    """

    evaluations: list[Evaluation]
    sampler_seconds: list[float]
    trial_feasibility: list[bool]


def run_search(problem: Problem, config: SamplerConfig, seed: int) -> SearchRun:
    """Search until `config.evaluation_count` unique networks have been evaluated."""
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=config.factory(seed))
    run = SearchRun(evaluations=[], sampler_seconds=[], trial_feasibility=[])
    total_seconds = 0.0
    with config.override_constants():
        for _ in range(MAX_TRIALS_PER_EVALUATION * config.evaluation_count):
            start_time = time.process_time()
            trial = study.ask(problem.space.distributions)
            total_seconds += time.process_time() - start_time

            evaluation = problem.space.evaluate(trial.params)
            is_feasible = problem.is_feasible(evaluation)
            if problem.max_cost is not None:
                trial.set_constraint("cost", evaluation.cost / problem.max_cost - 1)
            if config.masks_infeasible and not is_feasible:
                study.tell(trial, (-math.inf, math.inf))
            else:
                study.tell(trial, (evaluation.quality, evaluation.cost))

            run.trial_feasibility.append(is_feasible)
            if evaluation not in run.evaluations:
                run.evaluations.append(evaluation)
                run.sampler_seconds.append(round(total_seconds, 3))
            if len(run.evaluations) == config.evaluation_count:
                break
    return run


def load_or_run_search(
    problem: Problem, sampler_name: str, seed: int, *, cache_directory: Path
) -> SearchRun:
    """Return the result of a search with one of `SAMPLERS`, and run it if it is not cached."""
    path = cache_directory / re.sub(r"\W+", "-", problem.name) / f"{sampler_name}-{seed}.json"
    if not path.exists():
        run = run_search(problem, SAMPLERS[sampler_name], seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dataclasses.asdict(run)))
    stored = json.loads(path.read_text())
    return SearchRun(
        evaluations=[Evaluation(**fields) for fields in stored["evaluations"]],
        sampler_seconds=stored["sampler_seconds"],
        trial_feasibility=stored["trial_feasibility"],
    )
