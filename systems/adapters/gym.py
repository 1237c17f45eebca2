"""Any Gymnasium environment as a system: its transition table where that is faithful, and otherwise itself."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from systems.adapters.hosted import Hosted
from systems.adapters.source import Source, layers, time_limit
from systems.finite.mdp import MDP
from systems.loading import own_code

TABULAR = {"cliffwalking.CliffWalkingEnv", "frozen_lake.FrozenLakeEnv", "taxi.TaxiEnv"}


def from_gymnasium(env: Any, *, masks: bool = True) -> Any:
    """A system from an environment, its id, or a function that makes one.

    An environment given as an object is copied, and never itself stepped or closed.

    >>> from_gymnasium(gymnasium.make("FrozenLake-v1"))
    MDP(16 states, 4 actions)
    >>> from_gymnasium("Blackjack-v1")
    Hosted(Blackjack-v1)

    Args:
        masks: whether to keep to the actions that a Python environment says are available.
    """
    if isinstance(env, str):
        from systems.catalogue import registered

        env = partial(gymnasium.make, registered(env))
    if callable(env) and not isinstance(env, gymnasium.Env):
        make: Callable[[], Any] = env
        with own_code("the environment"):
            env = make()
        return system_of(env, make, masks)
    if not (opaque := _opaque(env)):
        return _table(env)
    make = _copier(env)
    return Hosted(Source(make, make(), masks, opaque))


def system_of(env: Any, make: Callable[[], Any], masks: bool = True) -> MDP | Hosted:
    """The system of an environment that `make` has made. That one is closed."""
    if opaque := _opaque(env):
        return Hosted(Source(make, env, masks, opaque))
    with env:
        return _table(env)


def _opaque(env: Any) -> str:
    """Why a transition table would not tell the whole story, or nothing if it does."""
    *wrappers, core = stack = layers(env)
    if f"{type(core).__module__}.{type(core).__name__}".removeprefix("gymnasium.envs.toy_text.") not in TABULAR:
        return "of Gymnasium's environments, only CliffWalking, FrozenLake and Taxi have tables to read"
    for wrapper in wrappers:
        if type(wrapper) not in (OrderEnforcing, PassiveEnvChecker, TimeLimit):
            return f"its table does not show what the wrapper {type(wrapper).__name__} does"
    if any(name in vars(layer) for layer in stack for name in ("step", "reset", "action_masks")):
        return "its table does not show what its replaced methods do"
    return "its table does not show what fickle_passenger does" if getattr(core, "fickle_passenger", False) else ""


def _table(env: Any) -> MDP:
    table, start = env.unwrapped.P, env.unwrapped.initial_state_distrib
    states, actions = len(table), len(table[0])
    outcomes = [(s * actions + a, *outcome) for s in range(states) for a in range(actions) for outcome in table[s][a]]
    rows, probabilities, successors, rewards, terminated = np.array(outcomes, float).T
    columns = rows.astype(int), probabilities, successors.astype(int), rewards, terminated.astype(bool)
    return MDP.from_outcomes(states, actions, *columns, start, time_limit(env))


def _copier(env: Any) -> Callable[[], Any]:
    """`deepcopy` would leave a function that refers to the environment looking at the original."""
    stack = layers(env)
    functions = [x for layer in stack for x in vars(layer).values() if isinstance(x, FunctionType)]
    read = [x for function in functions for names in inspect.getclosurevars(function)[:2] for x in names.values()]
    try:
        if any(x is layer or getattr(x, "__self__", None) is layer for x in read for layer in stack):
            return partial(cloudpickle.loads, cloudpickle.dumps(env))
        return partial(copy.deepcopy, copy.deepcopy(env))
    except Exception as error:
        raise TypeError(f"{env} cannot be copied ({error}); pass a function that makes it instead") from error
