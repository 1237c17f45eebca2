"""Seeds, and running them side by side."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

MOST_SEEDS = 100_000


def count(value: Any, argument: str, least: int = 1, most: int = 2**43) -> int:
    """A whole number in range. `1e6` is one."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(whole, bool) or not hasattr(whole, "__index__"):
        raise TypeError(f"{argument} must be a whole number, found {value!r}")
    if not least <= whole <= most:
        raise ValueError(f"{argument} must be from {least} to {most:,}, found {value}")
    return operator.index(whole)


def seed_list(seeds: int | Iterable[int]) -> tuple[int, ...]:
    """A count n as the seeds 0 to n − 1, or a list as it is."""
    if not isinstance(seeds, Iterable):
        return tuple(range(count(seeds, "seeds", most=MOST_SEEDS)))
    listed = tuple(count(seed, "each seed", 0, 2**32 - 1) for seed in seeds)
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must be a count, or a list without repeats, found {list(listed)}")
    return listed


def in_parallel(work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """One item after another on each core. On a CPU, this beats `vmap` over seeds."""
    if len(items) == 1:
        return [work(items[0])]
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
