"""Systems by name."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from systems.arguments import keywords
from systems.delay import DelaySystem

BUILT_IN = {
    "CartPole-v1": "classic_control:CartPole",
    "Pendulum-v1": "classic_control:Pendulum",
    "random-walk": "textbook:random_walk",
    "windy-gridworld": "textbook:windy_gridworld",
    "maximisation-bias": "textbook:maximisation_bias",
    "double-integrator": "linear:double_integrator",
    "ten-armed-testbed": "bandits:ten_armed_testbed",
    "contextual-bandit": "bandits:contextual_bandit",
    "linear-bandit": "bandits:linear_bandit",
    "t-maze": "pomdp:t_maze",
    "prisoners-dilemma": "games:prisoners_dilemma",
    "reactor": "plants:reactor",
    "linear-delay": "plants:linear_delay",
    "oscillator": "plants:oscillator",
    "hutchinson": "plants:hutchinson",
    "mackey-glass": "plants:mackey_glass",
}

TABLES = {
    "CliffWalking-v1": "A walk along a cliff, at a cost of 1 a step.",
    "CliffWalkingSlippery-v1": "The same, with steps that slip.",
    "FrozenLake-v1": "A slippery 4 × 4 lake with holes.",
    "FrozenLake8x8-v1": "The same at 8 × 8.",
    "Taxi-v4": "Fetch a passenger and deliver them.",
}


def _maker(name: str) -> Callable[..., Any]:
    return resolve_name(f"systems.{BUILT_IN[name]}")


def names() -> dict[str, str]:
    """The name of each built-in system, with a line about it."""
    return TABLES | {name: (_maker(name).__doc__ or "").splitlines()[0] for name in BUILT_IN}


def settings(name: str) -> list[str]:
    """The keywords that `make` takes for this system."""
    if name in BUILT_IN:
        return keywords(_maker(name)) + keywords(DelaySystem) * BUILT_IN[name].startswith("plants:")
    if name not in TABLES:
        raise ValueError(f"no system is named {name!r}; the systems are: {', '.join(names())}")
    from gymnasium.envs.registration import load_env_creator, spec

    return [*keywords(load_env_creator(str(spec(name).entry_point))), "max_episode_steps"]


def make(name: str, **given: Any) -> Any:
    """A built-in system or a Gymnasium table, with its settings as keywords.

    >>> make("FrozenLake-v1", is_slippery=False)
    MDP(16 states, 4 actions)
    >>> make("mackey-glass", delay=30)
    DelaySystem(1 state, 1 control, delays [30], 1,000 steps of 0.1)
    """
    known = settings(name)
    for keyword in given:
        if keyword not in known:
            raise ValueError(f"{name} has no setting {keyword!r}; its settings are: {', '.join(known)}")
    if name in BUILT_IN:
        return _maker(name)(**given)
    import gymnasium

    from systems.toy_text import from_gymnasium

    try:
        env = gymnasium.make(name, **given)
    except (KeyError, AssertionError, ValueError, TypeError) as error:
        raise ValueError(f"{name} does not take {given}: {error!r}") from error
    with env:
        return from_gymnasium(env)
