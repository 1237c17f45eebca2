"""A traced function as a straight line of operations on numbers, which any language can spell."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

MOVERS = {
    "broadcast_in_dim",
    "concatenate",
    "pad",
    "reshape",
    "rev",
    "slice",
    "split",
    "squeeze",
    "stack",
    "tile",
    "transpose",
    "unstack",
}
UNCHANGED = {"copy", "optimization_barrier", "stop_gradient"}
NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "max": -math.inf, "min": math.inf}
CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
FOLDS = {
    "reduce_sum": "add",
    "reduce_prod": "mul",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_or": "or",
    "reduce_and": "and",
}


@dataclass(frozen=True, eq=False)
class Term:
    """An operation on terms and constants. Its `kind` is "f", "i" or "b", as NumPy has them.

    A "load" takes the name of an array and a place in it. Anything else is named as its JAX primitive is.
    """

    operation: str
    kind: str
    operands: tuple[Any, ...]
    number: int


class Stored(NamedTuple):
    """An array in memory from the place `start`, after some `writes` of a term at a place. A ring is never copied."""

    array: str
    start: int
    shape: tuple[int, ...]
    kind: str
    writes: tuple[tuple[Any, Any], ...] = ()


class Arithmetic:
    """Follows jaxprs, whose values are constants, arrays of terms, or `Stored`. No term is made twice."""

    def __init__(self, tables: list[float]) -> None:
        self._terms: dict[tuple[Any, ...], Term] = {}
        self._tables = tables

    def term(self, operation: str, kind: str, *operands: Any) -> Any:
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

    def each(self, operation: str, kind: str, *arrays: Any) -> np.ndarray:
        function = np.frompyfunc(functools.partial(self.term, operation, kind), len(arrays), 1)
        return np.asarray(function(*map(self.entries, arrays)), object)

    def entries(self, value: Any) -> np.ndarray:
        if isinstance(value, Stored):
            return self._read(value, np.arange(math.prod(value.shape)).reshape(value.shape))
        return np.asarray(value).astype(object)

    def _read(self, stored: Stored, places: np.ndarray) -> np.ndarray:
        found = self.each("load", "f", stored.array, self.each("add", "i", places, stored.start))
        found = found if stored.kind == "f" else self.each(f"to_{stored.kind}", stored.kind, found)
        width = math.prod(stored.shape[1:])
        columns = np.vectorize(_remainder, [float])(places, width)
        for place, value in stored.writes:
            apart = np.abs(columns - _remainder(place, width)) > 0
            found = self.each(
                "select_n", stored.kind, np.where(apart, False, self.each("eq", "b", places, place)), found, value
            )
        return found

    def follow(self, jaxpr: Jaxpr, given: Sequence[Any]) -> list[Any]:
        """`given` are the constants and then the arguments."""
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def values(atoms: Sequence[Any]) -> list[Any]:
            return [np.asarray(x.val, _type(x).dtype) if isinstance(x, Literal) else known[x] for x in atoms]

        for equation in jaxpr.eqns:
            known |= zip(equation.outvars, self._apply(equation, values(equation.invars)), strict=True)
        return values(jaxpr.outvars)

    def _apply(self, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name, settings, result = equation.primitive.name, equation.params, _type(equation.outvars[0])
        if name in UNCHANGED:
            return inputs
        if name in CALLS:
            inner = settings.get("jaxpr") or settings["call_jaxpr"]
            return self.follow(inner.jaxpr, [*inner.consts, *inputs])
        if not any(map(_varies, inputs)):
            return _bound(
                equation,
                [
                    x if isinstance(x, jax.Array) else np.asarray(x, _type(atom).dtype)
                    for x, atom in zip(inputs, equation.invars, strict=True)
                ],
            )
        kind = "f" if jnp.issubdtype(result.dtype, jnp.floating) else "b" if result.dtype == bool else "i"
        if name == "cond":
            ways = [self.follow(way.jaxpr, [*way.consts, *inputs[1:]]) for way in settings["branches"]]
            kinds = [_type(atom).dtype.kind.replace("u", "i") for atom in equation.outvars]
            return [self.each("select_n", kind, inputs[0], *x) for kind, *x in zip(kinds, *ways, strict=True)]
        if name in ("dynamic_slice", "gather"):
            return [self._gathered(equation, inputs[0], inputs[1:], kind)]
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
            return [
                self._folded("add", kind, self.each("mul", kind, left[:, :, None], right[:, None])).reshape(
                    result.shape
                )
            ]
        if name in FOLDS:
            return [self._folded(FOLDS[name], kind, _grouped(arrays[0], (), settings["axes"])).reshape(result.shape)]
        if name == "convert_element_type":
            same = kind == _type(equation.invars[0]).dtype.kind.replace("u", "i")
            return inputs if same else [self.each(f"to_{kind}", kind, *arrays)]
        if name in ("integer_pow", "square") and settings.get("y", 2) > 0:
            return [self._folded("mul", kind, np.stack(arrays * settings.get("y", 2), -1))]
        if any(jaxprs_in_params(settings)) or np.broadcast(*arrays).shape != result.shape or name.startswith("cum"):
            raise ValueError(f"this controller cannot be exported, since it uses {name}")
        return [self.each(name, kind, *arrays)]

    def _folded(self, operation: str, kind: str, array: np.ndarray) -> np.ndarray:
        columns = [array[..., i] for i in range(array.shape[-1])]
        return functools.reduce(functools.partial(self.each, operation, kind), columns)

    def _gathered(self, equation: JaxprEqn, source: Any, indices: list[Any], kind: str) -> np.ndarray:
        """Each entry's place is affine in the indices, which are in range, so the primitive is asked for the slopes."""
        numbered, indices = np.arange(math.prod(source.shape)).reshape(source.shape), list(map(self.entries, indices))
        fixed = [np.where(np.vectorize(_varies, [bool])(x), 0, x).astype(np.int32) for x in indices]
        places = base = np.asarray(_bound(equation, [numbered, *fixed])[0])
        for index, probe in zip(indices, fixed, strict=True):
            for place in (place for place in np.ndindex(index.shape) if _varies(index[place])):
                probe[place] = 1
                stride, probe[place] = np.asarray(_bound(equation, [numbered, *fixed])[0]) - base, 0
                places = self.each("add", "i", self.each("mul", "i", index[place], stride), places)
        if not _varies(places) and not isinstance(source, Stored):
            return np.asarray(self.entries(source).ravel()[np.asarray(places, int)], object)
        if not _varies(source):
            self._tables += np.ravel(source).astype(float).tolist()
            source = Stored("table", len(self._tables) - source.size, source.shape, kind)
        if not isinstance(source, Stored):
            source = Stored("table", 0, source.shape, kind, tuple(enumerate(source.ravel())))
        return self._read(source, places)

    def _updated(self, target: Any, block: np.ndarray, corner: list[Any], kind: str) -> Any:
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


def _type(atom: Var | Literal) -> ShapedArray:
    return cast(ShapedArray, atom.aval)


def _varies(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(isinstance(entry, Term) for entry in value.flat)
    return isinstance(value, Term | Stored)


def _remainder(place: Any, width: int) -> float:
    """Of a place in a ring, which gives its column; or NaN if that is not known."""
    if not isinstance(place, Term):
        return place % width
    if place.operation == "add":
        return sum(_remainder(operand, width) for operand in place.operands) % width
    return 0 if place.operation == "mul" and place.operands[1] == width else math.nan


def _bound(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
    found = equation.primitive.bind(*inputs, **equation.params)
    return list(found) if equation.primitive.multiple_results else [found]


def _grouped(array: np.ndarray, first: Sequence[int], last: Sequence[int]) -> np.ndarray:
    """With three axes: these `first`, all the others, and these `last`."""
    groups = first, [axis for axis in range(array.ndim) if axis not in (*first, *last)], last
    moved = array.transpose([axis for group in groups for axis in group])
    return moved.reshape([math.prod(array.shape[axis] for axis in group) for group in groups])
