"""PyTorch's intra-op thread count."""

import contextlib
from collections.abc import Iterator

import loky
import torch


def get_usable_thread_count() -> int:
    """Return PyTorch's thread count, capped by the container's CPU quota, which it ignores."""
    return min(torch.get_num_threads(), loky.cpu_count())


@contextlib.contextmanager
def use_threads(thread_count: int) -> Iterator[None]:
    """Set PyTorch's thread count inside a `with` block."""
    previous_count = torch.get_num_threads()
    if thread_count == previous_count:
        yield
        return
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
