"""A plant in other circumstances than its own, for training a controller and for judging one."""

from __future__ import annotations

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Normal
from optics.xla.indexing import total
from systems.delay.linearity import at_equilibrium
from systems.delay.plant import Aids, Plant, PlantState
from systems.delay.scales import scales
from systems.delay.system import DelaySystem

FENCE = 1e3
"""In natural units, the distance from the set point at which a plant is lost."""

LEAST_COST = 1e-5
"""In natural units, what training charges for every state, so that none is left to drift."""


def push(plant: DelaySystem) -> np.ndarray:
    """In natural units, the shift that gives a controller something to do: none, unless the plant starts at rest."""
    away = np.vstack([plant.integrator.start, *plant.integrator.history]) / scales(plant).state
    return np.full(plant.states, float(at_equilibrium(plant) and np.abs(away).max() < 1e-3))


class Scenario(Plant):
    """The plant with its whole history moved by `shift`, in episodes of any length.

    Attributes:
        value: the natural unit of a cost-to-go.
        unit: the distance in each state at which a step is charged that much beyond its own cost.
        roots: square roots of what the states and the controls cost in one step, in those units.
        horizon: the plant's own, in steps.
        loudness: a factor on the measurement noise.
    """

    shift: np.ndarray = eqx.field(kw_only=True)
    unit: np.ndarray = eqx.field(kw_only=True)
    value: float = eqx.field(kw_only=True)
    roots: tuple[np.ndarray, np.ndarray] = eqx.field(kw_only=True)
    horizon: int = eqx.field(kw_only=True, static=True)
    loudness: float = eqx.field(kw_only=True, default=1.0)

    @staticmethod
    def of(plant: DelaySystem, steps: int | None) -> Scenario:
        natural = scales(plant)
        costs = plant.state_cost + np.diag(LEAST_COST * natural.rate / natural.state**2), plant.effort
        states, controls = (np.linalg.cholesky(cost).T * math.sqrt(plant.dt / natural.value) for cost in costs)
        return Scenario(
            *(plant.integrator, plant.sensor, Aids(fence=FENCE * natural.state), steps),
            shift=push(plant) * natural.state,
            unit=natural.state * math.sqrt(natural.value / (LEAST_COST * natural.rate * plant.dt)),
            value=natural.value,
            roots=(states, controls),
            horizon=plant.steps,
        )

    @property
    def noises(self) -> tuple[Normal | None, Normal | None]:
        return (super().noises[1],) * 2

    def _error(self, noise: Array | None) -> Array:
        return self.loudness * super()._error(noise)

    def reset(self, state: PlantState, noise: Array | None) -> PlantState:
        return PlantState(self.integrator.restart(state.motion, self.shift), self._error(noise), jnp.bool(False))

    def residuals(self, before: PlantState, control: Array, after: PlantState, cost: Array) -> Array:
        """Terms whose squares add up to a step's cost, as a share of `value`. They are close to linear."""
        middle = (before.motion.position + after.motion.position) / 2
        terms = jnp.concatenate([total(root * x) for root, x in zip(self.roots, (middle, control), strict=True)])
        exact = cost / self.value + total((middle / self.unit) ** 2)
        return terms * jnp.sqrt((exact + 1e-14) / (total(terms**2) + 1e-14))

    def nominal(self) -> Plant:
        return Plant(self.integrator, self.sensor, Aids(), self.horizon)
