"""The built-in delay plants. Each takes its own settings, and any argument of `DelaySystem`."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from systems.delay.simulation import simulate
from systems.delay.system import DelaySystem


def _reactor(t: Array, x: Array, past: Array) -> list[Array]:
    (concentration_1, temperature_1, concentration_2, temperature_2), inflow = x, past[0]
    rate_1 = (concentration_1 + 0.5) * jnp.exp(25 * temperature_1 / (temperature_1 + 2))
    rate_2 = (concentration_2 + 0.25) * jnp.exp(25 * temperature_2 / (temperature_2 + 2))
    return [
        0.5 - concentration_1 - rate_1,
        rate_1 - 2 * (temperature_1 + 0.25),
        inflow[0] + 0.25 - concentration_2 - rate_2,
        inflow[1] - 0.25 - 2 * temperature_2 + rate_2,
    ]


def _cooling(t: Array, x: Array, past: Array) -> Array:
    return -(x + 0.25)[:, None] * jnp.array([[0, 0], [1, 0], [0, 0], [0, 1]])


def reactor(delay: float = 0.2, **settings: object) -> DelaySystem:
    """Two stirred tanks in series, with a transport delay (Dadebo and Luus, 1992)."""
    defaults = {"history": [0.15, -0.03, 0.1, 0.0], "control_cost": 0.1, "dt": 0.01, "horizon": 2.0}
    return _plant(_reactor, _cooling, delay, defaults | settings)


def _linear(t: Array, x: Array, past: Array) -> list[Array]:
    return [-0.5 * x[0] + 0.1 * (past[0, 0] + past[0, 1] - x[1]), -0.5 * x[1] + 0.2 * past[0, 1]]


def linear_delay(delay: float = 1.0, **settings: object) -> DelaySystem:
    """A stable linear plant with two states."""
    defaults = {"history": [1.0, 1.0], "control_cost": 0.1, "dt": 0.05, "horizon": 15.0}
    return _plant(_linear, [[0.0], [1.0]], delay, defaults | settings)


class _Oscillator(eqx.Module):
    stiffness: float
    damping: float

    def __call__(self, t: Array, x: Array, past: Array) -> list[Array]:
        return [x[1], -self.damping * x[1] - self.stiffness * past[0, 0]]


def oscillator(delay: float = 0.65, stiffness: float = 5.0, damping: float = 0.5, **settings: object) -> DelaySystem:
    """A spring whose force arrives late, which makes it unstable."""
    defaults = {"history": [1.0, 1.0], "dt": 0.05, "horizon": 15.0}
    return _plant(_Oscillator(float(stiffness), float(damping)), [[0.0], [1.0]], delay, defaults | settings)


class _Hutchinson(eqx.Module):
    rate: float

    def __call__(self, t: Array, x: Array, past: Array) -> Array:
        return -self.rate * (1 + x) * past[0]


def hutchinson(delay: float = 1.0, rate: float = 1.8, **settings: object) -> DelaySystem:
    """Delayed logistic growth about the carrying capacity, which oscillates when left alone."""
    return _plant(_Hutchinson(float(rate)), [[1.0]], delay, {"history": [0.5], "dt": 0.05, "horizon": 15.0} | settings)


class _MackeyGlass(eqx.Module):
    production: float
    decay: float
    exponent: int | float

    def __call__(self, t: Array, x: Array, past: Array) -> Array:
        return self.production * past[0] / (1 + abs(past[0]) ** self.exponent) - self.decay * x


def mackey_glass(
    delay: float = 17.0,
    production: float = 0.2,
    decay: float = 0.1,
    exponent: float = 10,
    burn_in: float = 0.0,
    **settings: object,
) -> DelaySystem:
    """Blood-cell production, chaotic at long delays. After a `burn_in`, it starts on its attractor."""
    defaults = {"history": [1.2], "control_cost": 0.1, "dt": 0.1, "horizon": 100.0}
    plant = _plant(_MackeyGlass(float(production), float(decay), exponent), [[1.0]], delay, defaults | settings)
    if not burn_in >= 0:
        raise ValueError(f"burn_in must not be negative, found {burn_in}")
    if not burn_in:
        return plant

    from scipy.interpolate import CubicSpline

    free = simulate(plant.replace(horizon=max(1, round(burn_in / plant.dt)) * plant.dt))
    path, end = CubicSpline(free.times, free.states), free.times[-1]
    return plant.replace(history=lambda t: path(end + t) if t > -end else plant.history(end + t), initial_state=None)


def _plant(drift: object, input_gain: object, delay: float, settings: Mapping[str, Any]) -> DelaySystem:
    return DelaySystem(**{"drift": drift, "input_gain": input_gain, "delays": [delay], **settings})
