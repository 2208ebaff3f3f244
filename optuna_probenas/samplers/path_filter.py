"""The path filter of GreedyNASv2 (Huang et al., CVPR 2022), scaled down to hundreds of labels.

A path is a row with the index of one choice for each parameter. The filter learns to recognize
weak paths by positive-unlabeled (PU) learning, with the variational loss of Chen et al. (2020).
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.models.initialization import seeded_construction

HIDDEN_SIZE = 16
STEPS_PER_ROUND = 40
BATCH_SIZE = 48
LEARNING_RATE = 1e-2
ADAM_BETAS = (0.5, 0.99)
WEIGHT_DECAY = 5e-3
MIXUP_ALPHA = 0.3
MIXUP_LOSS_WEIGHT = 0.2
# A path whose predicted weakness exceeds this is classified as weak.
WEAKNESS_THRESHOLD = 0.5
# Two choices are merged if the cosine similarity of their embeddings exceeds this.
MERGE_SIMILARITY = 0.8
# The filter has converged when a round keeps the class of more than this fraction of random paths.
CONVERGENCE_AGREEMENT = 0.9
CONVERGENCE_PATH_COUNT = 1000
# A filter that classifies all paths as weak, or none, would agree with itself trivially.
MIN_WEAK_FRACTION = 0.05
MAX_WEAK_FRACTION = 0.995


class PathFilter(nn.Module):
    """A bidirectional LSTM that predicts whether a path is weak.

    Its `state_dict` holds all of its state, and is part of a supernet's checkpoint.

    Args:
        sizes: The number of choices of each parameter.
        seed: Fixes the initial weights and the training batches.

    Attributes:
        choices: The embeddings of all choices.
        reader: The LSTM.
        head: Maps the LSTM's mean output to a logit.
        log_top: The logarithm of the largest output, which normalizes predictions.
        rounds: The number of training rounds so far.
        settled: Whether training has converged.
    """

    def __init__(self, sizes: Sequence[int], seed: int) -> None:
        super().__init__()
        self._sizes = np.array(sizes)
        self._seed = seed
        self._embedding_offsets = np.cumsum([0, *sizes[:-1]])
        with seeded_construction(seed):
            # Embeddings start small, so that their differences come from training.
            self.choices = nn.Parameter(0.1 * torch.randn(sum(sizes), HIDDEN_SIZE))
            self.reader = nn.LSTM(HIDDEN_SIZE, HIDDEN_SIZE, batch_first=True, bidirectional=True)
            self.head = nn.Sequential(
                nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, 1)
            )
        self.log_top = nn.Buffer(torch.zeros(()))
        self.rounds = nn.Buffer(torch.tensor(0))
        self.settled = nn.Buffer(torch.tensor(False))

    @torch.no_grad()
    def predict_weakness(self, paths: np.ndarray) -> np.ndarray:
        """Return a value from 0 to about 1 for each path. See `WEAKNESS_THRESHOLD`."""
        log_weakness = self._compute_log_weakness(self._embed(paths))
        return (log_weakness - self.log_top).exp().cpu().numpy()

    def fit(self, weak_paths: np.ndarray) -> None:
        """Train for one more round, unless the filter has converged."""
        if self.settled:
            return
        rng = np.random.default_rng([self._seed, int(self.rounds)])
        random_paths = self._sample_paths(CONVERGENCE_PATH_COUNT, rng)
        was_weak = self.predict_weakness(random_paths) > WEAKNESS_THRESHOLD
        self._train_one_round(weak_paths, rng)

        # The loss determines the output only up to a constant factor.
        self.log_top.zero_()
        max_weakness = self.predict_weakness(np.concatenate([weak_paths, random_paths])).max()
        self.log_top.fill_(np.log(max_weakness + 1e-30))

        is_weak = self.predict_weakness(random_paths) > WEAKNESS_THRESHOLD
        is_informative = MIN_WEAK_FRACTION < is_weak.mean() < MAX_WEAK_FRACTION
        is_stable = (was_weak == is_weak).mean() > CONVERGENCE_AGREEMENT
        if self.rounds > 0 and is_informative and is_stable:
            self.settled.fill_(True)
        self.rounds.add_(1)

    @torch.no_grad()
    def find_merged_paths(self, paths: np.ndarray, costs: Sequence[np.ndarray]) -> np.ndarray:
        """Return whether each path has a choice that is merged into a similar one of lower cost.

        Args:
            paths: Choice indices of shape (paths, parameters).
            costs: For each parameter, the cost of each choice.
        """
        is_merged = np.zeros(len(paths), bool)
        embeddings_by_param = F.normalize(self.choices, dim=1).cpu().split(self._sizes.tolist())
        for embeddings, cost, choices in zip(embeddings_by_param, costs, paths.T, strict=True):
            is_similar = (embeddings @ embeddings.T > MERGE_SIMILARITY).numpy()
            is_redundant = (is_similar & (cost[:, None] > cost)).any(axis=1)
            is_merged |= is_redundant[choices]
        return is_merged

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _train_one_round(self, weak_paths: np.ndarray, rng: np.random.Generator) -> None:
        self.train()
        optimizer = torch.optim.AdamW(
            self.parameters(),
            lr=LEARNING_RATE,
            betas=ADAM_BETAS,
            weight_decay=WEIGHT_DECAY,
            fused=True,
        )
        for _ in range(STEPS_PER_ROUND):
            self._compute_batch_loss(weak_paths, rng).backward()
            optimizer.step()
            optimizer.zero_grad()

    def _compute_batch_loss(self, weak_paths: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Draw a batch, and return its variational PU loss with MixUp regularization."""
        positive = self._embed(weak_paths[rng.integers(len(weak_paths), size=BATCH_SIZE)])
        unlabeled = self._embed(self._sample_paths(BATCH_SIZE, rng))
        mix_ratio = rng.beta(MIXUP_ALPHA, MIXUP_ALPHA)
        mixed = torch.lerp(unlabeled, positive, mix_ratio)
        log_weakness = self._compute_log_weakness(torch.cat([positive, unlabeled, mixed]))
        log_positive, log_unlabeled, log_mixed = log_weakness.chunk(3)
        variational_loss = log_unlabeled.logsumexp(0) - log_positive.mean()
        mixed_targets = mix_ratio + (1 - mix_ratio) * log_unlabeled.exp() + 1e-9
        mixup_loss = (mixed_targets.log() - log_mixed).square().mean()
        return variational_loss + MIXUP_LOSS_WEIGHT * mixup_loss

    def _sample_paths(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self._sizes, size=(count, len(self._sizes)))

    def _embed(self, paths: np.ndarray) -> Tensor:
        return self.choices[torch.from_numpy(paths + self._embedding_offsets)]

    def _compute_log_weakness(self, embeddings: Tensor) -> Tensor:
        outputs, _ = self.reader(embeddings)
        return F.logsigmoid(self.head(outputs.mean(1))[:, 0])
