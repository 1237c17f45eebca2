"""Checks on the counts and the seeds that a user gives."""

import operator
from collections.abc import Iterable

LAST_SEED = 2**32 - 1
MOST_SEEDS = 100_000


def whole(value: object, argument: str, least: int = 1, most: int = 2**31 - 1) -> int:
    """A whole number in range. `1e3` is one."""
    number = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{argument} must be a whole number, found {value!r}")
    if not least <= operator.index(number) <= most:
        raise ValueError(f"{argument} must be from {least} to {most:,}, found {value}")
    return operator.index(number)


def seed_list(seeds: int | Iterable[int]) -> tuple[int, ...]:
    """A count n as the seeds 0 to n − 1, or a list as it is."""
    if not isinstance(seeds, Iterable):
        return tuple(range(whole(seeds, "seeds", most=MOST_SEEDS)))
    listed = tuple(whole(seed, "each seed", 0, LAST_SEED) for seed in seeds)
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must be a count, or a list without repeats, found {list(listed)}")
    return listed
