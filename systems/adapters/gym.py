"""Any Gymnasium environment as a system: its transition table where that is faithful, and otherwise itself."""

import difflib
import importlib
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from optics.counts import whole
from systems.adapters.callback import Hosted
from systems.adapters.copying import copier
from systems.adapters.factory import Factory, layers, time_limit
from systems.finite.mdp import MDP
from systems.loading import own_code

TABULAR = {"cliffwalking.CliffWalkingEnv", "frozen_lake.FrozenLakeEnv", "taxi.TaxiEnv"}


def from_gymnasium(
    env: Env | str | Callable[[], Env], *, masks: bool = True, processes: int | None = None
) -> MDP | Hosted:
    """A system from an environment, its id, or a function that makes one.

    An environment given as an object is copied, and never itself stepped or closed.

    >>> from_gymnasium(gymnasium.make("FrozenLake-v1"))
    MDP(16 states, 4 actions)
    >>> from_gymnasium("Blackjack-v1")
    Hosted(Blackjack-v1)

    Args:
        masks: whether to keep to the actions that a Python environment says are available.
        processes: the most that may step the copies of a slow environment. By default one for each core, up to 8.
    """
    processes = None if processes is None else whole(processes, "processes")
    if isinstance(env, str):
        env = partial(gymnasium.make, registered(env))
    if callable(env) and not isinstance(env, Env):
        make: Callable[[], Env] = env
        with own_code("the environment"):
            env = make()
        return system_of(env, make, masks, processes)
    if not (opaque := _opaque(env)):
        return _table(env)
    make = copier(env)
    return Hosted(Factory(make, make(), masks, opaque, processes, copied=True))


def registered(name: str, others: Collection[str] = ()) -> EnvSpec:
    """The specification of an id, which may start with a module to import, as `module:Name-v0`.

    A refusal also offers the names of `others`.
    """
    module, _, short = name.rpartition(":")
    if module:
        importlib.import_module(module)
    if short not in gymnasium.registry:
        known = {other.lower(): other for other in [*gymnasium.registry, *others]}
        close = "".join(f"; did you mean {known[x]}?" for x in difflib.get_close_matches(short.lower(), known, 1))
        kinds = f" A system is a Gymnasium id, a data file, FILE.py:NAME or one of: {', '.join(others)}" * bool(others)
        raise ValueError(f"no system is named {name!r}{close or '.'}{kinds}")
    return gymnasium.registry[short]


def system_of(env: Env, make: Callable[[], Env], masks: bool = True, processes: int | None = None) -> MDP | Hosted:
    """The system of an environment that `make` has made. That one is closed."""
    if opaque := _opaque(env):
        return Hosted(Factory(make, env, masks, opaque, processes))
    with env:
        return _table(env)


def _opaque(env: Env) -> str:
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
