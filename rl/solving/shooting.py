"""Optimal control as a problem in many unknowns, by multiple shooting.

Every substep's cubic is an unknown, tied to the earlier ones by the simulator's own substep, so an
unstable plant is no harder than a stable one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from optics.interpreter.program import Compiled
from optics.wires import PyTree
from optics.xla.indexing import read, total
from optics.xla.kernel import one_kernel
from systems.delay.integrator import Integrator, Motion
from systems.delay.scales import scales
from systems.delay.segments import resampled
from systems.delay.system import DelaySystem

T = TypeVar("T")

Slopes = tuple[tuple[Array, Array], Array, Array]
"""Of each substep's cubic and terms, by its inputs; those terms; and the cost's Hessian by them."""

MOST_ENTRIES = 10**8
"""Of the second derivatives, over all substeps."""


class NoOptimum(ValueError):
    """The problem is too large, or the search did not converge."""


class Model(NamedTuple):
    gradient: np.ndarray
    hessian: sparse.sparray
    jacobian: sparse.sparray


class Shooting:
    """The problem in natural units. Its unknowns are all the cubics, then all the controls.

    The bounds and rate limits are `sides` · unknowns ≥ `edges`, and `guess` is strictly within them. `times`
    has the share of the horizon that lies before each unknown.
    """

    def __init__(self, plant: DelaySystem, integrator: Integrator) -> None:
        self.plant, self.integrator, n, m = plant, integrator, plant.states, plant.controls
        count, backs = plant.steps * integrator.substeps, sorted({1, *integrator.reach})
        ages, sources = _reads(integrator)
        if (entries := count * (4 * n * len(backs) + len(ages)) ** 2) > MOST_ENTRIES:
            raise NoOptimum(
                f"optimal_control would need {entries:,} second derivatives, and the limit is {MOST_ENTRIES:,}; "
                "use a shorter horizon or a longer dt"
            )
        natural = scales(plant)
        self.ties, self.cost_unit, self.steadying = count * 4 * n, natural.value, natural.steadying
        self.unit = np.concatenate([np.tile(natural.state, 4 * count), np.tile(natural.noise, plant.steps)])
        shares = np.arange(plant.steps) / plant.steps
        self.times = np.concatenate([np.repeat(shares, size) for size in (self.ties // plant.steps, m)])
        self.sides, self.edges, self.guess = _limits(plant, natural.noise, self.ties)
        self._compiled, self._backs = Compiled(integrator), tuple(backs)

        # A substep reads earlier cubics, its own control, and those that arrive. Those before t = 0 are known.
        index = np.arange(count)[:, None] - np.array(backs)
        known = integrator.history[np.clip(index + len(integrator.history), 0, len(integrator.history) - 1)]
        cubics = np.where(index[..., None] < 0, -1, index[..., None] * 4 * n + np.arange(4 * n)).reshape(count, -1)
        sent = np.arange(count)[:, None] // integrator.substeps - ages
        self._places = np.hstack([cubics, np.where(sent < 0, -1, self.ties + sent * m + sources)])
        self._known = np.hstack([known.reshape(count, -1), np.tile(plant.rest[sources], (count, 1))])
        self._units = np.concatenate([np.tile(natural.state, 4 * len(backs)), natural.noise[sources]])
        self._compiled.prepare(_slopes, self._known, backs=self._backs)

    def _call(self, function: Callable[..., PyTree], unknowns: np.ndarray, *more: np.ndarray) -> PyTree:
        inputs = np.where(self._places < 0, self._known, (unknowns * self.unit)[self._places])
        return jax.device_get(self._compiled.call(function, inputs, *more, backs=self._backs))

    def _split(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cubics by step and substep, and the controls by step, in the plant's units."""
        cubics, controls = np.split(unknowns * self.unit, [self.ties])
        return cubics.reshape(self.plant.steps, -1, 4, self.plant.states), controls.reshape(self.plant.steps, -1)

    def evaluate(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each cubic is from what the dynamics give, and each substep's cost."""
        cubics, costs, _ = self._call(_values, unknowns)
        return cubics.ravel() / self.unit[: self.ties] - unknowns[: self.ties], costs / self.cost_unit

    def errors(self, unknowns: np.ndarray) -> np.ndarray:
        """The integrator's estimates, by step and state."""
        return self._call(_values, unknowns)[2].reshape(self.plant.steps, -1, self.plant.states).max(1)

    def path(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The times, states, actions and costs."""
        plant, (cubics, controls) = self.plant, self._split(unknowns)
        states = np.vstack([plant.start, cubics[:, -1].sum(1) + plant.set_point])
        costs = self.evaluate(unknowns)[1].reshape(plant.steps, -1).sum(1) * self.cost_unit
        return np.arange(plant.steps + 1) * plant.dt, states, controls, costs

    def doubled(self, unknowns: np.ndarray) -> tuple[Shooting, np.ndarray]:
        """The problem in twice the substeps, and the same path in it, a little further from the limits."""
        finer = Shooting(self.plant, Integrator.of(self.plant, 2 * self.integrator.substeps))
        cubics = unknowns[: self.ties].reshape(-1, 4, self.plant.states)
        controls = 0.999 * unknowns[self.ties :] + 0.001 * self.guess[self.ties :]
        return finer, np.append(resampled(cubics, 2, 2 * len(cubics)), controls)

    def followed(self, unknowns: np.ndarray, steady: bool) -> np.ndarray:
        """The true path under these controls. If `steady`, feedback also draws it towards these cubics."""
        cubics, controls = self._split(unknowns)
        found = self._compiled.call(_roll_out, cubics[:, 0, 0], controls, steady * self.steadying)
        return np.append(*found) / self.unit

    def plain_paths(self) -> Iterator[np.ndarray]:
        """True paths: drawn to the set point, at rest, and under a strong control either way."""
        plant, rest = self.plant, self.guess[self.ties :].reshape(self.plant.steps, -1)
        yield from (self.followed(self.guess, steady) for steady in (True, False))
        ramp = np.arange(1, plant.steps + 1)[:, None] * plant.rate_limits * plant.dt
        for control in plant.strong_controls:
            strong = np.clip(control, plant.rest - ramp, plant.rest + ramp) / self.unit[-plant.controls :]
            yield self.followed(np.append(self.guess[: self.ties], 0.9 * strong + 0.1 * rest), False)

    def model(self, unknowns: np.ndarray, width: float = 0.0) -> Model:
        """The cost is a quadratic form in the `terms`, which gives the Gauss–Newton Hessian.

        Given a `width`, the slopes are those of secants. So are any that are not finite, as at the foot of a root.
        """
        found = self._call(_secants, unknowns, width * self._units) if width else self._call(_slopes, unknowns)
        slopes, terms, form = found
        if not np.isfinite(slopes[0]).all() and np.isfinite(terms).all():
            secants = self._call(_secants, unknowns, 1e-6 * self._units)[0]
            slopes = [np.where(np.isfinite(x), x, secant) for x, secant in zip(slopes, secants, strict=True)]
        jacobians, by_terms = slopes
        weighted = form @ by_terms
        gradients, hessians = (terms[:, None] @ weighted)[:, 0], by_terms.transpose(0, 2, 1) @ weighted
        places, size = self._places, len(unknowns)
        own = np.arange(self.ties).reshape(len(places), -1)

        def assemble(blocks: np.ndarray, rows: np.ndarray, height: int) -> sparse.csc_array:
            rows, columns = np.broadcast_arrays(rows[:, :, None], places[:, None, :])
            kept = (rows >= 0) & (columns >= 0) & (blocks != 0)
            return sparse.csc_array((blocks[kept], (rows[kept], columns[kept])), (height, size))

        unit, ties = sparse.diags_array(self.unit), sparse.diags_array(1 / self.unit[: self.ties])
        return Model(
            np.bincount(places[places >= 0], gradients[places >= 0], size) * self.unit / self.cost_unit,
            unit @ assemble(hessians, places, size) @ unit / self.cost_unit,
            ties @ assemble(jacobians, own, self.ties) @ unit - sparse.eye_array(self.ties, size),
        )


def _limits(plant: DelaySystem, unit: np.ndarray, ties: int) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """The sides, the edges and the guess."""
    (low, high), rest, move = plant.control_bounds / unit, plant.rest / unit, plant.rate_limits * plant.dt / unit
    steps, m = plant.steps, plant.controls
    pick = sparse.eye_array(steps * m, ties + steps * m, k=ties)
    change = (sparse.eye_array(steps * m) - sparse.eye_array(steps * m, k=-m)) @ pick
    first = np.eye(steps, 1) * rest
    edges = np.concatenate([np.tile(low, steps), -np.tile(high, steps), *(first - move), *(-first - move)])
    sides = sparse.vstack([pick, -pick, change, -change]).tocsr()
    # Dynamics that are not affine may have no slope at rest.
    wanted = 0 if plant.field.chord is None else plant.field.chord.mean(0) / unit
    margin, ramp = np.minimum(0.1, (high - low) / 2), np.arange(1, steps + 1)[:, None] * move / 2
    controls = np.clip(np.clip(wanted, low + margin, high - margin), rest - ramp, rest + ramp)
    return sides[np.isfinite(edges)], edges[np.isfinite(edges)], np.append(np.zeros(ties), controls)


def _reads(integrator: Integrator) -> tuple[np.ndarray, np.ndarray]:
    """The age in steps, and the index, of each control that a substep reads: its own, the last, and those arriving."""
    m, actuator = integrator.field.controls, integrator.actuator
    ages = [np.zeros(m), *[np.ones(m)] * (integrator.move_cost is not None)]
    ages += [] if actuator is None else [np.ravel(actuator.wait) + 1, np.ravel(actuator.wait)]
    return np.concatenate(ages).astype(int), np.arange(sum(map(len, ages))) % m


def _paid(integrator: Integrator) -> int:
    """How many of those enter the cost."""
    return integrator.field.controls * (1 if integrator.move_cost is None else 2)


def _substep(
    integrator: Integrator, backs: tuple[int, ...], inputs: Array, index: Array, checked: bool = False
) -> tuple[Array, Array, Array]:
    """The substep's cubic; the terms of its cost, which are the weighted stages and the control; and its error."""
    size, actuator = 4 * len(integrator.start) * len(backs), integrator.actuator
    cubics, paid, arriving = jnp.split(inputs, [size, size + _paid(integrator)])
    segments, step = dict(zip(backs, cubics.reshape(len(backs), 4, -1), strict=True)), index // integrator.substeps
    position = jnp.where(index == 0, integrator.start, total(segments[1].T))
    arriving = paid if actuator is None else arriving.reshape(2, *actuator.wait.shape)
    found = integrator.substep(
        step, index - step * integrator.substeps, position, arriving, segments.__getitem__, checked
    )
    return found.cubic.ravel(), jnp.append(found.stages * jnp.sqrt(found.shares)[:, None, None], paid), found.error


def _cost(integrator: Integrator, terms: Array) -> Array:
    stages, paid = jnp.split(terms, [len(terms) - _paid(integrator)])
    stages, controls = stages.reshape(-1, 4, len(integrator.start)), paid.reshape(-1, integrator.field.controls)
    moving = integrator.moving(controls[-1], controls[0]) / integrator.substeps
    return integrator.cost(stages, np.ones(len(stages)), controls[0]) + moving


def _each(function: Callable[[Array, Array], T], inputs: Array) -> T:
    """A loop in one kernel, which compiles several times faster than `vmap`."""
    loop = partial(jax.lax.scan, xs=inputs)
    return one_kernel(loop, lambda index, row: (index + 1, function(row, index)), jnp.int32(0))[1]


def _values(integrator: Integrator, inputs: Array, backs: tuple[int, ...]) -> tuple[Array, Array, Array]:
    def values(inputs: Array, index: Array) -> tuple[Array, Array, Array]:
        cubic, terms, error = _substep(integrator, backs, inputs, index, checked=True)
        return cubic, _cost(integrator, terms), error

    return _each(values, inputs)


def _slopes(integrator: Integrator, inputs: Array, backs: tuple[int, ...]) -> Slopes:
    def with_terms(inputs: Array, index: Array) -> tuple[tuple[Array, Array], Array]:
        found = _substep(integrator, backs, inputs, index)
        return found[:2], found[1]

    slopes, terms = _each(jax.jacfwd(with_terms, has_aux=True), inputs)
    return slopes, terms, jax.hessian(partial(_cost, integrator))(terms[0])


def _secants(integrator: Integrator, inputs: Array, widths: Array, backs: tuple[int, ...]) -> Slopes:
    """As `_slopes`. A secant is one-sided where the plant is undefined on the other side."""

    def secant(values: Array) -> Array:
        here, (up, down) = values[0], jnp.split(values[1:], 2)
        sides = jnp.stack([up - here, here - down]) / widths[:, None]
        return jnp.nan_to_num(jnp.nanmean(sides, 0)).T

    def with_terms(inputs: Array, index: Array) -> tuple[tuple[Array, Array], Array]:
        nearby = inputs + jnp.vstack([0 * widths, jnp.diag(widths), -jnp.diag(widths)])
        cubics, terms, _ = jax.vmap(lambda row: _substep(integrator, backs, row, index))(nearby)
        return (secant(cubics), secant(terms)), terms[0]

    slopes, terms = _each(with_terms, inputs)
    return slopes, terms, jax.hessian(partial(_cost, integrator))(terms[0])


def _roll_out(integrator: Integrator, positions: Array, controls: Array, gain: Array) -> tuple[Array, Array]:
    """All the cubics, from a ring long enough to keep them, and the controls. Feedback stops short of the limits."""
    count, start = len(controls) * integrator.substeps, integrator.at_rest()
    ring = jnp.zeros((max(1 << count.bit_length(), len(start.segments)), *start.segments.shape[1:]))

    def step(motion: Motion, _: None) -> tuple[Motion, Array]:
        planned = read(controls, motion.step)
        wanted = planned - total(gain * (motion.position - read(positions, motion.step)))
        low, high = (integrator.limited(motion, planned + way * jnp.inf) for way in (-1, 1))
        planned = jnp.clip(planned, low, high)
        control = jnp.clip(wanted, planned + 0.9 * (low - planned), planned + 0.9 * (high - planned))
        return integrator.step(motion, control)[0], control

    end, controls = one_kernel(partial(jax.lax.scan, length=len(controls)), step, start._replace(segments=ring))
    return end.segments[:count], controls
