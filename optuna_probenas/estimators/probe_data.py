"""The seeded inputs that all candidates of a search are scored on."""

import zlib

import torch
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.probing.examples import Examples, ProbingTask


class ProbeData:
    """Everything that a score depends on apart from the network and the estimator.

    It is the same for all candidates, so the examples of a probing task are generated once.

    Attributes:
        images: The subset of the dataset that the search uses.
        image_size: Side of the generated examples and noise, in pixels.
        seed: Seed from which every random stream is derived.
        device: Device on which the networks run.
    """

    def __init__(
        self, images: SearchSubset, image_size: int, seed: int, device: torch.device
    ) -> None:
        self.images = images
        self.image_size = image_size
        self.seed = seed
        self.device = device
        self._example_cache: dict[tuple[str, int], Examples] = {}

    def create_generator(self, purpose: str) -> torch.Generator:
        """Create a CPU generator that is seeded by `seed` and `purpose`.

        Each purpose has an independent stream, so drawing from one does not shift another.
        Changing a purpose string changes the scores.
        """
        return torch.Generator().manual_seed(zlib.crc32(f"{self.seed}:{purpose}".encode()))

    def generate_examples(self, task: ProbingTask, count: int) -> Examples:
        """Generate `count` examples of `task` on `device`. The result is cached and shared."""
        key = (task.name, count)
        if key not in self._example_cache:
            generator = self.create_generator(task.name)
            examples = task.generate(self.images, self.image_size, count, generator)
            self._example_cache[key] = examples.to(self.device)
        return self._example_cache[key]

    def generate_noise(self, count: int, purpose: str = "noise") -> Tensor:
        """Generate a channels-last batch of `count` standard normal images on `device`."""
        shape = (count, self.image_size, self.image_size, 3)
        noise = torch.randn(shape, generator=self.create_generator(purpose))
        return noise.permute(0, 3, 1, 2).to(self.device)
