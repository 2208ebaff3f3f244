"""The one-shot estimator and its options."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import override

from optuna_probenas.estimators.base import Estimator, SearchContext, Signals
from optuna_probenas.estimators.supernet.evaluator import VERSION, SupernetEvaluator
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress
from optuna_probenas.utils.validation import validate_integer


@dataclass(frozen=True)
class OneShot:
    """The options of ``estimator="one-shot"``, which scores CNNs with a weight-sharing supernet.

    The supernet is trained once, before the first trial. A candidate's score is its negative
    validation loss with the weights that it inherits.

    Args:
        directory: Where supernets are stored, one for each combination of space, images and
            options. With None, ``supernets`` in the run directory, or else in the current one.
        epochs: Number of training epochs. With None, the default of `train`.
        greedy: Sample paths as GreedyNASv2 does, instead of by Bender et al.'s path dropout.
    """

    directory: str | os.PathLike[str] | None = None
    epochs: int | None = None
    greedy: bool = False

    def __post_init__(self) -> None:
        if self.epochs is not None:
            validate_integer("epochs", self.epochs)

    def bind(self, context: SearchContext) -> Estimator:
        """Return the estimator for one search. Its `prepare` trains the supernet.

        Raises:
            ProbeNASError: Unless the search classifies labeled images with `CNNSpace`.
        """
        directory = Path(self.directory or context.directory / "supernets")
        evaluator = SupernetEvaluator(context, directory, epochs=self.epochs, greedy=self.greedy)
        return SupernetEstimator(
            name="one-shot",
            measure=evaluator.measure,
            combine=_negate_loss,
            version=VERSION,
            settings=evaluator.settings,
            evaluator=evaluator,
        )


@dataclass(frozen=True)
class SupernetEstimator(Estimator):
    """The one-shot estimator of one search."""

    evaluator: SupernetEvaluator = field(kw_only=True)

    @override
    def prepare(
        self, deadline: Deadline, progress: ProgressCallback = ignore_progress
    ) -> Mapping[str, str]:
        return {"supernet": self.evaluator.ensure_trained(deadline, progress)}

    @override
    def get_used_image_hashes(self) -> list[str]:
        return self.evaluator.used_image_hashes


def _negate_loss(signals: Mapping[str, float], reference_signals: Sequence[Signals]) -> float:
    """Score by the loss, because the accuracy on a few hundred images has many ties."""
    return -signals["inherited_loss"]
