"""Wires: their names, their types, and the error for two that do not fit."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard, TypeVar

import jax
import numpy as np

PyTree: TypeAlias = Any
"""A nest of arrays whose structure the user chooses, such as parameters, a memory or a simulator's state."""

T = TypeVar("T")

Wires = tuple[str, ...]

WireNames = int | str | Iterable[str]
"""A count, one name, or several."""


class WireError(TypeError):
    """Two boxes were joined by a wire that one of them cannot use.

    >>> from optics import identity
    >>> identity("x") >> identity(["x", "y"])
    Traceback (most recent call last):
    optics.wires.WireError: identity(x) gives the wires ['x'], but identity(x, y) takes ['x', 'y']
    """


class Wire(str):
    """The name of a wire that has a type. It joins a wire of the same type, or one with a plain name.

    `source` says, for a refusal, which parts give such a wire.
    """

    source = ""

    @staticmethod
    def typed(name: str, source: str) -> "Wire":
        wire = Wire(name)
        wire.source = source
        return wire


def misfit(given: Wires, taken: Wires) -> str | None:
    """None if the wires join. Otherwise, any advice on what would."""
    if len(given) != len(taken):
        return ""
    for one, other in zip(given, taken, strict=True):
        if isinstance(one, Wire) and isinstance(other, Wire) and one != other:
            return f"; the wire {other!r} comes from {other.source}"
    return None


class Signal(NamedTuple):
    """A value in transit, with the path of the box that sent it, which is empty if it came from outside."""

    value: PyTree
    source: str


def wires(names: WireNames) -> Wires:
    """Wire names from a count, from one name or from several."""
    if isinstance(names, int):
        return ("x",) * names
    return (names,) if isinstance(names, str) else tuple(names)


def pack(values: Sequence[PyTree]) -> PyTree:
    """No wire as None, one bare, several as a tuple."""
    return tuple(values) if len(values) > 1 else values[0] if values else None


def unpack(packed: PyTree, names: Wires, box: str) -> list[PyTree]:
    if len(names) <= 1:
        return [packed] * len(names)
    if not isinstance(packed, tuple | list) or len(packed) != len(names):
        raise WireError(f"{box!r} must give one value for each of {list(names)}, but gave {describe(packed)}")
    return list(packed)


def is_key(leaf: object) -> TypeGuard[jax.Array]:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def keyless(leaf: T) -> T | jax.Array:
    """A random key as its integers, and anything else as it is."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _leaf_type(leaf: object) -> str:
    if isinstance(leaf, int | float | complex):
        leaf = np.asarray(leaf)
    if not (hasattr(leaf, "dtype") and hasattr(leaf, "shape")):
        return type(leaf).__name__
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
    return f"{dtype}[{','.join(map(str, leaf.shape))}]"


def describe(value: object) -> str:
    """The type of a value, such as `(float32[3], int32[])`."""
    if value is None:
        return "nothing"
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {describe(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, tuple | list):
        name = type(value).__name__ if hasattr(value, "_fields") else ""
        return f"{name}({', '.join(map(describe, value))})"
    return _leaf_type(value)


def same_type(expected: object, found: object) -> bool:
    """Whether `found` is an instance of a class, or has the shapes and dtypes of a pytree."""
    if isinstance(expected, type):
        return isinstance(found, expected)
    return jax.tree.flatten(jax.tree.map(_leaf_type, expected)) == jax.tree.flatten(jax.tree.map(_leaf_type, found))


def check_types(box: str, names: Wires, expected: Sequence[object], signals: Sequence[Signal]) -> None:
    for name, wanted, (value, source) in zip(names, expected, signals, strict=False):
        if wanted is not None and not same_type(wanted, value):
            sent = f"{source!r} sends" if source else "there is"
            raise WireError(f"on the wire {name!r}, {sent} {describe(value)} but {box!r} takes {describe(wanted)}")
