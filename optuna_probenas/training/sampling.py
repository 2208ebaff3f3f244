"""The order in which training images are sampled."""

import numpy as np

from optuna_probenas.training.config import TrainingConfig


def compute_sampling_weights(config: TrainingConfig) -> np.ndarray:
    """Compute the task's sampling weights, with zero for images that have no training signal.

    Those are the unlabeled images without a teacher embedding.
    """
    targets = config.training_images.targets
    weights = config.task.compute_sampling_weights(targets)
    has_no_signal = config.task.find_unlabeled(targets)
    if config.teacher_embeddings is not None:
        has_no_signal[: len(config.teacher_embeddings)] = False
    weights[has_no_signal] = 0
    return weights


def sample_indices(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` image indices in random order, by systematic sampling.

    The number of times that an image is drawn differs from its expected number by less than one.
    """
    shuffled = rng.permutation(len(weights))
    cumulative_weights = np.cumsum(weights[shuffled])
    positions = (np.arange(count) + rng.random()) * cumulative_weights[-1] / count
    return rng.permutation(shuffled[np.searchsorted(cumulative_weights[:-1], positions)])
