"""Types and values in a few characters."""

import re
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np

from optics.sources import LinearSchedule
from optics.wires import describe

NOTHING = describe(None)
LONGEST = 24
"""A container whose type takes more characters than this is shown by its size."""


def short_type(value: Any) -> str:
    """
    >>> short_type((np.zeros((48, 4), "float32"), 1, len))
    'tuple of 3'
    >>> short_type({"w": np.zeros(3, "uint8")})
    '{w: u8[3]}'
    """
    if type(value) is dict:
        full = "{" + ", ".join(f"{key}: {short_type(item)}" for key, item in value.items()) + "}"
    elif type(value) in (tuple, list):
        full = f"({', '.join(map(short_type, value))})"
    elif value is None or isinstance(value, int | float | complex | np.ndarray | np.generic | jax.Array):
        return re.sub(r"^(f|i|u|c)(?:loat|nt|int|omplex)", r"\1", describe(value))
    elif isinstance(value, jax.tree_util.Partial) or (callable(value) and jax.tree_util.all_leaves([value])):
        return "function"
    else:
        return type(value).__name__.lstrip("_")
    return full if len(full) <= LONGEST else f"{type(value).__name__} of {len(value)}"


def is_number(value: Any) -> bool:
    concrete = isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer)
    return isinstance(value, Real) or (concrete and value.shape == () and jax.dtypes.issubdtype(value.dtype, np.number))


def short_value(value: Any, digits: int = 4) -> str:
    """
    >>> short_value(LinearSchedule(1, 0.05, 20_000)), short_value(0.99999), short_value(1 / 3)
    ('1 → 0.05 in 20000', '0.99999', '0.3333')
    """
    if isinstance(value, LinearSchedule):
        start, end, steps = (short_value(x, digits) for x in (value.start, value.end, value.steps))
        return f"{start} → {end} in {steps}"
    if value is None or isinstance(value, Integral | str):
        return str(value)
    if is_number(value) and not np.iscomplexobj(value):
        number = float(value)
        if number.is_integer() and abs(number) < 1e9:
            return str(int(number))
        return repr(number) if len(repr(number)) <= 8 else f"{number:.{digits}g}"
    return getattr(value, "__name__", "") or short_type(value)
