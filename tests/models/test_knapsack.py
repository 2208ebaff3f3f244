"""The allocation of width to blocks."""

import itertools

import numpy as np
import pytest

import optuna_probenas as pn
from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.models.pretrained.knapsack import solve_knapsacks
from optuna_probenas.models.pretrained.knapsack_solutions import find_knapsack_solutions
from optuna_probenas.models.pretrained.prior import load_prior
from optuna_probenas.models.pretrained.workload import count_block_workloads
from optuna_probenas.optimization.cost_model import get_unit_costs


@pytest.mark.parametrize("seed", range(5))
def test_solve_knapsacks_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    losses = np.sort(rng.random((5, 4)))
    costs = -np.sort(-rng.random((5, 4)))
    blocks = np.arange(5)
    combinations = np.array(list(itertools.product(range(4), repeat=5)))
    all_losses = losses[blocks, combinations].sum(axis=1)
    all_costs = costs[blocks, combinations].sum(axis=1)

    solutions = solve_knapsacks(losses, costs)

    solution_costs = costs[blocks, solutions].sum(axis=1)
    assert len(solutions) > 3
    assert (np.diff(solution_costs) < 0).all()
    assert solution_costs[0] == all_costs.max()
    for solution, cost in zip(solutions, solution_costs, strict=True):
        assert losses[blocks, solution].sum() == all_losses[all_costs <= cost].min()


@pytest.mark.parametrize("donor", ["mobilenetv3_large_100.ra_in1k", "tinynet_e"])
def test_knapsack_solutions_describe_architectures_of_their_params(donor):
    space = pn.PretrainedSpace(donor, resolution=64, depth=(0.65, 1.0), width=(0, 0.5, 0.75))
    policy = InputShapePolicy(aspect_ratio=2.0)
    prior = load_prior()
    groups = find_knapsack_solutions(
        space, prior, unit_costs=get_unit_costs("latency_ms"), shape_policy=policy, class_count=7
    )
    for group in list(groups)[::5]:
        assert len(group.widths) > 3
        for index in range(0, len(group.widths), 3):
            params = group.params | space.get_width_params(group.widths[index].tolist())
            assert space.contains(params)
            architecture = space.from_params(params).with_shape_policy(policy)
            base_blocks = space.prunable_blocks[architecture.donor]
            workloads = count_block_workloads(
                architecture.blocks, architecture.input_shape, class_count=7
            )
            assert group.workloads[index] == pytest.approx(workloads.sum(axis=0))
            assert group.predictions[index] == pytest.approx(
                prior.predict(architecture, base_blocks)
            )
