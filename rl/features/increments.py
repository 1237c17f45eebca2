"""The velocity form of a controller: it is shown what vanishes at rest, and its moves are summed."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Comb, Diagram, Stateful
from optics.part import replace
from optics.xla.indexing import read, write
from systems.delay.system import Earlier, Past
from systems.environment import Feedback
from systems.spaces import Continuous, Spaces


class Record(NamedTuple):
    """A ring with a row (y, r, u) for each step, and the row that stands for all those before the first."""

    ring: Array
    before: Array
    step: Array


class Increments(Comb):
    """Around an agent that sees features and gives a move, it sees (y, r) and gives a control.

    The features are the error r − y and its last change, which are those of a PI controller; and then the
    changes of y, of u and of r between `lags`. At rest only the error is left, so the loop cannot rest with an
    offset. The control is clipped as it is summed, so nothing winds up.

    Attributes:
        outputs: which measurements have a set point.
        sizes, unit: the scales of the measurements and of the controls.
        bounds, move: the limits on the control, and on its change in one step.
        rest: the control before the first step.
        level: the measurements before the first step, if they were not as they are then.
        taking_over: whether the first step keeps that control. Otherwise, the set point is new at that step.
    """

    outputs: tuple[int, ...] = eqx.field(static=True)
    lags: tuple[int, ...] = eqx.field(static=True)
    sizes: np.ndarray
    unit: np.ndarray
    bounds: np.ndarray
    move: np.ndarray
    rest: np.ndarray | Array
    level: np.ndarray | None = None
    taking_over: np.ndarray | Array = eqx.field(default_factory=lambda: np.array(False))
    role = "features"

    def after(self, history: Earlier) -> Increments:
        """After a rest at the last of these measurements: a constant, or a function of t < 0."""
        return replace(self, level=Past(history, len(self.sizes))(-1e-9))

    def held_at(self, control: np.ndarray | Array, taking_over: np.ndarray | Array) -> Increments:
        return replace(self, rest=control, taking_over=taking_over)

    @property
    def size(self) -> int:
        gaps, held = len(self.lags) - 1, len(self.outputs)
        return 2 * held + gaps * (len(self.sizes) + len(self.unit)) + gaps // 2 * held

    def sides(self) -> tuple[Diagram, Diagram, int]:
        return Difference(self), Sum(self), 1

    def held(self, measured: Array | np.ndarray) -> Array:
        return jnp.stack([measured[i] for i in self.outputs])

    def row(self, record: Record, age: int) -> list[Array]:
        found = read(record.ring, (record.step - age) & (len(record.ring) - 1))
        return jnp.split(
            jnp.where(record.step < age, record.before, found), [len(self.sizes), len(found) - len(self.unit)]
        )

    def features(self, record: Record, observation: Array) -> Array:
        rows = {age: self.row(record, age) for age in {1, *self.lags, *(lag + 1 for lag in self.lags)} - {0}}
        rows[0] = jnp.split(observation, [len(self.sizes)])
        (y, r), (was, wanted, _), sizes = rows[0], rows[1], self.held(self.sizes)
        found = [(r - self.held(y)) / sizes, (r - wanted - self.held(y - was)) / sizes]
        found += [(rows[new][0] - rows[old][0]) / self.sizes for new, old in pairwise(self.lags)]
        found += [(rows[new + 1][2] - rows[old + 1][2]) / self.unit for new, old in pairwise(self.lags)]
        return jnp.concatenate(
            found + [(rows[new + 1][1] - rows[old + 1][1]) / sizes for new, old in pairwise(self.lags[::2])]
        )


class Difference(Stateful):
    comb: Increments
    dom, cod = ("observation",), ("observation", "record")
    episodic = True

    def initial(self, *_: object) -> Record:
        comb = self.comb
        width = len(comb.sizes) + len(comb.outputs) + len(comb.unit)
        return Record(jnp.zeros((1 << comb.lags[-1].bit_length(), width)), jnp.zeros(width), jnp.int32(0))

    def request(self, *_: object) -> None:
        return None

    def forward(self, record: Record, observation: Array) -> tuple[None, tuple[Array, tuple[Record, Array]]]:
        comb, (y, r) = self.comb, jnp.split(observation, [len(self.comb.sizes)])
        y = y if comb.level is None else jnp.asarray(comb.level)
        first = jnp.concatenate([y, jnp.where(comb.taking_over, r, comb.held(y)), comb.rest])
        record = record._replace(before=jnp.where(record.step == 0, first, record.before))
        return None, (comb.features(record, observation), (record, observation))

    def backward(self, _residual: None, _features: None, record: Record) -> tuple[Record, None]:
        return record, None


class Sum(Box):
    comb: Increments
    dom, cod = ("action", "record"), ("action",)

    def request(self, spaces: Spaces) -> tuple[Spaces, None]:
        return spaces._replace(observation=Continuous(self.comb.size)), None

    def forward(self, move: Array, seen: tuple[Record, Array]) -> tuple[Record, Array]:
        comb, (record, observation), size = self.comb, seen, len(seen[0].ring)
        move = jnp.where(comb.taking_over & (record.step == 0), 0, jnp.clip(move, -comb.move, comb.move))
        # At a bound that is met exactly, the slope is kept, so that a search can leave a control that rests there.
        control = comb.row(record, 1)[2] + move
        control = jnp.where(
            control < comb.bounds[0], comb.bounds[0], jnp.where(control > comb.bounds[1], comb.bounds[1], control)
        )
        ring = write(record.ring, record.step & (size - 1), jnp.append(observation, control))
        # The count only places a row in the ring, so it goes round too, and a loop may run for ever.
        return Record(ring, record.before, jnp.where(record.step < 2 * size, record.step + 1, size + 1)), control

    def backward(self, record: Record, feedback: Feedback) -> tuple[Feedback, Record]:
        seen = feedback._replace(observation=self.comb.features(record, feedback.observation))
        return seen, record._replace(step=jnp.where(feedback.over, 0, record.step))
