"""The subnetworks of a space that the prior predicts to be the most accurate for their cost."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.models.pretrained.architecture import PrunedArchitecture
from optuna_probenas.models.pretrained.knapsack import solve_knapsacks
from optuna_probenas.models.pretrained.prior import Prior
from optuna_probenas.models.pretrained.space import PretrainedSpace
from optuna_probenas.models.pretrained.workload import count_block_workloads
from optuna_probenas.models.space import Values

# The hyperparameters that determine the layers of a subnetwork, apart from their widths.
LAYOUT_NAMES = ("donor", "depth", "gates", "relu", "kernel_size")


@dataclass(frozen=True, kw_only=True, eq=False)
class KnapsackSolutions:
    """The optimal widths of one layout at one resolution, for a range of costs.

    Attributes:
        params: The trial parameters other than the widths.
        widths: The `width` of each block, of shape (solutions, blocks).
        workloads: The `Workload` of each solution, of shape (solutions, fields).
        predictions: The prior's prediction for each solution.
    """

    params: Values
    widths: np.ndarray
    workloads: np.ndarray
    predictions: np.ndarray


def find_knapsack_solutions(
    space: PretrainedSpace,
    prior: Prior,
    *,
    unit_costs: np.ndarray,
    shape_policy: InputShapePolicy,
    class_count: int,
) -> Iterator[KnapsackSolutions]:
    """Yield the solutions for each distinct layout and resolution of the prunable base models.

    Args:
        space: A space with a width per block.
        prior: Predicts the accuracy.
        unit_costs: The cost per unit of each field of `Workload`.
        shape_policy: Maps a resolution to an input shape.
        class_count: The number of outputs of the head.
    """
    width_choices = np.array(space.values["width"][::-1])  # Of equal options, the widest wins.
    for params, variants in _iterate_layouts(space, width_choices.tolist()):
        base_blocks = space.prunable_blocks[params["donor"]]
        # Each block's terms depend only on its own width, so uniform widths give all of them.
        block_terms = np.stack([prior.compute_block_terms(v, base_blocks) for v in variants], 1)
        block_indices = np.arange(len(block_terms))
        for resolution in space.values["resolution"]:
            widest = dataclasses.replace(variants[0], input_size=resolution)
            widest = widest.with_shape_policy(shape_policy)
            workloads = np.stack(
                [
                    count_block_workloads(v.blocks, widest.input_shape, class_count=class_count)
                    for v in variants
                ],
                axis=1,
            )
            choices = solve_knapsacks(-block_terms, workloads @ unit_costs)
            network_term = prior.compute_network_term(widest, base_blocks)
            yield KnapsackSolutions(
                params={**params, "resolution": resolution},
                widths=width_choices[choices],
                workloads=workloads[block_indices, choices].sum(axis=1),
                predictions=network_term + block_terms[block_indices, choices].sum(axis=1),
            )


def _iterate_layouts(
    space: PretrainedSpace, widths: Sequence[float]
) -> Iterator[tuple[dict[str, Any], list[PrunedArchitecture]]]:
    """Yield the parameters of each distinct layout, and its network for each uniform width."""
    repeats_names = space.hyperparameters["repeats"].get_param_names("repeats")
    width_names = space.hyperparameters["width"].get_param_names("width")
    seen_layouts = set()
    for values in itertools.product(*(space.values[name] for name in LAYOUT_NAMES)):
        params = dict(zip(LAYOUT_NAMES, values, strict=True))
        params |= dict.fromkeys(repeats_names, max(space.values["repeats"]))
        if params["donor"] not in space.prunable_blocks:
            continue
        variants = (space.from_params(params | dict.fromkeys(width_names, w)) for w in widths)
        widest = next(variants)
        if widest not in seen_layouts:
            seen_layouts.add(widest)
            yield params, cast("list[PrunedArchitecture]", [widest, *variants])
