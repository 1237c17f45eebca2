"""`optics-rl ablate`"""

from __future__ import annotations

import inspect
import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rl
import systems
from rl.cli import options
from rl.cli.options import literal, own_settings

if TYPE_CHECKING:
    from optics import Diagram, Part

Texts = list[str] | None


def ablate(
    algorithm: options.Algorithm,
    system: options.System,
    grid: Annotated[Texts, typer.Option(metavar="NAME=V1,V2", help="Values to cross with the variants.")] = None,
    swap: Annotated[
        Texts, typer.Option(metavar="PART=SOURCE", help="A variant with the part of an algorithm, or FILE.py:NAME.")
    ] = None,
    against: Annotated[Texts, typer.Option(metavar="ALGORITHM", help="Another algorithm as a variant.")] = None,
    variant: Annotated[
        Texts, typer.Option(metavar="NAME:KEY=VALUE,...", help="KEY is a setting, a number, a part or `algorithm`.")
    ] = None,
    without_each: Annotated[bool, typer.Option("--without-each", help="Leave out each removable part.")] = False,
    others: Annotated[Texts, typer.Option("--system", metavar="SYSTEM", help="Another system to run it on.")] = None,
    seeds: Annotated[int, typer.Option(help="How many seeds, from 0.")] = 10,
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    settings: options.Settings = None,
    record: options.Record = None,
    evaluate_every: options.EvaluateEvery = None,
    tensorboard: options.Tensorboard = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each job, and the reports. Repeat the command to go on.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare variants of an algorithm on the same seeds."""
    names = [system, *(others or [])]
    tasks = {name: Task(algorithm, name, settings or []) for name in names}
    if len(tasks) < len(names):
        raise ValueError(f"the systems must differ, found {', '.join(names)}")
    first = tasks[system]
    axes = {
        key.replace("-", "_"): list(map(literal, _commas(text)))
        for key, text in _pairs(grid or [], "--grid", "NAME=V1,V2").items()
    }
    listed = [(text, _pairs([text], "--swap", "PART=SOURCE")) for text in swap or []]
    listed += [(name, {"algorithm": name}) for name in against or []]
    for text in variant or []:
        name, colon, changes = text.partition(":")
        if not colon or "=" in name:
            raise ValueError(f"--variant takes NAME:KEY=VALUE,..., found {text!r}")
        listed.append((name.strip(), _pairs(_commas(changes), "--variant", "NAME:KEY=VALUE,...")))
    if not (listed or axes or without_each or others):
        raise ValueError("nothing to compare; give --grid, --swap, --against, --variant or --without-each")

    def recipe(texts: dict[str, str]) -> Callable[..., Diagram]:
        return _recipe(first, texts) if others else partial(_recipe(first, texts), first)

    variants: dict[str, Callable[..., Diagram]] = {}
    if without_each:
        variants |= rl.without_each(first.diagram(first.base, {}))
        if not variants:
            raise ValueError(f"{algorithm} has no part that can be left out; use --swap to replace one")
    for name, texts in listed:
        if name in variants:
            raise ValueError(f"two variants are named {name!r}")
        if both := [key for key in texts if key.replace("-", "_") in axes]:
            raise ValueError(f"in the variant {name!r}: {both[0]!r} is also set by --grid")
        variants[name] = recipe(texts)
    with options.tensorboard_log(tensorboard) as log:
        study = rl.ablate(
            recipe({}),
            variants,
            systems=tasks if others else None,
            grid=axes,
            steps=steps,
            episodes=episodes,
            seeds=seeds,
            record=record or (),
            evaluate_every=evaluate_every,
            log=log,
            out=out,
            title=f"{algorithm} on {', '.join(names)}",
        )
    print(json.dumps({"algorithm": algorithm, "system": system} | study.as_json()) if as_json else study)
    if out:
        print(f"The reports are in {out / 'report.html'}", file=sys.stderr)
    elif record:
        print("Add --out DIR to see the recorded wires", file=sys.stderr)


class Task:
    """The base algorithm on one system, with the settings of the command."""

    def __init__(self, algorithm: str, system: str, settings: list[str]) -> None:
        from rl.algorithms.catalogue import algorithm as named

        self.named, self.base, self.system, self.settings = named, named(algorithm), system, settings
        self.of_system = [name for name in systems.settings(system) if name not in own_settings(self.base)]
        self.made: dict[tuple[str, ...], tuple[systems.System, dict[str, object]]] = {}

    def diagram(self, function: Callable[..., Diagram], given: dict[str, object]) -> Diagram:
        """The function's diagram, with those of the settings that it has. Equal systems are one, and compile once."""
        own = own_settings(function)
        extra = tuple(f"{key}={value!r}" for key, value in given.items() if key in self.of_system and key not in own)
        if extra not in self.made:
            self.made[extra] = options.configure(self.system, self.base, [*self.settings, *extra])
        problem, chosen = self.made[extra]
        return function(problem, **{key: value for key, value in (chosen | given).items() if key in own})

    def part(self, slot: str, source: str, given: dict[str, object]) -> Part:
        """A part, or a class of them, or the part of that name in an algorithm or a diagram."""
        from optics import Diagram, Part
        from systems.loading import is_reference, load

        found = load(source) if is_reference(source) else self.named(source)
        if isinstance(found, type):
            found = found()
        elif not isinstance(found, Part) and callable(found):
            found = self.diagram(found, given)
        if not isinstance(found, Part):
            raise TypeError(f"{source} must be a part or an algorithm, found {found!r}")
        if not isinstance(found, Diagram) or found.dom or found.cod:
            return found
        if slot not in found.parts:
            raise ValueError(f"{source} has no part {slot!r}; its parts are: {', '.join(found.parts)}")
        return found.parts[slot]


def _recipe(first: Task, texts: dict[str, str]) -> Callable[..., Diagram]:
    """A variant as a function of a `Task` and of settings, so that whatever follows from a setting does."""
    from optics.part import walk
    from rl.ablation.changes import changed

    function = first.named(texts["algorithm"]) if "algorithm" in texts else first.base
    names = list(dict.fromkeys(own_settings(function) + first.of_system))
    settings = {key.replace("-", "_"): literal(text) for key, text in texts.items() if key.replace("-", "_") in names}
    rest = {key: text for key, text in texts.items() if key.replace("-", "_") not in [*names, "algorithm"]}

    def make(task: Task, /, **point: object) -> Diagram:
        diagram = task.diagram(function, settings | point)
        slots = {*diagram.parts, *dict(walk(diagram))}
        changes = {k: task.part(k, x, settings | point) if k in slots else literal(x) for k, x in rest.items()}
        return changed(diagram, changes, names)

    task, _ = inspect.signature(make).parameters.values()
    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    make.__signature__ = inspect.Signature([task, *keywords])  # type: ignore[attr-defined]
    return make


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
