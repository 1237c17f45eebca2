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
from rl.cli.options import (
    Algorithm,
    Episodes,
    EvaluateEvery,
    Json,
    Record,
    Seeds,
    Settings,
    Steps,
    System,
    Tensorboard,
    literal,
)
from rl.cli.recipes import Recipes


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
    without_each: Annotated[
        bool, typer.Option("--without-each", help="Leave out each removable part in turn.")
    ] = False,
    others: Annotated[list[str] | None, _many("--system", "SYSTEM", "Another system to run the study on.")] = None,
    seeds: Seeds = 10,
    steps: Steps = None,
    episodes: Episodes = None,
    settings: Settings = None,
    record: Record = None,
    evaluate_every: EvaluateEvery = None,
    tensorboard: Tensorboard = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each job, and the reports. Repeat the command to go on.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare variants of an algorithm on the same seeds."""
    from rl.reporting.tensorboard import writing

    names, variants = [system, *(others or [])], dict[str, Any]()
    each = {name: Recipes(algorithm, name, settings or []) for name in names}
    if len(each) < len(names):
        raise ValueError(f"the systems must differ, found {', '.join(names)}")

    def recipe(given: dict[str, str]) -> Callable[..., Any]:
        return _on_any(each[system], given) if others else each[system].recipe(given)

    axes = {key.replace("-", "_"): _commas(text) for key, text in _pairs(grid or [], "--grid", "NAME=V1,V2").items()}
    listed = [(text, _pairs([text], "--swap", "PART=SOURCE")) for text in swap or []]
    listed += [(name, {"algorithm": name}) for name in against or []]
    for text in variant or []:
        name, colon, changes = text.partition(":")
        if not colon or "=" in name:
            raise ValueError(f"--variant takes NAME:KEY=VALUE,..., found {text!r}")
        listed.append((name.strip(), _pairs(_commas(changes), "--variant", "NAME:KEY=VALUE,...")))
    if not (listed or axes or without_each or others):
        raise ValueError("nothing to compare; give --grid, --swap, --against, --variant or --without-each")
    if without_each:
        variants |= rl.without_each(each[system].recipe({})())
        if not variants:
            raise ValueError(f"{algorithm} has no part that can be left out; use --swap to replace one")
    for name, given in listed:
        if name in variants:
            raise ValueError(f"two variants are named {name!r}")
        if both := [key for key in given if key.replace("-", "_") in axes]:
            raise ValueError(f"in the variant {name!r}: {both[0]!r} is also set by --grid")
        variants[name] = recipe(given)
    values = {key: [literal(text) for text in texts] for key, texts in axes.items()}
    with writing(tensorboard) as log:
        study = rl.ablate(
            recipe({}),
            variants,
            systems=each if others else None,
            grid=values,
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
    if out or record:
        where = (
            f"The reports are in {out / 'report.html'}" if out else "Add --out DIR or --json to see the recorded wires"
        )
        print(where, file=sys.stderr)


def _on_any(first: Recipes, given: dict[str, str]) -> Callable[..., Any]:
    """The variant as an algorithm, whose system is given as its `Recipes`."""

    def make(recipes: Recipes, **point: Any) -> Any:
        return recipes.recipe(given)(**point)

    system = inspect.Parameter("recipes", inspect.Parameter.POSITIONAL_ONLY)
    keywords = inspect.signature(first.recipe(given)).parameters.values()
    make.__signature__ = inspect.Signature([system, *keywords])  # type: ignore[attr-defined]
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
