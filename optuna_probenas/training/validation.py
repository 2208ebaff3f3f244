"""Inference and evaluation of a PyTorch model on cached images."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.runtime.preprocessing import to_normalized_batch
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.utils.machine_lock import compute_lock


def evaluate_model(model: nn.Module, task: Task, images: ImageCache, *, batch_size: int) -> Metrics:
    """Compute the metrics of `task` on `images`. This puts `model` in eval mode."""
    outputs = compute_outputs(model, task, images, batch_size=batch_size)
    return task.compute_metrics(outputs, images.targets, images.cluster_ids)


def compute_outputs(
    model: nn.Module, task: Task, images: ImageCache, *, batch_size: int
) -> Iterator[Tensor]:
    """Yield the decoded output for each image, on the CPU. This puts `model` in eval mode."""
    model.eval()
    device = next(model.parameters()).device
    for pixels in images.iter_batches(batch_size):
        batch = torch.from_numpy(to_normalized_batch(pixels))
        batch = batch.to(device, memory_format=torch.channels_last)
        with compute_lock(), torch.no_grad():
            with KernelDispatchMode():
                outputs = model(batch)
            outputs = task.decode_outputs(outputs, images.shape).cpu()
        yield from outputs
