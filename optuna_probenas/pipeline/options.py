"""The user's options for selecting and training finalists."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from optuna_probenas.hardware.providers import PRECISIONS
from optuna_probenas.utils.validation import validate_choice, validate_integer

if TYPE_CHECKING:
    import torch

HALVING_RULE = "race"
SPREAD_RULE = "spread"
TOP_RULE = "top"
SMALL_RULE = "small"
SELECTION_RULES = (HALVING_RULE, SPREAD_RULE, TOP_RULE, SMALL_RULE)
DEFAULT_FINALIST_COUNT = 3
DEFAULT_FRONT_SIZE = 5


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options that `run` and `train` share. They are validated on construction.

    Attributes:
        n_finalists: Number of finalists, which is `top` in the public API, or None for the default.
        front_size: Number of non-dominated models to train, or None for the default.
        selection_rule: One of `SELECTION_RULES`. With None, successive halving for pretrained
            spaces and "spread" for all others.
        epochs: Number of epochs, or None for the recipe's default.
        precision: Data type to deploy, or None to select the better one.
        device: Training device, or None for a GPU if there is one.
        seed: Seed of the split, the initial weights and the order of the samples.
        time_limit: Time limit of the whole command in seconds, or None if it has none.
    """

    n_finalists: int | None = None
    front_size: int | None = None
    selection_rule: str | None = None
    epochs: int | None = None
    precision: str | None = None
    device: str | torch.device | None = None
    seed: int = 0
    time_limit: float | None = None

    def __post_init__(self) -> None:
        if self.n_finalists is not None:
            validate_integer("top", self.n_finalists)
        if self.front_size is not None:
            validate_integer("front_size", self.front_size)
        validate_integer("seed", self.seed, minimum=0)
        if self.selection_rule is not None:
            validate_choice("selection rule", self.selection_rule, SELECTION_RULES)
        if self.epochs is not None:
            validate_integer("epochs", self.epochs)
        if self.precision is not None:
            validate_choice("precision", self.precision, PRECISIONS)

    @property
    def finalist_count(self) -> int:
        """The number of finalists that the selection rule returns."""
        return self.n_finalists or DEFAULT_FINALIST_COUNT

    @property
    def front_model_count(self) -> int:
        """The size of the front. By default, a user who sets the finalist count gets only those."""
        return self.front_size or (DEFAULT_FRONT_SIZE if self.n_finalists is None else 1)

    @property
    def trains_runners_up(self) -> bool:
        """Whether every finalist is trained. By default, the front gets the runners-up's time."""
        is_requested = self.n_finalists is not None or self.selection_rule is not None
        return is_requested or self.front_model_count == 1
