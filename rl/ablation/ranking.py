"""Each variant at its best cell of a grid, and what each removed part is worth. One system or several."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rl.ablation.intervals import Estimate
from rl.ablation.variants import BASE, Cell


class Judge(NamedTuple):
    """Scores with the seeds first, and how to sum up and subtract those of a variant. `sign` is −1 for costs."""

    scores: Mapping[str, np.ndarray]
    centre: Callable[[str, np.ndarray], Estimate]
    gap: Callable[[str, np.ndarray, np.ndarray], Estimate]
    sign: int = 1


class Best(NamedTuple):
    """A variant's best `cell`, its `score` on the seeds that did not pick it, and that less the base's at its best."""

    cell: str
    score: Estimate
    difference: Estimate


def picking(seeds: int) -> int:
    """How many of the seeds, from the first, pick the cell."""
    return seeds // 2


def best(judge: Judge, cells: Mapping[str, Cell], firsts: Mapping[str, str]) -> dict[str, Best]:
    """Cells on different systems do not compete. It is empty if there is no choice, or no seed to spare."""
    rivals, count = defaultdict(list), picking(len(judge.scores[BASE]))
    gridded = {cell.variant for cell in cells.values() if cell.point}
    for name, cell in cells.items():
        if cell.point or cell.variant not in gridded:
            rivals[cell.variant, firsts[name]].append(name)
    if not count or all(len(names) == 1 for names in rivals.values()):
        return {}

    def merit(name: str) -> float:
        value = judge.sign * judge.centre(name, judge.scores[name][:count]).value
        return -math.inf if math.isnan(value) else value

    picked, found = {key: max(names, key=merit) for key, names in rivals.items()}, {}
    for (variant, first), name in picked.items():
        base, own = picked.get((BASE, first), name), judge.scores[name][count:]
        gap = Estimate() if base == name else judge.gap(name, own, judge.scores[base][count:])
        found[variant if first == BASE else f"{variant}, on the system of {first}"] = Best(
            name, judge.centre(name, own), gap
        )
    return found


def worth(differences: Mapping[str, Estimate], sign: int) -> dict[str, Estimate]:
    """How much better the base is than each variant, the most first. A variant that failed comes before them all."""
    found = {
        name: Estimate(0.0 - sign * x.value, *sorted([0.0 - sign * x.low, 0.0 - sign * x.high]))
        for name, x in differences.items()
    }
    return dict(sorted(found.items(), key=lambda item: -math.inf if math.isnan(item[1].value) else -item[1].value))
