"""Time, for a plant that depends on it: where its right-hand side jumps, and how to stay on one side of that.

No sampling can find a pulse that is short enough. But a pulse is written with comparisons, remainders or
differences such as t − 2, and each of those changes once, for good, or passes through an extreme. So the function's
own intermediate values are watched, and the times at which any of them changes are found by bisection.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, Literal, Var

from optics.interpreter.program import Compiled
from optics.wires import keyless
from optics.xla.indexing import read
from systems.delay.field import Field

MOST_CHANGES = 2**20
"""Of the watched values, over the horizon."""

MOST_BREAKS = 256
"""In one step."""

SINGLE_STEPS = 2**14
"""Over more steps than this, single precision cannot tell the time to a thousandth of a step."""

BATCH = 2048

_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
_NO_SLOPE = {"pure_callback", "custom_vjp_call"}
_STEPPED = {"floor", "ceil", "round", "sign"}


class Clock(eqx.Module):
    """The breaks in a right-hand side, apart from those between two steps.

    Attributes:
        steps, shares: each break in order, as its step and how far through that it lies.
        crowd: the most breaks in one step.
        exact_dt: dt in double precision, if the time must be.
        sharp: whether two breaks are too close for single precision even so.
    """

    steps: np.ndarray
    shares: np.ndarray
    crowd: int = eqx.field(static=True)
    exact_dt: float | None = eqx.field(static=True)
    sharp: bool = eqx.field(static=True)

    @staticmethod
    def of(field: Field, samples: np.ndarray, controls: np.ndarray, dt: float, steps: int) -> Clock:
        """The field is tried at each of `samples`, which has x and then the past, with the control beside it."""
        with jax.enable_x64():
            compiled = Compiled(field)

            def at(times: np.ndarray, part: int) -> np.ndarray:
                batches = np.resize(times, (-(-len(times) // BATCH), BATCH))
                found = [compiled.call(_watch, x, samples, controls)[part] for x in batches]
                return np.concatenate(found)[: len(times)]

            for part in 0, 1:  # without the signs, if they change too often
                if (changes := _changes(partial(at, part=part), dt, steps)) is not None:
                    break
            else:
                raise ValueError(f"the plant switches with t more than {MOST_CHANGES:,} times; use a shorter horizon")
            breaks = changes[_abrupt(partial(at, part=2), changes, dt)] / dt if len(changes) else changes
        breaks = breaks[np.abs(breaks - breaks.round()) > _blur(breaks)]
        breaks = breaks[np.diff(breaks, prepend=-1) > _blur(breaks)]
        crowd = int(np.unique(np.floor(breaks), return_counts=True)[1].max(initial=0))
        if crowd > MOST_BREAKS:
            raise ValueError(f"the plant switches with t {crowd:,} times within one dt; use a smaller dt")
        gaps = np.minimum(np.diff(breaks, prepend=-1), np.abs(breaks - breaks.round()))
        double = steps > SINGLE_STEPS or (gaps < 1e-5 * breaks).any()
        sharp = bool((np.diff(breaks) < 5e-6).any())
        breaks = np.append(breaks, np.full(crowd + 1, np.iinfo(np.int32).max))
        return Clock(breaks.astype(np.int32), breaks % 1, crowd, dt if double else None, sharp)

    def breaks(self, step: Array) -> Array:
        """The shares of this step at which it breaks, filled up with ones."""
        first, last = jnp.int32(0), len(self.steps) - self.crowd - 1
        for bit in reversed(range(last.bit_length())):
            further = jnp.minimum(first + (1 << bit), last)
            first = jnp.where(read(self.steps, further - 1) < step, further, first)
        steps, shares = (jax.lax.dynamic_slice_in_dim(x, first, self.crowd) for x in (self.steps, self.shares))
        return jnp.where(steps == step, shares, 1)

    def tell(self, velocity: Callable[[Array], Array], dt: float, step: Array, shares: Array) -> Array:
        """`velocity` at the first share of the step, but by more than rounding between the other two."""
        if self.sharp and shares.dtype == jnp.float32:
            raise ValueError("the plant has a pulse too short for single precision; widen it, or use jax.enable_x64()")
        with jax.enable_x64(self.exact_dt is not None or jax.config.read("jax_enable_x64")):
            whole, (share, begin, end) = step.astype(float), shares.astype(float)
            blur = 8 * jnp.finfo(whole.dtype).eps * (whole + 1) + 2 * jnp.finfo(shares.dtype).eps
            blur = jnp.minimum(blur, (end - begin) / 2)
            return velocity((whole + jnp.clip(share, begin + blur, end - blur)) * (self.exact_dt or dt))


def _blur(steps: np.ndarray) -> np.ndarray:
    """What rounding may do to a time, in steps."""
    return 4 * np.finfo(float).eps * (steps + 1)


def _changes(mark: Callable[[np.ndarray], np.ndarray], dt: float, steps: int) -> np.ndarray | None:
    """The times between steps at which the mark changes, unless they are too many."""
    edges = np.unique(np.linspace(0, steps, min(steps, MOST_CHANGES) + 1).round())
    times = np.stack([edges[:-1] + _blur(edges[:-1]), edges[1:] - _blur(edges[1:])]) * dt
    marks, found = mark(times.ravel()).reshape(2, -1), np.zeros(0)
    while True:
        changing, narrow = marks[0] != marks[1], times[1] - times[0] < _blur(times[1] / dt) * dt / 2
        found = np.append(found, times[1, changing & narrow])
        times, marks = times[:, changing & ~narrow], marks[:, changing & ~narrow]
        if len(found) + times.shape[1] > MOST_CHANGES:
            return None
        if not times.size:
            return np.sort(found)
        middle = times.mean(0)
        times, marks = (np.hstack([[x[0], half], [half, x[1]]]) for x, half in ((times, middle), (marks, mark(middle))))


def _abrupt(velocities: Callable[[np.ndarray], np.ndarray], times: np.ndarray, dt: float) -> np.ndarray:
    """Whether the velocity jumps at each time, or has a peak there that is narrower than a step."""
    before, after, *around = (
        velocities(times + dt * offset) for offset in (-_blur(times / dt), _blur(times / dt), -0.25, 0.25, -1, 1)
    )
    near, far = (np.abs(left + right - 2 * after) for left, right in (around[:2], around[2:]))
    rounding = 1e-9 * np.abs([before, after, *around]).max(0)
    moves = np.abs(around[1] - after) + np.abs(before - around[0])
    peaks = np.where(near > far / 2 + rounding, near, 0).max(1)
    # A few cuts at the highest peaks in a step are enough for the estimate of the error to notice the rest.
    order = np.lexsort((-peaks, steps := np.floor(times / dt)))
    ranks = np.argsort(order) - np.searchsorted(steps, steps)
    return (np.abs(after - before) > 1e-3 * moves + rounding).any(1) | (peaks > 0) & (ranks < 3)


def _watch(field: Field, times: Array, samples: Array, controls: Array) -> tuple[Array, Array, Array]:
    """At each time: a mark of the discrete values and of the signs, one of the first alone, and the velocities."""
    traced = jax.make_jaxpr(lambda *given: field(*given))(times[0], samples[0, 0], samples[0, 1:], controls[0])

    def values(time: Array) -> tuple[list[Array], list[Array]]:
        seen = {id(time): (time, False)}
        _interpret(traced.jaxpr, [*traced.consts, time, None, None, None], seen)
        return [x for x, stepped in seen.values() if not stepped], [x for x, stepped in seen.values() if stepped]

    def mark(arrays: list[Array], seed: int) -> Array:
        flat = jnp.nan_to_num(jnp.concatenate([jnp.zeros(1), *(keyless(x).real.ravel().astype(float) for x in arrays)]))
        weights = np.random.default_rng(seed).integers(2**62, size=len(flat))
        return (flat.astype(int) * weights).sum()

    def at(time: Array) -> tuple[Array, Array, Array]:
        smooth, slopes, discrete = jax.jvp(values, (time,), (jnp.ones_like(time),), has_aux=True)
        velocities = jax.vmap(lambda x, u: field(time, x[0], x[1:], u))(samples, controls)
        return mark(discrete, 0) + mark([x > 0 for x in smooth + slopes], 1), mark(discrete, 0), velocities.ravel()

    return jax.vmap(at)(times)


def _interpret(jaxpr: Jaxpr, given: Sequence[Array | None], seen: dict[int, tuple[Array, bool]]) -> list[Array | None]:
    """Evaluate all that needs no unknown input, which is None.

    Whatever follows from a value in `seen` joins it there, by its identity, with whether it moves in steps.
    """
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def look(atoms: Sequence[Var | Literal]) -> list[Array | None]:
        return [atom.val if isinstance(atom, Literal) else known.get(atom) for atom in atoms]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, look(equation.invars)
        if name in _CALLS:
            inner = equation.params[_CALLS[name]]
            known |= zip(equation.outvars, _interpret(inner.jaxpr, [*inner.consts, *inputs], seen), strict=True)
        elif all(x is not None for x in inputs):
            variables = list(dict.fromkeys(x for x in equation.invars if isinstance(x, Var)))
            alone = jaxpr.replace(constvars=[], invars=variables, outvars=equation.outvars, eqns=[equation])
            arguments = jax.lax.stop_gradient(look(variables)) if name in _NO_SLOPE else look(variables)
            outputs = jax.core.eval_jaxpr(alone, [], *arguments)
            known |= zip(equation.outvars, outputs, strict=True)
            if any(id(x) in seen for x in inputs):
                seen |= {id(x): (x, name in _STEPPED or not jnp.issubdtype(x.dtype, jnp.floating)) for x in outputs}
                if name == "rem":
                    quotient = jnp.round((inputs[0] - outputs[0]) / inputs[1])
                    seen[id(quotient)] = quotient, True
    return look(jaxpr.outvars)
