"""An algorithm's variants on each of several systems, and the scale of each system's scores."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from optics import Diagram, Part
from rl.ablation.removal import Without
from rl.ablation.results import Ablation
from rl.ablation.variants import BASE, MOST_VARIANTS, Expansion, Recipe, blaming, expand, named
from rl.running.anatomy import Anatomy
from rl.running.evaluation import random_return
from systems.arguments import real
from systems.catalogue import make

Scale = tuple[float, float | None]
"""The scores that count as 0 and as 1. Without the second, the first is a random policy's return."""


def _labelled(systems: Any) -> Mapping[str, Any]:
    if isinstance(systems, str) or not isinstance(systems, Iterable):
        raise TypeError(f"systems must be a list or a dict of systems, found {systems!r}")
    if not isinstance(systems, Mapping):
        listed = list(systems)
        labels = [x if isinstance(x, str) else f"{type(x).__name__} {i}" for i, x in enumerate(listed, 1)]
        systems = dict(zip(labels, listed, strict=True))
        if len(systems) < len(listed):
            raise ValueError(f"systems must differ, found {labels}")
    if not systems:
        raise ValueError("systems must hold at least one system")
    return named(systems, "systems", "systems")


def _on(system: Any, name: str, variant: Any) -> Any:
    if isinstance(variant, Diagram):
        raise TypeError(f"{name!r} is a diagram, which has one system; with systems=, give an algorithm such as rl.dqn")
    return partial(variant, system) if callable(variant) and not isinstance(variant, Without | Part) else variant


def plans(algorithm: Recipe, variants: Any, grid: Any, systems: Any) -> dict[str, Expansion]:
    """The same variants on each system."""
    variants, found = named({} if variants is None else variants, "variants", "changes or algorithms"), {}
    axes = named({} if grid is None else grid, "grid", "values")
    grid = {k: list(islice(x, MOST_VARIANTS + 1)) if isinstance(x, Iterator) else x for k, x in axes.items()}
    for label, given in _labelled(systems).items():
        system = make(given) if isinstance(given, str) else given
        with blaming(label, "system"):
            found[label] = expand(
                _on(system, BASE, algorithm), {k: _on(system, k, x) for k, x in variants.items()}, grid
            )
        if odd := found[label].cells.keys() ^ next(iter(found.values())).cells.keys():
            raise ValueError(f"the grid must fit every system alike, but only some have {min(odd)!r}")
    return found


def scales(plans: Mapping[str, Expansion], given: Any) -> dict[str, Scale]:
    """Before any training, so that a system which needs references is refused in time."""
    given, found = named({} if given is None else given, "references", "pairs of scores"), dict[str, Scale]()
    for label, pair in given.items():
        if label not in plans:
            raise ValueError(f"references has {label!r}, but the systems are: {', '.join(plans)}")
        if np.shape(pair) != (2,) or pair[0] == pair[1]:
            raise ValueError(f"references[{label!r}] must be two scores that differ, for 0 and for 1; found {pair!r}")
        zero, one = (real(x, f"references[{label!r}]") for x in pair)
        if (costs := Anatomy(plans[label].diagrams[BASE]).simulator.costs) != (one < zero):
            order = "higher cost" if costs else "lower return"
            raise ValueError(f"references[{label!r}] must have the {order} first, found {pair!r}")
        found[label] = zero, one
    for label in (label for label in plans if label not in found):
        found[label] = random_return(Anatomy(plans[label].diagrams[BASE]).simulator), None
        if not math.isfinite(found[label][0]):
            raise ValueError(f"a random policy has no finite score on {label!r}; give references for it")
    return found


def references(studies: Mapping[str, Ablation], scales: Mapping[str, Scale]) -> dict[str, tuple[float, float]]:
    """The given ones, or else a random policy's score and the best variant's mean, if that is better."""
    found = {}
    for label, study in studies.items():
        (zero, one), sign = scales[label], -1 if study.is_cost else 1
        if one is not None:
            found[label] = zero, one
            continue
        returns = [sign * x[~np.isnan(x)] for name, x in study.scores().items() if study.firsts[name] == BASE]
        if (best := max((float(x.mean()) for x in returns if x.size), default=zero)) > zero:
            found[label] = sign * zero, sign * best
    return found
