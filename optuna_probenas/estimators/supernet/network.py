"""A supernet: one set of weights for every network of a CNN space.

The options of each choice are nested. A narrow layer is the first channels of a wide one, a small
kernel is the center of a large one, and a shallow stage is the first blocks of a deep one.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.models.cnn.architecture import CNNArchitecture
from optuna_probenas.models.cnn.network import CNN, NORMS, InvertedResidual
from optuna_probenas.tasks.recipe import MIN_IMAGE_SIDE

GHOST_BATCH_SIZE = 16


class Supernet(nn.Module):
    """A weight-sharing backbone that runs the subnetworks given to `activate`.

    In training mode, each ghost batch runs through the next active subnetwork, with its own batch
    norm statistics. In evaluation mode, the whole batch runs through the first.

    Args:
        largest: The architecture that contains every other one.

    Attributes:
        whole: The largest network, which holds the shared weights.
        norms: One copy of the normalization parameters per combination of `norm` and `skip`.
    """

    def __init__(self, largest: CNNArchitecture) -> None:
        super().__init__()
        self.largest = largest
        # With skip connections some scales start at zero, which would block the paths without any.
        self.whole = CNN(dataclasses.replace(largest, skip=False))
        self._shared_weights = {key: weight for key, _, weight in _iterate_weights(self.whole)}
        # Subnetworks that differ in `norm` or `skip` need different scales.
        self._norm_weights = {
            variant: _clone_norm_weights(self._shared_weights)
            for variant in itertools.product(NORMS, (True, False))
        }
        self.norms = nn.ParameterList(
            weight for weights in self._norm_weights.values() for weight in weights.values()
        )
        self.activate([largest])

    def activate(self, architectures: Sequence[CNNArchitecture]) -> None:
        """Select the subnetworks that the next forward passes run."""
        self._subnetworks = [_build_subnetwork(architecture) for architecture in architectures]
        self._subnetwork_cycle = itertools.cycle(self._subnetworks)

    def get_inherited_weights(self, subnetwork: CNN) -> dict[str, Tensor]:
        """Return views of the shared weights, under the parameter names of `subnetwork`."""
        architecture = subnetwork.architecture
        weights = self._shared_weights | self._norm_weights[architecture.norm, architecture.skip]
        return {
            name: _slice_weight(weights[key], weight.shape)
            for key, name, weight in _iterate_weights(subnetwork)
        }

    @torch.no_grad()
    def apply_weight_decay(self, fraction: float) -> None:
        """Shrink the weights of the active subnetworks, each by its share of `fraction`.

        Decaying all weights would drive the rarely used ones to zero.
        """
        for subnetwork in self._subnetworks:
            for weight in self.get_inherited_weights(subnetwork).values():
                if weight.dim() > 1:
                    weight.mul_(1 - fraction / len(self._subnetworks))

    def forward(self, images: Tensor) -> Tensor:
        """Return the pooled features as a 1x1 map, zero-padded to the largest network's width."""
        if not self.training:
            return self._run_subnetwork(self._subnetworks[0], images)
        outputs = [
            self._run_subnetwork(next(self._subnetwork_cycle), ghost_batch)
            for ghost_batch in images.split(GHOST_BATCH_SIZE)
        ]
        return torch.cat(outputs)

    def _run_subnetwork(self, subnetwork: CNN, images: Tensor) -> Tensor:
        """Run `subnetwork` at its own resolution, with the inherited weights."""
        image_count = len(images)
        sides = images.shape[2:]
        relative_size = subnetwork.architecture.input_size / self.largest.input_size
        scale = max(relative_size, MIN_IMAGE_SIDE / min(sides))
        if scale < 1:
            shape = [round(scale * side) for side in sides]
            images = F.interpolate(images, shape, mode="bilinear", antialias=True)
        if image_count == 1:  # Batch norm needs two images.
            images = torch.cat([images, images.flip(3)])
        weights = {
            name: view.contiguous(memory_format=torch.channels_last) if view.dim() == 4 else view
            for name, view in self.get_inherited_weights(subnetwork).items()
        }
        feature_maps = torch.func.functional_call(subnetwork, weights, images, tie_weights=False)
        pooled = feature_maps[-1][:image_count].mean((2, 3), keepdim=True)
        channel_padding = self.largest.get_feature_width() - pooled.shape[1]
        return F.pad(pooled, (0, 0, 0, 0, 0, channel_padding))


def _build_subnetwork(architecture: CNNArchitecture) -> CNN:
    """Build a network whose own weights are unused, without advancing the global random state."""
    with torch.random.fork_rng(devices=[]):
        network = CNN(architecture)
    # Running statistics would match no single path, so batch norm always uses the batch's.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.track_running_stats = False
            module.running_mean = None
            module.running_var = None
    return network


def _iterate_weights(network: CNN) -> Iterator[tuple[str, str, Tensor]]:
    """Yield each weight with a key that is the same in all networks of the space, and its name."""
    last_stage = network.stages[-1]
    block_count = sum(isinstance(module, InvertedResidual) for module in last_stage.children())
    for name, weight in network.named_parameters():
        *module_path, parameter_name = name.split(".")
        key = name
        if module_path[0] == "stages" and "body" not in module_path:
            # The final layers follow the last block, so their indices depend on the depth.
            key = f"final.{int(module_path[2]) - block_count}.{parameter_name}"
        yield key, name, weight


def _clone_norm_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Clone the one-dimensional weights as new parameters."""
    return {
        key: nn.Parameter(weight.detach().clone())
        for key, weight in weights.items()
        if weight.dim() == 1
    }


def _slice_weight(weight: Tensor, shape: torch.Size) -> Tensor:
    """Return a view of the first channels and the central taps of `weight`."""
    for axis, (full_size, size) in enumerate(zip(weight.shape, shape, strict=True)):
        if size < full_size:
            start = (full_size - size) // 2 if axis > 1 else 0
            weight = weight.narrow(axis, start, size)
    return weight
