"""Record which process runs a trial, so that a dead process's trials are recovered at once.

This works within one machine. Across machines, Optuna's heartbeats do the same more slowly.
"""

import hashlib
import os
import platform

import optuna
import psutil
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from optuna_probenas.runtime.device_info import get_machine_id
from optuna_probenas.schemas.trial import ProcessRecord

OWNER_KEY = "process"
# The creation time of a process changes when the system clock is adjusted.
START_TIME_TOLERANCE_SECONDS = 5.0


def set_trial_owner(trial: optuna.Trial, *, has_heartbeat: bool) -> None:
    """Record that this process runs `trial`, and whether it records heartbeats for it."""
    owner = ProcessRecord(
        host=_compute_host_id(),
        pid=os.getpid(),
        start_time=psutil.Process().create_time(),
        has_heartbeat=has_heartbeat,
    )
    trial.set_user_attr(OWNER_KEY, owner.to_dict())


def has_owner(trial: FrozenTrial) -> bool:
    """Return whether a process has recorded that it runs `trial`."""
    return OWNER_KEY in trial.user_attrs


def expects_heartbeat(trial: FrozenTrial) -> bool:
    """Return whether the owner of `trial` records heartbeats, or it has no owner yet."""
    owner = _read_owner(trial)
    return owner is None or owner.has_heartbeat


def get_running_trials(study: optuna.Study) -> list[FrozenTrial]:
    """Return the running trials of all processes. They must not be modified."""
    return study.get_trials(deepcopy=False, states=(TrialState.RUNNING,))


def find_orphaned_trials(study: optuna.Study) -> list[FrozenTrial]:
    """Return the running trials whose owner was on this machine and has ended."""
    host_id = _compute_host_id()
    orphaned_trials = []
    for trial in get_running_trials(study):
        owner = _read_owner(trial)
        if owner is not None and owner.host == host_id and not _is_alive(owner):
            orphaned_trials.append(trial)
    return orphaned_trials


def fail_trial(study: optuna.Study, trial: FrozenTrial) -> bool:
    """Mark a running trial as failed.

    Returns:
        False if another process has finished the trial in the meantime.
    """
    try:
        study.tell(trial.number, state=TrialState.FAIL)
    except (UpdateFinishedTrialError, ValueError):
        return False
    return True


def requeue_trial(study: optuna.Study, trial: FrozenTrial) -> None:
    """Enqueue the parameters of an interrupted trial, whose architecture was not the cause."""
    if trial.params:
        study.enqueue_trial(trial.params)


def _read_owner(trial: FrozenTrial) -> ProcessRecord | None:
    stored = trial.user_attrs.get(OWNER_KEY)
    return None if stored is None else ProcessRecord.from_dict(stored)


def _compute_host_id() -> str:
    """Hash the machine and the PID namespace. Containers share a kernel, but not their PIDs."""
    pid_namespace = os.path.realpath("/proc/self/ns/pid").split("/")[-1]
    host = (get_machine_id(), platform.node(), pid_namespace)
    return hashlib.sha256(repr(host).encode()).hexdigest()[:12]


def _is_alive(owner: ProcessRecord) -> bool:
    """Return whether the process is running, and its PID has not been reused."""
    try:
        process = psutil.Process(owner.pid)
        start_time_error = abs(process.create_time() - owner.start_time)
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    return start_time_error < START_TIME_TOLERANCE_SECONDS and not is_zombie
