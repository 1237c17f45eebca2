"""A process in service: under other set points, loads, and errors in its model."""

from __future__ import annotations

from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import hadamard

from optics.part import replace
from optics.xla.indexing import total
from systems.delay.actuator import Actuator
from systems.delay.duty import balance
from systems.delay.integrator import Integrator, alterable
from systems.delay.plant import Aids, Plant, PlantState
from systems.delay.system import DelaySystem
from systems.spaces import Continuous, Spaces

GAIN_MARGIN, DEAD_TIME_MARGIN = 1.5, 1.4
"""The factors with which a loop must stay stable."""


class Upset(NamedTuple):
    """One episode's circumstances.

    Attributes:
        gain, dead_time, factors: on each control's move from rest, on every dead time, and on the parameters.
        shift: of the state and the control that hold the set point.
        load, onset: what is added to the controls, from this step on.
        surge: what is added to the set point until then.
        tail: 0 to pay for the whole episode. Otherwise only its second half is paid for, so many times over.
        stir: the size of a load that never rests, from which no fit can hide an unstable mode, as it can from a step.
        later: a further dead time on every control.
    """

    gain: np.ndarray
    dead_time: float
    factors: dict[str, float]
    shift: np.ndarray
    load: np.ndarray
    onset: float
    stir: np.ndarray
    surge: np.ndarray
    tail: float = 0.0
    later: float = 0.0

    def as_arrays(self) -> Upset:
        """With every number an array, so that all upsets share one compilation."""
        return jax.tree.map(lambda x: np.array(x, float), self)


class Upsets:
    """The circumstances that a process is trained and judged in."""

    def __init__(self, plant: DelaySystem) -> None:
        assert plant.duty is not None
        self._plant, self.duty = plant, (duty := plant.duty)
        self.lateness = float(plant.dead_time.max() + plant.delays.max(initial=0))
        still, ones = np.zeros(plant.states + plant.controls), np.ones(plant.controls)
        self.nominal = Upset(
            ones, 1.0, dict.fromkeys(plant.parameters, 1.0), still, 0 * ones, 0, 0 * ones, 0 * duty.set_point
        )
        self.load = duty.load if duty.load.any() else duty.control_size / 4
        self._step = duty.set_point - plant.sensor.exact(plant.start)[list(duty.outputs)]

    def corners(self, onset: int) -> list[Upset]:
        """The model as it is; and off each way in every uncertain number, under loads of either sign.

        The signs are those of a Hadamard matrix, so any two things are off in all four ways.
        """
        m, shares = self._plant.controls, self.duty.uncertainty
        found = [self.nominal._replace(load=self.load, onset=onset)]
        for signs in hadamard(1 << (len(shares) + m).bit_length())[:, 1:]:
            gain, late, *factors = 1 + signs[: len(shares)] * list(shares.values())
            named = dict(zip(self._plant.parameters, factors, strict=True))
            found.append(
                found[0]._replace(gain=np.full(m, gain), dead_time=late, factors=named, load=-signs[-m:] * self.load)
            )
        return found

    def set_points(self) -> list[Upset]:
        """A step up and a step down in each output alone, as far as the bounds and the dynamics let it go."""
        steps = np.diag(self.duty.measurement_size[list(self.duty.outputs)])
        return [self.nominal._replace(shift=self._allowed(step - self._step)) for step in (*1.3 * steps, *-steps / 2)]

    def _allowed(self, change: np.ndarray) -> np.ndarray:
        shift, holding = self.duty.shift(change), self.duty.control
        move = shift[-len(holding) :]
        room = np.where(move > 0, *np.abs(self._plant.control_bounds[::-1] - holding))
        shift *= min(1, np.min(0.9 * room / (np.abs(move) + 1e-12 * self.duty.control_size)))
        # The dynamics may end, as a tank's do where it is empty, so there must be room to overshoot.
        ends = (np.append(self.duty.state, holding) + 1.2 * shift / 2**k for k in range(8))
        return shift / 2 ** next((k for k, x in enumerate(ends) if np.isfinite(balance(self._plant, x)[0]).all()), 8)

    def probe(self, gain: float | np.ndarray = 1.0, dead_time: float = 1.0) -> Upset:
        """A load that stirs the loop, and lets it rest well inside the bounds, where they cannot hide a fault."""
        plant, duty = self._plant, self.duty
        gain, room = gain * self.nominal.gain, duty.control_size / 3
        needed = plant.rest + (duty.control - plant.rest) / gain
        inside = np.clip(needed - self.load / 2, *plant.control_bounds + np.outer([1, -1], room))
        return self.nominal._replace(gain=gain, dead_time=dead_time, load=needed - inside)

    def margins(self, beyond: float = 1.0) -> list[Upset]:
        """More gain; more dead time; and with several controls, each one's gain up while the others' are down."""
        m, share = self._plant.controls, self.duty.uncertainty["gain"]
        found = [self.probe(GAIN_MARGIN * beyond), self.probe(dead_time=DEAD_TIME_MARGIN * beyond)]
        return found + [self.probe(1 + share * signs) for signs in 2 * np.eye(m) - 1 if m > 1 and share]

    def surges(self, steps: int) -> list[Upset]:
        """Spells of a set point far out of reach, in every direction, if the plant is bounded and could come back."""
        plant, linear, held = self._plant, self._plant.linearisation, list(self.duty.outputs)
        if (
            np.isinf(plant.control_bounds).any()
            or np.linalg.eigvals(linear.current + linear.delayed.sum(0)).real.max() * plant.horizon > -4
        ):
            return []
        signs = hadamard(1 << (len(held) - 1).bit_length())[:, : len(held)]
        far = 10 * self.duty.response[held] @ np.ptp(plant.control_bounds, axis=0)
        return [self.probe()._replace(surge=far * row, onset=steps) for row in (*signs, *-signs)]

    def service(self, upset: Upset, steps: int | None = None, value: float = 1.0) -> Service:
        """For training, in episodes of so many `steps`. Without them, it is exact, and has room for any margin."""
        plant = self._plant
        integrator = alterable(plant, 2 * plant.dead_time.max() + (0 if steps else plant.horizon))
        if steps:
            integrator = replace(integrator, control_cost=0 * plant.control_cost, blended=True)
        costs = plant.state_cost, plant.control_cost, np.diag(plant.move_cost) / plant.dt**2
        return Service(
            *(integrator, plant.sensor, Aids(), steps),
            upset=upset.as_arrays(),
            set_point=self.duty.set_point,
            holding=self.duty.control,
            roots=tuple(_root(cost * plant.dt / value) for cost in costs),
            pace=1 / (1 + self.lateness / plant.dt / 4),
            outputs=self.duty.outputs,
        )


class Service(Plant):
    """The plant in an `upset`. An observation is the measurements and then the set point.

    Attributes:
        holding: the control that holds the set point, from which R is charged, since an offset is no remedy here.
        roots: square roots of what the states, the controls and the moves cost in one step, in units of `value`.
        pace: how fast the stirring changes, by step.
    """

    upset: Upset = eqx.field(kw_only=True)
    set_point: np.ndarray = eqx.field(kw_only=True)
    holding: np.ndarray = eqx.field(kw_only=True)
    roots: tuple[np.ndarray, ...] = eqx.field(kw_only=True)
    pace: float = eqx.field(kw_only=True)
    outputs: tuple[int, ...] = eqx.field(kw_only=True, static=True)

    @property
    def spaces(self) -> Spaces:
        return Spaces(Continuous(self.sensor.size + len(self.outputs)), Continuous(len(self.holding)))

    @property
    def actuator(self) -> Actuator:
        return cast(Actuator, self.integrator.actuator)

    def _altered(self, step: Array) -> Integrator:
        integrator, upset, actuator = self.integrator, self.upset, self.actuator
        beat = jnp.floor(step * self.pace)
        stirring = upset.stir * (
            2 * jnp.modf(beat * (beat + 7) * np.sqrt(2 + 4 * np.arange(len(upset.stir))) / 8)[0] - 1
        )
        load = (1 - upset.gain) * actuator.rest + upset.gain * (jnp.where(step < upset.onset, 0, upset.load) + stirring)
        actuator = replace(
            actuator, gain=upset.gain, wait=actuator.wait * upset.dead_time + upset.later / integrator.dt, load=load
        )
        field, aim = integrator.field.scaled(upset.factors), integrator.set_point + self._shift
        return replace(integrator, actuator=actuator, field=field, set_point=aim)

    @property
    def _shift(self) -> Array:
        return jnp.asarray(self.upset.shift)[: len(self.integrator.start)]

    def reset(self, state: PlantState, noise: tuple[Array, Array | None]) -> PlantState:
        return PlantState(self.integrator.restart(state.motion, -self._shift), self._error(noise[1]), jnp.bool(False))

    def step(self, state: PlantState, action: Array, noise: Array | None) -> tuple[PlantState, Array, Array]:
        plant = Plant(self._altered(state.motion.step), self.sensor, self.aids)
        return plant.step(state, action, noise)

    def true_state(self, state: PlantState) -> Array:
        return self.integrator.set_point + self._shift + state.motion.position

    def observe(self, state: PlantState) -> Array:
        moved = self.sensor(self.integrator.set_point + self._shift) - self.sensor(self.integrator.set_point)
        aim = self.set_point + jnp.stack([moved[i] for i in self.outputs])
        aim += jnp.where(state.motion.step < self.upset.onset, self.upset.surge, 0)
        return jnp.append(self.sensor(self.true_state(state)) + state.error, aim)

    def residuals(self, before: PlantState, control: Array, after: PlantState, cost: Array) -> Array:
        """Terms whose squares add up to about a step's cost."""
        upset, actuator, step = self.upset, self.actuator, before.motion.step
        needed = actuator.rest + (self.holding + upset.shift[-len(control) :] - actuator.rest) / upset.gain
        needed -= jnp.where(step < upset.onset, 0, upset.load)
        move = control - actuator.given(jnp.asarray(after.motion.controls), step - 1)
        sizes = (before.motion.position + after.motion.position) / 2, control - needed, move
        terms = jnp.concatenate([total(root * x) for root, x in zip(self.roots, sizes, strict=True) if len(root)])
        return terms * jnp.where(upset.tail > 0, jnp.sqrt(upset.tail) * (2 * step >= (self.time_limit or 0)), 1)

    def nominal(self) -> Plant:
        return self


def _root(cost: np.ndarray) -> np.ndarray:
    """A matrix whose square is this one, without the rows that are zero."""
    unit = np.sqrt(np.where(np.diag(cost) > 0, np.diag(cost), 1))
    values, vectors = np.linalg.eigh(cost / np.outer(unit, unit))
    return (np.sqrt(np.abs(values)) * vectors).T[values > 1e-10] * unit
