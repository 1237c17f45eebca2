"""The natural units of a plant, from which every default of the signature learners follows.

They are read off a rough sketch: the plant linearised, each delay and dead time replaced by a short
chain of lags, under linear-quadratic control. Only magnitudes are kept, so no gain or value of the sketch
reaches a learner. Each magnitude changes with the plant's units as its own quantity does.
"""

import functools
from collections.abc import Iterator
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
        steadying: a gain on the state that keeps a search for the optimum near its path. It is for no learner.
        window: as `state`, for a stray that lasts through the delays. It is far less for a quick state that acts late.
        unstable: whether the sketch grows without control.
    """

    state: np.ndarray
    observation: np.ndarray
    control: np.ndarray
    noise: np.ndarray
    persistence: float
    curvature: np.ndarray
    rate: float
    time: float
    steadying: np.ndarray
    window: np.ndarray
    unstable: bool

    @property
    def value(self) -> float:
        """The size of a cost-to-go."""
        return self.rate * self.time


@functools.lru_cache(maxsize=16)
def scales(plant: DelaySystem) -> Scales:
    """A plant's natural units, in which the defaults of its learners are given.

    >>> import systems
    >>> scales(systems.make("hutchinson")).state.round(2).tolist()
    [0.5]
    """
    if not plant.state_cost.any():
        raise ValueError("state_cost is zero, so the best control is none")
    n, steps = plant.states, min(plant.steps, SKETCH_STEPS)
    dt, control_cost = plant.horizon / steps, plant.effort
    flow, gain, start, earlier, shifts = _sketch(plant, dt)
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
    # A mode that cannot be steered is followed until it has grown a hundredfold.
    growth = np.log(max(np.abs(np.linalg.eigvals(closed)).max(), 1 + 1e-9))
    steps = min(steps, 2 + int(np.log(100) / growth))
    path = np.concatenate(list(_responses(closed, start[None], steps)))[:, 0]
    controls = path @ feedback.T
    rates = ((path @ cost) * path).sum(1) + ((controls @ control_cost) * controls).sum(1)

    seen = np.abs(np.vstack([path[:, :n], earlier])).max(0)
    state = _positive(np.maximum(seen, 0.3 * np.sqrt(rates.sum() * dt) * costly))
    lasting = np.sqrt(np.maximum(worth, ((shifts @ value) * shifts).sum(1)))
    window = _positive(np.maximum(seen, 0.3 * np.sqrt(rates.sum() * dt) / np.where(lasting > 0, lasting, np.inf)))
    moving = np.abs((path - path[-1])[:, :n] / state).max(1) ** 2
    time = max(dt, moving.sum() * dt / moving.max()) if moving.any() else plant.horizon
    persistence = min(time / 2, dt / max(np.diag(feedback @ gain).max(), 1e-12))
    stirring = _noise(closed, gain, np.exp(-dt / persistence), steps, state)
    noise = np.minimum(stirring, np.sqrt(rates.max() / np.diag(control_cost)))

    centre = plant.sensor.exact(plant.set_point)
    moves = [plant.sensor.exact(plant.set_point + move) - centre for move in (*np.diag(state), *np.diag(-state))]
    return Scales(
        state=state,
        observation=_positive(np.abs(moves).max(0)),
        control=np.abs(controls).max(0),
        noise=noise,
        persistence=float(persistence),
        curvature=control_cost + bend * plant.dt / dt**2,
        rate=float(rates.max()),
        time=float(time),
        steadying=feedback[:, :n] * (np.atleast_2d(plant.dead_time).max(0) == 0)[:, None],
        window=window,
        unstable=bool(np.abs(np.linalg.eigvals(flow)).max() > 1 + 1e-6),
    )


def _positive(sizes: np.ndarray) -> np.ndarray:
    """A channel that never moves and never matters may have any unit."""
    return np.where(sizes > 0, sizes, 1.0)


def _sketch(plant: DelaySystem, dt: float) -> tuple[np.ndarray, ...]:
    """One step's flow and gain, and the start, on (x, the chains, 1); samples of the history; and each state's shift.

    There is a chain for each state that a delay reads, and for each dead time of each control.
    """
    n, m, linear = plant.states, plant.controls, plant.linearisation
    waits = np.broadcast_to(plant.dead_time, (n, m))
    long, late = plant.delays > dt / 4, waits > dt / 4
    ages = (np.arange(CHAIN) + 0.5) / CHAIN
    earlier = np.array([plant.history(-delay * age) - plant.set_point for delay in plant.delays[long] for age in ages])
    earlier = earlier.reshape(-1, CHAIN, n)
    # Each chain has a source, counted from the end if it is a control, a length in time, an effect and a start.
    chains = [
        (i, delay, slope[:, i], samples[:, i])
        for delay, slope, samples in zip(plant.delays[long], linear.delayed[long], earlier, strict=True)
        for i in np.flatnonzero(slope.any(0))
    ] + [
        (i - m, wait, linear.gain[:, i] * (waits[:, i] == wait), np.full(CHAIN, plant.rest[i]))
        for i in range(m)
        for wait in np.unique(waits[late[:, i], i])
    ]
    size = n + CHAIN * len(chains) + 1
    rates = np.zeros((size + m, size + m))
    rates[:n, :n] = linear.current + linear.delayed[~long].sum(0)
    rates[:n, size - 1] = linear.offset[np.abs(linear.offset).argmax(0), np.arange(n)]
    rates[:n, size:] = linear.gain * ~late
    for number, (source, delay, effect, _) in enumerate(chains):
        signal = np.zeros(size + m)
        signal[source] = 1
        for link in range(n + CHAIN * number, n + CHAIN * (number + 1)):
            own = np.eye(1, size + m, link)[0]
            # A control could be forced through mere lags, so its links are Padé's, which cannot be hurried.
            rates[link] = (signal - own) * CHAIN / delay * (2 if source < 0 else 1)
            signal = 2 * own - signal if source < 0 else own
        rates[:n] += np.outer(effect, signal)
    step = expm(rates * dt)
    start = np.concatenate([plant.start - plant.set_point, *(chain[-1] for chain in chains), [1.0]])
    sources = np.concatenate([np.arange(n), np.repeat([chain[0] for chain in chains], CHAIN), [-1]])
    return step[:size, :size], step[:size, size:], start, earlier.reshape(-1, n), 1.0 * (sources == np.c_[:n])


def _riccati(flow: np.ndarray, gain: np.ndarray, cost: np.ndarray, control_cost: np.ndarray, steps: int) -> np.ndarray:
    """The cost-to-go over about `steps` steps, by doubling the horizon while it stays representable."""
    reach, value = gain @ np.linalg.solve(control_cost, gain.T), cost
    for _ in range(steps.bit_length()):
        coupled = np.linalg.inv(np.eye(len(flow)) + reach @ value)
        ahead = flow @ coupled
        if np.abs(ahead).sum(1).max() > 1e6 and np.abs(np.linalg.eigvals(ahead)).max() > 1e6:  # the norm is quicker
            break
        value, reach = value + flow.T @ value @ coupled @ flow, reach + ahead @ reach @ flow.T
        flow = ahead @ flow
    return value


def _responses(flow: np.ndarray, starts: np.ndarray, steps: int) -> Iterator[np.ndarray]:
    """The path from each row of `starts`, in stretches shaped (time, start, state)."""
    rows, count = starts, len(starts)
    while len(rows) < min(steps * count, 256):
        rows, flow = np.vstack([rows, rows @ flow.T]), flow @ flow
    for done in range(0, steps, len(rows) // count):
        rows = rows @ flow.T if done else rows
        yield rows.reshape(-1, *starts.shape)[: steps - done]


def _noise(closed: np.ndarray, gain: np.ndarray, memory: float, steps: int, state: np.ndarray) -> np.ndarray:
    """The size of correlated noise on each control that stirs the states as much as `STIR` says."""
    size, m = gain.shape
    flow = np.block([[closed, gain], [np.zeros((m, size)), memory * np.eye(m)]])
    impulses = _responses(flow, np.sqrt(1 - memory**2) * np.eye(m, size + m, size), steps)
    stir = (np.sqrt(sum((stretch[..., : len(state)] ** 2).sum(0) for stretch in impulses)) / state).max(1)
    return np.divide(STIR, stir, out=np.full(m, np.inf), where=stir > 0)
