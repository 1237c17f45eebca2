"""Telling diagrams apart from one process to the next."""

import dataclasses
import functools
import hashlib
import inspect
import linecache
import re
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import equinox as eqx
import jax
import numpy as np

from optics.part import Part, join
from optics.wires import keyless

LIBRARIES = ("optics", "systems", "rl", "jax", "optax", "equinox", "numpy", "gymnasium")
"""Their functions are known by name, so that a new release still opens old work."""


class Traced(str):
    """What a plain function computes now, as a static field beside it.

    JAX knows a function by its identity. Without this, a system made after a change to a variable
    that its function reads would reuse the code compiled for the old value.
    """

    @staticmethod
    def of(function: Any, *arguments: Any) -> "Traced":
        if not callable(function) or isinstance(function, eqx.Module):
            return Traced("")
        traced = jax.make_jaxpr(lambda *given: function(*given))(*arguments)
        return Traced(_digest(str(traced), *(np.asarray(keyless(constant)).tobytes() for constant in traced.consts)))


def fingerprint(diagram: Part) -> dict[str, str]:
    """The class of each part by its path, and each of its settings by `path.field`, in words or as a hash.

    Numbers count to about single precision, and a user's function by its source and the values that it reads.

    >>> from optics import State
    >>> fingerprint(State(0.5))
    {'state': 'State', 'state.values': '(0.5)'}
    """
    found: dict[str, str] = {}

    def note(key: str, text: str) -> None:
        found[key] = _short(f"{found[key]}; {text}") if key in found else text

    def visit(value: Any, scope: str, place: str) -> None:
        if isinstance(value, Part):
            scope = join(scope, value.name)
            place = scope or "diagram"
            note(place, type(value).__name__)
        if isinstance(value, eqx.Module):
            if not isinstance(value, Part):
                note(place, type(value).__name__)
            for name, method in _own_methods(type(value)).items():
                note(f"{place}.{name}()", epitome(method))
            for field in dataclasses.fields(value):
                if field.name not in ("label", "dom", "cod", "accepts", "accepts_back"):
                    visit(getattr(value, field.name), scope, f"{place}.{field.name}")
        elif isinstance(value, tuple | list) and any(isinstance(item, Part) for item in value):
            for item in value:
                visit(item, scope, place)
        else:
            note(place, epitome(value))

    visit(diagram, "", "")
    return found


def _own_methods(kind: type) -> dict[str, Any]:
    """The methods that a user has written."""
    own = [base for base in kind.__mro__[:-1] if base.__module__.partition(".")[0] not in LIBRARIES]
    names = [name for base in own for name in vars(base) if name == "__call__" or not name.startswith("__")]
    return {name: getattr(kind, name) for name in names if inspect.isfunction(getattr(kind, name, None))}


def epitome(value: Any, depth: int = 6) -> str:
    """A short text that is the same for equal values in any process. An object may give its own as `description`."""
    inner = functools.partial(epitome, depth=depth - 1)
    if isinstance(value, Traced) or depth < 0:
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    if value is None or isinstance(value, int | str | np.generic):
        return _short(str(value))
    if eqx.is_array(value):
        array = np.asarray(keyless(value))
        if array.dtype.kind == "f":
            mantissa, exponent = np.frexp(array)
            array = np.ldexp(np.round(mantissa * 2**20), exponent - 20) + 0.0
        return f"an array shaped {array.shape}, #{_digest(array.astype(float).tobytes())}"
    if isinstance(value, tuple | list):
        return _short(f"({', '.join(map(inner, value))})")
    if isinstance(value, dict):
        return inner(sorted((str(key), inner(item)) for key, item in value.items()))
    if isinstance(value, functools.partial):
        return inner((value.func, value.args, value.keywords))
    if isinstance(value, MethodType):
        return inner((value.__func__, value.__self__))
    if isinstance(value, eqx.Module):
        return type(value).__name__ + inner([getattr(value, field.name) for field in dataclasses.fields(value)])
    if isinstance(value, type | ModuleType):
        return value.__name__
    if isinstance(getattr(value, "description", None), str):
        return value.description
    if callable(value) and isinstance(function := inspect.unwrap(value), FunctionType):
        return _function(function, inner)
    return getattr(value, "__name__", type(value).__name__)


def _function(function: FunctionType, inner: Any) -> str:
    closed, library = inspect.getclosurevars(function), str(function.__module__).partition(".")[0]
    if library in LIBRARIES:
        return function.__name__ + (inner(dict(closed.nonlocals)) if closed.nonlocals else "")
    source = _source(function.__code__) or function.__code__.co_code.hex() + inner(function.__code__.co_consts)
    read = inner({**closed.globals, **closed.nonlocals}), inner(function.__defaults__)
    return f"{function.__name__} #{_digest(source, *read)}"


def _source(code: CodeType) -> str:
    """The text of the body, without spaces, comments or the names of arguments. Bytecode varies with Python."""
    spans: list[Any] = [span for span in code.co_positions() if span[3]]
    lines = [line.encode() for line in linecache.getlines(code.co_filename)]
    if not spans or len(lines) < max(span[1] for span in spans):
        return ""
    (first, left), (last, right) = min(span[::2] for span in spans), max(span[1::2] for span in spans)
    if code.co_name == "<lambda>":
        text = b"".join([*lines[first - 1 : last - 1], lines[last - 1][:right]])[left:].decode()
    else:
        text = "".join(inspect.getblock([line.decode() for line in lines[code.co_firstlineno - 1 :]]))
    numbered = {name: f"${number}" for number, name in enumerate(code.co_varnames[: code.co_argcount])}
    return "".join(numbered.get(word, word) for word in re.findall(r"\w+|\S", re.sub(r"\s#.*", "", text)))


def _short(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:56]}… #{_digest(text)}"


def _digest(*pieces: str | bytes) -> str:
    joined = b"\0".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    return hashlib.sha256(joined).hexdigest()[:16]
