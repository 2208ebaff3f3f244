"""Divides the trials of a search between seeds, anchors and the sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.trial import FrozenTrial

from optuna_probenas.optimization.anchors import AnchorQueue
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.optimization.seeds import SeedProposer
from optuna_probenas.storage.trials import (
    ANCHOR_KEY,
    SEED_KEY,
    get_anchor_position,
    get_seed_index,
)

# Even a short search leaves some trials to the sampler.
MAX_PROPOSED_FRACTION = 2 / 3
# A sampler has nothing to learn from yet, so these seeds do not count towards that fraction.
STARTUP_SEED_COUNT = 12
SEEDS_PER_ANCHOR = 4


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """The parameters of a trial, and the user attributes that mark it as a seed or an anchor."""

    params: dict[str, Any]
    user_attrs: Mapping[str, object]


class TrialProposer:
    """Proposes the seed trials and the anchor trials of a search, one at a time."""

    def __init__(self, resolved: ResolvedSearch) -> None:
        self._anchors = AnchorQueue.from_search(resolved)
        self._seeds = SeedProposer.from_search(resolved)

    def propose(self, trials: Sequence[FrozenTrial]) -> Proposal | None:
        """Return the trial to follow `trials`, or None if it is the sampler's turn."""
        seed_count = sum(1 for trial in trials if get_seed_index(trial) is not None)
        anchor_count = sum(1 for trial in trials if get_anchor_position(trial) is not None)
        proposed_count = anchor_count + max(0, seed_count - STARTUP_SEED_COUNT)
        if proposed_count > MAX_PROPOSED_FRACTION * len(trials):
            return None
        anchor = self._anchors.propose(trials)
        is_anchor_due = anchor is not None and seed_count >= SEEDS_PER_ANCHOR * (anchor_count + 1)
        if self._seeds is not None and not is_anchor_due:
            index = self._seeds.propose(trials)
            if index is not None:
                return Proposal(params=self._seeds.get_params(index), user_attrs={SEED_KEY: index})
        if anchor is None:
            return None
        params = dict(self._anchors.get_params(anchor))
        return Proposal(params=params, user_attrs={ANCHOR_KEY: list(anchor)})
