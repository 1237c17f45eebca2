"""Policies on continuous controls.

Training starts with the plant's bounds lifted, and closes them in by degrees. The value of an unstable
plant under bounds is infinite outside some region, and fitting that from the start diverges.
"""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from optics.numbers import Number
from optics.part import replace
from optics.xla.indexing import columns, total
from optics.xla.kernel import settled
from rl.features.view import View
from rl.heads.values import Values
from rl.policies.distributions import DiagonalNormal
from rl.policies.policy import Policy, PolicyBox
from systems.delay.field import Field
from systems.delay.integrator import quadratic
from systems.sweep import Situation

SWEEPS = 4
"""How often each control is revisited when there are several."""


class Controls(eqx.Module):
    """What a policy knows of the controls.

    >>> bounds, limit, ones = np.array([[-1.0], [1.0]]), np.array([[-5.0], [5.0]]), np.ones(1)
    >>> Controls(bounds, limit, noise=ones, dt=0.1, unit=ones, value=1.0).closed(0.5).limit.tolist()
    [[-3.0], [3.0]]

    Attributes:
        bounds: the plant's own, as (low, high).
        limit: the same for proposals. While training, it lies far outside what good control needs.
        noise: the standard deviation of the exploration.
        unit, value: the natural units of the controls and of the values, in which the heads work.
    """

    bounds: np.ndarray
    limit: np.ndarray
    noise: np.ndarray
    dt: float
    unit: np.ndarray
    value: float

    def closed(self, share: Number | None) -> Controls:
        """With the limit moved this share of the way to the bounds."""
        if share is None:
            return self
        way = jnp.clip(self.limit, *self.bounds) - self.limit
        return replace(self, limit=self.limit + jnp.clip(jnp.asarray(share), 0, 1) * way)

    def proposal(self, mean: Array, slope: Array | float, curvature: ArrayLike) -> Proposal:
        return Proposal(mean, jnp.log(self.noise), self, slope, jnp.asarray(curvature))


class Proposal(DiagonalNormal):
    """A control, and the known rate at which straying from it by n pays: slope · n − nᵀ curvature n."""

    controls: Controls
    slope: Array | float
    curvature: Array
    free: Array | None = None

    def strayed(self, stray: Array) -> Exploration:
        unit, share = self.controls.unit, self.controls.dt / self.controls.value
        advantage = total(self.slope * stray) - quadratic(self.curvature, stray)
        return Exploration(stray / unit, share * advantage, share * self.curvature * unit[:, None] * unit, self.free)


class Exploration(NamedTuple):
    """How far a step strayed from the proposal, what that is known to have paid and its curvature, in natural units.

    `free` marks the controls that no bound held back, for an actor has no say in the others.
    """

    stray: Array
    advantage: Array
    curvature: Array
    free: Array | None = None


class ControlPolicy(Policy):
    values: Values
    controls: Controls

    def greedy(self) -> Policy:
        return replace(self, controls=replace(self.controls, noise=0 * self.controls.noise, limit=self.controls.bounds))


class Transit(NamedTuple):
    """Under dead time a control enters its own channel of the window, at the rate `entry`, and acts from there.

    `at_once` is the share of each control's effect on each state that comes within the step.
    """

    at_once: np.ndarray
    entry: float


class GradientPolicy(ControlPolicy):
    field: Field
    state_cost: np.ndarray
    control_cost: np.ndarray
    transit: Transit | None

    def __call__(self, view: View) -> Proposal:
        value, pull_back = self.values.approximator.split(self.values.parameters, view)
        _, by_features = pull_back(jnp.full_like(value, self.controls.value))
        dt, n = self.controls.dt, len(self.state_cost)
        here = view.step * dt, view.latest[:n], view.delayed[:, :n]
        gain, drift = settled(self.field.gain(*here).T), settled(self.field.free(*here))

        gradient, hessian = view.derivatives(by_features)
        whole = gain
        if self.transit is not None:
            gain = gain * self.transit.at_once
            whole = jnp.hstack([gain, self.transit.entry * np.eye(len(gain))])
        bend, direct = -_product(gain, hessian[:n, :n]), _product(gain, self.state_cost)
        bends = _convex(_product(bend if self.transit is None else -_product(whole, hessian), whole.T))
        directs = _product(direct, gain.T)
        slope = settled(total(whole * gradient) - total((dt / 2 * bend + dt**2 / 6 * direct) * drift))
        curvature = settled(self.control_cost + dt / 4 * bends + dt**2 / 12 * directs)
        mean = _best(slope, curvature, self.controls.limit)
        whole_step = self.control_cost + dt / 2 * bends + dt**2 / 3 * directs
        return self.controls.proposal(mean, slope - 2 * total(curvature * mean), whole_step)


def _product(left: Array, right: Array | np.ndarray) -> Array:
    """Of two small matrices, in a form that stays inside a kernel."""
    return settled(total(left[:, None] * right.T))


def _convex(matrix: Array) -> Array:
    """The symmetric part of an estimated curvature, cut back where no convex cost could have it."""
    diagonal = jnp.maximum(total(matrix * np.eye(len(matrix))), 0)
    limit = jnp.sqrt(diagonal[:, None] * diagonal)
    return clip((matrix + matrix.T) / 2, -limit * (1 - np.eye(len(matrix))), limit)


def _best(slope: Array, curvature: Array, bounds: np.ndarray) -> Array:
    """The u within bounds that maximises slope · u − uᵀ curvature u, by coordinate ascent."""
    size = len(slope)
    rows, inverses = [columns(row) for row in curvature], [1 / curvature[i, i] for i in range(size)]

    def sweep(_: object, u: list[Array]) -> list[Array]:
        for i, row in enumerate(rows):
            wanted = (slope[i] / 2 - sum(row[j] * u[j] for j in range(size) if j != i)) * inverses[i]
            u = [*u[:i], clip(wanted, bounds[0, i], bounds[1, i]), *u[i + 1 :]]
        return u

    start = [jnp.zeros(())] * size
    return jnp.stack(sweep(0, start) if size == 1 else jax.lax.fori_loop(0, SWEEPS, sweep, start))


def clip(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """`jnp.clip` in two instructions for its ten, since only `x` may be NaN."""
    x = jnp.where(x < low, low, x)
    return jnp.where(x > high, high, x)


class ValueGradient(PolicyBox):
    """u = ½ R⁻¹ gᵀ ∇V, with ∇V from the critic's own backward pass.

    A control is held for a whole step, so the gradient that counts is the one halfway through it,
    ∇V + (dt / 2) ∇²V ẋ. Without that term, a cheap control overshoots.
    `closing`, a schedule from 0 to 1, brings the bounds in while training.

    >>> import rl, systems
    >>> plant = systems.make("hutchinson")
    >>> policy = ValueGradient(rl.PlantDefaults(plant).controls(), plant.field, plant.state_cost, plant.control_cost)
    >>> diagram = rl.value_gradient(plant).swap(policy=policy)
    """

    controls: Controls
    field: Field
    state_cost: np.ndarray
    control_cost: np.ndarray
    transit: Transit | None = None
    closing: Number | None = None
    must_hold = True

    def request(self, _: object) -> None:
        return None

    def forward(self, values: Values) -> tuple[None, Policy]:
        controls = self.controls.closed(self.closing)
        return None, GradientPolicy(values, controls, self.field, self.state_cost, self.control_cost, self.transit)


class DirectPolicy(ControlPolicy):
    curvature: np.ndarray
    bounded: bool = eqx.field(static=True, default=False)

    def __call__(self, view: View) -> Proposal:
        mean = self.controls.unit * self.values(Situation(view))
        proposal = self.controls.proposal(clip(mean, *self.controls.limit), 0.0, self.curvature)
        return replace(proposal, free=proposal.mean == mean) if self.bounded else proposal


class DirectControl(PolicyBox):
    """u = the actor's output. `curvature` is about what a wrong control costs per unit of time.

    >>> import rl, systems
    >>> default = rl.PlantDefaults(systems.make("hutchinson"), exploration=2.0)
    >>> bolder = rl.ctac(default.plant).swap(policy=DirectControl(default.controls(), default.scales.curvature))
    """

    controls: Controls
    curvature: np.ndarray
    closing: Number | None = None
    must_hold = True

    def parameters(self, actions: object) -> None:
        return None

    def forward(self, actor: Values) -> tuple[None, Policy]:
        return None, DirectPolicy(actor, self.controls.closed(self.closing), self.curvature, self.closing is not None)
