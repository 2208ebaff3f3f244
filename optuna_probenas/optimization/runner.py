"""Runs the trials of a study on worker processes, alone or beside other searches of that study."""

import contextlib
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import BaseSampler
from optuna.storages import RDBStorage

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.optimization.evaluator import EvaluationJob, get_measurements
from optuna_probenas.optimization.heartbeat import Heartbeat
from optuna_probenas.optimization.proposals import TrialProposer
from optuna_probenas.optimization.recorder import LockFactory, TrialRecorder
from optuna_probenas.optimization.reuse import create_repeat
from optuna_probenas.optimization.time_budget import TimeBudget
from optuna_probenas.parallel.pool import POLL_SECONDS, JobHandle, WorkerPool
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.rdb import retry_on_outage
from optuna_probenas.storage.trials import count_complete_trials, read_warm_start_measurements
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.process import release_freed_memory
from optuna_probenas.utils.progress import ProgressCallback, ProgressEvent, ProgressTracker

# After this many consecutive repeated architectures, the search space counts as exhausted.
MAX_CONSECUTIVE_REPEAT_COUNT = 200
# A trial is expected to take as long as the slowest of this many recent ones.
RECENT_TRIAL_COUNT = 10
# Optuna warns about heartbeats outside `optimize`, and about a write that is retried.
_IGNORED_WARNING_MODULES = r"optuna(\.|_probenas\.(optimization|storage))"


@dataclass(frozen=True, kw_only=True)
class _RunningJob:
    """The evaluation of one architecture, and all trials that are waiting for its result."""

    handle: JobHandle[EvaluationJob, TrialMeasurements]
    trials: list[optuna.Trial]
    stopwatch: Stopwatch = field(default_factory=Stopwatch.start)


class SearchRunner:
    """Drives a study through Optuna's ask-and-tell interface.

    Args:
        recorder: The study and its evaluator.
        storage: The storage of the study, for heartbeats.
        pool: The workers that evaluate architectures.
        n_trials: The total of completed trials to reach, or None to run until the time is used.
        trial_timeout: The time in seconds after which an evaluation fails.
        create_sampler: Called once, with the number of the first trial that this runner starts.
        acquire_lock: Excludes other processes while a trial is created.

    Attributes:
        study: The study.
        pool: The workers.
        n_trials: As given.
    """

    def __init__(
        self,
        recorder: TrialRecorder,
        *,
        storage: RDBStorage,
        pool: WorkerPool,
        n_trials: int | None,
        trial_timeout: float,
        create_sampler: Callable[[int], BaseSampler],
        acquire_lock: LockFactory,
    ) -> None:
        self.study = recorder.study
        self.pool = pool
        self.n_trials = n_trials
        self._recorder = recorder
        self._storage = storage
        self._trial_timeout = trial_timeout
        self._create_sampler = create_sampler
        self._acquire_lock = acquire_lock
        self._retry = retry_on_outage()
        self._proposer = TrialProposer(recorder.evaluator.resolved)
        self._recent_trial_seconds = deque([0.0], maxlen=RECENT_TRIAL_COUNT)
        self._has_sampler = False
        self._consecutive_repeat_count = 0
        # The state of one call of `run`, which resets it.
        self._time_budget = TimeBudget()
        self._heartbeat: Heartbeat
        self._jobs: dict[Architecture, _RunningJob] = {}
        self._starting_trial: optuna.Trial | None = None
        self._awaited_trial_numbers: set[int] | None = None

    def run(self, time_budget: TimeBudget, on_progress: Callable[[int], object]) -> bool:
        """Run trials until there are enough, or until `time_budget` is used.

        Args:
            time_budget: Decides when trials start, and when running ones are canceled.
            on_progress: Called regularly with the number of completed trials.

        Returns:
            False if the time ended the search. It can then be continued with another call.
        """
        missing_count = (self.n_trials or math.inf) - count_complete_trials(self.study)
        # A finished search must not fill the time with more trials.
        self._time_budget = time_budget if missing_count > 0 else TimeBudget()
        self._jobs = {}
        self._starting_trial = None
        self._awaited_trial_numbers = None
        self._heartbeat = Heartbeat(self.study, self._storage)
        with warnings.catch_warnings(), contextlib.ExitStack() as stack:
            warnings.filterwarnings("ignore", module=_IGNORED_WARNING_MODULES)
            # In reverse order: jobs are canceled before their trials are enqueued again.
            stack.callback(lambda: self._heartbeat.close(self._starting_trial))
            stack.callback(self.pool.cancel_jobs)
            self.pool.start(math.inf if self._time_budget.has_spare_time() else missing_count)
            release_freed_memory()  # This process mostly waits from here on.
            return self._run_loop(on_progress)

    def _run_loop(self, on_progress: Callable[[int], object]) -> bool:
        budget = self._time_budget
        next_maintenance = Deadline.after(0)
        while (remaining_seconds := budget.get_remaining_seconds()) > 0:
            completed_count = self._retry(count_complete_trials, self.study)
            on_progress(completed_count)
            if next_maintenance.is_expired():
                self._retry(self._heartbeat.recover_stale_trials)
                self._retry(budget.reserve_finalization_time, self.study, completed_count)
                next_maintenance = Deadline.after(POLL_SECONDS)
            has_time = budget.can_start_trial(max(self._recent_trial_seconds))
            if self.pool.free_count > 0 and has_time and self._retry(self._start_trial):
                continue
            if not self._jobs:
                is_finished = self._retry(self._poll_finished, completed_count)
                if is_finished or not has_time:
                    return is_finished
            self._collect_jobs(timeout=min(remaining_seconds, POLL_SECONDS))
        return False

    def _get_target_trial_count(self) -> float:
        """Return the total to reach, which is unlimited while there is time to fill."""
        if self._consecutive_repeat_count >= MAX_CONSECUTIVE_REPEAT_COUNT:
            return self.n_trials or 0
        if self._time_budget.has_spare_time():
            return math.inf
        return self.n_trials or math.inf

    def _poll_finished(self, completed_count: int) -> bool:
        """Return whether there are enough trials, and the last ones of other searches have ended.

        Those belong in the Pareto front too. Trials that start later are not awaited.
        """
        if completed_count < self._get_target_trial_count():
            return False
        active_numbers = self._heartbeat.read_active_trial_numbers()
        if self._awaited_trial_numbers is None:
            self._awaited_trial_numbers = active_numbers
        else:
            self._awaited_trial_numbers &= active_numbers
        return not self._awaited_trial_numbers

    def _start_trial(self) -> bool:
        """Start a trial unless there are enough, and return whether one was started."""
        # The storage's own computation would disturb a benchmark on a sibling hardware thread.
        with self._acquire_lock(), compute_lock():
            # In this order, a trial that finishes in between is counted twice and is not missed.
            active_count = len(self._heartbeat.read_active_trial_numbers())
            completed_count = count_complete_trials(self.study)
            if active_count + completed_count >= self._get_target_trial_count():
                return False
            if proposal := self._proposer.propose(self.study.get_trials(deepcopy=False)):
                self.study.enqueue_trial(proposal.params, dict(proposal.user_attrs))
            self._starting_trial = self.study.ask()
        trial = self._starting_trial
        if not self._has_sampler:
            self.study.sampler = self._create_sampler(trial.number)
            self._has_sampler = True
        # If this process was suspended, another search may have failed the trial as stale.
        with contextlib.suppress(UpdateFinishedTrialError):
            architecture = self._recorder.suggest_architecture(trial)
            measurements = self._recorder.find_repeat(architecture)
            if measurements is None:
                self._heartbeat.add_trial(trial)
                self._submit(trial, architecture)
            else:
                self._finish_trial(trial, architecture, measurements)
                self._consecutive_repeat_count += 1
        return True

    def _submit(self, trial: optuna.Trial, architecture: Architecture) -> None:
        """Evaluate `architecture` for `trial`, sharing the job of an equal architecture."""
        if architecture in self._jobs:
            self._jobs[architecture].trials.append(trial)
            return
        self._consecutive_repeat_count = 0
        evaluator = self._recorder.evaluator
        job = EvaluationJob(
            architecture=architecture, reused_measurements=read_warm_start_measurements(trial)
        )
        handle = self.pool.submit(
            evaluator, job, timeout=self._trial_timeout, on_message=evaluator.handle_request
        )
        self._jobs[architecture] = _RunningJob(handle=handle, trials=[trial])

    def _collect_jobs(self, *, timeout: float) -> None:
        """Wait up to `timeout` seconds for results, and finish the trials that they belong to."""
        handles = [job.handle for job in self._jobs.values()]
        for handle, outcome in self.pool.collect(handles, timeout=timeout):
            architecture = handle.job.architecture
            job = self._jobs.pop(architecture)
            measurements = get_measurements(outcome)
            if measurements.failure is None:
                self._recent_trial_seconds.append(job.stopwatch.get_elapsed_seconds())
            first_trial, *repeated_trials = job.trials
            self._retry(self._finish_trial, first_trial, architecture, measurements)
            for trial in repeated_trials:
                repeat = create_repeat(measurements, first_trial.number)
                self._retry(self._finish_trial, trial, architecture, repeat)

    def _finish_trial(
        self, trial: optuna.Trial, architecture: Architecture, measurements: TrialMeasurements
    ) -> None:
        with compute_lock(), contextlib.suppress(UpdateFinishedTrialError):
            values = self._recorder.record(trial, architecture, measurements)
            self.study.tell(trial, values, skip_if_finished=True)
        self._heartbeat.remove_trial(trial)


@contextlib.contextmanager
def track_trials(
    runner: SearchRunner, progress: ProgressCallback
) -> Iterator[Callable[[int], object]]:
    """Report one stage of progress, and yield the `on_progress` for any calls of `runner.run`."""
    initial_count = count_complete_trials(runner.study)
    event = ProgressEvent(
        stage="Searching",
        completed=initial_count,
        initial=initial_count,
        total=runner.n_trials,
        unit="trial",
    )
    with ProgressTracker(progress, event) as tracker:
        yield lambda completed_count: tracker.update(completed=completed_count)
