"""Limit the peak memory of running a base model on all calibration images at once."""

from torch import Tensor

from optuna_probenas.utils.process import release_freed_memory

LARGE_TENSOR_NUMEL = 10**6


def release_memory_if_large(tensor: Tensor) -> None:
    """Return freed memory to the system after a step that produced a large `tensor`.

    Otherwise the feature maps of the first blocks leave a gigabyte of free chunks in the heap.
    """
    if tensor.numel() > LARGE_TENSOR_NUMEL:
        release_freed_memory()
