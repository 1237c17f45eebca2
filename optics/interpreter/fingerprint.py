"""Telling diagrams apart from one process to the next."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import PyTreeDef

from optics.interpreter.hashing import Ignored, digest, in_library, members, shortened, stable_repr
from optics.interpreter.settings import standard_promotion
from optics.part import Part, inside, join
from optics.wires import PyTree, keyless


class Traced(Ignored):
    """What a plain function computes now, as a static field beside it.

    JAX knows a function by its identity. Without this, a system made after a change to a variable
    that its function reads would reuse the code compiled for the old value.
    """

    @staticmethod
    @standard_promotion()
    def of(function: object, *arguments: PyTree) -> "Traced":
        if not callable(function) or isinstance(function, eqx.Module):
            return Traced("")
        traced = jax.make_jaxpr(lambda *given: function(*given))(*arguments)
        return Traced(digest(str(traced), *(np.asarray(keyless(constant)).tobytes() for constant in traced.consts)))


def fingerprint(diagram: object) -> dict[str, str]:
    """The class of each part by its path, and each of its settings by `path.field`, in words or as a hash.

    Numbers count to about single precision, and a user's function by its source and the values that it reads.
    An object that is no pytree may give its own texts by name, as `traits`, and a module may give texts
    in place of some fields, as `known_as`.

    >>> from optics import State
    >>> fingerprint(State(0.5))
    {'state': 'State', 'state.values': '(0.5)'}
    """
    found: dict[str, str] = {}
    texts: dict[int, tuple[object, str]] = {}

    def note(key: str, text: str) -> None:
        """A part that stands in two places has its class noted twice, and its settings once."""
        repeated = "." in key and found.get(key) == text
        found[key] = shortened(f"{found[key]}; {text}") if key in found and not repeated else text

    def visit(value: object, scope: str, place: str) -> None:
        if isinstance(value, Part):
            scope, place = inside(scope, value), join(scope, value.name) or "diagram"
            note(place, type(value).__name__)
        if isinstance(value, eqx.Module):
            if not isinstance(value, Part):
                note(place, type(value).__name__)
            for name, text in members(type(value)).items():
                note(f"{place}.{name}", text)
            for field in dataclasses.fields(value):
                if field.name not in ("label", "dom", "cod", "accepts", "accepts_back"):
                    visit(
                        getattr(value, "known_as", {}).get(field.name, getattr(value, field.name)),
                        scope,
                        f"{place}.{field.name}",
                    )
        elif isinstance(value, tuple | list) and any(isinstance(item, Part) for item in value):
            for item in value:
                visit(item, scope, place)
        elif hasattr(value, "traits"):
            for name, text in value.traits.items():
                note(f"{place}.{name}", text)
        else:
            if id(value) not in texts:
                texts[id(value)] = value, stable_repr(value)
            note(place, texts[id(value)][1])

    visit(diagram, "", "")
    return found


def flatten(tree: PyTree) -> tuple[list[PyTree], PyTreeDef, tuple[str, ...]]:
    """The leaves, the structure, and what the user's code in the tree reads now.

    JAX knows a function or a class by its identity, so it would not notice a change to a global variable.
    """
    kinds: dict[type, None] = {}
    functions: list[object] = []

    def note(node: object) -> bool:
        if isinstance(node, eqx.Module) and not in_library(type(node)):
            kinds[type(node)] = None
            functions.extend(x for x in vars(node).values() if callable(x) and not isinstance(x, eqx.Module))
        return False

    leaves, structure = jax.tree.flatten(tree, is_leaf=note)
    functions += filter(callable, leaves)
    distinct = {id(function): function for function in functions}.values()
    return (
        leaves,
        structure,
        (*map(stable_repr, distinct), *(text for kind in kinds for text in members(kind).values())),
    )
