"""An ablation's tables: their cells and notes, as text and as CSV."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rl.ablation.intervals import Estimate
from rl.ablation.variants import BASE
from rl.reporting.numerals import number
from rl.spreadsheets import comma_separated

if TYPE_CHECKING:
    from rl.ablation.results import Ablation


MOST_LISTED = 5
"""A note names this many of a variant's failed seeds."""


class Listing(NamedTuple):
    measure: str
    caption: str
    headings: list[str]
    rows: list[list[str]]


def _cell(estimate: Estimate, failed: bool, signed: bool = False) -> str:
    """With an interval, to the decimal places that give its width two digits."""
    value, low, high = estimate
    sign = "+" * (signed and value > 0)
    if math.isnan(low):
        return sign + number(value, failed)
    places = 1 - math.floor(math.log10(high - low))
    texts = [f"{x:.{max(0, places)}f}" if -8 < places < 8 else f"{x:.3g}" for x in estimate]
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
            difference = "" if name == base else _cell(row.difference, failed or summary[base].failed > 0, True)
            cells = _cell(row.mean, failed), _cell(row.iqm, failed), difference, number(worst, failed)
            rows.append([name, *cells, str(row.failed)])
        if measure == "final":
            rows += [[name, number(score), "", "", "", ""] for name, score in study.yardsticks.items()]
        yield Listing(measure, f"{caption} ({better})", headings, rows)


def notes(study: Ablation) -> Iterator[str]:
    """What the reader must know to trust the tables."""
    count, failures = len(study.seeds), study.failures
    if count == 1:
        yield "One seed gives no interval."
    else:
        yield f"{count} seeds, the same for each variant. Brackets hold 95% intervals; differences are paired by seed."
        estimates = [x for m in ("final", "learning") for row in study.summary(m).values() for x in row[:3:2]]
        if any(math.isnan(x.low) and not math.isnan(x.value) for x in estimates):  # type: ignore[union-attr]
            yield "Where the seeds agree exactly, there is no spread to make an interval from. Another seed may differ."
        if count < 5:
            yield "With fewer than 5 seeds, the intervals are rough."
    if any(failures.values()):
        yield "A failed seed leaves no mean. The interquartile mean ranks it as the worst, and then has no interval."
    for name, row in study.outcomes.items():
        if (base := study.baseline(name)) != BASE:
            yield f"{name}: on another system, so {'it has no difference' if name == base else f'its base is {base}'}."
        if failed := [f"seed {seed} failed {where}" for seed, where in failures[name].items()]:
            more = f"; and {len(failed) - MOST_LISTED} more" * (len(failed) > MOST_LISTED)
            yield f"{name}: {'; '.join(failed[:MOST_LISTED])}{more}."
        if cut := sum(outcome.cut > 0 for outcome in row):
            yield f"{name}: on {cut} of {count} seeds, evaluation cut episodes that had not ended."
        if idle := sum(math.isnan(x.learning) and not x.failure and "returns" in x.curves for x in row):
            yield f"{name}: {idle} of {count} seeds finished no episode of finite {study.unit} while learning."


def text(study: Ablation) -> str:
    blocks = [study.title]
    for table in summaries(study):
        rows = [table.headings, *table.rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
        blocks.append("\n".join([table.caption, lines[0], "─" * len(lines[0]), *lines[1:]]))
    return "\n\n".join([*blocks, "\n".join(notes(study))])


def _summary_rows(study: Ablation) -> Iterator[list[Any]]:
    estimates = [f"{name}{end}" for name in ("mean", "iqm", "difference") for end in ("", "_low", "_high")]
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
    kinds += [(f"{s} {wire}", "step", study.curves(wire, s)) for wire in study.wires for s in ("mean", "magnitude")]
    for curve, axis, variants in kinds:
        for name, (starts, means) in variants.items():
            for i, j in np.argwhere(~np.isnan(means)):
                yield [name, study.seeds[i], curve, axis, starts[j], means[i, j]]


CSV = {"summary": _summary_rows, "seeds": _seed_rows, "curves": _curve_rows}


def as_csv(study: Ablation, table: str) -> bytes:
    if table not in CSV:
        raise ValueError(f"table must be one of {', '.join(CSV)}, found {table!r}")
    return comma_separated(CSV[table](study))
