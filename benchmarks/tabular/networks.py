"""Draw networks for the table, and measure their latencies."""

import math
import random
from collections.abc import Iterator, Sequence

import numpy as np

import optuna_probenas as pn
from benchmarks.tabular.table import Network
from benchmarks.transfer.latency import measure_latencies_ms
from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.models.architecture import DEFAULT_NUM_CLASSES
from optuna_probenas.models.pretrained.knapsack_solutions import find_knapsack_solutions
from optuna_probenas.models.pretrained.prior import load_prior
from optuna_probenas.optimization.cost_model import get_unit_costs

MIN_LATENCY_MS = 0.1
MAX_LATENCY_MS = 2.0
# Above 1, fast networks are drawn more often. They are cheaper to train, and differ more.
LATENCY_SKEW = 1.5
# The standard deviation of the noise on each layout's prediction.
EXPLORATION_STD = 0.1


def draw_promising_networks(count: int, *, first_id: int) -> Iterator[Network]:
    """Draw the best knapsack solution under a random latency, by a randomly perturbed prior."""
    space = pn.PretrainedSpace()
    rng = random.Random(first_id)
    unit_costs = get_unit_costs("latency_ms")
    groups = list(
        find_knapsack_solutions(
            space,
            load_prior(),
            unit_costs=unit_costs,
            shape_policy=InputShapePolicy(),
            class_count=DEFAULT_NUM_CLASSES,
        )
    )
    for network_id in range(first_id, first_id + count):
        exponent = rng.random() ** LATENCY_SKEW
        limit_ms = MIN_LATENCY_MS * (MAX_LATENCY_MS / MIN_LATENCY_MS) ** exponent
        predictions = [
            np.where(group.workloads @ unit_costs <= limit_ms, group.predictions, -math.inf)
            + rng.gauss(sigma=EXPLORATION_STD)
            for group in groups
        ]
        group_index = int(np.argmax([values.max() for values in predictions]))
        group = groups.pop(group_index)
        index = predictions[group_index].argmax()
        block_count = len(space.prunable_blocks[group.params["donor"]])
        widths = list(space.get_width_params(group.widths[index]).values())[:block_count]
        yield Network(
            **group.params,
            network=network_id,
            origin="prior",
            widths=" ".join(f"{width:g}" for width in widths),
            latency_ms=round(group.workloads[index] @ unit_costs, 3),
        )


def remeasure_latencies(networks: Sequence[Network]) -> list[Network]:
    """Return `networks` with latencies from one interleaved benchmark on this machine."""
    space = pn.PretrainedSpace()
    models = {}
    for network in networks:
        architecture = network.create_architecture(space)
        models[network] = (
            OnnxExporter()
            .export_for_benchmark(
                architecture.build(seed=0).eval(),
                architecture.input_shape,
                precision="fp32",
                input_kind=pn.Target().input,
            )
            .model_bytes
        )
    return [
        network.model_copy(update={"latency_ms": round(latency_ms, 3)})
        for network, latency_ms in measure_latencies_ms(models).items()
    ]
