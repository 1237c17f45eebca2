"""`optics-rl ablate`"""

import inspect
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import rl
import systems
from rl.cli.options import (
    Algorithm,
    Episodes,
    Json,
    Seeds,
    Settings,
    Steps,
    System,
    configure,
    literal,
    own_settings,
)


def _many(flag: str, metavar: str, words: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=words)


def ablate(
    algorithm: Algorithm,
    system: System,
    grid: Annotated[
        list[str] | None, _many("--grid", "NAME=V1,V2", "Values of a setting or a number, crossed with the variants.")
    ] = None,
    swap: Annotated[
        list[str] | None, _many("--swap", "PART=SOURCE", "A variant with the part of an algorithm, or FILE.py:NAME.")
    ] = None,
    against: Annotated[list[str] | None, _many("--against", "ALGORITHM", "Another algorithm as a variant.")] = None,
    variant: Annotated[
        list[str] | None,
        _many("--variant", "NAME:KEY=VALUE,...", "A named variant. KEY is a setting, a number, a part or `algorithm`."),
    ] = None,
    seeds: Seeds = 10,
    steps: Steps = None,
    episodes: Episodes = None,
    settings: Settings = None,
    record: Annotated[list[str] | None, _many("--record", "WIRE", "A wire to record, such as `error`.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each job, and the reports. Repeat the command to go on.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare variants of an algorithm on the same seeds."""
    recipes, variants = _Recipes(algorithm, system, settings or []), {}
    axes = {key.replace("-", "_"): _commas(text) for key, text in _pairs(grid or [], "--grid", "NAME=V1,V2").items()}
    listed = [(text, _pairs([text], "--swap", "PART=SOURCE")) for text in swap or []]
    listed += [(name, {"algorithm": name}) for name in against or []]
    for text in variant or []:
        name, colon, changes = text.partition(":")
        if not colon or "=" in name:
            raise ValueError(f"--variant takes NAME:KEY=VALUE,..., found {text!r}")
        listed.append((name.strip(), _pairs(_commas(changes), "--variant", "NAME:KEY=VALUE,...")))
    if not listed and not axes:
        raise ValueError("nothing to compare; give --grid, --swap, --against or --variant")
    for name, given in listed:
        if name in variants:
            raise ValueError(f"two variants are named {name!r}")
        if both := [key for key in given if key.replace("-", "_") in axes]:
            raise ValueError(f"in the variant {name!r}: {both[0]!r} is also set by --grid")
        variants[name] = recipes.recipe(given)
    values = {key: [literal(text) for text in texts] for key, texts in axes.items()}
    study = rl.ablate(
        recipes.recipe({}),
        variants,
        grid=values,
        steps=steps,
        episodes=episodes,
        seeds=seeds,
        record=record or (),
        out=out,
        title=f"{algorithm} on {system}",
    )
    print(json.dumps({"algorithm": algorithm, "system": system} | study.as_json()) if as_json else study)
    if out or record:
        where = (
            f"The reports are in {out / 'report.html'}" if out else "Add --out DIR or --json to see the recorded wires"
        )
        print(where, file=sys.stderr)


def _commas(text: str) -> list[str]:
    """Split at the commas that are in no brackets."""
    pieces = [""]
    for piece in text.split(","):
        pieces[-1] += piece
        if len(re.findall(r"[(\[]", pieces[-1])) > len(re.findall(r"[)\]]", pieces[-1])):
            pieces[-1] += ","
        else:
            pieces.append("")
    return [piece.strip() for piece in pieces if piece.strip()]


def _pairs(texts: list[str], flag: str, form: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, equals, value = (piece.strip() for piece in text.partition("="))
        if not (key and equals and value):
            raise ValueError(f"{flag} takes {form}, found {text!r}")
        if key in pairs:
            raise ValueError(f"{flag} gives {key!r} twice")
        pairs[key] = value
    return pairs


class _Recipes:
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
        from rl.ablation.variants import changed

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
