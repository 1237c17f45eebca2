"""A dataset as a context in which every transition comes at once."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optics import Box, Diagram
from optics.batching import Axes
from systems.data.playback import Log, Playback
from systems.environment import Feedback
from systems.experience import Transition
from systems.spaces import Discrete, Spaces
from systems.sweep import Sweep


class DataSweep(Sweep):
    """The context in which the agent never acts, and its experience is the whole of a dataset.

    Finite transitions that differ only in their reward become one, with their mean reward and their
    joint weight. That changes no least-squares fit, and a sweep no longer grows with the number of rows.
    """

    simulator: Playback
    weights: Any = 1.0

    def __init__(self, playback: Playback) -> None:
        seen, actions = playback.spaces
        finite = isinstance(seen, Discrete) and isinstance(actions, Discrete)
        log, self.weights = _merged(playback.log, seen.size, actions.size) if finite else (playback.log, 1.0)
        self.simulator = replace(playback, log=log)

    def around(self, inner: Diagram) -> Diagram:
        return EveryRow(self.simulator, self.weights).named(self.name)


def _merged(log: Log, states: int, actions: int) -> tuple[Log, np.ndarray]:
    """The distinct transitions, in order of state and action, and their weights."""
    rewards, following, terminated, truncated, _ = log.feedback
    shape = states, actions, states, 2, 2
    kinds, kind_of_row = np.unique(
        np.ravel_multi_index((log.observation, log.action, following, terminated, truncated), shape),
        return_inverse=True,
    )
    counts = np.bincount(kind_of_row)
    before, taken, after, ended, cut = (x.astype(np.int32) for x in np.unravel_index(kinds, shape))
    feedback: tuple[Any, ...] = np.bincount(kind_of_row, rewards) / counts, after, ended > 0, cut > 0, counts > 0
    return Log(before, taken, Feedback(*feedback)), counts / counts.mean()


class EveryRow(Box):
    playback: Playback
    weights: Any
    dom, cod = ("policy",), ()

    def request(self) -> Spaces:
        return self.playback.spaces

    def forward(self, policy: Any) -> tuple[None, None]:
        return None, None

    def backward(self, _: None) -> Transition:
        rows = jax.vmap(self.playback.presented)(self.playback.log)
        return Transition(*rows, weight=self.weights * jnp.ones(len(rows.action)), axes=Axes(("dataset",)))
