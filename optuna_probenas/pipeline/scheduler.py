"""Scheduling of training jobs on the workers, within a common deadline."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from optuna_probenas.exceptions import (
    UnsupportedNetworkError,
    format_error,
    raise_if_infrastructure_error,
)
from optuna_probenas.parallel.outcome import Failure, Outcome, Success
from optuna_probenas.parallel.pool import JobHandle
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.job_budget import JobEstimate, can_train_jobs, plan_job_seconds
from optuna_probenas.pipeline.jobs import TrainingJob, TrainingResult, TrainingUpdate
from optuna_probenas.pipeline.worker import TrainingWorker, UpdateCallback
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.progress import ProgressEvent, ProgressTracker, ignore_progress


@dataclass(frozen=True, kw_only=True, eq=False)
class JobRequest:
    """A job that has not started.

    Attributes:
        prepare: Decodes the job's images, and returns it with the worker that runs it. It is
            called when the job's turn has come, so that it does not delay the jobs before it.
        estimate: The job's predicted durations.
        reuses_weights: Whether the job only exports a model that is already trained.
    """

    prepare: Callable[[], tuple[TrainingWorker, TrainingJob]]
    estimate: JobEstimate
    reuses_weights: bool = False


type FinishedJob = tuple[JobRequest, Outcome[TrainingResult]]


@dataclass(frozen=True, kw_only=True)
class _RunningJob:
    """A submitted job, with its deadline and the time by which its full schedule should end."""

    request: JobRequest
    deadline: Deadline
    expected_end: Deadline

    def estimate_busy_seconds(self) -> float:
        """Estimate the time until its worker is free. A late job runs until its deadline."""
        end = self.deadline
        if not self.expected_end.is_expired():
            end = end.cap_at(self.expected_end)
        return max(0.0, end.get_remaining_seconds() + self.request.estimate.deployment_seconds)


class _TrainingProgress:
    """Combines the updates of all jobs into one stage of progress."""

    def __init__(self, tracker: ProgressTracker, count_jobs: Callable[[], int]) -> None:
        self._tracker = tracker
        self._count_jobs = count_jobs
        self._completed_fractions: dict[str, float] = {}
        self._resumed_work = 0.0

    def apply_update(self, update: TrainingUpdate) -> None:
        """Report the progress of one job."""
        if update.bundle_name not in self._completed_fractions:
            # Work from a checkpoint must not count towards the speed of this run.
            self._resumed_work += update.completed_fraction
        self._completed_fractions[update.bundle_name] = update.completed_fraction
        self._tracker.update(
            total=self._count_jobs(),
            completed=min(sum(self._completed_fractions.values()), self._count_jobs()),
            initial=self._resumed_work,
            status=f"{update.bundle_name}: {update.status}",
        )


class TrainingScheduler:
    """Runs training jobs in order. More jobs can be added while it runs.

    The first job gets a worker to itself, or a larger part of the time of the only worker. A job
    that finishes early passes its unused time on to later ones.

    Args:
        context: Shared resources.
        deadline: The time by which all training must end.

    Attributes:
        reserve: A job that may be added later. The others leave time for it, if they all have
            time for their minimum training nonetheless.
    """

    def __init__(self, context: PipelineContext, deadline: Deadline) -> None:
        self.reserve: JobEstimate | None = None
        self._context = context
        self._deadline = deadline
        self._pending: deque[JobRequest] = deque()
        self._running: dict[JobHandle[TrainingJob, TrainingResult], _RunningJob] = {}
        self._training_count = 0
        self._has_started = False

    def add_job(self, request: JobRequest) -> None:
        """Append a job to the queue."""
        self._pending.append(request)
        if not request.reuses_weights:
            self._training_count += 1

    def has_time_for(self, estimates: list[JobEstimate]) -> bool:
        """Return whether the queued jobs and these further ones can all be trained sufficiently."""
        jobs = [*(request.estimate for request in self._pending), *estimates]
        remaining_seconds = self._deadline.get_remaining_seconds()
        busy_seconds = self._list_busy_seconds()
        if not self._has_started and len(jobs) > 1:
            first_job = jobs.pop(0)
            busy_seconds[0] = first_job.deployment_seconds + min(
                self._get_first_job_seconds(), self._estimate_max_seconds(first_job)
            )
        return can_train_jobs(jobs, remaining_seconds, busy_seconds=busy_seconds)

    def run_jobs(self) -> Iterator[FinishedJob]:
        """Run jobs until the queue is empty. With one worker or one job, this process runs them.

        Yields:
            Each job with its outcome, in the order in which they finish.
        """
        progress = self._context.progress if self._training_count else ignore_progress
        event = ProgressEvent(stage="Training", total=self._training_count)
        with ProgressTracker(progress, event) as tracker:
            on_update = _TrainingProgress(tracker, lambda: self._training_count).apply_update
            if min(self._context.pool.size, len(self._pending)) > 1:
                yield from self._run_in_parallel(on_update)
            while self._pending:
                request, worker, job = self._start_next_job(busy_seconds=[0.0])
                yield request, _run_in_process(worker, job, on_update)

    def _run_in_parallel(self, on_update: UpdateCallback) -> Iterator[FinishedJob]:
        """Run the jobs in worker processes."""
        pool = self._context.pool
        handled_worker = None
        while self._pending or self._running:
            while self._pending and len(self._running) < pool.size:
                request, worker, job = self._start_next_job(self._list_busy_seconds())
                if worker is not handled_worker:
                    # The pool sends a handler again if it is another object.
                    handled_worker = worker
                    handler = worker.handle_training_job
                max_seconds = self._estimate_max_seconds(request.estimate)
                self._running[pool.submit(handler, job, on_message=on_update)] = _RunningJob(
                    request=request,
                    deadline=job.deadline,
                    expected_end=Deadline.after(max_seconds, clock=self._deadline.clock),
                )
            for handle, outcome in pool.collect(list(self._running)):
                yield self._running.pop(handle).request, outcome

    def _start_next_job(
        self, busy_seconds: list[float]
    ) -> tuple[JobRequest, TrainingWorker, TrainingJob]:
        """Remove the next job from the queue, prepare it and set its deadline."""
        jobs = [request.estimate for request in self._pending]
        request = self._pending.popleft()
        worker, job = request.prepare()
        remaining_seconds = self._deadline.get_remaining_seconds()
        if self.reserve is not None and can_train_jobs(
            [*jobs, self.reserve], remaining_seconds, busy_seconds=busy_seconds
        ):
            jobs.append(self.reserve)
        seconds = plan_job_seconds(jobs, remaining_seconds, busy_seconds=busy_seconds)
        if not self._has_started:
            seconds = max(seconds, self._get_first_job_seconds())
        self._has_started = True
        deadline = Deadline.after(seconds, clock=self._deadline.clock)
        return request, worker, dataclasses.replace(job, deadline=deadline)

    def _get_first_job_seconds(self) -> float:
        """Return the time that the first job is guaranteed."""
        seconds = self._deadline.get_remaining_seconds()
        if self._context.pool.size > 1:
            return seconds
        return self._context.policy.first_finalist_fraction * seconds

    def _estimate_max_seconds(self, job: JobEstimate) -> float:
        return job.setup_seconds + self._context.policy.job_time_margin * job.training_seconds

    def _list_busy_seconds(self) -> list[float]:
        busy_seconds = [job.estimate_busy_seconds() for job in self._running.values()]
        return busy_seconds + [0.0] * (self._context.pool.size - len(busy_seconds))


def _run_in_process(
    worker: TrainingWorker, job: TrainingJob, on_update: UpdateCallback
) -> Outcome[TrainingResult]:
    """Run `job`, and return a failure if its network is the cause of an exception."""
    try:
        return Success(worker.run_training_job(job, on_update))
    except Exception as error:
        raise_if_infrastructure_error(error)
        if not isinstance(error, UnsupportedNetworkError):
            raise
        return Failure(format_error(error))
