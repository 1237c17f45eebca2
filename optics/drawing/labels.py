"""What a drawing writes on wires and in boxes: types and values in a few characters."""

import re
from collections import Counter
from numbers import Integral, Real

import equinox as eqx
import jax
import numpy as np

from optics.diagram import Box, Diagram
from optics.interpreter import fold
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.iteration import Stateful
from optics.part import Part, rebuild, replace
from optics.sources import LinearSchedule
from optics.wires import PyTree, describe

NOTHING = describe(None)
LONGEST = 24
"""A container whose type takes more characters than this is shown by its size."""

Occurrence = tuple[str, int]
"""A path, and how many boxes of that path come earlier."""

Types = dict[str, list[str]]
"""By lane, "forward" or "backward", the type on each input wire of a box and then on each output wire."""


class _Path(str):
    """A box's label, which tells it from its namesakes wherever it is run."""

    types: Types


def wire_types(diagram: Diagram) -> dict[Occurrence, Types]:
    """What each box meets in a step that is traced, and never run. Nothing, if the diagram is open or would not run."""
    found: dict[Occurrence, Types] = {}
    earlier: Counter[str] = Counter()

    def labelled(part: Part, delegated: Types | None = None) -> Part:
        if not isinstance(part, Box):
            return rebuild(part, labelled)
        path = _Path(part.name)
        path.types = found[path, earlier[path]] = delegated if delegated is not None else {}
        earlier[path] += 1
        # A box with memory inside another is called in its place, and not through the interpreter.
        held = rebuild(part, lambda child: labelled(child, path.types if isinstance(child, Stateful) else None))
        return replace(held, label=path)

    def note(tap: fold.Tap) -> None:
        if isinstance(tap.box.label, _Path):
            tap.box.label.types.setdefault("backward" if tap.back else "forward", list(map(short_type, tap.values)))

    if diagram.dom or diagram.cod:
        return {}
    try:
        with fold.listening([note]):
            eqx.filter_eval_shape(lambda closed: fold.step(closed, init(closed, 0))[0], labelled(resolve(diagram)))
    except Exception:  # A picture is most wanted when the diagram is wrong. `optics.compile` says how.
        return {}
    # What a comb holds is drawn on the comb, and is run by the sides that hold the comb in turn.
    shared = {(re.sub(r"([^/]+)/[^/]+/\1/", r"\1/", path), n): types for (path, n), types in found.items() if types}
    return shared | found


def short_type(value: PyTree) -> str:
    """
    >>> short_type((np.zeros((48, 4), "float32"), 1, len))
    'tuple of 3'
    >>> short_type({"w": np.zeros(3, "uint8")})
    '{w: u8[3]}'
    """
    if value is ...:
        return "all"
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


def is_number(value: PyTree) -> bool:
    concrete = isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer)
    return isinstance(value, Real) or (concrete and value.shape == () and jax.dtypes.issubdtype(value.dtype, np.number))


def short_value(value: PyTree, digits: int = 4) -> str:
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
