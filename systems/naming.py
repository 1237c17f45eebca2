"""States and actions by name or by number."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import SupportsIndex, TypeVar

import numpy as np

from optics.wording import some
from systems.arguments import SUM_TOLERANCE

Names = tuple[str, ...] | None

T = TypeVar("T")

NAMES = "state_names", "action_names"
"""Where a system keeps them, in the order of its spaces."""


def named(given: object, size: int, argument: str) -> Names:
    """`size` different names, or None."""
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Collection):
        raise TypeError(f"{argument} must be a list of {size:,} names, found {given!r}")
    if len(given) != size:
        raise ValueError(f"{argument} must be {size:,} names, found {len(given):,}")
    names = tuple(map(str, given))
    if len(set(names)) < size:
        raise ValueError(f"{argument} must differ, found {Counter(names).most_common(1)[0][0]!r} more than once")
    return names


def label(names: Names, index: SupportsIndex) -> str:
    """How a message refers to a state or an action."""
    return str(index) if names is None else repr(names[index])


def states_in(listed: object, states: int, names: Names, argument: str) -> np.ndarray:
    """The numbers of some states, from their numbers, their names, or a flag for every state."""
    given = np.atleast_1d(np.asarray(list(listed) if isinstance(listed, set | frozenset) else listed))
    if given.dtype == bool and given.shape == (states,):
        return np.flatnonzero(given)
    if given.dtype.kind in "UO" and names is not None:
        return positions(given, names, argument)
    if given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= states):
        raise ValueError(f"{argument} must name states from 0 to {states - 1}, found {given}")
    return given.astype(int).ravel()


def numerals(names: Names) -> bool:
    """Whether an integer could be taken for one of these names, other than that of its own position."""
    return any(name.lstrip("-").isdecimal() and name != str(place) for place, name in enumerate(names or ()))


def positions(given: T, names: Names, argument: str) -> T | np.ndarray:
    """Names as their positions. Numbers are positions already, and are refused where they could be names."""
    if names is None or (array := np.asarray(given)).ndim > 1:
        return given
    if array.dtype.kind not in "UO":
        if numerals(names):
            raise ValueError(
                f"{argument} could be names or positions, since the names are {some(names)}; "
                f"give names as text, such as {names[0]!r}"
            )
        return given
    places = {name: place for place, name in enumerate(names)}
    for name in set(array.ravel().tolist()) - places.keys():
        raise ValueError(f"{argument} must be among {some(names)}, found {name!r}")
    return np.vectorize(places.get, [int])(array)


def start_distribution(start: object, states: int, names: Names) -> np.ndarray:
    """From one state, a probability for every state, or a mapping from states to probabilities."""
    if not isinstance(start, Mapping) and np.asarray(start).ndim == 0:
        start = {np.asarray(start).item(): 1.0}
    try:
        chances = np.array(list(start.values()) if isinstance(start, Mapping) else start, float)
    except (TypeError, ValueError):
        chances = np.full(len(start) if isinstance(start, Mapping) else 0, np.nan)
    if isinstance(start, Mapping):
        chances = np.bincount(states_in(list(start), states, names, "start"), chances, states)
    if chances.shape != (states,) or not (chances >= 0).all() or abs(chances.sum() - 1) > SUM_TOLERANCE:
        raise ValueError(f"start must be a state, or {states} probabilities that sum to 1, found {start}")
    return chances / chances.sum()


@dataclass(frozen=True)
class Naming:
    """The names that a simulator carries for its controller. They are no part of what is compiled."""

    states: Names = field(compare=False)
    actions: Names = field(compare=False)
