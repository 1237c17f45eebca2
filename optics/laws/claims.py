"""What a law claims of one example, how that is judged in floating point, and how a failure reads."""

from collections.abc import Mapping
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from optics.wires import PyTree, describe, keyless

TOLERANCE = 4e-6
"""The relative difference that is put down to rounding, which is about 32 units in float32's last place."""

SENTINEL = 1e20
"""A number beyond this stands for infinity, so it does not widen the tolerance of its neighbours."""


class LawError(AssertionError):
    """A law is broken. `law` names it, `counterexample` breaks it, and `left` and `right` are its two sides there.

    >>> from optics import Lens, laws
    >>> try:
    ...     laws.check_lens(Lens(lambda x: x, lambda x, y: x + y), 1.0, laws="get-put", tolerance=0)
    ... except LawError as error:
    ...     print(error.law, error.counterexample["x"], error.left, error.right)
    get-put 1.0 2.0 1.0
    """

    law: str
    counterexample: dict[str, PyTree]
    left: PyTree
    right: PyTree


class Claim(eqx.Module):
    """That `left` equals `right`, or with `at_most` that it is no greater.

    `sides` says what the two are. `scale` holds the other numbers whose rounding reaches them.
    """

    law: str = eqx.field(static=True)
    sides: tuple[str, str] = eqx.field(static=True)
    left: PyTree
    right: PyTree
    scale: PyTree = 0.0
    at_most: bool = eqx.field(static=True, default=False)

    def fault(self, tolerance: float) -> str | None:
        """How the claim is false, or None if it is true."""
        if self.undefined:
            return "there is a NaN"
        left, right = jax.tree.leaves_with_path(self.left), jax.tree.leaves(self.right)
        if layout(self.left) != layout(self.right):
            return f"the types differ: {describe(self.left)} and {describe(self.right)}"
        scale = max((float(magnitude(x)) for x in map(_plain, jax.tree.leaves(self.scale)) if inexact(x)), default=0)
        for (path, x), y in zip(left, right, strict=True):
            x, y = _plain(x), _plain(y)
            wrong = np.asarray(apart(x, y, tolerance, scale) & (x > y if self.at_most else True))
            if wrong.any():
                index = tuple(map(int, np.argwhere(wrong)[0]))
                place = jax.tree_util.keystr(path) + (str(list(index)) if index else "")
                x, y = (np.asarray(side)[index] for side in (x, y))
                return f"{f'at {place}, ' if place else ''}{show(x)} {'>' if self.at_most else '≠'} {show(y)}"
        return None

    @property
    def undefined(self) -> bool:
        return any(inexact(x) and np.isnan(x).any() for x in map(_plain, jax.tree.leaves((self.left, self.right))))

    def error(self, subject: str, fault: str, counterexample: Mapping[str, PyTree]) -> LawError:
        rows = ({**counterexample} | dict(zip(self.sides, (self.left, self.right), strict=True))).items()
        lines = [f"  {name} = " + show(value).replace("\n", "\n" + " " * (len(name) + 5)) for name, value in rows]
        statement = f" {'≤' if self.at_most else '='} ".join(self.sides)
        heading = f"{self.law} fails for {subject}: expected {statement}, but {fault}"
        error = LawError("\n".join([heading, *lines]))
        error.law, error.counterexample = self.law, dict(counterexample)
        error.left, error.right = jax.tree.map(_plain, (self.left, self.right))
        return error


def inexact(leaf: PyTree) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.inexact)


def layout(tree: PyTree) -> PyTree:
    """The structure and the shapes of a pytree."""
    return jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def _plain(leaf: PyTree) -> PyTree:
    return np.asarray(keyless(leaf)) if eqx.is_array_like(leaf) else leaf


def magnitude(array: PyTree, xp: ModuleType = np) -> PyTree:
    """The size of the largest entry."""
    return xp.max(xp.where(abs(array) < SENTINEL, abs(array), 0), initial=0)


def apart(x: PyTree, y: PyTree, tolerance: float, scale: PyTree, xp: ModuleType = np) -> PyTree:
    """Where two leaves differ by more than rounding. `xp` is NumPy or its JAX counterpart. NaN is apart from all."""
    if not inexact(x) and not inexact(y):
        return x != y
    coarsest = max(float(jnp.finfo(side.dtype).eps) for side in (x, y) if inexact(side))
    relative = max(tolerance, 4 * coarsest) if tolerance else 0.0
    x, y = (xp.asarray(side, jnp.promote_types(xp.result_type(side), np.float32)) for side in (x, y))
    with np.errstate(all="ignore"):
        size = xp.maximum(xp.minimum(abs(x), abs(y)), xp.maximum(magnitude(x, xp), magnitude(y, xp)))
        return (x != y) & ~(abs(x - y) <= relative * xp.maximum(size, scale))


def show(value: PyTree) -> str:
    """A pytree as one would write it, with large arrays cut short."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = (f"{key}={_inline(item)}" for key, item in zip(value._fields, value, strict=True) if item is not None)
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, tuple | list):
        return ("({})" if isinstance(value, tuple) else "[{}]").format(", ".join(map(_inline, value)))
    if not eqx.is_array_like(value):
        return repr(value)
    with np.printoptions(formatter={"float_kind": lambda x: f"{x + 0.0:.7g}", "int_kind": str, "bool": str}):
        return np.array2string(_plain(value), 100, separator=", ", threshold=36, edgeitems=2).replace("\n\n", "\n")


def _inline(value: PyTree) -> str:
    return " ".join(line.strip() for line in show(value).splitlines())
