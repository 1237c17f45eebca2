"""Learnt dynamics, as a box that adds imagined steps to the real ones."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Blank, Uniform
from optics.batching import Axes
from optics.counts import whole
from optics.iteration import is_blank
from optics.wires import PyTree
from optics.xla.indexing import in_place, read, take, write
from optics.xla.packing import Packed
from rl.memory.box import ExperienceBox
from rl.wires import Sample
from systems.experience import Transition
from systems.masks import bare
from systems.spaces import Discrete, Spaces

MOST_OUTCOMES = 10**8


class Outcomes(NamedTuple):
    """A ring of steps for each pair, how often each was tried, shaped (S, A), and the first `size` pairs tried."""

    steps: PyTree
    counts: Array
    tried: Array
    size: Array


class Dyna(ExperienceBox):
    """Learns the dynamics, and sends back `planning_steps` imagined steps with each real batch (Sutton, 1990).

    Each starts from a state and action that have been tried, all equally likely, and has one of their last
    `outcomes` outcomes. With `expected` it has all of them, so that the step is the expected one under the learnt
    dynamics. The steps are learnt from together: each pair among them moves once, toward the mean of its targets.

    >>> import rl, systems
    >>> rl.q_learning(systems.make("FrozenLake-v1")).insert(model=Dyna(5, expected=True))
    update >> model >> dyna >> environment(agent)
    """

    noise: Sample
    outcomes: int = eqx.field(static=True)
    expected: bool = eqx.field(static=True)

    def __init__(self, planning_steps: int, outcomes: int = 256, expected: bool = False) -> None:
        self.noise = Uniform((2, whole(planning_steps, "planning_steps", most=1000)))
        self.outcomes, self.expected = whole(outcomes, "outcomes"), bool(expected)

    def initial(self, key: Array, spaces: Spaces) -> Outcomes:
        if not all(isinstance(space, Discrete) for space in spaces):
            raise TypeError("rl.Dyna learns a table, so it needs finitely many observations and actions; use rl.Replay")
        shape = spaces.observation.size, spaces.action.size
        if (pairs := shape[0] * shape[1]) * self.outcomes > MOST_OUTCOMES:
            raise ValueError(f"outcomes must be at most {MOST_OUTCOMES // pairs:,} here, found {self.outcomes:,}")
        return Outcomes(Blank(), jnp.zeros(shape, jnp.int32), jnp.zeros(pairs + 1, jnp.int32), jnp.int32(0))

    def passed(self, learnt: Outcomes, experience: Transition) -> tuple[Outcomes, Transition]:
        if experience.next_action is not None or experience.earlier is not None:
            raise TypeError("an imagined step stands alone; use rl.Agent() with rl.Max(), and no window or traces")
        real = experience.flattened()
        rows, pairs = Packed.of(real, axes=1), bare(real.observation) * learnt.counts.shape[1] + real.action
        spare = learnt.counts.size * self.outcomes
        if is_blank(learnt.steps):
            learnt = learnt._replace(steps=jax.tree.map(lambda x: jnp.zeros((spare + 1, x.shape[1]), x.dtype), rows))

        def kept(learnt: Outcomes, step: tuple[Packed, Array, Array]) -> tuple[Outcomes, None]:
            (steps, counts, tried, size), (row, pair, valid) = learnt, step
            count = read(counts.ravel(), pair)
            place = jnp.where(valid, pair * self.outcomes + count % self.outcomes, spare)
            count, new = count + valid, valid & (count == 0)
            count = jnp.where(count < 2 * self.outcomes, count, self.outcomes)
            steps = jax.tree.map(lambda ring, x: write(ring, place, x), steps, row)
            counts = write(counts.ravel(), pair, count).reshape(counts.shape)
            return Outcomes(steps, counts, write(tried, size, pair), size + new), None

        learnt = in_place(jax.lax.scan(kept, learnt, (rows, pairs, real.feedback.valid))[0])
        drawn = take(learnt.tried, (self.noise[0] * learnt.size).astype(jnp.int32))
        known = jnp.clip(take(learnt.counts.ravel(), drawn), 1, self.outcomes)[:, None]
        if self.expected:
            slots = jnp.arange(self.outcomes, dtype=jnp.int32)
            shares = (slots < known) / known
        else:
            slots, shares = (self.noise[1, :, None] * known).astype(jnp.int32), jnp.ones(known.shape)
        places = (drawn[:, None] * self.outcomes + slots).ravel()
        batch = jax.tree.map(lambda x, ring: jnp.concatenate([x, take(ring, places)]), rows, learnt.steps).tree
        every = jnp.append(pairs, drawn)
        once = 1 / (every[:, None] == every).sum(1)
        weight = jnp.append(once[: len(pairs)], once[len(pairs) :, None] * shares)
        weight = len(weight) * weight * (1 if batch.weight is None else batch.weight)
        return learnt, batch._replace(weight=weight, axes=Axes(("replay",)))
