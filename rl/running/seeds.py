"""Running seeds side by side, in the memory that there is."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
from threadpoolctl import threadpool_limits

from optics.interpreter.settings import inheriting
from optics.wires import PyTree

S = TypeVar("S")
T = TypeVar("T")


def size_of(shapes: PyTree) -> int:
    """In bytes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_room(shapes: PyTree, seeds: int) -> None:
    """A run holds the whole state of every seed."""
    each = size_of(shapes)
    room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else math.inf
    if each * seeds > room:
        raise ValueError(
            f"each seed holds {each / 1e6:,.1f} MB, so {room // each:,} fit in half of this machine's memory; "
            f"found seeds={seeds:,}. rl.ablate keeps only the results of each"
        )


def in_parallel(work: Callable[[S], T], items: Sequence[S], threads: bool = True) -> list[T]:
    """One item after another on each core. On a CPU, this beats `vmap` over seeds.

    BLAS keeps to one thread meanwhile. Its own would spin against these, and their number would
    change the rounding.
    """
    with threadpool_limits(1, "blas"):
        if len(items) <= 1 or not threads:
            return list(map(work, items))
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            return list(pool.map(inheriting(work), items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
