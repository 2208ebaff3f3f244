"""Creation of the samplers in `SAMPLER_NAMES`."""

import math
import random

from optuna.samplers import BaseSampler, NSGAIISampler, RandomSampler, TPESampler

from optuna_probenas.samplers.filtered import FilteredSampler

MIN_POPULATION_SIZE = 4
MAX_POPULATION_SIZE = 50
MIN_GENERATION_COUNT = 3
# The population grows with the square root of the number of trials, by this factor.
POPULATION_SIZE_FACTOR = 1.4


def get_population_size(n_trials: int) -> int:
    """Return NSGA-II's population size. Optuna's fixed 50 gives a short search one generation."""
    preferred_size = round(POPULATION_SIZE_FACTOR * math.sqrt(n_trials))
    size = min(MAX_POPULATION_SIZE, n_trials // MIN_GENERATION_COUNT, preferred_size)
    return max(MIN_POPULATION_SIZE, size)


def create_sampler(
    sampler: str | BaseSampler,
    *,
    n_trials: int,
    seed: int,
    first_trial_number: int,
    leaning: int | None = None,
) -> BaseSampler:
    """Create a sampler by name.

    Args:
        sampler: One of `SAMPLER_NAMES`, or a sampler, which is returned unchanged.
        n_trials: The expected number of trials in the study.
        seed: The seed of the search.
        first_trial_number: The number of the first trial that this sampler suggests. It is part
            of the seed, because a resumed or concurrent search would otherwise repeat its draws.
        leaning: As for `FilteredSampler`. The other samplers ignore it.
    """
    if isinstance(sampler, BaseSampler):
        return sampler
    sampler_seed = random.Random(f"{seed}:{first_trial_number}").getrandbits(32)
    if sampler == "filtered":
        return FilteredSampler(seed=sampler_seed, leaning=leaning)
    if sampler == "random":
        return RandomSampler(sampler_seed)
    if sampler == "tpe":
        # Multivariate TPE finds feasible candidates much more often than independent TPE.
        return TPESampler(seed=sampler_seed, multivariate=True)
    return NSGAIISampler(population_size=get_population_size(n_trials), seed=sampler_seed)
