"""Any value as a short text, which is the same in any process. A function counts with all that it reads."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import linecache
import re
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import equinox as eqx
import numpy as np

from optics.wires import keyless

LIBRARIES = ("optics", "systems", "rl", "jax", "jaxlib", "optax", "equinox", "numpy", "gymnasium", "builtins", "typing")
"""Their functions are known by name, so that a new release still opens old work."""

INSTALLED = tuple(sysconfig.get_path(place) for place in ("stdlib", "purelib", "platlib"))

DEEPEST = 40


class Ignored(str):
    """A text that is left out of every `stable_repr`."""


def in_library(thing: object) -> bool:
    return str(thing.__module__).partition(".")[0] in LIBRARIES


def _is_users(thing: object) -> bool:
    """Whether this module, class or object is from the user's own files, and from no installed package."""
    kind = thing if isinstance(thing, type) else type(thing)
    name = thing.__name__ if isinstance(thing, ModuleType) else kind.__module__
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name.partition(".")[0] not in (*LIBRARIES, *sys.stdlib_module_names) and not file.startswith(INSTALLED)


def _is_record(value: object) -> bool:
    """Whether an object is what its attributes are."""
    plain = isinstance(value, SimpleNamespace | Namespace) or _is_users(value)
    return plain and hasattr(value, "__dict__") and not isinstance(value, type | ModuleType)


def attributes(named: dict[str, object], seen: set[int]) -> dict[str, str]:
    """The text of each value, with the user's own objects taken apart. Those whose ids were `seen` are left out."""
    found: dict[str, str] = {}
    for name, value in named.items():
        if id(value) in seen:
            continue
        if _is_record(value) and len(seen) < DEEPEST:
            seen.add(id(value))
            inside = attributes(vars(value), seen) | members(type(value))
            found |= {f"{name}.{key}": text for key, text in inside.items()}
        else:
            found[name] = stable_repr(value)
    return found


def members(kind: type, by_source: bool = True) -> dict[str, str]:
    """The methods and the constants that a class has from outside the libraries."""
    found = {}
    for ancestor in kind.__mro__[::-1]:
        for name, member in () if in_library(ancestor) else vars(ancestor).items():
            member = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if name.startswith("__") and name != "__call__" or name in ("dom", "cod", "role"):
                continue
            if isinstance(member, FunctionType):
                found[f"{name}()"] = stable_repr(member, by_source)
            elif isinstance(member, int | float | str | tuple) or eqx.is_array(member):
                found[f"{name} of the class"] = stable_repr(member)
    return found


def stable_repr(value: object, by_source: bool = True) -> str:
    """Numbers count to about single precision.

    Without `by_source`, a function is known by its bytecode and every object by its insides, for use on one machine.

    >>> stable_repr({"b": [1, 1 / 3], "a": None})
    '((a, None), (b, (1, 0.3333333)))'
    """
    known: dict[int, tuple[object, str]] = {}

    def visit(value: object, depth: int) -> str:
        if isinstance(value, Ignored) or depth > DEEPEST:
            return ""
        if isinstance(value, float | np.floating):
            return f"{value:.7g}"
        if value is None or isinstance(value, int | complex | str | bytes | range | date | timedelta | np.generic):
            return shortened(str(value))
        if id(value) not in known:
            known[id(value)] = value, ""  # For anything within it that refers back to it.
            known[id(value)] = value, _composite(value, functools.partial(visit, depth=depth + 1), by_source)
        return known[id(value)][1]

    return visit(value, 0)


def _composite(value: Any, inner: Callable[[object], str], by_source: bool) -> str:
    if hasattr(type(value), "to_numpy"):
        return inner(dict(value.items()) if hasattr(type(value), "iterrows") else value.to_numpy())
    if eqx.is_array(value):
        return _array(np.asarray(keyless(value)), inner)
    if isinstance(value, tuple | list):
        return shortened(f"({', '.join(map(inner, value))})")
    if isinstance(value, set | frozenset):
        return inner(sorted(map(inner, value)))
    if isinstance(value, dict):
        return inner(sorted((str(key), inner(item)) for key, item in value.items()))
    if isinstance(value, functools.partial):
        return inner((value.func, value.args, value.keywords))
    if isinstance(value, MethodType):
        return inner((value.__func__, value.__self__))
    if isinstance(value, type | ModuleType):
        return value.__name__
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare]
        return type(value).__name__ + inner(fields)
    if callable(value) and isinstance(function := inspect.unwrap(value), FunctionType):
        return _function(function, inner, by_source)
    if _is_record(value):
        return type(value).__name__ + inner((vars(value), type(value).__call__ if callable(value) else None))
    if not by_source and not callable(value):
        return inner((list(value) if isinstance(value, Sequence) else None, getattr(value, "__dict__", None)))
    return getattr(value, "__name__", type(value).__name__)


def _array(array: np.ndarray, inner: Callable[[object], str]) -> str:
    if array.dtype.kind not in "biuf":
        return inner(array.astype(np.int64) if array.dtype.kind in "mM" else array.ravel().tolist())
    if array.dtype.kind == "f":
        mantissa, exponent = np.frexp(array)
        array = np.ldexp(np.round(mantissa * np.float32(2**20)), exponent - 20) + 0.0
    return f"an array shaped {array.shape}, #{digest(array.astype(float).tobytes())}"


def _function(function: FunctionType, inner: Callable[[object], str], by_source: bool) -> str:
    code, read = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            read[name] = cell.cell_contents
    if in_library(function):
        return function.__name__ + (inner(read) if read else "")
    variables, attributes = _names(code)
    if not code.co_filename.startswith(INSTALLED):
        read |= {name: function.__globals__[name] for name in variables if name in function.__globals__}
    for name, holder in list(read.items()):
        if isinstance(holder, type | ModuleType) and _is_users(holder):
            read |= {f"{name}.{key}": getattr(holder, key) for key in attributes if key in vars(holder)}
    source = (by_source and _source(code)) or code.co_code.hex() + inner(code.co_consts)
    return (
        f"{function.__name__} #{digest(source, inner(read), inner((function.__defaults__, function.__kwdefaults__)))}"
    )


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The global variables and the attributes that this code reads, or any code within it."""
    within = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    variables = frozenset(step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    return variables.union(*(x for x, _ in within)), frozenset(code.co_names).union(*(x for _, x in within))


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


def shortened(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:56]}… #{digest(text)}"


def digest(*pieces: str | bytes) -> str:
    joined = b"\0".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    return hashlib.sha256(joined).hexdigest()[:16]
