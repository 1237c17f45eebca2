"""The natural units of a plant, from which every default of the signature learners follows.

They are read off a rough sketch: the plant linearised, each delay replaced by a short chain of
lags, under linear-quadratic control. Only magnitudes are kept, so no gain or value of the sketch
reaches a learner. Each magnitude changes with the plant's units as its own quantity does.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from systems.delay.system import DelaySystem

CHAIN = 6
"""The lags that stand for each delay."""

SKETCH_STEPS = 4000
"""The sketch takes longer steps than the plant if it would need more than this."""

STIR = 0.33
"""Exploration moves the most sensitive state by this share of its unit."""


@dataclass(frozen=True)
class Scales:
    """Sizes in the plant's own units.

    Attributes:
        state, observation, control: how far each channel strays under good control.
        noise: the standard deviation of the exploration on each control.
        persistence: how long that noise stays correlated, which is no longer than the fastest loop.
        curvature: what a wrong control costs per unit of time, as a quadratic form.
        rate: the peak cost per unit of time.
        time: how long the plant takes to settle.
    """

    state: np.ndarray
    observation: np.ndarray
    control: np.ndarray
    noise: np.ndarray
    persistence: float
    curvature: np.ndarray
    rate: float
    time: float

    @property
    def value(self) -> float:
        """The size of a cost-to-go."""
        return self.rate * self.time


@functools.lru_cache(maxsize=16)
def scales(plant: DelaySystem) -> Scales:
    if not plant.state_cost.any():
        raise ValueError("state_cost is zero, so the best control is none")
    n, steps = plant.states, min(plant.steps, SKETCH_STEPS)
    dt, control_cost = plant.horizon / steps, plant.control_cost
    flow, gain, start = _sketch(plant, dt)
    cost = np.pad(plant.state_cost, (0, len(flow) - n))
    value = _riccati(flow, gain, cost * dt, control_cost * dt, steps)
    bend = gain.T @ value @ gain
    feedback = np.linalg.solve(control_cost * dt + bend, gain.T @ value @ flow)
    closed = flow - gain @ feedback

    # The deviation of each state that has a unit cost-to-go, or zero if it has none.
    worth = np.diag(value)[:n]
    costly = np.where(worth > 0, 1 / np.sqrt(np.where(worth > 0, worth, 1)), 0)
    if not start @ value @ start > 1e-18:  # it starts at rest, so learn to undo a push of unit cost
        start[:n] += costly
    path = _response(closed, start, steps)
    controls = path @ feedback.T
    rates = ((path @ cost) * path).sum(1) + ((controls @ control_cost) * controls).sum(1)

    seen = np.abs(np.vstack([path[:, :n], start[:-1].reshape(-1, n)])).max(0)
    state = _positive(np.maximum(seen, 0.3 * np.sqrt(rates.sum() * dt) * costly))
    moving = np.abs((path - path[-1])[:, :n] / state).max(1) ** 2
    time = max(dt, moving.sum() * dt / moving.max()) if moving.any() else plant.horizon
    persistence = min(time / 2, dt / max(np.diag(feedback @ gain).max(), 1e-12))
    stirring = [_noise(closed, column, np.exp(-dt / persistence), steps, state) for column in gain.T]
    noise = np.minimum(stirring, np.sqrt(rates.max() / np.diag(control_cost)))

    centre = plant.sensor.exact(plant.set_point)
    moves = [plant.sensor.exact(plant.set_point + move) - centre for move in (*np.diag(state), *np.diag(-state))]
    observation, curvature = _positive(np.abs(moves).max(0)), control_cost + bend * plant.dt / dt**2
    control = np.abs(controls).max(0)
    return Scales(state, observation, control, noise, float(persistence), curvature, float(rates.max()), float(time))


def _positive(sizes: np.ndarray) -> np.ndarray:
    """A channel that never moves and never matters may have any unit."""
    return np.where(sizes > 0, sizes, 1.0)


def _sketch(plant: DelaySystem, dt: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One step's flow and gain, and the start, on (x, the chain for each delay, 1)."""
    n, m, linear = plant.states, plant.controls, plant.linearisation
    delays = [(delay, slope) for delay, slope in zip(plant.delays, linear.delayed, strict=True) if delay > dt / 4]
    size = n * (1 + CHAIN * len(delays)) + 1
    rates, start = np.zeros((size + m, size + m)), [plant.start]
    rates[:n, :n] = linear.current + linear.delayed[plant.delays <= dt / 4].sum(0)
    rates[:n, size - 1] = linear.offset[np.abs(linear.offset).argmax(0), np.arange(n)]
    rates[:n, size:] = linear.gain
    for delay, slope in delays:
        source = slice(0, n)
        for link in range(1, CHAIN + 1):
            here = slice(n * len(start), n * (len(start) + 1))
            rates[here, source], rates[here, here] = np.eye(n) * CHAIN / delay, -np.eye(n) * CHAIN / delay
            start.append(plant.history(-delay * (link - 0.5) / CHAIN))
            source = here
        rates[:n, source] += slope
    step = expm(rates * dt)
    return step[:size, :size], step[:size, size:], np.append(np.array(start) - plant.set_point, 1.0)


def _riccati(flow: np.ndarray, gain: np.ndarray, cost: np.ndarray, control_cost: np.ndarray, steps: int) -> np.ndarray:
    """The cost-to-go over about `steps` steps, by doubling the horizon while it stays representable."""
    reach, value = gain @ np.linalg.solve(control_cost, gain.T), cost
    for _ in range(steps.bit_length()):
        coupled = np.linalg.inv(np.eye(len(flow)) + reach @ value)
        if np.abs(np.linalg.eigvals(flow @ coupled)).max() > 1e6:
            break
        value, reach = value + flow.T @ value @ coupled @ flow, reach + flow @ coupled @ reach @ flow.T
        flow = flow @ coupled @ flow
    return value


def _response(flow: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    """The path from `start`, cut short if a mode that cannot be steered grows a hundredfold."""
    growth = np.log(max(np.abs(np.linalg.eigvals(flow)).max(), 1 + 1e-9))
    steps, path = min(steps, 2 + int(np.log(100) / growth)), start[None]
    while len(path) < steps:
        path, flow = np.vstack([path, path @ flow.T]), flow @ flow
    return path[:steps]


def _noise(closed: np.ndarray, gain: np.ndarray, memory: float, steps: int, state: np.ndarray) -> float:
    """The size of correlated noise on one control that stirs the states as much as `STIR` says."""
    flow = np.block([[closed, gain[:, None]], [np.zeros(len(gain)), memory]])
    impulse = _response(flow, np.append(np.zeros(len(gain)), np.sqrt(1 - memory**2)), steps)
    stir = (np.sqrt((impulse[:, : len(state)] ** 2).sum(0)) / state).max()
    return STIR / stir if stir > 0 else np.inf
