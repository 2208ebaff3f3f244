"""The baseline: fine-tuning an unpruned timm model, with a tuned learning rate.

It uses the package's splits, input shape and augmentation, channels-last tensors and fused AdamW.
Its time budget is converted to a step count on this CPU, so any device can then run the steps.
"""

import itertools
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.transfer.baseline_model import BaselineClassifier, BaselineLoss
from benchmarks.transfer.results import DISTILLED_BASELINE_METHOD, RunKey, RunResult
from optuna_probenas.data.image_cache import (
    ImageCache,
    build_evaluation_cache,
    build_training_cache,
)
from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.search_subset import SubsetSize, draw_search_subset
from optuna_probenas.data.source import open_dataset
from optuna_probenas.report.formatting import format_shape
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.tasks.registry import infer_task
from optuna_probenas.training.augmentation import augment_images
from optuna_probenas.training.teacher import Teacher, reduce_with_pca, resolve_teacher
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER
from optuna_probenas.training.validation import evaluate_model
from optuna_probenas.training.weight_transfer.images import preprocess_images

TIMM_NAMES = {
    "v3-half": "mobilenetv3_small_050.lamb_in1k",
    "v3-small": "mobilenetv3_small_100.lamb_in1k",
    "v3-large": "mobilenetv3_large_100.ra_in1k",
    "v4-small": "mobilenetv4_conv_small.e2400_r224_in1k",
    "v2": "mobilenetv2_100.ra_in1k",
    "lite0": "efficientnet_lite0.ra_in1k",
}
DEFAULT_SETTINGS = (
    "v3-half:64",
    "v3-small:64",
    "v3-small:96",
    "v3-small:128",
    "v3-small:224",
    "v4-small:64",
    "v4-small:96",
    "v4-small:128",
    "v2:64",
    "lite0:64",
    "v3-large:96",
    "v3-large:128",
)
LEARNING_RATES = (2e-4, 5e-4, 1.2e-3, 3e-3)
# The fraction of all steps that selects the learning rate.
TUNING_FRACTION = 0.15
WARMUP_FRACTION = 0.08
BATCH_SIZE = 32
WEIGHT_DECAY = 0.05
TEACHER_RESOLUTION = 168
MAX_HEAD_FIT_IMAGES = 1024
TIMED_STEP_COUNT = 24
TIMED_IMAGE_COUNT = 4 * BATCH_SIZE
# The measured throughput of a standard training script on two cores, relative to one core.
TWO_CORE_SPEEDUP = 1.35


def evaluate_baseline(data: Path, key: RunKey, device: torch.device) -> RunResult:
    """Fine-tune the baseline of the run `key` on `device`, and return it without a latency."""
    experiment = BaselineExperiment(data, setting=key.setting, seed=key.seed)
    step_count = experiment.estimate_step_count(TWO_CORE_SPEEDUP * key.budget_seconds)
    uses_distillation = key.method == DISTILLED_BASELINE_METHOD
    return experiment.run(step_count, device=device, uses_distillation=uses_distillation)


class BaselineTrainer:
    """Runs training steps on randomly ordered, augmented batches.

    Args:
        classifier: The model. It is moved to `device`.
        images: The training set.
        teacher_embeddings: One row per image, or None to train without distillation.
        input_shape: The (height, width) of the augmented images.
        device: The device that runs the steps.
        seed: Seeds the order and the augmentation.
    """

    def __init__(
        self,
        classifier: BaselineClassifier,
        images: ImageCache,
        *,
        teacher_embeddings: Tensor | None,
        input_shape: Shape,
        device: torch.device,
        seed: int,
    ) -> None:
        self.classifier = classifier.to(device).to(memory_format=torch.channels_last)
        self._images = images
        self._teacher_embeddings = teacher_embeddings
        self._input_shape = input_shape
        self._device = device
        self._rng = np.random.default_rng(seed)
        self._indices = self._generate_indices()
        self._optimizer = torch.optim.AdamW(
            classifier.parameters(), weight_decay=WEIGHT_DECAY, fused=True
        )
        self._loss: Callable[..., Any] = BaselineLoss(classifier).train()
        if device.type == "cuda":
            # Without a CUDA graph, the launch overhead of the many small kernels dominates.
            self._loss = torch.cuda.make_graphed_callables(
                self._loss, self._load_batch(), allow_unused_input=True
            )

    def run_step(self, learning_rate: float) -> None:
        """Update the classifier on the next batch."""
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._loss(*self._load_batch()).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def run_schedule(self, peak_learning_rate: float, step_count: int) -> None:
        """Run `step_count` steps with a linear warm-up and a linear decay."""
        for progress in np.linspace(0, 1, step_count, endpoint=False):
            scale = min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
            self.run_step(peak_learning_rate * scale)

    def _generate_indices(self) -> Iterator[int]:
        while True:
            yield from self._rng.permutation(len(self._images))

    def _load_batch(self) -> tuple[Tensor, ...]:
        """Return the arguments of `BaselineLoss` for the next batch."""
        indices = list(itertools.islice(self._indices, BATCH_SIZE))
        batch = augment_images(self._images.pixels[indices], self._input_shape, self._rng)
        tensors = [batch.images, torch.as_tensor(self._images.targets[indices])]
        if self._teacher_embeddings is not None:
            tensors.append(self._teacher_embeddings[indices])
        return tuple(tensor.to(self._device) for tensor in tensors)


class BaselineExperiment:
    """One baseline model on one dataset.

    Args:
        data: A classification dataset.
        setting: A key of `TIMM_NAMES` and a resolution, such as "v3-small:64".
        seed: Seeds the splits and the training.
    """

    def __init__(self, data: Path, *, setting: str, seed: int) -> None:
        model_alias, resolution = setting.split(":")
        dataset = open_dataset(data)
        self._timm_name = TIMM_NAMES[model_alias]
        self._seed = seed
        self._task = infer_task(dataset)
        self._splits = self._task.split_dataset(dataset, seed=seed, used_hashes=UsedImageHashes())
        self._aspect_ratio = draw_search_subset(dataset, SubsetSize(32), seed=seed).aspect_ratio
        policy = InputShapePolicy(aspect_ratio=self._aspect_ratio)
        self._input_shape = policy.compute_shape(int(resolution))
        self._preprocessor = self._splits.create_preprocessor(self._input_shape)

    def estimate_step_count(self, seconds: float) -> int:
        """Estimate how many steps the CPU runs in `seconds`, at its first-quartile step time."""
        images = build_training_cache(self._splits.training[:TIMED_IMAGE_COUNT], self._preprocessor)
        trainer = self._create_trainer(images, None, torch.device("cpu"))
        step_seconds = timeit.repeat(
            lambda: trainer.run_step(LEARNING_RATES[0]), number=1, repeat=TIMED_STEP_COUNT
        )
        return round(seconds / float(np.quantile(step_seconds, 0.25)))

    def run(self, step_count: int, *, device: torch.device, uses_distillation: bool) -> RunResult:
        """Select the learning rate on the validation set, then train and test the model.

        Args:
            step_count: The number of steps for both the selection and the final training.
            device: The device that runs the steps.
            uses_distillation: Whether to distill the default teacher. Its time is not counted.
        """
        training_images = build_training_cache(self._splits.training, self._preprocessor)
        validation_images = build_evaluation_cache(self._splits.validation, self._preprocessor)
        test_images = build_evaluation_cache(self._splits.test, self._preprocessor)
        embeddings = self._compute_teacher_embeddings(device) if uses_distillation else None

        def train_classifier(learning_rate: float, step_fraction: float) -> BaselineClassifier:
            trainer = self._create_trainer(training_images, embeddings, device)
            trainer.run_schedule(learning_rate, round(step_fraction * step_count))
            return trainer.classifier

        def compute_validation_loss(learning_rate: float) -> float:
            model = train_classifier(learning_rate, TUNING_FRACTION / len(LEARNING_RATES))
            return evaluate_model(model, self._task, validation_images, batch_size=BATCH_SIZE).loss

        best_learning_rate = min(LEARNING_RATES, key=compute_validation_loss)
        model = train_classifier(best_learning_rate, 1 - TUNING_FRACTION)
        metrics = evaluate_model(model, self._task, test_images, batch_size=BATCH_SIZE)
        return RunResult(
            model=self._timm_name,
            input_shape=format_shape(self._input_shape),
            class_count=self._task.num_classes,
            precision="fp32",
            accuracy=round(metrics.get_primary_metrics()["accuracy"], 4),
            step_count=step_count,
        )

    def _compute_teacher_embeddings(self, device: torch.device) -> Tensor:
        model = resolve_teacher(DEFAULT_TEACHER)
        assert model is not None
        teacher = Teacher(
            model, aspect_ratio=self._aspect_ratio, resolution=TEACHER_RESOLUTION, device=device
        )
        preprocessor = self._splits.create_preprocessor(teacher.input_shape)
        images = build_evaluation_cache(self._splits.training, preprocessor)
        return reduce_with_pca(torch.cat(list(teacher.compute_embeddings(images.pixels))))

    def _create_trainer(
        self, images: ImageCache, teacher_embeddings: Tensor | None, device: torch.device
    ) -> BaselineTrainer:
        """Create a trainer for a new classifier, whose initial weights depend only on the seed."""
        torch.manual_seed(self._seed)
        classifier = BaselineClassifier(
            self._timm_name,
            num_classes=self._task.num_classes,
            embedding_dim=1 if teacher_embeddings is None else teacher_embeddings.shape[1],
        )
        count = min(len(images), MAX_HEAD_FIT_IMAGES)
        classifier.to(device).fit_head(
            preprocess_images(images.pixels[:count], self._input_shape).to(device),
            torch.as_tensor(images.targets[:count], device=device),
        )
        return BaselineTrainer(
            classifier,
            images,
            teacher_embeddings=teacher_embeddings,
            input_shape=self._input_shape,
            device=device,
            seed=self._seed,
        )
