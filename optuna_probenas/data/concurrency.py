"""Runs NumPy and OpenCV work, which releases the GIL, on several cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import loky

MAX_WORKER_COUNT = 8


def get_worker_count() -> int:
    """Return the number of threads or processes, within the CPU affinity and the CPU quota."""
    return min(loky.cpu_count(), MAX_WORKER_COUNT)


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield the result of `function` for each item, in order."""
    with ThreadPoolExecutor(get_worker_count()) as executor:
        yield from executor.map(function, items)


def map_chunks[R](function: Callable[[slice], R], item_count: int, chunk_size: int) -> list[R]:
    """Return the result of `function` for consecutive slices of `item_count` items."""
    chunks = [slice(start, start + chunk_size) for start in range(0, item_count, chunk_size)]
    return list(map(function, chunks) if len(chunks) < 2 else map_in_threads(function, chunks))
