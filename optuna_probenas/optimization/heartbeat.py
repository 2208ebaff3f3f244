"""Heartbeats for the running trials of a search, and recovery of the trials of dead searches."""

import contextlib
import threading
from collections.abc import Iterable

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial

from optuna_probenas.storage import ownership
from optuna_probenas.storage.rdb import HEARTBEAT_INTERVAL_SECONDS, STORAGE_ERRORS
from optuna_probenas.utils.deadline import Deadline

# A live search sets the owner of a trial as soon as it has drawn its parameters.
OWNERLESS_TIMEOUT_SECONDS = 8.0


class Heartbeat:
    """Records heartbeats from a thread, which Optuna itself does only inside `study.optimize`.

    Args:
        study: The study that is being searched.
        storage: Its storage.
    """

    def __init__(self, study: optuna.Study, storage: RDBStorage) -> None:
        self._study = study
        self._storage = storage
        self._study_id = storage.get_study_id_from_name(study.study_name)
        self._trial_ids: dict[int, int] = {}
        self._ownerless_deadlines: dict[int, Deadline] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._record_until_closed, daemon=True)
        self._thread.start()

    def add_trial(self, trial: optuna.Trial) -> None:
        """Make this process the owner of `trial`, and start its heartbeat."""
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(
            self._study_id, trial.number
        )
        self._storage.record_heartbeat(trial_id)
        ownership.set_trial_owner(trial, has_heartbeat=True)
        self._trial_ids[trial.number] = trial_id

    def remove_trial(self, trial: optuna.Trial) -> None:
        """Stop the heartbeat of `trial`, if it has one."""
        self._trial_ids.pop(trial.number, None)

    def read_active_trial_numbers(self) -> set[int]:
        """Return the running trials of all searches that will either finish or be recovered."""
        trials = ownership.get_running_trials(self._study)
        return {trial.number for trial in trials if ownership.expects_heartbeat(trial)}

    def recover_stale_trials(self) -> None:
        """Fail the running trials of dead or stalled processes, and enqueue them again."""
        self._record_heartbeats()  # After a suspension, this process's trials would look stale.
        optuna.storages.fail_stale_trials(self._study)
        stale_trials = ownership.find_orphaned_trials(self._study)
        for trial in ownership.get_running_trials(self._study):
            if ownership.has_owner(trial):
                continue
            deadline = Deadline.after(OWNERLESS_TIMEOUT_SECONDS)
            if self._ownerless_deadlines.setdefault(trial.number, deadline).is_expired():
                stale_trials.append(trial)
        self._requeue(stale_trials)

    def close(self, starting_trial: optuna.Trial | None) -> None:
        """Stop the thread, and enqueue this process's unfinished trials again.

        If the storage is unreachable, the next search recovers them.

        Args:
            starting_trial: A trial that this process may have created but not added yet.
        """
        self._closed.set()
        self._thread.join(HEARTBEAT_INTERVAL_SECONDS)
        numbers = set(self._trial_ids)
        if starting_trial is not None:
            numbers.add(starting_trial.number)
        with contextlib.suppress(*STORAGE_ERRORS):
            running_trials = ownership.get_running_trials(self._study)
            self._requeue(trial for trial in running_trials if trial.number in numbers)

    def _requeue(self, trials: Iterable[FrozenTrial]) -> None:
        for trial in trials:
            if ownership.fail_trial(self._study, trial):
                ownership.requeue_trial(self._study, trial)

    def _record_heartbeats(self) -> None:
        for trial_id in list(self._trial_ids.values()):  # The main thread may change the dict.
            self._storage.record_heartbeat(trial_id)

    def _record_until_closed(self) -> None:
        while not self._closed.wait(HEARTBEAT_INTERVAL_SECONDS):
            with contextlib.suppress(*STORAGE_ERRORS):  # The main thread reports an outage.
                self._record_heartbeats()
