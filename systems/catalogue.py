"""Systems by name."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from systems.arguments import keywords
from systems.delay.system import DelaySystem
from systems.environment import System
from systems.loading import is_reference, load, own_code

BUILT_IN = {
    "CartPole-v1": "builtin.classic_control:CartPole",
    "Pendulum-v1": "builtin.classic_control:Pendulum",
    "random-walk": "builtin.textbook:random_walk",
    "windy-gridworld": "builtin.textbook:windy_gridworld",
    "maximisation-bias": "builtin.textbook:maximisation_bias",
    "dyna-maze": "builtin.textbook:dyna_maze",
    "access-control": "builtin.textbook:access_control",
    "double-integrator": "builtin.linear:double_integrator",
    "ten-armed-testbed": "builtin.bandits:ten_armed_testbed",
    "contextual-bandit": "builtin.bandits:contextual_bandit",
    "linear-bandit": "builtin.bandits:linear_bandit",
    "t-maze": "finite.pomdp:t_maze",
    "prisoners-dilemma": "builtin.games:prisoners_dilemma",
    "reactor": "builtin.delay_equations:reactor",
    "linear-delay": "builtin.delay_equations:linear_delay",
    "oscillator": "builtin.delay_equations:oscillator",
    "hutchinson": "builtin.delay_equations:hutchinson",
    "mackey-glass": "builtin.delay_equations:mackey_glass",
}

TABLES = {
    "CliffWalking-v1": "A walk along a cliff, at a cost of 1 a step.",
    "CliffWalkingSlippery-v1": "The same, with steps that slip.",
    "FrozenLake-v1": "A slippery 4 × 4 lake with holes.",
    "FrozenLake8x8-v1": "The same at 8 × 8.",
    "Taxi-v4": "Fetch a passenger and deliver them.",
}

COMPILED = {"CartPole-v1": ["sutton_barto_reward"], "Pendulum-v1": []}
"""Gymnasium's ids that are built in, with the settings that only Gymnasium's own versions have."""

GYMNASIUM = ["max_episode_steps", "render_mode", "disable_env_checker"]


def _maker(name: str) -> Callable[..., System]:
    return resolve_name(f"systems.{BUILT_IN[name]}")


def names() -> dict[str, str]:
    """The name of each built-in system, with a line about it.

    >>> names()["Taxi-v4"]
    'Fetch a passenger and deliver them.'
    """
    return TABLES | {name: (_maker(name).__doc__ or "").splitlines()[0] for name in BUILT_IN}


def _is_file(name: str) -> bool:
    """An id comes before a folder of the same name, which is then written as ./NAME."""
    if name in BUILT_IN | TABLES:
        return False
    if Path(name).suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".npz"):
        return True
    suffixed = Path(name).suffix[1:].isalpha() and ":" not in name
    return (suffixed or Path(name).exists()) and name not in resolve_name("gymnasium:registry")


@contextmanager
def _installed(name: str) -> Iterator[None]:
    from gymnasium.error import DependencyNotInstalled

    try:
        yield
    except (DependencyNotInstalled, ImportError) as error:
        raise ModuleNotFoundError(f"{name} cannot be made: {error}") from None


def settings(name: str) -> list[str]:
    """The keywords that `make` takes for this system.

    >>> settings("random-walk")
    ['states']
    """
    if name in COMPILED:
        return list(dict.fromkeys(keywords(_maker(name)) + COMPILED[name] + GYMNASIUM))
    if name in BUILT_IN:
        return keywords(_maker(name)) + keywords(DelaySystem) * BUILT_IN[name].startswith("builtin.delay_equations:")
    if is_reference(name):
        return keywords(load(name)) if _is_maker(load(name)) else []
    if _is_file(name):
        from systems.data import reading

        return reading.settings(name)
    from gymnasium.envs.registration import load_env_creator

    from systems.adapters.gym import registered

    spec: Any = registered(name, TABLES | BUILT_IN)
    with _installed(name):
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return list(dict.fromkeys([*keywords(creator), *spec.kwargs, *GYMNASIUM]))


def _is_maker(found: object) -> bool:
    return callable(found) and (isinstance(found, type) or not isinstance(found, System))


def _own(name: str, given: dict[str, Any]) -> System:
    found = load(name)
    make = partial(found, **given) if _is_maker(found) else None
    if make is not None:
        if missing := [keyword for keyword in keywords(found, required=True) if keyword not in given]:
            raise ValueError(f"{name} needs a value for {', '.join(missing)}")
        with own_code(name):
            found = make()
    if isinstance(found, System):
        return found
    if not hasattr(found, "observation_space"):
        raise TypeError(f"{name} must be a system or a Gymnasium environment, or make one; found {found!r}")
    from systems.adapters.gym import from_gymnasium, system_of

    return from_gymnasium(found) if make is None else system_of(found, make)


def make(name: str | os.PathLike[str], **given: Any) -> Any:
    """A built-in system, a Gymnasium id, a data file or FILE.py:NAME, with its settings as keywords.

    >>> make("FrozenLake-v1", is_slippery=False)
    MDP(16 states, 4 actions)
    >>> make("mackey-glass", delay=30)
    DelaySystem(1 state, 1 control, delays [30], 1,000 steps of 0.1)
    """
    name = os.fspath(name)
    if name in COMPILED:
        effective = {key: x for key, x in given.items() if not (key in GYMNASIUM and x is None)}
        effective.pop("disable_env_checker", None)
        if effective.keys() <= set(keywords(_maker(name))) and effective.get("max_episode_steps") != -1:
            return _maker(name)(**effective)
    if name in COMPILED or not (name in BUILT_IN or is_reference(name) or _is_file(name)):
        return _gymnasium(name, given)
    _check(name, given)
    if name in BUILT_IN:
        return _maker(name)(**given)
    if is_reference(name):
        return _own(name, given)
    from systems.data import reading

    return reading.read(name, **given)


def _check(name: str, given: dict[str, Any]) -> None:
    known = settings(name)
    for keyword in given:
        if keyword not in known:
            raise ValueError(f"{name} has no setting {keyword!r}; its settings are: {', '.join(known) or 'none'}")


def _gymnasium(name: str, given: dict[str, Any]) -> System:
    """An environment may take keywords that its signature does not show, so it is asked first."""
    import gymnasium

    from systems.adapters.gym import registered, system_of

    maker = partial(gymnasium.make, registered(name, TABLES | BUILT_IN), **given)
    try:
        with _installed(name):
            env = maker()
    except (KeyError, AssertionError, ValueError, TypeError) as error:
        if not given:
            raise
        _check(name, given)
        raise ValueError(f"{name} does not take {given}: {error!r}") from error
    return system_of(env, maker)
