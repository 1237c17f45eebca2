"""Policy search for a process: the same diagram, with the parts that leave no offset."""

import math

import numpy as np
from numpy.typing import ArrayLike

from optics import Diagram
from optics.numbers import non_negative, positive
from rl.agents import Agent
from rl.features.increments import Increments
from rl.heads.closed_loop import Allowance, Pathwise
from rl.heads.gains import Gains, Rehearsal
from rl.policies.feedback import ControlLaw
from rl.updates.levenberg_marquardt import SumOfSquares
from rl.updates.newton import Newton
from systems.delay.system import DelaySystem
from systems.delay.upsets import Upsets

KNOTS = 7


def bold_gains(plant: DelaySystem) -> np.ndarray:
    """A PI controller that answers at the pace of the dead time: a start for a plant that will not wait."""
    upsets, linear = Upsets(plant), plant.linearisation
    duty, held, time = upsets.duty, list(upsets.duty.outputs), upsets.lateness + 2 * plant.dt
    flow = linear.current + linear.delayed.sum(0)
    quick = duty.sensing @ np.linalg.pinv(np.eye(plant.states) / time - flow) @ linear.gain
    proportional = 0.6 * np.linalg.pinv((quick * duty.control_size / duty.measurement_size[:, None])[held])
    return np.hstack([proportional * plant.dt / (20 * time), proportional])


def regulation(
    system: DelaySystem,
    window: float | None = None,
    caution: float = 1.0,
    foresight: float = 1.0,
    first: ArrayLike | None = None,
) -> Diagram:
    """`policy_search` for a plant with outputs to hold, loads or uncertainty: a linear law for the control's moves.

    It is fitted to the mean cost at the corners of the uncertainty, with a load from halfway on, and at other set
    points. Beside those, it pays for what a restless load does to the loop at the margins that it must keep.

    >>> import systems
    >>> regulation(systems.from_transfer(gains=2, lags=4, dead_times=3, dt=0.5, horizon=80, set_point=1))
    update >> model(environment(features(agent)))

    Args:
        window: how far back in time the features look. With 0, the law is a PI controller on each paired output.
        caution: a factor on what is paid at the margins.
        foresight: a factor on the length of an episode.
        first: the gains to start from, on the first so many features.
    """
    from scipy.optimize import linear_sum_assignment  # It is slow to import, and `design` loads this for any plant.

    if not isinstance(system, DelaySystem) or system.duty is None:
        raise TypeError("regulation needs a delay system with outputs, a load or uncertainty; use policy_search")
    plant, duty, upsets = system, system.duty, Upsets(system)
    held, error, late = list(duty.outputs), plant.start - plant.set_point, upsets.lateness
    length = positive("foresight")(foresight) * max(plant.horizon, 16 * late, 64 * plant.dt)
    steps, back = math.ceil(length / plant.dt - 1e-6), np.linalg.pinv(duty.sensing[held])
    by_output = np.diag(back.T @ plant.state_cost @ back)
    worth = by_output @ duty.response[held] ** 2 + 1e-300
    rate = max(
        error @ plant.state_cost @ error,
        (np.sqrt(worth) @ np.abs(upsets.load)) ** 2,
        by_output @ duty.strain[held] ** 2,
    )

    stir = np.minimum(duty.control_size, np.sqrt(rate / worth)) / 10
    tail = 12 * non_negative("caution")(caution) * (late / length + 0.02) + 1e-12
    # Several controls can hold each other on their bounds. A search that starts clear of that is kept clear.
    examples = Rehearsal.of(plant, steps, tail, stir, surging=plant.controls > 1 and first is not None)

    usual = max(1.5 * late, plant.horizon / 50, (plant.states // plant.controls + 1) * plant.dt)
    reach = math.ceil(non_negative("window")(usual if window is None else window) / plant.dt)
    lags = tuple(sorted({min(1, reach), *(np.linspace(0, 1, KNOTS) ** 1.5 * reach).round().astype(int).tolist()}))
    limits = plant.control_bounds, plant.rate_limits * plant.dt, plant.rest
    features = Increments(duty.outputs, lags, duty.measurement_size, duty.control_size, *limits)
    gains, free = np.zeros((plant.controls, features.size)), np.full((plant.controls, features.size), float(reach > 0))
    outputs, controls = linear_sum_assignment(np.abs(duty.relative_gains - 1))
    free[controls, outputs] = free[controls, outputs + len(held)] = 1
    if first is not None:
        gains[:, : np.shape(first)[1]] = first

    actor, law = Gains(gains * free, free).named("actor"), ControlLaw(0 * plant.rest, duty.control_size)
    allowance = Allowance(rate * length, rate * plant.dt, 2.0)
    model = Pathwise(actor, law, SumOfSquares(), examples, steps, 40 * steps, allowance)
    service = upsets.service(upsets.corners(steps // 2)[0], steps, rate * length)
    return Newton() >> model(service.environment()(features(Agent())))
