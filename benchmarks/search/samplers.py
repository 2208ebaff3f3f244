"""The samplers that are compared: `FilteredSampler`, Optuna's own, and the ablations."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

import optuna_probenas as pn
from optuna_probenas.samplers.factory import create_sampler

EVALUATION_BUDGET = 200
HALF_BUDGET = EVALUATION_BUDGET // 2
# No cosine similarity or fraction of paths exceeds this threshold.
UNREACHABLE_THRESHOLD = 2.0


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """A sampler and the conditions that it is run under.

    Attributes:
        factory: Creates the sampler from a seed.
        evaluation_count: Number of unique networks that a search evaluates.
        constant_overrides: Replacements for constants in `optuna_probenas.samplers`, by
            "module.NAME". The sampler has no arguments for them.
        masks_infeasible: Whether an infeasible trial reports infinite objective values, as it
            does with `Objective`.
    """

    factory: Callable[[int], BaseSampler]
    evaluation_count: int = EVALUATION_BUDGET
    constant_overrides: Mapping[str, object] = field(default_factory=dict)
    masks_infeasible: bool = False

    @contextlib.contextmanager
    def override_constants(self) -> Iterator[None]:
        """Apply `constant_overrides` within a context."""
        with contextlib.ExitStack() as stack:
            for name, value in self.constant_overrides.items():
                stack.enter_context(mock.patch(f"optuna_probenas.samplers.{name}", value))
            yield


def _create_builtin_sampler(name: str, seed: int) -> BaseSampler:
    """Create a sampler as ``--sampler NAME`` does."""
    return create_sampler(name, n_trials=EVALUATION_BUDGET, seed=seed, first_trial_number=0)


def _create_filtered_sampler(seed: int) -> BaseSampler:
    return pn.FilteredSampler(seed=seed)


def _create_filtered_tpe_sampler(seed: int) -> BaseSampler:
    return pn.FilteredSampler(_create_builtin_sampler("tpe", seed), seed=seed)


def _create_path_sampler(seed: int) -> BaseSampler:
    return pn.FilteredSampler(seed=seed, filter="path")


def _define_ablation(
    factory: Callable[[int], BaseSampler], constant_overrides: Mapping[str, object] | None = None
) -> SamplerConfig:
    return SamplerConfig(
        factory=factory, evaluation_count=HALF_BUDGET, constant_overrides=constant_overrides or {}
    )


BASELINES = {
    "random": SamplerConfig(factory=RandomSampler),
    "tpe": SamplerConfig(factory=lambda seed: TPESampler(seed=seed, multivariate=False)),
    "multivariate-tpe": SamplerConfig(factory=lambda seed: _create_builtin_sampler("tpe", seed)),
    "nsga2": SamplerConfig(factory=lambda seed: _create_builtin_sampler("nsga2", seed)),
    "gp": SamplerConfig(factory=lambda seed: GPSampler(seed=seed)),
}
ABLATIONS = {
    "masked-infeasible": SamplerConfig(
        factory=_create_filtered_sampler, evaluation_count=HALF_BUDGET, masks_infeasible=True
    ),
    "inner-tpe": _define_ablation(_create_filtered_tpe_sampler),
    "no-warping": _define_ablation(
        _create_filtered_sampler, {"gaussian_process.WARP_MARGINS": np.array([1e3])}
    ),
    "global-reference": _define_ablation(
        _create_filtered_sampler, {"acquisition.LOCAL_REFERENCE_PROBABILITY": 0}
    ),
    "no-offspring": _define_ablation(_create_filtered_sampler, {"filtered.OFFSPRING_COUNT": 0}),
    "path": _define_ablation(_create_path_sampler),
    "path-no-merging": _define_ablation(
        _create_path_sampler, {"path_filter.MERGE_SIMILARITY": UNREACHABLE_THRESHOLD}
    ),
    "path-no-stopping": _define_ablation(
        _create_path_sampler, {"path_filter.CONVERGENCE_AGREEMENT": UNREACHABLE_THRESHOLD}
    ),
}
SAMPLERS = {"filtered": SamplerConfig(factory=_create_filtered_sampler), **BASELINES, **ABLATIONS}
