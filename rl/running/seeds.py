"""Seeds, and running them side by side."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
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


def size_of(shapes: Any) -> int:
    """In bytes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_room(shapes: Any, seeds: int) -> None:
    """A run holds the whole state of every seed."""
    each = size_of(shapes)
    room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else math.inf
    if each * seeds > room:
        raise ValueError(
            f"each seed holds {each / 1e6:,.1f} MB, so {room // each:,} fit in half of this machine's memory; "
            f"found seeds={seeds:,}. rl.ablate keeps only the results of each"
        )


def in_parallel(work: Callable[[Any], T], items: Sequence[Any], threads: bool = True) -> list[T]:
    """One item after another on each core. On a CPU, this beats `vmap` over seeds.

    BLAS keeps to one thread meanwhile. Its own would spin against these, and their number would
    change the rounding.
    """
    with threadpool_limits(1, "blas"):
        if len(items) <= 1 or not threads:
            return list(map(work, items))
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
