"""Fit the exponents and the weights of the default score to the tuning splits."""

import math
from collections.abc import Mapping
from statistics import fmean

import torch

import optuna_probenas as pn
from benchmarks.public.tables import create_public_tables
from benchmarks.ranking.calibration import fit_family_weights
from benchmarks.ranking.capacity import select_exponents
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.options import add_imagenette_option, create_parser
from optuna_probenas.data.source import DataSource
from optuna_probenas.estimators.default import TERM_WEIGHTS, compute_weighted_sum
from optuna_probenas.estimators.scorer import Estimate

ARCHITECTURES_PER_WIDTH = 24
# MobileNetV2's published ImageNet accuracy is 71.8% at width 1 and 224 pixels. It falls to 65.4%
# at half the width, and to 65.3% at 128 pixels.
PIXEL_RATIO_PER_WIDTH_DOUBLING = (224 / 128) ** 2


def fit_resolution_weight(data: DataSource, weights: Mapping[str, float]) -> float:
    """Fit the weight that trades resolution against width as in MobileNetV2.

    No public table varies the input size, so the weight cannot be fitted to one.

    Args:
        data: The images to score on.
        weights: The weights of the terms that depend on the width.
    """
    full_width_score = _compute_mean_score(data, weights, width_multiplier=1.0)
    half_width_score = _compute_mean_score(data, weights, width_multiplier=0.5)
    gain = full_width_score - half_width_score
    return round(gain / math.log(PIXEL_RATIO_PER_WIDTH_DOUBLING), 2)


def _compute_mean_score(
    data: DataSource, weights: Mapping[str, float], *, width_multiplier: float
) -> float:
    """Average the weighted sum over random CNNs with one width multiplier."""
    space = pn.CNNSpace(width_multiplier=width_multiplier)
    backbones = (
        architecture.backbone() for architecture in space.sample(ARCHITECTURES_PER_WIDTH, seed=0)
    )
    estimates: list[Estimate] = []
    pn.score(backbones, data, estimator="no_probes", callback=estimates.append)
    return fmean(compute_weighted_sum(estimate.signals, weights) for estimate in estimates)


def main() -> None:
    """Print the fitted exponents and weights."""
    parser = create_parser(__doc__)
    add_imagenette_option(parser)
    args = parser.parse_args()
    torch.set_num_threads(1)  # The cached times are for one thread.

    tables = list(create_public_tables(args.tables).values())
    print("Capacity exponents:", select_exponents(ScoreCollector(args.data, args.cache), tables))
    weights = {term: TERM_WEIGHTS[term] for term in ("capacity", "chaos")}
    weights["resolution"] = fit_resolution_weight(args.data, weights)
    imagenette_collector = ScoreCollector(args.imagenette, args.cache)
    weights |= fit_family_weights(imagenette_collector, "no_probes", weights)
    print("Term weights:", weights)


if __name__ == "__main__":
    main()
