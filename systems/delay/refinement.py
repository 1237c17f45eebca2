"""Following a plant with as many substeps as its path turns out to need.

Each substep estimates its own error, on the high side, by how far its cubic is from obeying the equation. A stretch
of path whose estimates add up to little is accepted. Any other is followed again with more substeps, until two
paths agree. Errors are measured against the range that each state has covered.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.interpreter.program import Compiled
from optics.xla.indexing import read, write
from optics.xla.kernel import one_kernel, settled
from systems.delay.integrator import MOST_SEGMENTS, Integrator, Motion

if TYPE_CHECKING:
    from systems.delay.system import DelaySystem

TOLERANCE = 1e-3

SPAN = 1000
"""The steps that share the tolerance. A longer path may gather more error, as a chaotic one must."""

MOST_SUBSTEPS = 4096

MOST_WORK = 2**28
"""In substeps over the horizon, beyond which they are multiplied by 16 at most."""

PROBE_STEPS, PUSH_STEPS = 2**17, 20
"""How far a plant is followed at rest and under a strong control, to choose its substeps for training."""


class Unresolved(ValueError):
    """The plant changes too fast to be integrated."""


class Stretch(NamedTuple):
    """Some steps of a path. It ends early, with NaN for the rest, at the first step that is not finite.

    `tally` is over the finite steps. By state, it has the lowest and the highest position since t = 0, and the
    sum and the largest of the estimates.
    """

    positions: np.ndarray
    actions: np.ndarray
    costs: np.ndarray
    tally: np.ndarray
    finite: np.ndarray


def sizes(low: np.ndarray, high: np.ndarray, set_point: np.ndarray) -> np.ndarray:
    """The range of each state, but more than rounding leaves in one that does not move."""
    return high - low + 1e-9 * ((high - low).max() + np.abs(set_point) + np.abs(high)) + 1e-300


class Follower:
    """A plant in motion, in double precision. Given a number of substeps, it keeps to that.

    Attributes:
        enough: the fewest substeps that were found to be accurate.
    """

    def __init__(self, plant: DelaySystem, integrator: Integrator) -> None:
        self._plant, self._integrator, self.enough = plant, integrator, integrator.substeps
        self._positions, self._steps = [integrator.start[None]], 0
        self._extent, self._harmless = np.stack([integrator.start] * 2), np.zeros(plant.states)
        room = MOST_SEGMENTS / max(1.0, plant.delays.max(initial=0) / plant.dt * max(1, plant.states / 4))
        self._most = int(min(MOST_SUBSTEPS, room, max(16 * integrator.substeps, MOST_WORK / plant.steps)))
        with jax.enable_x64():
            self._compiled, types = Compiled(integrator), jax.eval_shape(lambda: integrator.at_rest())
        self._motion = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), types)._replace(position=integrator.start)

    def follow(self, controls: np.ndarray, count: int) -> Stretch:
        """Go on under the first `count` of these controls."""
        self._steps += count
        share = min(count, SPAN) / min(self._steps, SPAN)
        tried: list[tuple[int, Stretch]] = []
        with jax.enable_x64(), np.errstate(all="ignore"):
            while True:
                motion, found = self._compiled.call(_follow, self._motion, self._extent, controls, count)
                stretch, substeps = Stretch(*map(np.asarray, found)), self._integrator.substeps
                low, high, total, worst = stretch.tally
                size, error = sizes(low, high, self._plant.set_point), np.maximum(worst, total * min(1, SPAN / count))
                # What failed the test once is held to a stricter one, since it may magnify its errors.
                small = (error <= np.maximum(TOLERANCE * share * size / (64 if tried else 1), self._harmless)).all()
                whole, overflow = stretch.finite == count, size.max() > 1e100 and (worst <= TOLERANCE * size).all()
                tried.append((substeps, stretch))
                if whole and len(tried) > 1 and self._agree(tried, size, share):
                    self.enough, self._harmless = tried[-2][0], np.maximum(self._harmless, 2 * error)
                    break
                self.enough = substeps
                if self._plant.substeps or (
                    small if whole else overflow or not np.isfinite(stretch.actions[stretch.finite]).all()
                ):
                    break
                factor = 8 if not whole else 4 if count == 1 or (worst > size).any() else 2
                if (factor := min(factor, self._most // substeps)) < 2:
                    if not (whole and (worst <= TOLERANCE * size).all()):
                        self._check_failure(stretch, count, motion, controls)
                        motion = motion._replace(position=motion.position * np.nan)
                    break
                self._refine(factor)
        self._motion, self._extent = motion, stretch.tally[:2]
        self._positions.append(stretch.positions[:count])
        return stretch

    def _agree(self, tried: list[tuple[int, Stretch]], size: np.ndarray, share: float) -> bool:
        """Whether the last two paths do, as far as they can beside a state that only chatters."""
        (fewer, coarse), (substeps, fine) = tried[-2:]
        if coarse.finite < fine.finite:
            return False
        gaps, worst = np.abs(coarse.positions - fine.positions)[: int(fine.finite)], fine.tally[3]
        # Friction that holds a state still leaves it no range but its error, which falls as the substep does.
        moves, before = np.abs(fine.positions[: len(gaps)] - self._extent[0]), np.ptp(self._extent, axis=0)
        first = (moves > 0).argmax(0), np.arange(len(size))
        held = np.where(before > 0, before <= 8 * self._harmless, gaps[first] > moves[first] / 10)
        held &= (np.abs(coarse.tally[3] * fewer / (worst * substeps) - 1) < 0.2) & (size < 8 * worst) & (substeps >= 64)
        close = gaps.max(0) <= TOLERANCE * share * size
        return bool((close | held | held.any() & (worst <= TOLERANCE * size)).all())

    def _refine(self, factor: int) -> None:
        finer = self._integrator.with_substeps(self._integrator.substeps * factor)
        if len(finer.history) <= 4096:  # few enough to ask the history itself
            finer = Integrator.of(self._plant, finer.substeps)
        self._motion = self._integrator.carried(self._motion, finer)
        self._integrator, self._compiled = finer, Compiled(finer)

    def _check_failure(self, stretch: Stretch, count: int, motion: Motion, controls: np.ndarray) -> None:
        """Where no substeps are enough, the path must be running away, or truly end in this step or the next."""
        plant, ended = self._plant, bool(stretch.finite < count)
        path = np.vstack([*self._positions, stretch.positions[: int(stretch.finite)]])
        strayed = np.maximum.accumulate(np.abs(path - path[0]), axis=0).max(1)[: len(path) - (not ended)]
        runaway = 0 < 10 * strayed[len(strayed) // 2] < strayed[-1]
        if ended and (runaway or not self._rebounds(path, stretch.actions[stretch.finite])):
            return
        going_on = not ended and count == 1 and self._steps < plant.steps
        if going_on and (runaway or not self._compiled.call(_follow, motion, self._extent, controls, count)[1][-1]):
            return
        raise Unresolved(
            f"the plant is too stiff or too fast for dt = {plant.dt:g}: {self._integrator.substeps:,} substeps "
            f"do not resolve it up to t = {(len(path) - 1 + ended) * plant.dt:g}; use a smaller dt"
        )

    def _rebounds(self, path: np.ndarray, control: np.ndarray | Array) -> bool:
        """Whether the velocity, followed for a while, turns round faster than a substep can follow."""
        plant, h = self._plant, self._plant.dt / self._integrator.substeps
        control = jnp.asarray(control)
        here, past = plant.set_point + path[-1], np.maximum(len(path) - 1 - plant.delays / plant.dt, 0).astype(int)
        field = partial(plant.field, len(path) * plant.dt - h, past=plant.set_point + path[past], control=control)
        start, times = np.asarray(field(x=jnp.asarray(here))), np.geomspace(h, plant.dt, 8)[:, None]
        later = np.array([field(x=jnp.asarray(x)) for x in here + times * start])
        return bool((-later * np.sign(start) * h > times * np.abs(start)).any())


def resolved(plant: DelaySystem) -> Integrator:
    """With the substeps that the plant needs when it is left alone, and when it is pushed each way.

    A path that fails or cannot be resolved counts for as long as half of it can.
    """
    if plant.substeps:
        return plant.first_integrator
    steps, integrator = min(plant.steps, PROBE_STEPS), plant.first_integrator
    push = min(steps, PUSH_STEPS + int(plant.dead_time.max() / plant.dt))
    strong = np.where(np.isfinite(plant.control_bounds), plant.control_bounds, plant.strong_controls)
    for control, count in (plant.rest, steps), (strong[0], push), (strong[1], push):
        while count:
            follower = Follower(plant, integrator)
            try:
                finite = int(follower.follow(np.tile(control, (steps, 1)), count).finite)
            except Unresolved:
                if count == 1 and control is plant.rest:
                    raise
                finite = count - 1
            if finite == count:
                if follower.enough != integrator.substeps:
                    integrator = Integrator.of(plant, follower.enough)
                break
            count = (finite + 1) // 2 if finite > 1 else finite
    return integrator


def _follow(
    integrator: Integrator, motion: Motion, extent: Array, controls: Array, count: Array
) -> tuple[Motion, tuple[Array, ...]]:
    Carry = tuple[Array, Array, Motion, Array, Array, Array, Array]

    def step(carry: Carry) -> Carry:
        done, _, motion, positions, actions, costs, tally = carry
        control = integrator.limited(motion, read(controls, done))
        motion, cost, error = integrator.advance(motion, control, checked=True)
        (low, high, total, worst), x, cost = tally, motion.position, settled(cost)
        finite, error = jnp.isfinite(cost + x.sum()), settled(jnp.where(jnp.isnan(error), jnp.inf, error))
        extremes = jnp.where(x < low, x, low), jnp.where(x > high, x, high)
        added = jnp.stack([*extremes, total + error, jnp.where(error > worst, error, worst)])
        rows = write(positions, done, x), write(actions, done, control), write(costs, done, cost)
        return done + 1, finite, motion, *rows, jnp.where(finite, added, tally)

    positions, costs = jnp.full((len(controls), len(motion.position)), jnp.nan), jnp.full(len(controls), jnp.nan)
    start = jnp.int32(0), jnp.bool(True), motion, positions, controls * jnp.nan, costs, jnp.vstack([extent, 0 * extent])
    loop = partial(jax.lax.while_loop, lambda carry: carry[1] & (carry[0] < count))
    done, finite, motion, *rows = step(start) if len(controls) == 1 else one_kernel(loop, step, start)
    return motion, (*rows, done - ~finite)
