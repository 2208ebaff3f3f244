"""Multithreaded execution of kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

# Fewer multiply-accumulates take no longer than starting a thread.
MIN_MACS_PER_THREAD = 4_000_000


def run_kernel(
    kernel: Callable[..., None], *arguments: Tensor | float, item_count: int, mac_count: int
) -> None:
    """Run a kernel over `range(item_count)` on up to `torch.get_num_threads()` threads.

    Args:
        kernel: Called as `kernel(start, stop, *arguments)` once per thread. It must release the
            GIL, and write its results into its arguments.
        *arguments: CPU tensors are passed as NumPy arrays that share their memory.
        item_count: Number of independent items, such as images, to divide among the threads.
        mac_count: Total multiply-accumulates. Small workloads stay on the calling thread.
    """
    kernel_arguments = [
        argument.detach().numpy() if isinstance(argument, Tensor) else argument
        for argument in arguments
    ]
    n_threads = min(torch.get_num_threads(), item_count, mac_count // MIN_MACS_PER_THREAD)
    if n_threads <= 1:
        kernel(0, item_count, *kernel_arguments)
        return

    def run_slice(thread_index: int) -> None:
        start = item_count * thread_index // n_threads
        stop = item_count * (thread_index + 1) // n_threads
        kernel(start, stop, *kernel_arguments)

    with ThreadPoolExecutor(n_threads - 1) as executor:
        futures = [executor.submit(run_slice, index) for index in range(1, n_threads)]
        run_slice(0)
        for future in futures:
            future.result()
