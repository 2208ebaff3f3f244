"""Signal one search repeatedly at random times, and check that it resumes without data loss.

The exit status is 1 if any check fails.
"""

import argparse
import os
import random
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

import optuna_probenas as pn
from benchmarks.output import print_table
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trials import read_measurements

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
MIN_KILL_DELAY_SECONDS = 0.2
# Startup takes about five seconds, so half of the signals arrive during trials.
MAX_KILL_DELAY_SECONDS = 10.0
EXIT_TIMEOUT_SECONDS = 300
UNREACHABLE_TRIAL_COUNT = 10**6
# The last search is not interrupted, and must add this many trials.
FINAL_TRIAL_COUNT = 10


def create_small_space() -> pn.Space:
    """Create the space of the interrupted search, which loads it by name."""
    return pn.CNNSpace(resolution=(32, 64), width_multiplier=0.5, blocks=(1, 2))


@dataclass(kw_only=True)
class RecoveryChecker:
    """Restarts the search of one run directory, and counts the errors after each exit.

    Attributes:
        run_directory: The output directory of the search.
        completed_trials: The completed trials after the last exit, by number.
        lost_trial_count: Number of completed trials that later disappeared or changed.
        traceback_count: Number of searches that printed a traceback.
        unexpected_exit_count: Number of searches that exited before their signal, or that failed
            without one.
    """

    run_directory: RunDirectory
    completed_trials: dict[int, FrozenTrial] = field(default_factory=dict)
    lost_trial_count: int = 0
    traceback_count: int = 0
    unexpected_exit_count: int = 0

    def interrupt_search(self, rng: random.Random) -> None:
        """Resume the search, and send a random signal to it after a random delay."""
        process = self._start_search(UNREACHABLE_TRIAL_COUNT)
        time.sleep(rng.uniform(MIN_KILL_DELAY_SECONDS, MAX_KILL_DELAY_SECONDS))
        signal_number = rng.choice(SIGNALS)
        # A terminal sends SIGINT to the whole process group.
        signals_group = signal_number == signal.SIGINT or rng.random() < 0.5
        if process.poll() is not None:
            self.unexpected_exit_count += 1
        elif signals_group:
            os.killpg(process.pid, signal_number)
        else:
            os.kill(process.pid, signal_number)
        self._check_after_exit(process)

    def finish_search(self, n_trials: int) -> None:
        """Resume the search, and let it run until it has `n_trials` completed trials."""
        process = self._start_search(n_trials)
        self._check_after_exit(process)
        if process.returncode:
            self.unexpected_exit_count += 1

    def count_errors(self, study: optuna.Study, *, expected_trial_count: int) -> dict[str, int]:
        """Count each kind of error in the finished `study`, by column label."""
        trials = self.completed_trials.values()
        unique_params = {str(sorted(trial.params.items())) for trial in trials}
        failed_trials = [trial for trial in trials if read_measurements(trial).failure is not None]
        return {
            "Lost or changed trials": self.lost_trial_count,
            "Tracebacks": self.traceback_count,
            "Unexpected exits": self.unexpected_exit_count,
            "Trials left running": len(study.get_trials(states=[TrialState.RUNNING])),
            "Missing trials": expected_trial_count - len(trials),
            "Duplicate parameters": len(trials) - len(unique_params),
            "Failures attributed to an architecture": len(failed_trials),
        }

    def _start_search(self, n_trials: int) -> subprocess.Popen[str]:
        command = [
            *(sys.executable, "-m", "optuna_probenas", "search"),
            "--space=benchmarks.crash_recovery:create_small_space",
            "--sampler=random",
            # Most candidates are infeasible, so the search spends much of its time on storage.
            "--max-macs=500k",
            f"--trials={n_trials}",
            f"--out={self.run_directory.path}",
        ]
        return subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def _check_after_exit(self, process: subprocess.Popen[str]) -> None:
        _, stderr = process.communicate(timeout=EXIT_TIMEOUT_SECONDS)
        if "Traceback" in stderr:
            self.traceback_count += 1
            print(stderr, file=sys.stderr)
        current_trials = read_completed_trials(self.run_directory)
        for number, trial in self.completed_trials.items():
            if current_trials.get(number) != trial:
                self.lost_trial_count += 1
        self.completed_trials = current_trials


def read_completed_trials(run_directory: RunDirectory) -> dict[int, FrozenTrial]:
    """Read the completed trials by number, or none if the study does not exist yet.

    This reads a copy of the database. Opening the original would run SQLite's crash recovery,
    which the next search must do itself.
    """
    with tempfile.TemporaryDirectory() as directory:
        for path in run_directory.path.glob(f"{run_directory.database_path.name}*"):
            shutil.copyfile(path, Path(directory, path.name))
        try:
            study = RunDirectory(Path(directory)).load_study()
        except pn.ProbeNASError:
            return {}
        return {trial.number: trial for trial in study.get_trials(states=[TrialState.COMPLETE])}


def main() -> None:
    """Run the fault injection and print the error counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="number of signals (default: 50)")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="default: a random seed"
    )
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as directory:
        checker = RecoveryChecker(run_directory=RunDirectory(Path(directory)))
        for _ in range(arguments.kills):
            checker.interrupt_search(rng)
        n_trials = len(checker.completed_trials) + FINAL_TRIAL_COUNT
        checker.finish_search(n_trials)
        study = checker.run_directory.load_study()
        error_counts = checker.count_errors(study, expected_trial_count=n_trials)
        interrupted_count = len(study.get_trials(states=[TrialState.FAIL]))
    title = (
        f"{arguments.kills} kills, seed {arguments.seed}:"
        f" {len(checker.completed_trials)} completed trials, {interrupted_count} interrupted"
    )
    print_table(title, list(error_counts), [list(error_counts.values())])
    if any(error_counts.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
