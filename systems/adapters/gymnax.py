"""An environment of gymnax as a pair of pure functions."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.extras import require
from optics.wires import PyTree
from systems.adapters.functional import Functional, from_functions
from systems.spaces import Continuous

if TYPE_CHECKING:
    from gymnax import EnvParams
    from gymnax.environments.environment import Environment

Pair = tuple[PyTree, PyTree]
"""An observation, and gymnax's own state."""


def _reset(env: Environment, params: EnvParams, key: Array) -> Pair:
    return env.reset(key, params)


def _step(
    env: Environment, params: EnvParams, state: Pair, action: Array, key: Array
) -> tuple[Pair, Array, Array, Array]:
    """gymnax resets by itself. The state that it gives then is never stepped, and its observation is replaced."""
    shape = env.action_space(params).shape
    seen, inner, reward, terminated, truncated, info = env.step(key, state[1], action.reshape(shape), params)
    over = terminated | truncated
    seen = jax.tree.map(lambda x, last: jnp.where(over, last.reshape(x.shape), x), seen, info["final_observation"])
    return (seen, inner), reward, terminated, truncated


def _first(pair: Pair) -> PyTree:
    return pair[0]


def from_gymnax(env: Environment | str, params: EnvParams | None = None) -> Functional:
    """A system from a gymnax environment, wrapped or not, or from its name.

    >>> from_gymnax("Acrobot-v1")  # doctest: +SKIP
    Functional(an observation is a real vector of length 6, and an action is one of 3)
    """
    gymnax = require("gymnax", "gymnax")
    spaces = gymnax.environments.spaces
    if isinstance(env, str):
        env = gymnax.make(env)[0]
    if not hasattr(env, "default_params"):
        raise TypeError(f"env must be a gymnax environment or its name, found {env!r}")
    params = env.default_params if params is None else params
    action, seen = env.action_space(params), env.observation_space(params)
    if isinstance(action, spaces.Box):
        low, high = (tuple(np.broadcast_to(x, action.shape).ravel().tolist()) for x in (action.low, action.high))
    elif not isinstance(action, spaces.Discrete):
        raise TypeError(f"a gymnax action space must be Discrete or Box, found {type(action).__name__}")
    return from_functions(
        partial(_reset, env, params),
        partial(_step, env, params),
        actions=action.n if isinstance(action, spaces.Discrete) else Continuous(len(low), low, high),
        observations=seen.n if isinstance(seen, spaces.Discrete) else None,
        observe=_first,
    )
