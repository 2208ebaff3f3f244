"""A complete search in a run directory, from its arguments to its exported Pareto front."""

import math
from collections.abc import Callable

import optuna

from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
from optuna_probenas.optimization.front_export import export_run_front
from optuna_probenas.optimization.runner import track_trials
from optuna_probenas.optimization.session import SearchSession
from optuna_probenas.optimization.time_budget import TimeBudget
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import write_stopped_by_time
from optuna_probenas.utils.deadline import Stopwatch
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress
from optuna_probenas.utils.units import parse_seconds


def run_search(
    config: SearchConfig,
    *,
    write_report: Callable[[RunDirectory, optuna.Study], None],
    progress: ProgressCallback = ignore_progress,
) -> optuna.Study:
    """Run or resume a search, remeasure its Pareto front, and export that front.

    Args:
        config: The arguments of the search.
        write_report: Called before the export, so that a search without a front has a report too.
        progress: Receives the progress of all stages.

    Returns:
        The study.

    Raises:
        ProbeNASError: If an argument is invalid, or no trial is feasible.
    """
    time_budget = TimeBudget(
        stopwatch=config.stopwatch or Stopwatch.start(),
        seconds=math.inf if config.time is None else parse_seconds(config.time),
        policy=config.budget_policy,
    )
    session = SearchSession.from_config(config, progress=progress)
    has_time_and_trials = config.time is not None and config.trials is not None
    with session.open(
        time_budget, fit_probing_budget=has_time_and_trials, progress=progress
    ) as runner:
        with track_trials(runner, progress) as on_progress:
            has_all_trials = runner.run(time_budget, on_progress)
        write_stopped_by_time(runner.study, is_stopped=not has_all_trials)
        session.pool.close()
        with ParetoFrontBenchmark(runner.study, target=session.resolved.target) as benchmark:
            benchmark.remeasure_front(progress=progress)
            write_report(session.run_directory, runner.study)
            export_run_front(session.run_directory, benchmark, progress=progress)
    return session.run_directory.load_study()
