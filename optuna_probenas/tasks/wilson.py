"""The Wilson score interval."""

import math

Z_95_TWO_SIDED = 1.959964
Z_95_ONE_SIDED = 1.644854


def compute_wilson_interval(
    proportion: float, sample_size: float, z_score: float = Z_95_TWO_SIDED
) -> tuple[float, float]:
    """Compute the Wilson score interval of a binomial `proportion`."""
    prior_weight = float(z_score**2 / sample_size)
    center = (proportion + prior_weight / 2) / (1 + prior_weight)
    variance = prior_weight * proportion * (1 - proportion) + prior_weight**2 / 4
    half_width = math.sqrt(variance) / (1 + prior_weight)
    # Rounding must not leave the proportion outside its own interval.
    lower = max(0.0, min(proportion, center - half_width))
    upper = min(1.0, max(proportion, center + half_width))
    return lower, upper
