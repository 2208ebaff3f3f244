"""The division of the training time between jobs."""

import dataclasses
import math
from types import SimpleNamespace

import pytest

from optuna_probenas.parallel.outcome import Success
from optuna_probenas.parallel.pool import JobHandle
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.job_budget import JobEstimate, can_train_jobs, plan_job_seconds
from optuna_probenas.pipeline.scheduler import JobRequest, TrainingScheduler
from optuna_probenas.utils.deadline import Deadline

LONG_JOB = JobEstimate(training_seconds=100, min_training_seconds=14)


@dataclasses.dataclass(eq=False)
class FakeJob:
    deadline: Deadline | None = None


class FakePool:
    """Runs every job until its deadline, and records the deadlines in the order of submission."""

    def __init__(self, size, clock):
        self.size = size
        self.clock = clock
        self.end_times = []

    def submit(self, handler, job, on_message):
        self.end_times.append(job.deadline.end_time)
        return JobHandle(job)

    def collect(self, handles):
        handle = min(handles, key=lambda handle: handle.job.deadline.end_time)
        self.clock.seconds = handle.job.deadline.end_time
        yield handle, Success(None)

    def run_in_process(self, job, on_update):
        self.end_times.append(job.deadline.end_time)
        self.clock.seconds = job.deadline.end_time

    def create_request(self):
        worker = SimpleNamespace(handle_training_job=None, run_training_job=self.run_in_process)
        return JobRequest(prepare=lambda: (worker, FakeJob()), estimate=LONG_JOB)


def create_scheduler(pool, *, job_count):
    context = PipelineContext(
        models_directory=None, pool=pool, data_cache=None, aspect_ratio=1.0, clock=pool.clock
    )
    scheduler = TrainingScheduler(context, Deadline.after(60, clock=pool.clock))
    for _ in range(job_count):
        scheduler.add_job(pool.create_request())
    return scheduler


@pytest.mark.parametrize(
    ("n_workers", "expected_end_times"),
    [
        (2, [60, 30, 60]),
        (2, [60, 20, 40, 60]),
        (3, [60, 60]),
        (3, [60, 30, 30, 60, 60]),
        (3, [60, 60, 30, 60]),
        (1, [30, 40, 50, 60]),
        (2, [60]),
    ],
)
def test_scheduler_gives_first_job_most_time_and_meets_deadline(
    clock, n_workers, expected_end_times
):
    pool = FakePool(n_workers, clock)
    scheduler = create_scheduler(pool, job_count=len(expected_end_times))
    assert len(list(scheduler.run_jobs())) == len(expected_end_times)
    assert pool.end_times == pytest.approx(expected_end_times)


def test_scheduler_reserves_time_for_job_that_is_added_later(clock):
    pool = FakePool(2, clock)
    scheduler = create_scheduler(pool, job_count=3)
    scheduler.reserve = LONG_JOB
    for finished_count, _ in enumerate(scheduler.run_jobs(), start=1):
        if finished_count == 2:
            assert scheduler.has_time_for([LONG_JOB])
            scheduler.reserve = None
            scheduler.add_job(pool.create_request())
    assert pool.end_times == pytest.approx([60, 20, 40, 60])


def test_scheduler_drops_reserve_that_would_leave_jobs_undertrained(clock):
    pool = FakePool(2, clock)
    scheduler = create_scheduler(pool, job_count=5)
    scheduler.reserve = LONG_JOB
    list(scheduler.run_jobs())
    assert pool.end_times == pytest.approx([60, 15, 30, 45, 60])


@pytest.mark.parametrize(("n_workers", "expected_count"), [(1, 2), (2, 4), (3, 8)])
def test_has_time_for_leaves_first_job_its_time(clock, n_workers, expected_count):
    scheduler = create_scheduler(FakePool(n_workers, clock), job_count=1)
    assert scheduler.has_time_for([LONG_JOB] * expected_count)
    assert not scheduler.has_time_for([LONG_JOB] * (expected_count + 1))


@pytest.mark.parametrize(
    ("training_seconds", "overhead_seconds", "busy_seconds", "remaining_seconds", "expected"),
    [
        pytest.param([100, 300], 0, [0], 80, 20, id="equal fractions of the schedules"),
        pytest.param([100, 300], 5, [0], 95, 25, id="setup and deployment are deducted"),
        pytest.param([100, 100, 100], 0, [0, 40], 80, 40, id="a worker becomes free later"),
        pytest.param([100, 100], 0, [0, 0], 80, 80, id="each job has a worker"),
        pytest.param([100, 100], 5, [0], 10, 0, id="no time remains"),
        pytest.param([100, 100], 5, [0], math.inf, math.inf, id="no time limit"),
    ],
)
def test_plan_job_seconds(
    training_seconds, overhead_seconds, busy_seconds, remaining_seconds, expected
):
    jobs = [
        JobEstimate(
            training_seconds=seconds,
            setup_seconds=overhead_seconds,
            deployment_seconds=overhead_seconds,
        )
        for seconds in training_seconds
    ]
    seconds = plan_job_seconds(jobs, remaining_seconds, busy_seconds=busy_seconds)
    assert seconds == pytest.approx(expected)


@pytest.mark.parametrize(("remaining_seconds", "expected"), [(27, True), (26, False), (-1, False)])
def test_can_train_jobs_counts_all_but_last_deployment(remaining_seconds, expected):
    job = JobEstimate(
        training_seconds=100, min_training_seconds=10, setup_seconds=1, deployment_seconds=5
    )
    assert can_train_jobs([job, job], remaining_seconds, busy_seconds=[0]) == expected
