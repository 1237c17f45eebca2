"""Optimal control as a problem in many unknowns, by multiple shooting.

Every substep's cubic is an unknown, tied to the earlier ones by the simulator's own substep, so an
unstable plant is no harder than a stable one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from optics.interpreter.program import Compiled
from optics.xla.indexing import total
from optics.xla.kernel import one_kernel
from systems.delay.integrator import Integrator
from systems.delay.scales import scales
from systems.delay.system import DelaySystem

MOST_ENTRIES = 10**8
"""Of the second derivatives, over all substeps."""


class NoOptimum(ValueError):
    """The problem is too large, or the search did not converge."""


class _Model(NamedTuple):
    gradient: np.ndarray
    hessian: Any
    jacobian: Any


class Shooting:
    """The problem in natural units. Its unknowns are all the cubics, then all the controls."""

    def __init__(self, plant: DelaySystem) -> None:
        integrator, natural, n, m = plant.integrator, scales(plant), plant.states, plant.controls
        count, backs = plant.steps * integrator.substeps, sorted({1, *integrator.reach})
        if (entries := count * (4 * n * len(backs) + m) ** 2) > MOST_ENTRIES:
            raise NoOptimum(
                f"optimal_control would need {entries:,} second derivatives, and the limit is {MOST_ENTRIES:,}; "
                "use a shorter horizon or a longer dt"
            )
        self.ties, self.cost_unit = count * 4 * n, natural.value
        self.unit = np.concatenate([np.tile(natural.state, 4 * count), np.tile(natural.noise, plant.steps)])
        self.low, self.high = (np.tile(side / natural.noise, plant.steps) for side in plant.control_bounds)
        self._compiled, self._backs = Compiled(integrator), tuple(backs)

        # Each substep reads earlier cubics and its control. Those before t = 0 are known.
        index = np.arange(count)[:, None] - np.array(backs)
        known = integrator.history[np.clip(index + len(integrator.history), 0, len(integrator.history) - 1)]
        cubics = np.where(index[..., None] < 0, -1, index[..., None] * 4 * n + np.arange(4 * n)).reshape(count, -1)
        controls = self.ties + np.arange(count)[:, None] // integrator.substeps * m + np.arange(m)
        self._places = np.hstack([cubics, controls])
        self._known = np.hstack([known.reshape(count, -1), np.zeros((count, m))])
        self._compiled.prepare(_slopes, self._known, backs=self._backs)

    def _call(self, function: Callable[..., Any], unknowns: np.ndarray) -> Any:
        inputs = np.where(self._places < 0, self._known, (unknowns * self.unit)[self._places])
        return jax.device_get(self._compiled.call(function, inputs, backs=self._backs))

    def evaluate(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each cubic is from what the dynamics give, and each substep's cost."""
        cubics, costs = self._call(_values, unknowns)
        return cubics.ravel() / self.unit[: self.ties] - unknowns[: self.ties], costs / self.cost_unit

    def model(self, unknowns: np.ndarray) -> _Model:
        """The cost is a quadratic form in the `terms`, which gives the Gauss–Newton Hessian."""
        (jacobians, by_terms), terms, form = self._call(_slopes, unknowns)
        weighted = form @ by_terms
        gradients, hessians = (terms[:, None] @ weighted)[:, 0], by_terms.transpose(0, 2, 1) @ weighted
        places, size = self._places, len(unknowns)
        own = np.arange(self.ties).reshape(len(places), -1)

        def assemble(blocks: np.ndarray, rows: np.ndarray, height: int) -> Any:
            rows, columns = np.broadcast_arrays(rows[:, :, None], places[:, None, :])
            kept = (rows >= 0) & (columns >= 0) & (blocks != 0)
            return sparse.csc_array((blocks[kept], (rows[kept], columns[kept])), (height, size))

        unit, ties = sparse.diags_array(self.unit), sparse.diags_array(1 / self.unit[: self.ties])
        return _Model(
            np.bincount(places[places >= 0], gradients[places >= 0], size) * self.unit / self.cost_unit,
            unit @ assemble(hessians, places, size) @ unit / self.cost_unit,
            ties @ assemble(jacobians, own, self.ties) @ unit - sparse.eye_array(self.ties, size),
        )


def _substep(integrator: Integrator, backs: tuple[int, ...], inputs: Array, index: Array) -> tuple[Array, Array]:
    """The substep's cubic, and the terms of its cost: the positions at the four stages, and the control."""
    cubics, control = jnp.split(inputs, [len(inputs) - integrator.field.controls])
    segments = dict(zip(backs, cubics.reshape(len(backs), 4, -1), strict=True))
    position = jnp.where(index == 0, integrator.start, total(segments[1].T))
    _, cubic, stages = integrator.substep(index, position, control, segments.__getitem__)
    return cubic.ravel(), jnp.append(stages.ravel(), control)


def _cost(integrator: Integrator, terms: Array) -> Array:
    stages, control = jnp.split(terms, [len(terms) - integrator.field.controls])
    return integrator.cost(stages.reshape(4, -1), control)


def _each(function: Callable[[Array, Array], Any], inputs: Array) -> Any:
    """A loop in one kernel, which compiles several times faster than `vmap`."""
    loop = partial(jax.lax.scan, xs=inputs)
    return one_kernel(loop, lambda index, row: (index + 1, function(row, index)), jnp.int32(0))[1]


def _values(integrator: Integrator, inputs: Array, backs: tuple[int, ...]) -> tuple[Array, Array]:
    def values(inputs: Array, index: Array) -> tuple[Array, Array]:
        cubic, terms = _substep(integrator, backs, inputs, index)
        return cubic, _cost(integrator, terms)

    return _each(values, inputs)


def _slopes(integrator: Integrator, inputs: Array, backs: tuple[int, ...]) -> Any:
    def with_terms(inputs: Array, index: Array) -> tuple[tuple[Array, Array], Array]:
        found = _substep(integrator, backs, inputs, index)
        return found, found[1]

    slopes, terms = _each(jax.jacfwd(with_terms, has_aux=True), inputs)
    return slopes, terms, jax.hessian(partial(_cost, integrator))(terms[0])
