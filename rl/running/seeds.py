"""Seeds, and running them side by side."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from systems.arguments import whole

T = TypeVar("T")

MOST_SEEDS = 100_000


def seed_list(seeds: int | Iterable[int]) -> tuple[int, ...]:
    """A count n as the seeds 0 to n − 1, or a list as it is."""
    if not isinstance(seeds, Iterable):
        return tuple(range(whole(seeds, "seeds", most=MOST_SEEDS)))
    listed = tuple(whole(seed, "each seed", 0, 2**32 - 1) for seed in seeds)
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must be a count, or a list without repeats, found {list(listed)}")
    return listed


def in_parallel(work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """One item after another on each core. On a CPU, this beats `vmap` over seeds.

    BLAS keeps to one thread meanwhile. Its own would spin against these, and their number would
    change the rounding.
    """
    with threadpool_limits(1, "blas"):
        if len(items) == 1:
            return [work(items[0])]
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
