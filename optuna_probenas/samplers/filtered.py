"""A sampler that draws many candidates and suggests the one that a surrogate model ranks first."""

from __future__ import annotations

import itertools
import secrets
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, override

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import IntersectionSearchSpace
from optuna.trial import FrozenTrial, TrialState

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.samplers.acquisition import (
    AcquisitionFunction,
    ConstrainedHypervolumeAcquisition,
)
from optuna_probenas.samplers.grid import ParameterGrid, Params, select_unseen
from optuna_probenas.samplers.history import TrialHistory
from optuna_probenas.utils.validation import validate_choice

if TYPE_CHECKING:
    from optuna_probenas.samplers.path_acquisition import PathFilterSurrogate

FILTER_NAMES = ("regressor", "path")
STARTUP_TRIAL_COUNT = 8
# The initial candidates of each trial.
INNER_CANDIDATE_COUNT = 4
UNIFORM_CANDIDATE_COUNT = 100
# The evolutionary search that maximizes the acquisition function.
MIN_PARENT_COUNT = 12
GENERATION_COUNT = 2
OFFSPRING_COUNT = 250
SURVIVOR_COUNT = 8

type ArchitectureKey = Callable[[Params], Hashable]


class FilteredSampler(BaseSampler):
    """Suggests untried candidates that are likely to be feasible and to improve the Pareto front.

    After eight startup trials, it ranks about 600 candidates per trial with a surrogate model.
    It works with any objective, and reads constraints from `Trial.set_constraint`. All that it
    learns comes from the study, so it can resume a study and run in any number of processes.

    Example:
        >>> sampler = pn.FilteredSampler(seed=0)
        >>> study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)

    Args:
        inner: Suggests the startup trials, some of the later candidates, and every parameter that
            not all trials have. The default is random sampling.
        seed: Together with a trial's number, fixes the random draws for that trial.
        filter: The surrogate model. "regressor" fits Gaussian processes to the objectives and
            constraints, and maximizes the expected hypervolume improvement. "path" is the path
            filter of GreedyNASv2, which only learns to recognize weak candidates.
        leaning: The index of an objective. Most trials then go to the end of the Pareto front
            where that objective is best. By default, all ends are equally likely.

    Raises:
        ProbeNASError: If `inner` is not an Optuna sampler, or `filter` is unknown.
    """

    def __init__(
        self,
        inner: BaseSampler | None = None,
        seed: int | None = None,
        filter: str = "regressor",
        leaning: int | None = None,
    ) -> None:
        if not isinstance(inner, BaseSampler | None):
            raise ProbeNASError(f"inner must be an Optuna sampler, but got {inner!r}.")
        validate_choice("filter", filter, FILTER_NAMES)
        self._seed = secrets.randbits(32) if seed is None else seed
        self._inner = RandomSampler(seed) if inner is None else inner
        self._inner_candidate_count = 0 if inner is None else INNER_CANDIDATE_COUNT
        self._filter_name = filter
        self._leaning = leaning
        self._search_space = IntersectionSearchSpace()
        self._grid = ParameterGrid({})
        self._path_surrogate: PathFilterSurrogate | None = None
        self._architecture_key: ArchitectureKey | None = None
        self._key_cache: dict[bytes, Hashable] = {}
        # A study stores a parameter only when the objective requests it, which is too late for
        # other threads. So the sampler remembers its suggestions for the running trials.
        self._pending_params: dict[int, Params] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_architecture_key": None, "_key_cache": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._lock = threading.Lock()

    def set_architecture_key(self, key: ArchitectureKey) -> None:
        """Treat parameters with equal `key(params)` as one candidate. `Objective` calls this."""
        if key != self._architecture_key:
            self._architecture_key = key
            self._key_cache = {}

    def fix_params(self, trial_number: int, params: Params) -> None:
        """Suggest `params` in a running trial. `Objective` calls this for its seed trials."""
        with self._lock:
            self._pending_params[trial_number] = params

    @override
    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        distributions = self._search_space.calculate(study)
        return {name: value for name, value in distributions.items() if not value.single()}

    @override
    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space or trial.number in self._pending_params:
            return {}
        with self._lock:
            if self._grid.distributions != search_space:
                self._grid = ParameterGrid(search_space)
                self._key_cache = {}
                self._path_surrogate = None
            params = self._grid.decode(self._sample_point(study, trial))
            self._pending_params[trial.number] = params
        return params

    @override
    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        fixed_params = self._pending_params.get(trial.number, {})
        if param_name in fixed_params:
            return fixed_params[param_name]
        return self._inner.sample_independent(study, trial, param_name, param_distribution)

    @override
    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._inner.before_trial(study, trial)

    @override
    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        with self._lock:
            self._pending_params.pop(trial.number, None)
        self._inner.after_trial(study, trial, state, values)

    @override
    def reseed_rng(self) -> None:
        self._inner.reseed_rng()

    def _sample_point(self, study: Study, trial: FrozenTrial) -> np.ndarray:
        """Return the point of the grid to suggest for `trial`."""
        grid = self._grid
        rng = np.random.default_rng([self._seed, trial.number])
        history = TrialHistory.from_study(study, grid)
        seen_points = self._get_seen_points(history)
        inner_params = [
            self._sample_from_inner(study, trial) for _ in range(self._inner_candidate_count)
        ]
        candidates = np.concatenate(
            [grid.encode(inner_params), grid.sample_uniform(UNIFORM_CANDIDATE_COUNT, rng)]
        )
        if len(history.points) < STARTUP_TRIAL_COUNT:
            unseen_points = select_unseen(candidates, seen_points)
            seen_keys = self._compute_architecture_keys(seen_points)
            return next(self._iter_new_architectures(unseen_points, seen_keys), candidates[0])
        return self._maximize_acquisition(
            self._fit_acquisition_function(history, rng),
            candidates=candidates,
            parents=_select_parents(history),
            seen_points=seen_points,
            rng=rng,
        )

    def _get_seen_points(self, history: TrialHistory) -> np.ndarray:
        """Return the points of all finished and running trials."""
        names = self._grid.axes.keys()
        pending = [params for params in self._pending_params.values() if names <= params.keys()]
        return np.concatenate([history.points, history.pending_points, self._grid.encode(pending)])

    def _sample_from_inner(self, study: Study, trial: FrozenTrial) -> Params:
        """Return the inner sampler's suggestion for all parameters of the grid."""
        inner_space = self._inner.infer_relative_search_space(study, trial)
        params = dict(self._inner.sample_relative(study, trial, inner_space))
        for name, distribution in self._grid.distributions.items():
            if name not in params:
                params[name] = self.sample_independent(study, trial, name, distribution)
        return params

    def _fit_acquisition_function(
        self, history: TrialHistory, rng: np.random.Generator
    ) -> AcquisitionFunction:
        """Fit the surrogate model that `filter` names to `history`."""
        if self._filter_name == "regressor":
            return ConstrainedHypervolumeAcquisition(
                self._grid, history, rng=rng, leaning=self._leaning
            )
        if self._path_surrogate is None:
            # Only this filter needs PyTorch.
            from optuna_probenas.samplers.path_acquisition import PathFilterSurrogate

            self._path_surrogate = PathFilterSurrogate(self._grid, self._seed)
        self._path_surrogate.fit(history)
        return self._path_surrogate.create_acquisition_function(history)

    def _maximize_acquisition(
        self,
        acquisition_function: AcquisitionFunction,
        *,
        candidates: np.ndarray,
        parents: np.ndarray,
        seen_points: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the best new point of an evolutionary search, or else the first candidate.

        The acquisition function only orders the candidates, so it cannot reject all of them.
        """
        seen_keys = self._compute_architecture_keys(seen_points)
        for _ in range(GENERATION_COUNT):
            offspring = self._grid.sample_offspring(parents, OFFSPRING_COUNT, rng)
            population = select_unseen(np.concatenate([offspring, candidates]), seen_points)
            if len(population) == 0:  # A small search space is exhausted.
                break
            population = rng.permutation(population)  # Break ties at random.
            ranked_points = population[np.argsort(-acquisition_function(population), kind="stable")]
            new_points = self._iter_new_architectures(ranked_points, seen_keys)
            if survivors := list(itertools.islice(new_points, SURVIVOR_COUNT)):
                candidates = np.array(survivors)
                parents = candidates
        return candidates[0]

    def _compute_architecture_keys(self, points: np.ndarray) -> set[Hashable]:
        """Return the architecture keys of `points`, and cache them for later trials."""
        if self._architecture_key is None:
            return set()
        keys = set()
        for point in points:
            point_bytes = point.tobytes()
            if point_bytes not in self._key_cache:
                self._key_cache[point_bytes] = self._architecture_key(self._grid.decode(point))
            keys.add(self._key_cache[point_bytes])
        return keys

    def _iter_new_architectures(
        self, points: np.ndarray, seen_keys: set[Hashable]
    ) -> Iterator[np.ndarray]:
        """Yield the points whose key is not in `seen_keys`, computing the keys lazily."""
        get_key = self._architecture_key
        for point in points:
            if get_key is None or get_key(self._grid.decode(point)) not in seen_keys:
                yield point


def _select_parents(history: TrialHistory) -> np.ndarray:
    """Return the entire Pareto front, so that neither end is lost, and the next best trials."""
    domination_counts = history.compute_domination_counts()
    front_size = np.count_nonzero(domination_counts == 0)
    order = np.argsort(domination_counts, kind="stable")
    return history.points[order[: max(MIN_PARENT_COUNT, int(front_size))]]
