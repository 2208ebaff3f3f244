"""The position in a training schedule, which is compressed to meet a deadline."""

from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.utils.deadline import Deadline, Stopwatch

MIN_TRAINING_SECONDS = 3.0
FINISHED_PROGRESS = 1 - 1e-9  # The step sizes add up to 1 only within rounding error.


class Schedule:
    """Tracks the completed fraction of a recipe's schedule.

    A step normally advances it by a constant amount. If training is too slow to finish by the
    deadline, it advances with the clock instead, so the learning rate still decays to zero.

    Args:
        recipe: Provides the epoch count and the cost of each part of the schedule.
        steps_per_epoch: The number of steps in a full epoch.
        deadline: When the schedule must end. It gets at least `MIN_TRAINING_SECONDS`.
        progress: The fraction that a previous run completed.

    Attributes:
        progress: The completed fraction, from 0 to 1.
    """

    def __init__(
        self, recipe: Recipe, *, steps_per_epoch: int, deadline: Deadline, progress: float = 0.0
    ) -> None:
        self.progress = progress
        self._initial_progress = progress
        self._skipped_progress = 0.0
        self._recipe = recipe
        self._step_size = 1 / (steps_per_epoch * recipe.epochs)
        self._initial_compute_fraction = recipe.get_compute_fraction(progress)
        self._available_seconds = max(deadline.get_remaining_seconds(), MIN_TRAINING_SECONDS)
        self._stopwatch = Stopwatch.start(clock=deadline.clock)

    @property
    def is_finished(self) -> bool:
        """Whether no step remains."""
        return self.progress >= FINISHED_PROGRESS

    @property
    def next_step_midpoint(self) -> float:
        """The progress at which the learning rate and image size of the next step are evaluated."""
        return min(self.progress + self._step_size / 2, FINISHED_PROGRESS)

    def advance(self) -> None:
        """Record one step, and skip ahead if the deadline requires it."""
        stepped_progress = self.progress + self._step_size
        self.progress = min(1.0, max(stepped_progress, self._get_required_progress()))
        self._skipped_progress += max(0.0, self.progress - stepped_progress)

    def estimate_epochs(self) -> float:
        """Estimate how many epochs the whole schedule will run, at the rate of skips so far."""
        if not self._skipped_progress:
            return self._recipe.epochs
        skipped_fraction = self._skipped_progress / (self.progress - self._initial_progress)
        return self._recipe.epochs * (1 - skipped_fraction)

    def _get_required_progress(self) -> float:
        """Return the progress that is due by now, if computation proceeds at a constant rate."""
        time_fraction = self._stopwatch.get_elapsed_seconds() / self._available_seconds
        remaining_compute = 1 - self._initial_compute_fraction
        compute_fraction = self._initial_compute_fraction + remaining_compute * time_fraction
        return self._recipe.get_progress(compute_fraction)
