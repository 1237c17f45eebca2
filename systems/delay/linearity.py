"""What trying a plant's dynamics at a few points shows of their shape."""

import jax
import numpy as np

from optics.interpreter.program import Compiled
from systems.delay.field import Field
from systems.delay.scales import scales
from systems.delay.system import DelaySystem


def _each(field: Field, *rows: jax.Array) -> jax.Array:
    return jax.vmap(lambda *given: field(*given))(*rows)


def _velocities(plant: DelaySystem, times: np.ndarray, samples: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """In natural units, for rows of the present and the delayed states, measured from the set point."""
    x, natural = plant.set_point + samples, scales(plant)
    with jax.enable_x64():
        found = Compiled(plant.field).call(_each, times, x[:, 0], x[:, 1:], controls)
    return np.asarray(found) * natural.time / natural.state


def at_equilibrium(plant: DelaySystem) -> bool:
    """Whether the plant stays at its set point without any control."""
    natural, linear = scales(plant), plant.linearisation
    drift = np.abs(linear.offset * natural.time / natural.state).max()
    return bool(linear.turns is None and drift < 1e-3 and not plant.rest.any())


def is_linear(plant: DelaySystem) -> bool:
    """Whether the velocity midway between two states and controls is the mean of theirs, wherever it is tried."""
    natural, random, pairs = scales(plant), np.random.default_rng(0), 32
    ends = random.normal(size=(2, pairs, 1 + len(plant.delays), plant.states)) * natural.state
    controls = random.normal(size=(2, pairs, plant.controls)) * natural.noise
    rows = (np.concatenate([*x, x.mean(0)]) for x in (ends, controls))
    one, other, middle = np.split(_velocities(plant, np.tile(random.uniform(0, plant.horizon, pairs), 3), *rows), 3)
    with np.errstate(invalid="ignore"):
        return bool((np.abs(one + other - 2 * middle) < 1e-6).all())


def responds_at_rest(plant: DelaySystem) -> bool:
    """Whether a small control of either sign moves the plant from its set point about as a large one does."""
    steps = np.diag(scales(plant).noise)
    controls = plant.rest + np.vstack([0 * steps, 1e-3 * steps, -1e-3 * steps, steps])
    states = np.zeros((len(controls), 1 + len(plant.delays), plant.states))
    rest, *moved = np.split(
        _velocities(plant, np.zeros(len(controls)), states, np.clip(controls, *plant.control_bounds)), 4
    )
    up, down, far = np.abs(np.array(moved) - rest).max(2)
    return bool((np.minimum(up, down) > 1e-4 * far).all())
