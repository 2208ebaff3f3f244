"""One optimizer step, with gradient accumulation to bound the activation memory."""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.models.initialization import seeded_construction
from optuna_probenas.models.layers.folded import FoldedBackbone
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.training.augmentation import augment_images, rotate_batch
from optuna_probenas.training.criterion import Criterion
from optuna_probenas.training.crops import CropBank
from optuna_probenas.training.fine_tuning import prepare_fine_tuning
from optuna_probenas.training.optimizers import create_optimizers, step_optimizers
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.machine_lock import compute_lock

# A constant, so that results do not depend on the memory of the machine.
MAX_ACTIVATION_BYTES = 2e9
# A folded backbone has no batch norm, so small micro-batches give the same gradient.
MAX_FOLDED_ACTIVATION_BYTES = 2e8
MIN_BATCH_NORM_SIZE = 2


class TrainingStep:
    """Prepares a model for training, and runs its optimizer steps.

    Args:
        model: The model. It is moved to `device` and initialized for the recipe in place.
        task: Provides the loss.
        images: The training set.
        recipe: The hyperparameters and schedules.
        device: The device to train on.
        input_shape: The shape of the model's input.
        teacher_embeddings: One row for each of the first `images`, or None for no distillation.
        crop_bank: Crops of `images` with their embeddings, or None to train without crops.
        deadline: Shortens the initialization of a fine-tuned model once it has expired.

    Attributes:
        criterion: The model with its losses.
        optimizers: The optimizers of all parameters of `criterion`.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        task: Task,
        images: ImageCache,
        recipe: Recipe,
        device: torch.device,
        input_shape: Shape,
        teacher_embeddings: Tensor | None = None,
        crop_bank: CropBank | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        self._task = task
        self._images = images
        self._recipe = recipe
        self._device = device
        self._crop_bank = crop_bank
        self._micro_batch_counts: dict[Shape, int] = {}

        _prepare_layers(model, is_fine_tuning=recipe.is_fine_tuning)
        self.criterion = Criterion(
            task.create_loss(model, images.targets, recipe.label_smoothing),
            teacher_embeddings=teacher_embeddings,
            distillation_weight=recipe.distillation_weight,
            crop_embeddings=None if crop_bank is None else crop_bank.embeddings,
        ).to(device)
        if recipe.is_fine_tuning:
            self.optimizers = prepare_fine_tuning(
                self.criterion,
                images,
                recipe=recipe,
                input_shape=input_shape,
                device=device,
                deadline=deadline,
            )
        else:
            body = nn.ModuleList([self.criterion.backbone])
            neck = self.criterion.task.get_neck()
            if neck is not None:
                body.append(neck)
            heads = self.criterion.get_heads()
            self.optimizers = create_optimizers(body, heads, weight_decay=recipe.weight_decay)

    def run(
        self,
        indices: np.ndarray,
        *,
        input_shape: Shape,
        learning_rate: float,
        rng: np.random.Generator,
        crop_fraction: float = 0.0,
    ) -> Tensor:
        """Train on one batch, and return its loss.

        Args:
            indices: The index of each training image in the batch.
            input_shape: The shape of the augmented images.
            learning_rate: The learning rate of this step.
            rng: The source of all randomness.
            crop_fraction: The expected fraction of crops, if there is a crop bank.
        """
        if input_shape not in self._micro_batch_counts:
            micro_batch_size = self._find_micro_batch_size(input_shape, len(indices))
            self._micro_batch_counts[input_shape] = len(indices) // micro_batch_size
        micro_batch_count = self._micro_batch_counts[input_shape]

        # Fine-tuning runs in eval mode, which keeps the pretrained batch norm statistics.
        self.criterion.train(not self._recipe.is_fine_tuning)
        total_loss = torch.zeros((), device=self._device)
        for micro_batch in np.split(indices, micro_batch_count):
            # The seed is for layers that use PyTorch's global generator, such as dropout.
            with compute_lock(), seeded_construction(int(rng.integers(2**32))):
                loss = self._compute_loss(micro_batch, input_shape, rng, crop_fraction)
                loss = loss / micro_batch_count
                loss.backward()
                total_loss += loss.detach()
        with compute_lock():
            step_optimizers(self.optimizers, learning_rate)
        return total_loss

    def _compute_loss(
        self,
        indices: np.ndarray,
        input_shape: Shape,
        rng: np.random.Generator,
        crop_fraction: float,
    ) -> Tensor:
        """Augment the training images at `indices`, and run the forward pass."""
        pixels = self._images.pixels[indices]
        crops = None
        if self._crop_bank is not None:
            crops = self._crop_bank.draw_crops(indices, rng, fraction=crop_fraction)
        batch = augment_images(pixels, input_shape, rng, self._recipe.augmentation, crops)
        if self._recipe.rotates:
            rotate_batch(batch, rng)
        batch = dataclasses.replace(batch, images=batch.images.to(self._device))
        image_indices = torch.from_numpy(indices).to(self._device)
        return self.criterion(batch, self._images.targets[indices], image_indices, crops)

    def _find_micro_batch_size(self, input_shape: Shape, batch_size: int) -> int:
        """Halve `batch_size` until its activations fit the limit.

        A Mamba model with small patches would need tens of gigabytes for a whole batch.
        """
        if isinstance(self.criterion.backbone, FoldedBackbone):
            max_bytes = MAX_FOLDED_ACTIVATION_BYTES
            min_size = 1
        else:
            max_bytes = MAX_ACTIVATION_BYTES
            min_size = MIN_BATCH_NORM_SIZE
        max_bytes *= self._task.resource_profile.activation_memory_fraction
        bytes_per_image = self._measure_activation_bytes(input_shape)
        size = batch_size
        while size > min_size and size * bytes_per_image > max_bytes:
            size //= 2
        return size

    def _measure_activation_bytes(self, input_shape: Shape) -> int:
        """Measure the memory that autograd saves for one image, excluding the parameters."""
        sizes_by_address = {}

        def record_tensor(tensor: Tensor) -> Tensor:
            storage = tensor.untyped_storage()
            sizes_by_address[storage.data_ptr()] = storage.nbytes()
            return tensor.detach()

        self.criterion.eval()
        hooks = torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor)
        with compute_lock(), hooks:
            self.criterion.task.model(torch.zeros(1, 3, *input_shape, device=self._device))
        for parameter in self.criterion.parameters():
            sizes_by_address.pop(parameter.untyped_storage().data_ptr(), None)
        return sum(sizes_by_address.values())


def _prepare_layers(model: nn.Module, *, is_fine_tuning: bool) -> None:
    """Make convolutions channels-last, and run the `before_training` hooks of a new model."""
    for module in model.modules():
        before_training = getattr(module, "before_training", None)
        if before_training is not None and not is_fine_tuning:
            before_training()
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)
