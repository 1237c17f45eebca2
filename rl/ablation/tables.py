"""An ablation's tables: their cells and notes, as text and as rows of numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rl.ablation.intervals import Estimate
from rl.ablation.ranking import picking
from rl.ablation.variants import BASE
from rl.reporting.numerals import number

if TYPE_CHECKING:
    from rl.ablation.findings import Findings
    from rl.ablation.results import Ablation


MOST_LISTED = 5
"""A note names this many of a variant's failed seeds."""


class Listing(NamedTuple):
    measure: str
    caption: str
    headings: list[str]
    rows: list[list[str]]


def cell(estimate: Estimate, failed: bool, signed: bool = False) -> str:
    """With an interval, to the decimal places that give its width two digits."""
    value, low, high = estimate
    sign = "+" * (signed and value > 0)
    if not low < high:
        return sign + number(value, failed)
    places = 1 - math.floor(math.log10(high - low))
    texts = [f"{x:z.{max(0, places)}f}" if -8 < places < 8 else f"{x:.3g}" for x in estimate]
    return f"{sign}{texts[0]} [{texts[1]}, {texts[2]}]"


def summaries(study: Ablation) -> Iterator[Listing]:
    """The final scores, and those while learning if there are any."""
    better = f"{'lower' if study.is_cost else 'higher'} is better"
    headings = ["variant", "mean", "interquartile mean", "difference from base", "worst", "failed"]
    for measure, caption in ("final", f"Final {study.unit}"), ("learning", f"{study.unit.title()} while learning"):
        scores, summary, rows = study.scores(measure), study.summary(measure), []
        if measure == "learning" and np.isnan([*scores.values()]).all():
            continue
        for name, row in summary.items():
            failed, worst = row.failed > 0, scores[name].max() if study.is_cost else scores[name].min()
            base = study.baseline(name)
            difference = "" if name == base else cell(row.difference, failed or summary[base].failed > 0, True)
            cells = cell(row.mean, failed), cell(row.iqm, failed), difference, number(worst, failed)
            rows.append([name, *cells, str(row.failed)])
        if measure == "final":
            rows += [[name, number(score), "", "", "", ""] for name, score in study.yardsticks.items()]
        yield Listing(measure, f"{caption} ({better})", headings, rows)


def rankings(study: Findings) -> Iterator[Listing]:
    """The best cells of a grid, and the worth of the parts, where the study has those."""
    if tuned := study.best():
        rows = [
            [name, ", ".join(study.cells[x.cell].point), cell(x.score, True), cell(x.difference, False, True)]
            for name, x in tuned.items()
        ]
        headings = ["variant", "best cell", f"final {study.unit}", "difference from base"]
        yield Listing("final", "Each variant at its best cell", headings, rows)
    if final := study.worth():
        learning = study.worth("learning")
        rows = [
            [f"{rank}. {name.removeprefix('without ')}", cell(x, True, True), cell(learning[name], False, True)]
            for rank, (name, x) in enumerate(final.items(), 1)
        ]
        caption = f"What each part is worth: how much better the {study.unit} is with it"
        yield Listing("final", caption, ["part", "final", "while learning"], rows)


def grid_notes(study: Findings) -> Iterator[str]:
    if any(x.point for x in study.cells.values()):
        yield "A variant in a cell of the grid is compared with the base in that cell."
    if study.best():
        count = picking(len(study.seeds))
        yield f"The first {count} of the seeds pick each best cell, and the other {len(study.seeds) - count} score it."


def notes(study: Ablation) -> Iterator[str]:
    """What the reader must know to trust the tables."""
    count = len(study.seeds)
    if count == 1:
        yield "One seed gives no interval."
    else:
        yield f"{count} seeds, the same for each variant. Brackets hold 95% intervals; differences are paired by seed."
        estimates = [x for m in ("final", "learning") for row in study.summary(m).values() for x in row[:3:2]]
        if any(math.isnan(x.low) and not math.isnan(x.value) for x in estimates):  # type: ignore[union-attr]
            yield "Where the seeds agree exactly, there is no spread to make an interval from. Another seed may differ."
        yield "No interval reaches beyond the best or the worst episode of the study."
        if count < 5:
            yield "With fewer than 5 seeds, the intervals are rough."
    yield from grid_notes(study)
    if any(study.failures.values()):
        yield "A failed seed leaves no mean. The interquartile mean ranks it as the worst, and then has no interval."
    yield from troubles(study)


def troubles(study: Ablation) -> Iterator[str]:
    """The notes on single variants."""
    count, failures = len(study.seeds), study.failures
    for name, row in study.outcomes.items():
        if study.firsts[name] != BASE:
            base = study.baseline(name)
            yield f"{name}: on another system, so {'it has no difference' if name == base else f'its base is {base}'}."
        if failed := [f"seed {seed} failed {where}" for seed, where in failures[name].items()]:
            more = f"; and {len(failed) - MOST_LISTED} more" * (len(failed) > MOST_LISTED)
            yield f"{name}: {'; '.join(failed[:MOST_LISTED])}{more}."
        if cut := sum(outcome.cut > 0 for outcome in row):
            yield f"{name}: on {cut} of {count} seeds, evaluation cut episodes that had not ended."
        if idle := sum(math.isnan(x.learning) and not x.failure and "returns" in x.curves for x in row):
            yield f"{name}: {idle} of {count} seeds finished no episode of finite {study.unit} while learning."


def text(title: str, listings: Iterable[Listing], notes: Iterable[str]) -> str:
    blocks = [title]
    for table in listings:
        rows = [table.headings, *table.rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
        blocks.append("\n".join([table.caption, lines[0], "─" * len(lines[0]), *lines[1:]]))
    return "\n\n".join([*blocks, "\n".join(notes)])


def columns(estimates: Iterable[str]) -> list[str]:
    return [f"{name}{end}" for name in estimates for end in ("", "_low", "_high")]


def _summary_rows(study: Ablation) -> Iterator[list[Any]]:
    estimates = columns(["mean", "iqm", "difference"])
    yield ["variant", "measure", "unit", "seeds", "failed", *estimates, "baseline"]
    for measure in "final", "learning":
        for name, row in study.summary(measure).items():
            numbers = len(study.seeds), row.failed, *row.mean, *row.iqm, *row.difference
            yield [name, measure, study.unit, *numbers, study.baseline(name)]


def _seed_rows(study: Ablation) -> Iterator[list[Any]]:
    yield ["variant", "seed", "unit", "final", "learning", "steps", "episodes", "cut", "failure"]
    final, learning = study.scores("final"), study.scores("learning")
    for name, row in study.outcomes.items():
        for x, *scores in zip(row, final[name], learning[name], strict=True):
            yield [name, x.seed, study.unit, *scores, x.steps, x.episodes, x.cut, x.failure]


def _curve_rows(study: Ablation) -> Iterator[list[Any]]:
    yield ["variant", "seed", "curve", "axis", "start", "value"]
    kinds = [(study.unit, "episode", study.curves())]
    kinds += [(curve, "step", study.history(curve)) for curve in ("evaluation", "learning", "reward")]
    kinds += [(f"{s} {wire}", "step", study.curves(wire, s)) for wire in study.wires for s in ("mean", "magnitude")]
    for curve, axis, variants in kinds:
        for name, (starts, means) in variants.items():
            for i, j in np.argwhere(~np.isnan(means)):
                yield [name, study.seeds[i], curve, axis, starts[j], means[i, j]]


ROWS = {"summary": _summary_rows, "seeds": _seed_rows, "curves": _curve_rows}
