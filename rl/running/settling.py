"""How far a planner is from its fixed point, and training it until it is there."""

import math
from typing import NamedTuple

import jax
import numpy as np

from rl.running.budget import Goal, Seed
from rl.running.chunks import stepped
from rl.running.setup import Setup

MOST_SWEEPS = 10**6
"""Values that grow without bound would look settled in single precision soon after this."""

ROUNDINGS = 4

CHATTER = 1e-3
"""A fit that only goes back and forth has settled if it does so by no more than this share of its size."""


class Change(NamedTuple):
    """The most that the next step would move a parameter, and the rounding of the largest parameter.

    It is `turning` if the step after that would go back, which the sweeps of a table never need fear.
    """

    largest: float
    rounding: float
    turning: bool
    settled: bool


def _change(setup: Setup, state: Seed) -> Change:
    def flat(state: Seed) -> np.ndarray:
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(setup.parameters(state.snapshot))])

    after = stepped(setup, state)
    old, new = flat(state), flat(after)
    with np.errstate(all="ignore"):
        step, size = new.astype(float) - old, float(np.abs(new).max())
        largest, rounding = float(np.abs(step).max()), size * float(np.finfo(new.dtype).eps)
        if largest <= ROUNDINGS * rounding or any(setup.offers("tabular")):
            return Change(largest, rounding, False, largest <= ROUNDINGS * rounding)
        turning = bool(step @ (flat(stepped(setup, after)) - new) <= 0)
        return Change(largest, rounding, turning, turning and largest <= CHATTER * size)


def error_bound(setup: Setup, state: Seed) -> float:
    """For a table, |V − V*| ≤ |TV − V| / (1 − γ). Otherwise, once settled, what as many steps again could add."""
    change, discount = _change(setup, state), max(setup.offers("discount"), default=1.0)
    loss = (1 - discount) * min(setup.offers("relaxation"))
    if loss > 0 and any(setup.offers("tabular")):
        return (change.largest + change.rounding) / loss
    return (change.largest + change.rounding) * max(state.ticks, 1) if change.settled else math.inf


def unsettled(setup: Setup, state: Seed) -> Seed:
    """A seed that has reached its goal: as it is if it has settled, or else with twice the goal, or failed."""
    if not state.goal.settle or state.failed_at is not None or state.ticks < (state.goal.steps or 0):
        return state
    if (change := _change(setup, state)).settled:
        return state._replace(goal=state.goal._replace(settle=False))
    if change.turning or state.ticks >= MOST_SWEEPS:
        return state._replace(failed_at=state.ticks)
    return state._replace(goal=Goal(2 * state.ticks, None, True))
