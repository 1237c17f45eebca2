"""Hypothesis strategies for values, transitions and finite MDPs."""

from __future__ import annotations

import math

import jax
import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from optics.counts import whole
from optics.laws import arrays, passes
from optics.laws.search import Case
from systems.environment import Feedback
from systems.experience import Transition
from systems.finite.mdp import MDP

UNITS = (1, 0.1, 10, 0.01, 100, 0.001)
"""Values are up to 40 of one of these. A soft choice misbehaves only near its temperature."""

MOST_ENTRIES = 10**6
"""The most probabilities in a generated MDP."""


def value_pairs(shape: int | tuple[int, ...], ordered: bool = False) -> SearchStrategy[tuple[np.ndarray, np.ndarray]]:
    """Values (v, w) that differ in one entry, by a constant, or anywhere. If `ordered`, v ≤ w.

    >>> from hypothesis import find
    >>> np.less_equal(*find(value_pairs(2, ordered=True), lambda _: True)).tolist()
    [True, True]
    """
    shape, least = np.broadcast_shapes(shape), 0 if ordered else -10
    size, amount = math.prod(shape), st.integers(1, 10)
    in_one = st.builds(lambda i, x: x * (np.arange(size) == i).reshape(shape), st.integers(0, size - 1), amount)
    dtype = jax.dtypes.canonicalize_dtype(float)

    def pair(unit: float, v: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(unit * v, dtype), np.asarray(unit * (v + change), dtype)

    changes = in_one | amount | arrays(shape, int, least, 10)
    return st.builds(pair, st.sampled_from(UNITS), arrays(shape, int, -30, 30), changes)


def transitions(states: int, actions: int) -> SearchStrategy[Transition]:
    """Transitions with a next action, which may terminate, be truncated, or both.

    >>> from hypothesis import find
    >>> int(find(transitions(3, 2), lambda _: True).next_action)
    0
    """
    state, action = (
        arrays((), np.int32, 0, whole(n, name) - 1) for n, name in ((states, "states"), (actions, "actions"))
    )
    feedback = st.builds(Feedback, arrays(), state, rarely(()), rarely(()), st.just(np.True_))
    return st.tuples(state, action, feedback, action).map(lambda fields: Transition(*fields))


def mdps(states: int = 3, actions: int = 2) -> SearchStrategy[MDP]:
    """Finite MDPs, deterministic or not, in which some states may be terminal.

    >>> from hypothesis import find
    >>> find(mdps(), lambda _: True)
    MDP(3 states, 2 actions)
    """
    return mdp_arrays(states, actions).map(lambda drawn: MDP.from_arrays(**drawn))


def rarely(shape: tuple[int, ...]) -> SearchStrategy[np.ndarray]:
    return st.one_of(st.just(np.zeros(shape, bool)), arrays(shape, bool))


def normalised(weights: np.ndarray, allowed: np.ndarray | bool = True) -> np.ndarray:
    """Rows of probabilities. One without any weight gives it all to its first allowed entry."""
    allowed = np.broadcast_to(allowed, weights.shape)
    weights, first = weights * allowed, allowed & (allowed.cumsum(-1) == 1)
    weights = np.where(weights.any(-1, keepdims=True), weights, first)
    return (weights / weights.sum(-1, keepdims=True)).astype(jax.dtypes.canonicalize_dtype(float))


def mdp_arrays(states: int, actions: int) -> SearchStrategy[Case]:
    shape = whole(states, "states"), whole(actions, "actions"), states
    if math.prod(shape) > MOST_ENTRIES:
        raise ValueError(f"states × actions × states must be at most {MOST_ENTRIES:,}, found {math.prod(shape):,}")

    def mixed(usual: np.ndarray, other: np.ndarray, tenths: np.ndarray, anywhere: int) -> np.ndarray:
        """Each pair has two successors of its own, and perhaps a chance of any. This shrinks to one."""
        usual, other = (successor[..., None] == np.arange(states) for successor in (usual, other))
        return normalised((10 - tenths[..., None]) * usual + tenths[..., None] * other + anywhere)

    successors = arrays(shape[:2], int, 0, states - 1)
    moves = st.builds(mixed, successors, successors, arrays(shape[:2], int, 0, 5), st.sampled_from([0, 0, 1]))
    return passes.cases({"transitions": moves, "rewards": arrays(shape[:2]), "terminal": rarely(shape[:1])})
