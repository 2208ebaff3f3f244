"""How much the default estimator trains: the paper's data volume D and epoch count E."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, cast

MAX_EXAMPLES_PER_RUN = 2  # Per probing task.


class ProbingTaskRun(NamedTuple):
    """One short training of one copy of a network on one batch.

    Attributes:
        examples: Number of examples of each probing task in the batch.
        steps: Number of steps on the batch.
        draw: Index of the run, which selects its initial weights and its examples.
    """

    examples: int
    steps: int
    draw: int

    @property
    def example_slice(self) -> slice:
        """The examples of each probing task that are in the batch."""
        return slice(self.draw * self.examples, (self.draw + 1) * self.examples)


class ProbingBudget(NamedTuple):
    """The amount of training on the probing tasks that one score takes.

    Attributes:
        examples: Number of examples of each probing task.
        steps: Number of steps that use each example.
    """

    examples: int = 1
    steps: int = 4

    @classmethod
    def from_settings(cls, settings: Mapping[str, object]) -> ProbingBudget:
        """Read the budget from a study's estimator settings. Absent keys have the default."""
        default = cls()
        return cls(
            examples=cast(int, settings.get("examples", default.examples)),
            steps=cast(int, settings.get("steps", default.steps)),
        )

    def to_settings(self) -> dict[str, str | int]:
        """Return the settings that a study stores, which are empty for the default budget."""
        if self == ProbingBudget():
            return {}
        return {"examples": self.examples, "steps": self.steps}

    def split_into_runs(self) -> list[ProbingTaskRun]:
        """Split the examples into independent runs, whose signals are averaged.

        More examples mean more runs and not a larger batch, so they can only reduce the variance.
        """
        examples_per_run = min(self.examples, MAX_EXAMPLES_PER_RUN)
        return [
            ProbingTaskRun(examples=examples_per_run, steps=self.steps, draw=draw)
            for draw in range(self.examples // examples_per_run)
        ]
