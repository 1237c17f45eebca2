"""A plant from its transfer functions, with a dead time on each."""

import math
from typing import Any

import equinox as eqx
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from optics.xla.indexing import total
from systems.arguments import duration, reals, vector
from systems.delay.duty import Uncertainty
from systems.delay.field import Numbers
from systems.delay.system import Bounds, DelaySystem

Ratio = tuple[np.ndarray, np.ndarray]


class _Linear(eqx.Module):
    flow: np.ndarray
    rest: np.ndarray
    push: np.ndarray

    def __call__(self, t: Array, x: Array, past: Array) -> Array:
        return total(self.flow * (x - self.rest)) - self.push


def from_transfer(
    system: object = None,
    *,
    gains: ArrayLike | None = None,
    lags: ArrayLike | None = None,
    numerators: Numbers | None = None,
    denominators: Numbers | None = None,
    dead_times: ArrayLike = 0.0,
    dt: float,
    horizon: float,
    set_point: ArrayLike | None = None,
    operating_point: tuple[ArrayLike, ArrayLike] = (0.0, 0.0),
    control_bounds: Bounds = (-math.inf, math.inf),
    rate_limits: ArrayLike = math.inf,
    output_cost: ArrayLike = 1.0,
    move_cost: ArrayLike | None = None,
    load: ArrayLike | None = None,
    uncertainty: Uncertainty = 0.0,
    measurement_noise: ArrayLike = 0.0,
) -> DelaySystem:
    """The plant y − y₀ = G(s) exp(−dead_times s) (u − u₀ + load), which starts at rest and shows only y.

    Its cost is ∫ output_cost |y − set_point|² + move_cost |du/dt|². Every matrix is outputs × controls. Any part
    of G that passes a step straight through is given a lag of dt / 10, which has died away by the next sample.

    >>> from_transfer(gains=[[0.9]], lags=[[175]], dead_times=[[40]], dt=5, horizon=2000, set_point=[27])
    DelaySystem(1 state, 1 control, delays [], dead time [40], 400 steps of 5)

    Args:
        system: G as a continuous python-control or SciPy system.
        gains, lags: or G = gains / (lags s + 1).
        numerators, denominators: or G's polynomials, highest power first: one of each, or a matrix of each.
        horizon: long enough to settle twice: after a step of the set point, and after a load. It is rounded up to dt.
        set_point: of the outputs, y₀ by default.
        operating_point: (u₀, y₀).
        move_cost: by default, a move over a quarter of the dead time costs as much as the error that it mends.
        load, uncertainty, control_bounds, rate_limits, measurement_noise: as for `DelaySystem`.
    """
    arguments = dict(locals())
    ratios, dt = _ratios(system, gains, lags, numerators, denominators), duration(dt, "dt")
    count, width = len(ratios), len(ratios[0])
    late = _matrix(dead_times, "dead_times", (count, width))
    if (late < 0).any():
        raise ValueError(f"dead_times must not be negative, found {late.min():g}")
    if not hasattr(operating_point, "__len__") or len(operating_point) != 2:
        raise ValueError(f"operating_point must be the pair (controls, outputs), found {operating_point!r}")
    before, level = (
        vector(x, "operating_point", size) for x, size in zip(operating_point, (width, count), strict=True)
    )
    flows, drives, senses = zip(*(_realised(row, dt, i) for i, row in enumerate(ratios)), strict=True)
    flow, drive, sense = block_diag(*flows), np.vstack(drives), block_diag(*senses)
    waits, rest = np.repeat(late, list(map(len, flows)), 0), np.linalg.pinv(sense) @ level
    soonest = np.where(drive != 0, waits, waits.max()).min(0)
    waits = np.where(drive != 0, waits, soonest)
    plant = DelaySystem(
        drift=_Linear(flow, rest, drive @ before),
        input_gain=drive,
        dead_time=soonest if (waits == soonest).all() else waits,
        history=rest,
        observe=sense,
        dt=dt,
        horizon=dt * math.ceil(duration(horizon, "horizon") / dt - 1e-6),
        output_set_point=level if set_point is None else set_point,
        initial_control=before,
        **{name: arguments[name] for name in _SHARED},
    )
    plant.made_by = from_transfer, arguments
    return plant


_SHARED = "control_bounds", "rate_limits", "output_cost", "move_cost", "load", "uncertainty", "measurement_noise"


def _matrix(value: ArrayLike, argument: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    matrix = reals(value, argument, "a matrix of outputs × controls", 0, 1, 2)
    if shape and matrix.ndim and np.atleast_2d(matrix).shape != shape:
        raise ValueError(f"{argument} must be shaped {shape}, outputs × controls, found {matrix.shape}")
    return np.broadcast_to(matrix, shape) if shape else np.atleast_2d(matrix)


def _ratios(system: Any, gains: Any, lags: Any, numerators: Any, denominators: Any) -> list[list[Ratio]]:
    given = [x is not None for x in (system, gains, lags, numerators, denominators)]
    if given not in ([1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1]):
        raise TypeError("from_transfer takes either gains and lags, or numerators and denominators, or a system")
    if gains is not None:
        gains = _matrix(gains, "gains")
        if ((lags := _matrix(lags, "lags", gains.shape)) < 0).any():
            raise ValueError(f"lags must not be negative, found {lags.min():g}; give an unstable plant as denominators")
        numerators, denominators = gains[..., None], np.stack([lags, np.ones_like(lags)], -1)
    elif system is not None:
        if getattr(system, "dt", None):
            raise ValueError(f"the system must be in continuous time, found one with dt = {system.dt}")
        if hasattr(system, "A"):
            from scipy.signal import ss2tf

            columns = [ss2tf(system.A, system.B, system.C, system.D, j) for j in range(system.B.shape[1])]
            numerators = np.stack([above for above, _ in columns], 1)
            # What rounding leaves of a coefficient that is zero would be a zero near infinity.
            rate = np.abs(np.linalg.eigvals(system.A)).max() or 1
            sizes = np.abs(numerators) / rate ** np.arange(len(system.A) + 1)
            numerators = numerators * (sizes > 1e-12 * sizes.max(2, keepdims=True))
            denominators = np.broadcast_to(columns[0][1], numerators.shape)
        elif hasattr(system, "den"):
            numerators, denominators = system.num, system.den
        else:
            raise TypeError(
                f"system must be a transfer function or a state-space system, found {type(system).__name__}"
            )
    above, below = _polynomials(numerators, "numerators"), _polynomials(denominators, "denominators")
    if len({*map(len, above), *map(len, below)}) > 1 or len(above) != len(below):
        raise ValueError("numerators and denominators must be matrices of one shape, outputs × controls")
    return [list(zip(*rows, strict=True)) for rows in zip(above, below, strict=True)]


def _polynomials(given: Any, argument: str) -> list[list[np.ndarray]]:
    rows = [[given]] if np.isscalar(given) or all(map(np.isscalar, given)) else given
    rows = [[row] if np.isscalar(row) or all(map(np.isscalar, row)) else row for row in rows]
    return [[np.trim_zeros(vector(entry, argument), "f") for entry in row] for row in rows]


def _realised(row: list[Ratio], dt: float, output: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and C of one output. Each path has states of its own, but they share an integrator, which comes last."""
    flows, drives, senses, feeds, direct = [], [], [], [], np.zeros(len(row))
    paths = list(zip(row, np.eye(len(row)), strict=True))
    for (above, below), picked in paths:
        if len(above) > len(below) or not len(below):
            raise ValueError(
                f"the transfer function from control {picked.argmax()} to output {output} is improper: "
                f"its numerator has {len(above)} coefficients and its denominator {len(below)}"
            )
        if len(above) == len(below):
            through = above[0] / below[0]
            paths.append(((np.array([through]), np.array([dt / 10, 1])), picked))
            above = np.trim_zeros((above - through * below)[1:], "f")
        if not len(above):
            continue
        zeros, poles, gain = _reduced(above, below)
        if integrating := 0 in poles:
            poles.remove(0)
        order, rate = len(poles), np.exp(np.mean([np.log(abs(pole)) for pole in poles if pole] or [-np.log(dt)]))
        below, above = (np.atleast_1d(np.poly(np.divide(roots, rate))).real for roots in (poles, zeros))
        above = np.pad(above, (order - len(zeros), 0)) * gain * rate ** (len(zeros) - order)
        first = np.eye(1, order)[0]  # the observer form, in time scaled by the poles
        flows.append(rate * (np.eye(order, k=1) - np.outer(below[1:], first)))
        drives.append(rate * np.outer(above[1:] - above[0] * below[1:], picked))
        senses.append(first * (not integrating))
        feeds.append(first * integrating)
        direct += above[0] * picked
    if not flows:
        raise ValueError(f"no control moves output {output}; leave it out")
    flow, drive, sense, feed = block_diag(*flows), np.vstack(drives), np.hstack(senses), np.hstack(feeds)
    if feed.any() or direct.any():
        return np.pad(np.vstack([flow, feed]), ((0, 0), (0, 1))), np.vstack([drive, direct]), np.append(sense, 1)
    return flow, drive, sense


def _reduced(above: np.ndarray, below: np.ndarray) -> tuple[list[complex], list[complex], float]:
    """The zeros, poles and leading coefficient, without the roots that cancel."""
    floor = 1e-9 * np.abs(np.roots(below)).max(initial=0)
    zeros, poles = ([root if abs(root) > floor else 0 for root in np.roots(x)] for x in (above, below))
    for zero in list(zeros):
        for pole in [pole for pole in poles if abs(pole - zero) <= 1e-7 * abs(pole)][:1]:
            zeros.remove(zero)
            poles.remove(pole)
    return zeros, poles, above[0] / below[0]
