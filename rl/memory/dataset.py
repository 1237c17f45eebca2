"""A dataset as a context in which every transition comes at once, or a batch of them."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from optics import Box, Diagram, Uniform
from optics.batching import Axes
from optics.counts import whole
from optics.wires import PyTree
from optics.xla.indexing import take
from rl.wires import Sample
from systems.data.playback import Log, Playback
from systems.environment import Feedback
from systems.experience import Transition
from systems.spaces import Discrete, Spaces
from systems.sweep import Sweep


class DataSweep(Sweep):
    """The context in which the agent never acts, and its experience is the whole of a dataset.

    Finite transitions that differ only in their reward become one, with their mean reward and their
    joint weight. That changes no least-squares fit, and a sweep no longer grows with the number of rows.

    >>> import rl, systems
    >>> data = systems.Dataset.from_arrays([0, 0], [1, 1], [1, 5], terminated=True)
    >>> DataSweep(data.playback()).simulator.log.feedback.reward.tolist()
    [3.0]
    """

    simulator: Playback
    weights: np.ndarray | float = 1.0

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
    feedback: tuple[PyTree, ...] = np.bincount(kind_of_row, rewards) / counts, after, ended > 0, cut > 0, counts > 0
    return Log(before, taken, Feedback(*feedback)), counts / counts.mean()


class EveryRow(Box):
    playback: Playback
    weights: np.ndarray | float
    dom, cod = ("policy",), ()

    def request(self) -> Spaces:
        return self.playback.spaces

    def forward(self, policy: object) -> tuple[None, None]:
        return None, None

    def backward(self, _: None) -> Transition:
        rows = jax.vmap(self.playback.presented)(self.playback.log)
        return Transition(*rows, weight=self.weights * jnp.ones(len(rows.action)), axes=Axes(("dataset",)))


class DataBatches(Sweep):
    """The context in which the agent never acts, and each step's experience is `batch_size` rows, drawn at random.

    >>> import rl, systems
    >>> data = systems.Dataset.from_arrays([[0.0], [1.0]], [0, 1], [1, 5], terminated=True)
    >>> offline = rl.q_learning(data).swap(values=rl.LinearValues(), environment=DataBatches(data.playback(), 32))
    """

    simulator: Playback
    batch_size: int = eqx.field(static=True, default=1)

    def __init__(self, playback: Playback, batch_size: int, default_steps: int = 20_000) -> None:
        self.simulator, self.batch_size = playback, whole(batch_size, "batch_size", most=2**20)
        self.default_steps = whole(default_steps, "default_steps")

    def around(self, inner: Diagram) -> Diagram:
        return SomeRows(self.simulator, 1.0, Uniform((2, self.batch_size))).named(self.name)


class SomeRows(EveryRow):
    noise: Sample

    def backward(self, _: None) -> Transition:
        # One uniform number has too few bits to tell the rows of a long log apart.
        high, low = (self.noise * 2**16).astype(jnp.uint32)
        drawn = ((high << 16 | low) % len(self.playback.log.action)).astype(jnp.int32)
        rows = jax.vmap(self.playback.presented)(jax.tree.map(lambda x: take(x, drawn), self.playback.log))
        return Transition(*rows, axes=Axes(("dataset",)))
