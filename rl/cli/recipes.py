"""The variants of an ablation, from the words of a command."""

import inspect
from collections.abc import Callable
from typing import Any

import systems
from rl.cli.options import configure, literal, own_settings


class Recipes:
    """Makes each variant through its algorithm's function, so that whatever follows from a setting does."""

    def __init__(self, algorithm: str, system: str, settings: list[str]) -> None:
        from rl.algorithms.catalogue import algorithm as named

        self.named, self.base, self.system, self.settings = named, named(algorithm), system, settings
        self.systems: dict[tuple[str, ...], tuple[Any, dict[str, Any]]] = {}
        self.of_system = [name for name in systems.settings(system) if name not in own_settings(self.base)]

    def made(self, function: Callable[..., Any], given: dict[str, Any]) -> Any:
        """The function's diagram, with those of the settings that it has. Equal systems are one, and compile once."""
        own = own_settings(function)
        extra = tuple(f"{key}={value!r}" for key, value in given.items() if key in self.of_system and key not in own)
        if extra not in self.systems:
            self.systems[extra] = configure(self.system, self.base, [*self.settings, *extra])
        problem, options = self.systems[extra]
        return function(problem, **{key: value for key, value in (options | given).items() if key in own})

    def part(self, slot: str, source: str, given: dict[str, Any]) -> Any:
        """A part, or a class of them, or the part of that name in an algorithm or a diagram."""
        from optics import Diagram, Part
        from systems.loading import is_reference, load

        found = load(source) if is_reference(source) else self.named(source)
        if isinstance(found, type):
            found = found()
        elif not isinstance(found, Part) and callable(found):
            found = self.made(found, given)
        if not isinstance(found, Part):
            raise TypeError(f"{source} must be a part or an algorithm, found {found!r}")
        if not isinstance(found, Diagram) or found.dom or found.cod:
            return found
        if slot not in found.parts:
            raise ValueError(f"{source} has no part {slot!r}; its parts are: {', '.join(found.parts)}")
        return found.parts[slot]

    def recipe(self, texts: dict[str, str]) -> Callable[..., Any]:
        """A variant as a function of the settings, for `rl.ablate` to cross with the grid."""
        from optics.part import walk
        from rl.ablation.changes import changed

        function = self.named(texts["algorithm"]) if "algorithm" in texts else self.base
        names = list(dict.fromkeys(own_settings(function) + self.of_system))
        texts = {key.replace("-", "_") if key.replace("-", "_") in names else key: x for key, x in texts.items()}

        def make(**point: Any) -> Any:
            given = {key: literal(text) for key, text in texts.items() if key in names} | point
            diagram, changes = self.made(function, given), {}
            slots = {*diagram.parts, *dict(walk(diagram))}
            for key, text in texts.items():
                if key in slots and key not in names:
                    changes[key] = self.part(key, text, given)
                elif key not in [*names, "algorithm"]:
                    changes[key] = literal(text)
            return changed(diagram, changes, names)

        keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        make.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
        return make
