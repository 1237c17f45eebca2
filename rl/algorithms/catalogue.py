"""Algorithms by their names on the command line."""

from collections.abc import Callable

import rl
from optics import Diagram
from systems.arguments import keywords
from systems.loading import is_reference, load

NAMES = (
    "q-learning",
    "sarsa",
    "expected-sarsa",
    "double-q-learning",
    "dyna-q",
    "differential-q-learning",
    "td",
    "n-step-sarsa",
    "sarsa-lambda",
    "monte-carlo",
    "value-iteration",
    "q-value-iteration",
    "policy-evaluation",
    "policy-iteration",
    "modified-policy-iteration",
    "backward-induction",
    "lqr",
    "epsilon-greedy",
    "ucb",
    "thompson",
    "linucb",
    "memory-q-learning",
    "independent-q-learning",
    "fitted-q",
    "dqn",
    "qr-dqn",
    "rainbow",
    "pqn",
    "retrace",
    "actor-critic",
    "ppo",
    "sac",
    "td3",
    "td3-bc",
    "behaviour-cloning",
    "value-gradient",
    "ctac",
    "policy-search",
)


def algorithm(name: str) -> Callable[..., Diagram]:
    """A built-in algorithm, or with FILE.py:NAME the user's own."""
    if is_reference(name):
        found = load(name)
        if not callable(found) or isinstance(found, Diagram) or not keywords(found):
            raise TypeError(f"{name} must be a function from a system to a diagram, found {found!r}")
        return found
    if name not in NAMES:
        raise ValueError(f"no algorithm is named {name!r}; the algorithms are: {', '.join(NAMES)}")
    return getattr(rl, name.replace("-", "_"))
