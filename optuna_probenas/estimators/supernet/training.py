"""Train a supernet with the standard training loop, changing its active paths between steps."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from optuna_probenas.estimators.supernet.network import GHOST_BATCH_SIZE, Supernet
from optuna_probenas.estimators.supernet.paths import GreedyPathSampler, PathSpace
from optuna_probenas.models.classifier import Classifier
from optuna_probenas.models.initialization import seeded_construction
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.runtime.preprocessing import to_normalized_batch
from optuna_probenas.training.config import TrainingConfig
from optuna_probenas.training.history import TrainingProgress
from optuna_probenas.training.loop import train_network
from optuna_probenas.utils.machine_lock import compute_lock

GREEDY_WARMUP_FRACTION = 1 / 6  # The greedy sampler starts after this fraction of the training.
FILTER_FIT_COUNT = 24  # Approximate number of fits of the path filter in one training.
RANKING_IMAGE_COUNT = 32  # Validation images on which the greedy sampler ranks paths.


class SupernetClassifier(Classifier):
    """A supernet with a linear head that all subnetworks share.

    Args:
        path_space: The paths that the supernet contains.
        num_classes: Number of classes.
        greedy: Whether to sample paths greedily, instead of by path dropout.
        seed: Seed of the initial weights.
    """

    backbone: Supernet

    def __init__(self, path_space: PathSpace, num_classes: int, *, greedy: bool, seed: int) -> None:
        largest = path_space.create_largest_architecture()
        with seeded_construction(seed):
            super().__init__(Supernet(largest), largest.get_feature_width(), num_classes)
        self.path_space = path_space
        self.greedy = GreedyPathSampler(path_space, seed) if greedy else None


def train_supernet(
    model: SupernetClassifier, config: TrainingConfig, on_progress: Callable[[float], object]
) -> None:
    """Train `model` in place, and keep the weights of the last step.

    Args:
        model: The supernet.
        config: The training configuration. Its weight decay applies only to the weights in use.
        on_progress: Called between steps with the completed fraction. An exception stops training.
    """
    scheduler = _PathScheduler(model, config)

    def prepare_next_step(state: TrainingProgress) -> None:
        scheduler.advance(state)
        on_progress(state.progress)

    optimizer_recipe = dataclasses.replace(config.recipe, weight_decay=0)
    train_network(
        model,
        dataclasses.replace(config, recipe=optimizer_recipe),
        on_progress=prepare_next_step,
        keep_last_weights=True,
    )


class _PathScheduler:
    """Applies the weight decay after each step, and activates the paths of the next step."""

    def __init__(self, model: SupernetClassifier, config: TrainingConfig) -> None:
        self._model = model
        self._recipe = config.recipe
        self._validation_images = config.validation_images
        self._paths_per_step = config.recipe.batch_size // GHOST_BATCH_SIZE
        self._queued_paths: list[np.ndarray] = []

    def advance(self, state: TrainingProgress) -> None:
        """Handle the start of an epoch or the end of a step."""
        if state.step_fraction == 0:
            self._start_epoch(epoch=len(state.history))
        else:
            learning_rate = self._recipe.get_learning_rate(state.progress)
            self._model.backbone.apply_weight_decay(learning_rate * self._recipe.weight_decay)
        if state.step_fraction < 1:
            self._activate_next_paths(state.progress)

    def _start_epoch(self, *, epoch: int) -> None:
        # A checkpoint does not store the queue, and a resumed run must equal an uninterrupted one.
        self._queued_paths.clear()
        fit_interval = max(1, self._recipe.epochs // FILTER_FIT_COUNT)
        if self._model.greedy is not None and epoch % fit_interval == 0:
            with compute_lock():
                self._model.greedy.fit_filter()

    def _activate_next_paths(self, progress: float) -> None:
        """Activate one path per ghost batch."""
        rng = np.random.default_rng([self._recipe.seed, round(1e9 * progress)])
        while len(self._queued_paths) < self._paths_per_step:
            self._queued_paths.extend(self._sample_paths(progress, rng))
        architectures = [
            self._model.path_space.create_architecture(self._queued_paths.pop())
            for _ in range(self._paths_per_step)
        ]
        self._model.train().backbone.activate(architectures)

    def _sample_paths(self, progress: float, rng: np.random.Generator) -> np.ndarray:
        path_space = self._model.path_space
        if self._model.greedy is None:
            return path_space.sample_with_dropout(self._paths_per_step, progress, rng)
        if progress < GREEDY_WARMUP_FRACTION:
            return path_space.sample_uniformly(self._paths_per_step, rng)
        return self._model.greedy.sample_best_paths(self._create_path_loss(progress, rng), rng)

    def _create_path_loss(
        self, progress: float, rng: np.random.Generator
    ) -> Callable[[np.ndarray], float]:
        """Return a function that computes a path's loss on one random validation batch."""
        model = self._model
        cache = self._validation_images
        indices = rng.permutation(len(cache))[:RANKING_IMAGE_COUNT]
        shape = self._recipe.get_input_shape(progress, cache.shape)
        images = torch.from_numpy(to_normalized_batch(cache.pixels[indices]))
        images = F.interpolate(images, shape, mode="bilinear", antialias=True)
        images = images.to(model.head.weight.device, memory_format=torch.channels_last)
        labels = torch.as_tensor(cache.targets[indices])

        @torch.no_grad()
        def compute_loss(path: np.ndarray) -> float:
            model.eval().backbone.activate([model.path_space.create_architecture(path)])
            with compute_lock(), KernelDispatchMode():
                return F.cross_entropy(model(images).cpu(), labels).item()

        return compute_loss
