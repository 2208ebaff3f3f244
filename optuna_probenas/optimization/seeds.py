"""Seed trials: the knapsack solutions that the prior predicts to be best within the limits."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from optuna_probenas.estimators.linear_probe import pooled
from optuna_probenas.hardware.metrics import SCORE
from optuna_probenas.models.pretrained.architecture import PrunedArchitecture
from optuna_probenas.models.pretrained.knapsack_solutions import (
    KnapsackSolutions,
    find_knapsack_solutions,
)
from optuna_probenas.models.pretrained.prior import load_prior
from optuna_probenas.models.pretrained.space import PretrainedSpace
from optuna_probenas.models.pretrained.workload import Workload, count_block_workloads
from optuna_probenas.optimization.cost_model import fit_unit_costs, get_unit_costs
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.optimization.score_model import adapt_predictions, encode_layouts
from optuna_probenas.optimization.seed_selection import (
    SIMILARITY_PENALTIES,
    SeedCandidates,
    select_seed,
)
from optuna_probenas.storage.results import select_trade_off_metric
from optuna_probenas.storage.trials import get_seed_index, get_trial_metric, is_infeasible


class SeedProposer:
    """Proposes knapsack solutions, with models of the cost and the score that it keeps fitting.

    It keeps no state apart from caches, so a resumed or concurrent search continues the sequence.

    Args:
        resolved: The settings of a search.
        space: Its space, for which `has_seed_trials` is true.
    """

    def __init__(self, resolved: ResolvedSearch, space: PretrainedSpace) -> None:
        self._resolved = resolved
        self._space = space
        self._limits = {name: limit for name, limit in resolved.limits.items() if name != SCORE}
        self._cost_metric = select_trade_off_metric(resolved.objectives)
        # A unit of workload costs the fractions of all limits that it uses.
        limits = self._limits or {self._cost_metric: 1.0}
        unit_costs = np.sum([get_unit_costs(name) / limit for name, limit in limits.items()], 0)
        groups = list(
            find_knapsack_solutions(
                space,
                load_prior(),
                unit_costs=unit_costs,
                shape_policy=resolved.input_shape_policy,
                class_count=resolved.task.num_classes,
            )
        )
        self._solutions = [(group, widths) for group in groups for widths in group.widths]
        self._workloads = np.concatenate([group.workloads for group in groups])
        self._candidates = _describe_candidates(groups)
        layout_features = encode_layouts([group.params for group in groups])
        self._features = np.repeat(layout_features, [len(g.widths) for g in groups], axis=0)
        self._trial_workloads: dict[int, np.ndarray | None] = {}

    @classmethod
    def from_search(cls, resolved: ResolvedSearch) -> SeedProposer | None:
        """Create the proposer of a search, or return None if its space has no seed trials."""
        space = resolved.space
        if isinstance(space, PretrainedSpace) and space.has_seed_trials:
            return cls(resolved, space)
        return None

    def get_params(self, index: int) -> dict[str, Any]:
        """Return the trial parameters of the solution at `index`."""
        group, widths = self._solutions[index]
        return {**group.params, **self._space.get_width_params(widths.tolist())}

    def propose(self, trials: Sequence[FrozenTrial]) -> int | None:
        """Return the index of the next solution to try, or None if none is promising."""
        costs = {
            name: self._workloads @ self._fit_unit_costs(name, trials)
            for name in {self._cost_metric, *self._limits}
        }
        limit_fractions = [costs[name] / limit for name, limit in self._limits.items()]
        seed_trials = {
            index: trial for trial in trials if (index := get_seed_index(trial)) is not None
        }
        return select_seed(
            self._adapt_candidates(seed_trials),
            costs=costs[self._cost_metric],
            limit_fractions=np.max(limit_fractions, axis=0) if limit_fractions else None,
            tried_indices=list(seed_trials),
            infeasible_indices=[i for i, trial in seed_trials.items() if is_infeasible(trial)],
        )

    def _adapt_candidates(self, seed_trials: Mapping[int, FrozenTrial]) -> SeedCandidates:
        """Correct the predictions with the scores of the seeds, if those come from the probes."""
        scores = {
            index: score
            for index, trial in seed_trials.items()
            if (score := get_trial_metric(trial, SCORE) or 0) > 0
        }
        if self._resolved.scorer.estimator.name != pooled.NAME:
            scores = {}
        predictions = adapt_predictions(self._candidates.predictions, self._features, scores)
        # Equal predictions must tie on every processor.
        return dataclasses.replace(self._candidates, predictions=predictions.round(9))

    def _fit_unit_costs(self, metric_name: str, trials: Sequence[FrozenTrial]) -> np.ndarray:
        """Fit the cost model of a metric. Trials over a limit count like any other."""
        workloads = []
        values = []
        for trial in trials:
            value = get_trial_metric(trial, metric_name)
            if value and (workload := self._count_workload(trial)) is not None:
                workloads.append(workload)
                values.append(value)
        workload_matrix = np.reshape(workloads, (len(values), len(Workload._fields)))
        return fit_unit_costs(metric_name, workload_matrix, np.array(values))

    def _count_workload(self, trial: FrozenTrial) -> np.ndarray | None:
        """Return the workload of a finished trial, or None if it is not a pruned subnetwork."""
        if trial.number not in self._trial_workloads:
            architecture = self._resolved.create_architecture(trial.params)
            workload = None
            if isinstance(architecture, PrunedArchitecture):
                workload = count_block_workloads(
                    architecture.blocks,
                    architecture.input_shape,
                    class_count=self._resolved.task.num_classes,
                ).sum(axis=0)
            self._trial_workloads[trial.number] = workload
        return self._trial_workloads[trial.number]


def _describe_candidates(groups: Sequence[KnapsackSolutions]) -> SeedCandidates:
    """Concatenate the predictions of all solutions, and the parameters that make them diverse."""
    sizes = [len(group.widths) for group in groups]
    keys = [[group.params[name] for group in groups] for name in SIMILARITY_PENALTIES]
    key_ids = np.column_stack([np.unique(key, return_inverse=True)[1] for key in keys])
    return SeedCandidates(
        predictions=np.concatenate([group.predictions for group in groups]),
        keys=np.repeat(key_ids, sizes, axis=0),
    )
