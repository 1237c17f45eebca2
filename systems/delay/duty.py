"""What a process asks of its controller: to hold some outputs at a set point, under loads and a wrong model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from optics.interpreter.program import Compiled
from optics.wording import some
from systems.arguments import real, vector
from systems.delay.field import Field
from systems.delay.plant import Sensor

if TYPE_CHECKING:
    from systems.delay.system import DelaySystem


Uncertainty = float | Mapping[str, float] | None


@dataclass(frozen=True)
class Duty:
    """The sizes are those of the steps to expect, in the plant's own units.

    Attributes:
        outputs: which measurements are held at `set_point`.
        state, control: where the plant rests with them there.
        sensing: the slopes of the measurements by the state, there.
        response: how far each control moves each measurement, over about a tenth of the horizon.
        relative_gains: Bristol's array at that pace, outputs × controls, which is near 1 for a good pairing.
        resting: in its columns, the moves of the state and the control together that leave the plant at rest.
        uncertainty: the share by which the "gain", the "dead_time" and each named parameter may be off.
        strain: how far those parameters then move each measurement.
    """

    outputs: tuple[int, ...]
    set_point: np.ndarray
    state: np.ndarray
    control: np.ndarray
    sensing: np.ndarray
    response: np.ndarray
    relative_gains: np.ndarray
    resting: np.ndarray
    load: np.ndarray
    uncertainty: dict[str, float]
    strain: np.ndarray
    measurement_size: np.ndarray
    control_size: np.ndarray

    @staticmethod
    def of(
        plant: DelaySystem,
        outputs: ArrayLike | None,
        target: ArrayLike | None,
        load: ArrayLike | None,
        uncertainty: Uncertainty,
    ) -> Duty:
        """With no `target`, the outputs are held where the plant's `set_point` puts them."""
        n, m, size = plant.states, plant.controls, plant.sensor.size
        held = np.arange(size) if outputs is None else np.atleast_1d(outputs)
        if held.ndim > 1 or held.dtype.kind not in "iu" or not 0 < len({*held} & {*range(size)}) == len(held):
            raise ValueError(
                f"outputs must be different indices of measurements, from 0 to {size - 1}, found {outputs!r}"
            )
        wanted = (
            plant.sensor.exact(plant.set_point)[held] if target is None else vector(target, "the set point", len(held))
        )
        shares = _shares(uncertainty, plant.parameters)
        point = np.append(plant.set_point if plant.set_point.any() or target is None else plant.start, plant.rest)
        point = _at_rest(plant, point, np.append(np.arange(n), n + held), wanted)
        slopes = balance(plant, point)[1]
        sensing, rate = slopes[n:, :n], (1 + 10j) / plant.horizon
        by_velocity = sensing @ np.linalg.inv(rate * np.eye(n) - slopes[:n, :n])
        transfer = by_velocity @ slopes[:n, n:]
        response, relative = np.abs(transfer), (transfer[held] * np.linalg.pinv(transfer[held]).T).real
        if not response[held].any(0).all():
            raise ValueError(f"control {response[held].any(0).argmin()} moves no output; leave it out")
        load = vector(0.0 if load is None else load, "load", m)
        drifts = (balance(plant, point, {name: shares[name]})[0][:n] for name in plant.parameters)
        strain = sum((np.abs(by_velocity @ drift) for drift in drifts), np.zeros(size))
        sizes = response @ np.abs(load) + strain
        sizes[held] = np.maximum(sizes[held], np.abs(wanted - plant.sensor.exact(plant.start)[held]))
        with np.errstate(divide="ignore", invalid="ignore"):
            control = np.nanmax(
                np.where(response > 0.3 * response.max(1, keepdims=True), sizes[:, None] / response, 0), 0
            )
        span = np.ptp(plant.control_bounds, axis=0)
        share = (control / span).max() or 0.2
        plain = np.where(np.isfinite(span), share * span, (sizes.max() or 1) / response.max(0))
        control = np.minimum(np.where(control > 0, control, plain), span)
        sizes = np.maximum(sizes, (response * control).max(1))
        units = np.append(np.abs(np.linalg.pinv(sensing)) @ sizes + 1e-3 * sizes.max(), control)
        rows = slopes[:n] * units
        resting = units[:, None] * null_space(rows / (np.abs(rows).max(1, keepdims=True) + 1e-300), 1e-10)
        sizes = np.where(sizes > 0, sizes, 1.0)
        where = tuple(held.tolist()), wanted, point[:n], point[n:]
        return Duty(*where, sensing, response, relative, resting, load, shares, strain, sizes, control)

    def shift(self, change: np.ndarray) -> np.ndarray:
        """The move of the state and the control, to first order, that moves the set point most nearly by `change`."""
        held = list(self.outputs)
        sizes, reach = self.measurement_size[held], self.sensing[held] @ self.resting[: len(self.state)]
        return self.resting @ np.linalg.lstsq(reach / sizes[:, None], change / sizes, rcond=1e-9)[0]


def balance(plant: DelaySystem, point: np.ndarray, off: Mapping[str, float] | None = None) -> list[np.ndarray]:
    """The velocity and the measurements at a constant state and control, and their slopes by both.

    Some parameters may be `off` by a share.
    """
    field = plant.field.scaled({name: np.array(1.0 + (off or {}).get(name, 0)) for name in plant.parameters})
    with jax.enable_x64():
        found = Compiled((field, plant.sensor)).call(_balance, point, states=plant.states, delays=len(plant.delays))
    return list(map(np.asarray, found))


def _balance(parts: tuple[Field, Sensor], point: Array, states: int, delays: int) -> tuple[Array, Array]:
    def both(point: Array) -> Array:
        x = point[:states]
        return jnp.append(parts[0](0.0, x, jnp.tile(x, (delays, 1)), point[states:]), parts[1](x))

    return both(point), jnp.nan_to_num(jax.jacfwd(both)(point), posinf=0, neginf=0)


def _at_rest(plant: DelaySystem, point: np.ndarray, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The state and the control near `point` that hold the outputs as `wanted`, within the bounds."""
    from scipy.optimize import least_squares  # It is slow to import, and most plants never need it.

    n, (values, slopes) = plant.states, balance(plant, point)
    aim, free = np.append(np.zeros(n), wanted), np.outer([-np.inf, np.inf], np.ones(len(point)))
    units = np.linalg.norm(slopes[rows], axis=1) + np.abs(values[rows] - aim) * ~slopes[rows].any(1) + 1e-300

    def gaps(point: np.ndarray) -> np.ndarray:
        return (balance(plant, point)[0][rows] - aim) / units

    def slope(point: np.ndarray) -> np.ndarray:
        return balance(plant, point)[1][rows] / units[:, None]

    def solved(point: np.ndarray, bounds: np.ndarray) -> np.ndarray | None:
        tolerance = 1e-7 * np.abs(gaps(point)).max() + 1e-11 * np.abs(point).max()
        if np.abs(gaps(point := np.clip(point, *bounds))).max() > tolerance:
            stops = {"ftol": 1e-15, "xtol": 1e-15, "gtol": None, "max_nfev": 200}
            point = least_squares(gaps, point, slope, bounds, "dogbox", x_scale="jac", **stops).x
        return point if np.abs(gaps(point)).max() <= tolerance else None

    asked = some([f"{r:g}" for r in wanted])
    if not np.isfinite(values).all() or (loose := solved(point, free)) is None:
        raise ValueError(f"no steady control holds the outputs at the set point {asked}")
    if (found := solved(loose, np.hstack([free[:, :n], plant.control_bounds]))) is None:
        needed = some([f"{u:.4g}" for u in loose[n:]])
        raise ValueError(f"the set point {asked} needs a steady control of {needed}, which is beyond control_bounds")
    return found


def _shares(given: Uncertainty, parameters: Mapping[str, np.ndarray]) -> dict[str, float]:
    named = given if isinstance(given, Mapping) else dict.fromkeys(["gain", "dead_time"], given or 0.0)
    shares = dict.fromkeys(["gain", "dead_time", *parameters], 0.0)
    for name, share in named.items():
        if name not in shares:
            raise ValueError(f"uncertainty names {name!r}, which is not one of {some(list(shares))}")
        shares[name] = real(share, "uncertainty")
        if not 0 <= shares[name] < 1:
            raise ValueError(f"uncertainty must be a share from 0 to below 1, as in 0.2 for 20%, found {share}")
    return shares
