"""Named parts of a syntax tree: finding them and swapping them."""

from __future__ import annotations

import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import FrozenInstanceError
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import equinox as eqx
import jax
from jax.tree_util import PyTreeDef

from optics.sources import Schedule
from optics.wires import PyTree

if TYPE_CHECKING:
    from optics.drawing import Drawing

P = TypeVar("P", bound="Part")
T = TypeVar("T")


class Part(eqx.Module):
    """An immutable node of the syntax tree.

    A named part scopes the parts that it holds, so the `choice` inside `model` has the path
    `model/choice`. Composition itself has no name and adds nothing to a path.

    >>> from optics import Lens
    >>> half = (Lens(abs, name="size") >> Lens(round, name="round")).named("left")
    >>> list((half @ Lens(abs, name="size")).parts)
    ['left', 'left/size', 'round', 'size']
    """

    label: str | None = eqx.field(static=True, kw_only=True, default=None)
    role: ClassVar[str] = ""
    """The name that a part of this class has until it is given another."""

    scopes: ClassVar[bool] = True
    """Whether its name goes into the paths of what it holds. That of a box which only lifts a part does not."""

    def __setattr__(self, name: str, value: object) -> None:
        try:
            super().__setattr__(name, value)
        except FrozenInstanceError:
            kind = type(self).__name__
            raise FrozenInstanceError(
                f"cannot set {kind}.{name}: a part never changes once made, and holds only the fields that its class "
                f"declares, as in `{name}: float`. Use swap for another diagram, or optics.Stateful for memory"
            ) from None

    @property
    def name(self) -> str:
        return self.label or self.role

    def named(self, name: str) -> Part:
        """This part under another name, which also scopes everything inside it."""
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError(f"a name must be a non-empty string without '/', found {name!r}")
        return replace(self, label=name)

    @property
    def parts(self) -> dict[str, Part]:
        """Every named part, under its own name if that is unique and under its path if not."""
        found: dict[str, Part] = {}
        for path, part in walk(self):
            found.setdefault(path, part)
        return {key: found[path] for path, key in _keys(list(found)).items()}

    def swap(self, **replacements: Part) -> Self:
        """A copy with the named parts replaced. Each new part takes the name of its slot.

        >>> from optics import Lens, State
        >>> double, negate = Lens(lambda x: 2 * x, name="map"), Lens(lambda x: -x)
        >>> (State(3) >> double).swap(map=negate).get()
        -3
        """

        def swapped(part: Part, new: Part) -> Part:
            part.admit(new)
            return new.named(part.name)

        return self.edit(replacements, swapped)

    def edit(self, given: Mapping[str, T], rule: Callable[[Any, T], Part]) -> Self:
        """A copy with `rule(part, new)` in place of each part that `given` names."""
        keys = _keys([path for path, _ in walk(self)])
        paths = {path: path for path in keys} | {key: path for path, key in keys.items()}
        for key, new in given.items():
            advice = _to_set(self, key) if isinstance(new, Real | Schedule) else ""
            if key not in paths:
                raise ValueError(f"no part is named {key!r}{advice}; the parts are: {', '.join(keys.values())}")
            if advice:
                raise TypeError(f"{key!r} must be swapped for a part, found {type(new).__name__}{advice}")
            if isinstance(new, type):
                raise TypeError(f"{key!r} must be swapped for a part, found the class {new.__name__}; call it")
        slots = {paths[key]: new for key, new in given.items()}
        for path in slots:
            for outer in slots:
                if path.startswith(outer + "/"):
                    raise ValueError(f"{path!r} lies inside {outer!r}; swap one and then the other")

        def visit(part: Part, scope: str) -> Part:
            if part.name and (path := join(scope, part.name)) in slots:
                return rule(part, slots[path])
            return rebuild(part, lambda child: visit(child, inside(scope, part)))

        return cast(Self, visit(self, ""))

    def draw(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        depth: int | None = None,
        against: Part | None = None,
        captions: Sequence[str] = (),
    ) -> Drawing:
        """The string diagram, as `.svg` and as `.text`. Nothing is compiled or run.

        >>> from optics import Lens
        >>> Lens(abs, dom="x", cod="y", name="size").draw()
          x  ┌──────┐  y
        ──▶──┤ size ├──▶───
        ──◀──┤ Lens ├──◀───
             └──────┘

        Args:
            path: a file to write, ending in .svg or .txt.
            depth: how many levels of named composites to open. By default, all.
            against: another diagram to draw as well, with the differences marked in both.
            captions: a heading for each diagram.
        """
        from optics.drawing import draw

        return draw(self, path, depth=depth, against=against, captions=captions)

    def _repr_svg_(self) -> str | None:
        from optics.drawing import inline

        return inline(self)

    def admit(self, other: object) -> None:
        """Raise unless `other` can take this part's place."""
        if not isinstance(other, Part):
            raise TypeError(
                f"{self.name!r} must be swapped for a part, found {type(other).__name__}{to_subclass(self)}"
            )


def _to_set(whole: Part, number: str) -> str:
    """For a refusal: where a number is changed, with the first part that is made with one of this name."""
    examples = (
        f", as in swap({name}={type(part).__name__}({number}=...))"
        for name, part in whole.parts.items()
        if name.isidentifier() and number in inspect.signature(type(part)).parameters
    )
    return f"; to change a number, give it to the algorithm's function or to a new part{next(examples, '')}"


def to_subclass(part: Part) -> str:
    """For a refusal: the nearest abstract class above a part's own that its package exports."""
    for kind in filter(inspect.isabstract, type(part).__mro__):
        package = kind.__module__.partition(".")[0]
        if kind.__name__ in getattr(sys.modules.get(package), "__all__", ()):
            return f"; to write your own, subclass {package}.{kind.__name__}"
    return ""


def _keys(paths: list[str]) -> dict[str, str]:
    names = {path: path.rpartition("/")[2] for path in paths}
    counts = Counter(names.values())
    return {path: name if counts[name] == 1 else path for path, name in names.items()}


def join(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope and name else scope or name


def inside(scope: str, part: Part) -> str:
    """The scope of what `part` holds."""
    return join(scope, part.name) if part.scopes else scope


def replace(node: object, **fields: object) -> Any:
    """A copy with other fields. Equinox's constructor would search every leaf, in time O(size)."""
    changed = object.__new__(type(node))  # With `copy.copy`, Equinox would keep it alive for ever.
    vars(changed).update(vars(node), **fields)
    return changed


def contents(part: Part, *kinds: type) -> tuple[list[PyTree], PyTreeDef]:
    """`part` flattened as far as the parts that it holds directly, and any objects of `kinds`."""
    kinds = Part, *kinds
    return jax.tree.flatten(part, is_leaf=lambda x: x is not part and isinstance(x, kinds))


def children(part: Part) -> list[Part]:
    return [leaf for leaf in contents(part)[0] if isinstance(leaf, Part)]


def rebuild(part: P, visit: Callable[[Part], Part]) -> P:
    """`part` with `visit` applied to each part that it holds directly."""
    leaves, structure = contents(part)
    return structure.unflatten([visit(leaf) if isinstance(leaf, Part) else leaf for leaf in leaves])


def rewrite(part: P, rule: Callable[[Part], Part]) -> P:
    """Apply `rule` to every node, from the leaves up. What it gives must be able to take the node's place."""
    return cast(P, rule(rebuild(part, lambda child: rewrite(child, rule))))


def walk(part: Part, scope: str = "") -> Iterator[tuple[str, Part]]:
    """The named parts in and including `part`, with their paths."""
    if part.name:
        yield join(scope, part.name), part
    for child in children(part):
        yield from walk(child, inside(scope, part))


def offered(part: Part, attribute: str) -> list[Any]:
    """What each named part that has this attribute gives for it. This is how to ask, whatever the parts are."""
    return [found for _, inner in walk(part) if (found := getattr(inner, attribute, None)) is not None]
