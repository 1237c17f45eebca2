"""A traced function as a straight line of operations on numbers, which any language can spell."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

RESHAPERS = {"broadcast_in_dim", "reshape", "rev", "squeeze", "tile", "transpose"}
MOVERS = RESHAPERS | {"concatenate", "pad", "slice", "split", "stack", "unstack"}
UNCHANGED = {"copy", "optimization_barrier", "stop_gradient"}
NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "max": -math.inf, "min": math.inf}
CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
FOLDS = {f"reduce_{x}": x for x in ("max", "min", "or", "and")} | {"reduce_sum": "add", "reduce_prod": "mul"}


@dataclass(frozen=True, eq=False)
class Term:
    """An operation on terms and constants. Its `kind` is "f", "i" or "b", as NumPy has them.

    A "load" takes the name of an array and a place in it. Anything else is named as its JAX primitive is.
    """

    operation: str
    kind: str
    operands: tuple[Operand, ...]
    number: int


class Stored(NamedTuple):
    """An array in memory from the place `start`, after some `writes` of a term at a place. A ring is never copied."""

    array: str
    start: int
    shape: tuple[int, ...]
    kind: str
    writes: tuple[tuple[Operand, Operand], ...] = ()


Operand = Term | float | str
"""A term, a constant or the name of an array."""

Value = np.ndarray | jax.Array | Stored
"""Of a variable in a jaxpr. An array is of constants, or of terms and constants."""


class Arithmetic:
    """Follows jaxprs. No term is made twice."""

    def __init__(self, tables: list[float]) -> None:
        self._terms: dict[tuple[Operand, ...], Term] = {}
        self._tables = tables

    def term(self, operation: str, kind: str, *operands: Operand) -> Operand:
        first, last = operands[0], operands[-1]
        if operation == "select_n" and (not isinstance(first, Term) or operands[1] == last):
            return last if isinstance(first, Term) else operands[1 + int(first)]
        if operation in ("add", "sub", "mul", "eq") and not (isinstance(first, Term) or isinstance(last, Term)):
            return getattr(operator, operation)(first, last)
        if operation == "mul" and 0 in operands:
            return 0.0 if kind == "f" else 0
        if last == NEUTRAL.get(operation):
            return first
        if first == NEUTRAL.get(operation) and operation not in ("sub", "div"):
            return last
        return self._terms.setdefault((operation, kind, *operands), Term(operation, kind, operands, len(self._terms)))

    def each(self, operation: str, kind: str, *arrays: Value | Operand) -> np.ndarray:
        function = np.frompyfunc(functools.partial(self.term, operation, kind), len(arrays), 1)
        return np.asarray(function(*map(self.entries, arrays)), object)

    def entries(self, value: Value | Operand) -> np.ndarray:
        if isinstance(value, Stored):
            return self._read(value, np.arange(math.prod(value.shape)).reshape(value.shape))
        return np.asarray(value).astype(object)

    def _read(self, stored: Stored, places: np.ndarray) -> np.ndarray:
        found = self.each("load", "f", stored.array, self.each("add", "i", places, stored.start))
        found = found if stored.kind == "f" else self.each(f"to_{stored.kind}", stored.kind, found)
        width = math.prod(stored.shape[1:])
        columns = np.vectorize(_remainder, [float])(places, width)
        for place, value in stored.writes:
            here = np.where(np.abs(columns - _remainder(place, width)) > 0, False, self.each("eq", "b", places, place))
            found = self.each("select_n", stored.kind, here, found, value)
        return found

    def follow(self, jaxpr: Jaxpr, given: Sequence[Value]) -> list[Value]:
        """`given` are the constants and then the arguments."""
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def values(atoms: Sequence[Var | Literal]) -> list[Value]:
            return [np.asarray(x.val, _type(x).dtype) if isinstance(x, Literal) else known[x] for x in atoms]

        for equation in jaxpr.eqns:
            known |= zip(equation.outvars, self._apply(equation, values(equation.invars)), strict=True)
        return values(jaxpr.outvars)

    def _apply(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, settings, result = equation.primitive.name, equation.params, _type(equation.outvars[0])
        if name in UNCHANGED:
            return inputs
        if name in CALLS:
            inner = settings.get("jaxpr") or settings["call_jaxpr"]
            return self.follow(inner.jaxpr, [*inner.consts, *inputs])
        if not any(map(_varies, inputs)):
            typed = zip(inputs, map(_type, equation.invars), strict=True)
            return _bound(equation, [x if isinstance(x, jax.Array) else np.asarray(x, aval.dtype) for x, aval in typed])
        kind = kind_of(result.dtype)
        if name == "cond":
            ways = [self.follow(way.jaxpr, [*way.consts, *inputs[1:]]) for way in settings["branches"]]
            kinds = [kind_of(_type(atom).dtype) for atom in equation.outvars]
            return [self.each("select_n", kind, inputs[0], *x) for kind, *x in zip(kinds, *ways, strict=True)]
        if name in ("dynamic_slice", "gather"):
            return [self._gathered(equation, inputs[0], list(map(self.entries, inputs[1:])), kind)]
        if name == "dynamic_update_slice":
            return [self._updated(inputs[0], self.entries(inputs[1]), inputs[2:], kind)]
        arrays = list(map(self.entries, inputs))
        if name in MOVERS:  # the primitive itself says where each entry goes
            pool, ends = np.concatenate([x.ravel() for x in arrays]), np.cumsum([x.size for x in arrays])
            places = [np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(arrays, ends, strict=True)]
            return [np.asarray(pool[np.asarray(moved)], object) for moved in _bound(equation, places)]
        if name == "dot_general":
            (summed, other), (batch, others) = settings["dimension_numbers"]
            left, right = _grouped(arrays[0], batch, summed), _grouped(arrays[1], others, other)
            products = self.each("mul", kind, left[:, :, None], right[:, None])
            return [self._folded("add", kind, products).reshape(result.shape)]
        if name in FOLDS:
            return [self._folded(FOLDS[name], kind, _grouped(arrays[0], (), settings["axes"])).reshape(result.shape)]
        if name == "convert_element_type":
            same = kind == kind_of(_type(equation.invars[0]).dtype)
            return inputs if same else [self.each(f"to_{kind}", kind, *arrays)]
        if name in ("integer_pow", "square") and settings.get("y", 2) > 0:
            return [self._folded("mul", kind, np.stack(arrays * settings.get("y", 2), -1))]
        if any(jaxprs_in_params(settings)) or np.broadcast(*arrays).shape != result.shape or name.startswith("cum"):
            raise ValueError(f"this controller cannot be exported, since it uses {name}")
        return [self.each(name, kind, *arrays)]

    def _folded(self, operation: str, kind: str, array: np.ndarray) -> np.ndarray:
        columns = [array[..., i] for i in range(array.shape[-1])]
        return functools.reduce(functools.partial(self.each, operation, kind), columns)

    def _gathered(self, equation: JaxprEqn, source: Value, indices: list[np.ndarray], kind: str) -> np.ndarray:
        """Each entry's place is affine in the indices, which are in range, so the primitive is asked for the slopes."""
        numbered = np.arange(math.prod(source.shape)).reshape(source.shape)
        fixed = [np.where(np.vectorize(_varies, [bool])(x), 0, x).astype(np.int32) for x in indices]
        places = base = np.asarray(_bound(equation, [numbered, *fixed])[0])
        for index, probe in zip(indices, fixed, strict=True):
            for place in (place for place in np.ndindex(index.shape) if _varies(index[place])):
                probe[place] = 1
                stride, probe[place] = np.asarray(_bound(equation, [numbered, *fixed])[0]) - base, 0
                places = self.each("add", "i", self.each("mul", "i", index[place], stride), places)
        if isinstance(source, Stored):
            return self._read(source, places)
        if not _varies(places):
            return np.asarray(self.entries(source).ravel()[np.asarray(places, int)], object)
        if _varies(source):
            return self._read(Stored("table", 0, source.shape, kind, tuple(enumerate(np.ravel(source)))), places)
        self._tables += np.ravel(source).astype(float).tolist()
        return self._read(Stored("table", len(self._tables) - source.size, source.shape, kind), places)

    def _updated(self, target: Value, block: np.ndarray, corner: list[Value], kind: str) -> Value:
        numbered, offset = np.arange(math.prod(target.shape)).reshape(target.shape), np.array(0)
        for axis, index in enumerate(corner):
            offset = self.each("add", "i", offset, self.each("mul", "i", index, math.prod(target.shape[axis + 1 :])))
        places = self.each("add", "i", offset, numbered[tuple(map(slice, block.shape))])
        writes = tuple(zip(places.ravel(), block.ravel(), strict=True))
        if isinstance(target, Stored):
            return target._replace(writes=target.writes + writes)
        for place, value in writes:
            here = self.each("eq", "b", numbered, place) if _varies(place) else numbered == place
            target = self.each("select_n", kind, here, target, value)
        return target


def kind_of(dtype: np.dtype) -> str:
    return "f" if jnp.issubdtype(dtype, jnp.floating) else "b" if dtype == np.bool else "i"


def _type(atom: Var | Literal) -> ShapedArray:
    return cast(ShapedArray, atom.aval)


def _varies(value: Value | Operand) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(isinstance(entry, Term) for entry in value.flat)
    return isinstance(value, Term | Stored)


def _remainder(place: Operand, width: int) -> float:
    """Of a place in a ring, which gives its column; or NaN if that is not known."""
    if not isinstance(place, Term):
        return float(place) % width
    if place.operation == "add":
        return sum(_remainder(operand, width) for operand in place.operands) % width
    return 0 if place.operation == "mul" and place.operands[1] == width else math.nan


def _bound(equation: JaxprEqn, inputs: Sequence[Value]) -> list[Value]:
    found = equation.primitive.bind(*inputs, **equation.params)
    return list(found) if equation.primitive.multiple_results else [found]


def _grouped(array: np.ndarray, first: Sequence[int], last: Sequence[int]) -> np.ndarray:
    """With three axes: these `first`, all the others, and these `last`."""
    groups = first, [axis for axis in range(array.ndim) if axis not in (*first, *last)], last
    moved = array.transpose([axis for group in groups for axis in group])
    return moved.reshape([math.prod(array.shape[axis] for axis in group) for group in groups])
