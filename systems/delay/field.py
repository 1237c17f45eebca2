"""The right-hand side of a delay equation."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from optics.interpreter.fingerprint import Traced
from optics.interpreter.program import Compiled
from optics.interpreter.settings import standard_promotion
from optics.xla.indexing import total
from systems.arguments import keywords, reals

Numbers = ArrayLike | Sequence["Numbers"]

Function = Callable[..., Numbers]
"""One that a user writes with `jax.numpy`."""


class Linearisation(NamedTuple):
    """ẋ ≈ offset + current · d + Σ delayed[i] · d(t − τᵢ) + gain · u, where d = x − x*.

    `offset` is the drift at the set point, with a row for each time that was tried.
    `fastest` is the largest rate of the undelayed part, and `turns` counts how often the plant's
    change with t turns round over the horizon. It is None if t does not matter.
    """

    offset: np.ndarray
    current: np.ndarray
    delayed: np.ndarray
    gain: np.ndarray
    fastest: float
    turns: int | None


class Bound(eqx.Module):
    """A user's function with the named parameters that it takes."""

    function: Function
    values: dict[str, np.ndarray | Array]

    @staticmethod
    def of(function: Function, parameters: Mapping[str, np.ndarray]) -> Function:
        taken = keywords(function) if parameters else []
        values: dict[str, np.ndarray | Array] = {name: parameters[name] for name in taken if name in parameters}
        return Bound(function, values) if values else function

    def __call__(self, *arguments: ArrayLike) -> Numbers:
        return self.function(*arguments, **self.values)


class Field(eqx.Module):
    """drift(t, x, past) + input_gain(t, x, past) · u, or else dynamics(t, x, past, u).

    For `dynamics`, `free` and `gain` are the affine map that agrees with it along the `chord`: at the control
    of its first row, and with each control in turn moved to the second.
    """

    drift: Function | None
    input_gain: Function | np.ndarray | None
    controls: int = eqx.field(static=True)
    fingerprints: tuple[str, ...] = eqx.field(static=True)
    dynamics: Function | None = None
    chord: np.ndarray | None = None

    @staticmethod
    def affine(drift: Function, input_gain: Function | Numbers, states: int, delays: int) -> Field:
        """The field of a user's functions, with their shapes checked."""
        arguments = 0.0, np.zeros(states), np.zeros((delays, states))
        _check_velocity(drift, "drift", arguments)
        gain = (
            input_gain
            if callable(input_gain)
            else reals(input_gain, "input_gain", f"shaped ({states}, controls)", 0, 1, 2)
        )
        found = gain.shape if isinstance(gain, np.ndarray) else _shape(gain, "input_gain", arguments)
        if len(found) > 2 or (found or (1,))[0] != states or 0 in found:
            raise ValueError(f"input_gain must be shaped ({states}, controls), found {found}")
        fingerprints = traced(drift, *arguments), traced(gain, *arguments)
        return Field(drift, gain, found[1] if len(found) == 2 else 1, fingerprints)

    @staticmethod
    def general(dynamics: Function, chord: np.ndarray, states: int, delays: int) -> Field:
        arguments = 0.0, np.zeros(states), np.zeros((delays, states)), chord[0]
        _check_velocity(dynamics, "dynamics", arguments)
        return Field(None, None, chord.shape[1], (traced(dynamics, *arguments),), dynamics, chord)

    def gain(self, time: ArrayLike, x: Array, past: Array) -> Array:
        if self.chord is not None:
            rest, span = jnp.asarray(self.chord[0]), self.chord[1] - self.chord[0]
            moved = jax.vmap(lambda move: self(time, x, past, rest + move))(jnp.diag(span))
            return (moved - self(time, x, past, rest)).T / span
        gain = self.input_gain(time, x, past) if callable(self.input_gain) else self.input_gain
        return jnp.asarray(gain, x.dtype).reshape(len(x), self.controls)

    def free(self, time: ArrayLike, x: Array, past: Array) -> Array:
        """The drift, as a vector."""
        if self.drift is not None:
            return _velocity(self.drift(time, x, past)).astype(x.dtype).reshape(x.shape)
        rest = jnp.asarray(self.chord)[0]
        return self(time, x, past, rest) - total(self.gain(time, x, past) * rest)

    def __call__(self, time: ArrayLike, x: Array, past: Array, control: Array) -> Array:
        if self.dynamics is not None:
            return _velocity(self.dynamics(time, x, past, control)).astype(x.dtype).reshape(x.shape)
        return self.free(time, x, past) + total(self.gain(time, x, past) * control)

    def scaled(self, factors: Mapping[str, float | np.ndarray | Array]) -> Field:
        """With each named parameter multiplied by its factor."""

        def scale(part: object) -> object:
            if not isinstance(part, Bound):
                return part
            return Bound(part.function, {name: value * factors[name] for name, value in part.values.items()})

        return jax.tree.map(scale, self, is_leaf=lambda part: isinstance(part, Bound))

    def reads_time(self, states: int, delays: int) -> bool:
        arguments = 0.0, np.zeros(states), np.zeros((delays, states)), np.zeros(self.controls)
        with jax.enable_x64():
            jaxpr = jax.make_jaxpr(lambda *given: self(*given))(*arguments).jaxpr
        return any(atom is jaxpr.invars[0] for equation in jaxpr.eqns for atom in equation.invars)

    def linearise(self, start: np.ndarray, set_point: np.ndarray, delays: int, times: np.ndarray) -> Linearisation:
        """Slopes averaged over time, halfway to the set point, where they stand for the whole way."""
        points = np.stack([set_point, (start + set_point) / 2, start])
        with jax.enable_x64():
            slopes = jax.device_get(Compiled(self).call(_slopes, points, times, delays=delays))
        offset, current, delayed, gain = (np.nan_to_num(x, posinf=0, neginf=0) for x in slopes)
        return Linearisation(
            offset[:, 0],
            current[:, 1].mean(0),
            delayed[:, 1].mean(0).transpose(1, 0, 2),
            gain[np.abs(gain[:, 1]).sum((1, 2)).argsort()[len(gain) // 2], 1],
            float(np.abs(np.linalg.eigvals(current[::16])).max()),
            _turns(np.hstack([x.reshape(len(x), -1) for x in (offset, current, delayed, gain)])),
        )


def _velocity(given: Numbers) -> Array:
    """A list may mix numbers with arrays of one number, as `[x[1], u]` does."""
    return jnp.asarray([jnp.squeeze(jnp.asarray(x)) for x in given] if isinstance(given, list | tuple) else given)


def traced(function: object, *arguments: ArrayLike) -> Traced:
    """In double precision, in which a plant is also simulated."""
    with jax.enable_x64():
        return Traced.of(function, *arguments)


def _turns(series: np.ndarray) -> int | None:
    changes = np.diff(series, axis=0) * (np.abs(np.diff(series, axis=0)) > 1e-9 * np.abs(series).max(0))
    directions = [np.sign(column[column != 0]) for column in changes.T if column.any()]
    return max((int(np.count_nonzero(np.diff(signs))) for signs in directions), default=None)


def _slopes(field: Field, points: Array, times: Array, delays: int) -> tuple[Array, ...]:
    def at(time: Array, x: Array) -> tuple[Array, ...]:
        def drift(samples: Array) -> tuple[Array, Array]:
            return (field.free(time, samples[0], samples[1:]),) * 2

        samples = jnp.tile(x, (1 + delays, 1))
        slopes, offset = jax.jacfwd(drift, has_aux=True)(samples)
        return offset, slopes[:, 0], slopes[:, 1:], field.gain(time, x, samples[1:])

    return jax.vmap(jax.vmap(at, (None, 0)), (0, None))(times, points)


@standard_promotion()
def _shape(
    function: Function, argument: str, arguments: tuple[ArrayLike, ...], read: Callable[[Numbers], Array] = jnp.asarray
) -> tuple[int, ...]:
    """Of what a user's function returns."""
    takes = f"({', '.join(('t', 'x', 'past', 'u')[: len(arguments)])})"
    if not callable(function):
        raise TypeError(f"{argument} must be a function of {takes}, found {function!r}")
    try:
        # JAX clamps `past[1]` of a single delay in silence, so call the function once on NumPy arrays.
        with np.errstate(all="ignore"), contextlib.suppress(AttributeError, ArithmeticError, TypeError, ValueError):
            jax.eval_shape(lambda: function(*arguments))
        return jax.eval_shape(lambda *given: read(function(*given)), *arguments).shape
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(
            f"{argument} must be written with jax.numpy: jnp.exp for math.exp or np.exp, "
            "jnp.array for np.array, and jnp.where for an `if` on t or x"
        ) from error
    except (TypeError, ValueError, IndexError) as error:
        delays, states = np.shape(arguments[2])
        shapes = f"x of shape ({states},)" + "".join(f", u of shape {np.shape(u)}" for u in arguments[3:])
        raise ValueError(f"{argument}{takes} failed with {shapes} and {delays} delays: {error}") from error


def _check_velocity(function: Function, argument: str, arguments: tuple[ArrayLike, ...]) -> None:
    found, states = _shape(function, argument, arguments, _velocity), np.size(arguments[1])
    if found not in ((states,), (states, 1)) and (states, found) != (1, ()):
        raise ValueError(f"{argument} must return {states} numbers, as history does, found the shape {found}")
