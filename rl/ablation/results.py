"""What the results of a study offer, on one system or on several: rankings, and reports."""

from __future__ import annotations

import json
import math
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from optics import Diagram
from optics.drawing import Drawing, draw
from optics.files import atomically
from rl.ablation.statistics import Estimate
from rl.ablation.variants import BASE, Cell
from rl.reporting.tables import Table, number
from rl.spreadsheets import comma_separated

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

MEASURES = "final", "learning"
TABLES = "summary", "seeds", "curves"
FILES = *(f"{table}.csv" for table in TABLES), "results.json", "report.html"

MOST_CHARTED = 64

Rows = Iterator[list[Any]]
"""A table of numbers and text, with its headings first."""


class Best(NamedTuple):
    """A variant's best `cell`, its `score` on the seeds that did not pick it, and that less the base's at its best."""

    cell: str
    score: Estimate
    difference: Estimate


def one_of(options: Sequence[str], argument: str, value: str) -> str:
    if value not in options:
        raise ValueError(f"{argument} must be one of {list(options)}, found {value!r}")
    return value


def cell(estimate: Estimate, failed: bool, signed: bool = False) -> str:
    """With an interval, to the decimal places that give its width two digits."""
    value, low, high = estimate
    sign = "+" * (signed and value > 0)
    if not low < high:
        return sign + number(value, failed)
    places = 1 - math.floor(math.log10(high - low))
    texts = [f"{x:z.{max(0, places)}f}" if -8 < places < 8 else f"{x:.3g}" for x in estimate]
    return f"{sign}{texts[0]} [{texts[1]}, {texts[2]}]"


def columns(estimates: Iterable[str]) -> list[str]:
    return [f"{name}{end}" for name in estimates for end in ("", "_low", "_high")]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results(ABC):
    """The dicts are by variant. `firsts` has, for each, the first that is evaluated on the same system."""

    title: str
    seeds: tuple[int, ...]
    diagrams: dict[str, Diagram]
    cells: dict[str, Cell]
    firsts: dict[str, str]
    unit: str
    """What a score is: a "return", a "cost" or a "normalised score"."""

    @abstractmethod
    def _score(self, measure: str, name: str, seeds: slice = slice(None)) -> Estimate:
        """A variant's scores on these seeds, as one number."""

    @abstractmethod
    def _difference(self, measure: str, name: str, base: str, seeds: slice = slice(None)) -> Estimate:
        """That of one variant less that of another, paired by seed."""

    @abstractmethod
    def tables(self) -> Iterator[Table]:
        """The summary."""

    @abstractmethod
    def notes(self) -> Iterator[str]:
        """What the reader must know to trust it."""

    @abstractmethod
    def _rows(self, table: str) -> Rows:
        """One of the `TABLES`."""

    @abstractmethod
    def as_json(self) -> dict[str, Any]: ...

    @abstractmethod
    def figures(self) -> dict[str, Figure]:
        """The report's charts by their captions, as Matplotlib's figures."""

    @property
    def _sign(self) -> int:
        return -1 if self.unit == "cost" else 1

    @cached_property
    def _bases(self) -> dict[tuple[str, ...], str]:
        return {cell.point: name for name, cell in self.cells.items() if cell.variant == BASE}

    def baseline(self, variant: str) -> str:
        """The base in the same cell of the grid, or else the first variant on the same system."""
        cell, first = self.cells[variant], self.firsts[variant]
        twin = self._bases.get(cell.point, variant)
        return twin if twin != variant and self.firsts[twin] == first else first

    def best(self, measure: str = "final") -> dict[str, Best]:
        """Each variant at its best cell of the grid, picked on the first half of the seeds and scored on the rest.

        Cells on different systems do not compete. It is empty if there is no choice, or no seed to spare.
        """
        measure, half, rivals = one_of(MEASURES, "measure", measure), len(self.seeds) // 2, defaultdict(list)
        gridded = {cell.variant for cell in self.cells.values() if cell.point}
        for name, cell in self.cells.items():
            if cell.point or cell.variant not in gridded:
                rivals[cell.variant, self.firsts[name]].append(name)
        if not half or all(len(names) == 1 for names in rivals.values()):
            return {}

        def merit(name: str) -> float:
            return np.nan_to_num(self._sign * self._score(measure, name, slice(half)).value, nan=-math.inf)

        picked, rest, found = {key: max(names, key=merit) for key, names in rivals.items()}, slice(half, None), {}
        for (variant, first), name in picked.items():
            base = picked.get((BASE, first), name)
            difference = Estimate() if base == name else self._difference(measure, name, base, rest)
            label = variant if first == BASE else f"{variant}, on the system of {first}"
            found[label] = Best(name, self._score(measure, name, rest), difference)
        return found

    def worth(self, measure: str = "final") -> dict[str, Estimate]:
        """For each variant of `without_each`, how much better the base is, ranked. With a grid, both at their best.

        A variant that failed comes first.
        """
        best, found = self.best(measure), {}
        for name, (variant, _, removal) in self.cells.items():
            if removal and variant not in found and self.firsts[name] == BASE:
                difference = best[variant].difference if best else self._difference(measure, name, self.baseline(name))
                value, *ends = (0.0 - self._sign * x for x in difference)
                found[variant] = Estimate(value, *sorted(ends))
        return dict(sorted(found.items(), key=lambda item: np.nan_to_num(-item[1].value, nan=-math.inf)))

    def draw(self, path: str | os.PathLike[str] | None = None, measure: str = "final") -> Drawing:
        """The base's diagram, with the rank and the worth of each part that was left out."""
        removals, notes = {x.variant: x.removal for x in self.cells.values()}, dict[str, dict[str, str]]()
        for rank, (name, estimate) in enumerate(self.worth(measure).items(), 1):
            if removal := removals[name]:
                words = f"#{rank} worth{removal.idea and ' of ' + removal.idea}"
                notes.setdefault(removal.path, {})[words] = cell(estimate, True, True).partition(" [")[0]
        return draw(self.diagrams[BASE], path, notes=notes)

    def _ranking_tables(self) -> Iterator[Table]:
        if best := self.best():
            rows = [
                [name, ", ".join(self.cells[x.cell].point), cell(x.score, True), cell(x.difference, False, True)]
                for name, x in best.items()
            ]
            headings = ["variant", "best cell", f"final {self.unit}", "difference from base"]
            yield Table("Each variant at its best cell", headings, rows)
        if final := self.worth():
            learning = self.worth("learning")
            rows = [
                [f"{rank}. {name.removeprefix('without ')}", cell(x, True, True), cell(learning[name], False, True)]
                for rank, (name, x) in enumerate(final.items(), 1)
            ]
            caption = f"What each part is worth: how much better the {self.unit} is with it"
            yield Table(caption, ["part", "final", "while learning"], rows)

    def _ranking_json(self) -> dict[str, object]:
        rankings = {"best": self.best, "worth": self.worth}
        return {name: {m: ranked(m) for m in MEASURES} for name, ranked in rankings.items() if ranked("final")}

    def _grid_notes(self) -> Iterator[str]:
        if any(x.point for x in self.cells.values()):
            yield "A variant in a cell of the grid is compared with the base in that cell."
        if self.best():
            half = len(self.seeds) // 2
            yield f"The first {half} of the seeds pick each best cell, and the other {len(self.seeds) - half} score it."

    def worth_figures(self) -> dict[str, Figure]:
        from rl.reporting.plots import bars

        found = {}
        for measure, words in ("final", f"final {self.unit}"), ("learning", f"{self.unit} while learning"):
            parts = {name.removeprefix("without "): x for name, x in list(self.worth(measure).items())[:MOST_CHARTED]}
            if not np.isnan([x.value for x in parts.values()]).all():
                found[f"What each part is worth, in {words}"] = bars(parts, {}, "how much better with it", 0)
        return found

    def _panels(self) -> Iterator[tuple[str, dict[str, str]]]:
        """The base with as many others as there are colours, and the words that tell one panel's captions apart."""
        from rl.reporting.plots import COLOURS

        others, room = list(self.cells)[1:MOST_CHARTED], len(COLOURS) - 1
        for start in range(0, len(others) or 1, room):
            words = f" ({start // room + 1})" * (len(others) > room)
            yield words, dict(zip([BASE, *others[start : start + room]], COLOURS, strict=False))

    def as_html(self) -> str:
        """A page with the tables, the charts and the diagrams. It needs no other file and has no script."""
        from rl.ablation.report import page

        return page(self)

    def as_csv(self, table: str = "summary") -> str:
        """The table "summary", "seeds" or "curves"."""
        return comma_separated(self._rows(one_of(TABLES, "table", table))).decode("utf-8-sig")

    def as_frame(self, table: str = "seeds") -> pandas.DataFrame:
        """The table "seeds", "summary" or "curves"."""
        import pandas

        headings, *rows = self._rows(one_of(TABLES, "table", table))
        return pandas.DataFrame(rows, columns=headings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .html, .json, .csv or .pdf file, or all but the last into a folder that exists.

        A file named seeds.csv or curves.csv gets that table, and any other .csv file the summary. A PDF has one of
        the `figures` on each page.
        """
        target = Path(path)
        if target.is_dir():
            for name in FILES:
                self.save(target / name)
            return
        match target.suffix.lower():
            case ".html":
                content = self.as_html().encode()
            case ".json":
                content = json.dumps(self.as_json(), allow_nan=False).encode() + b"\n"
            case ".csv":
                content = comma_separated(self._rows(target.stem if target.stem in TABLES else "summary"))
            case ".pdf":
                from rl.reporting.plots import pdf

                content = pdf(self.figures())
            case _:
                raise ValueError(f"path must be a folder, or end in .html, .json, .csv or .pdf, found {str(path)!r}")
        with atomically(target) as file:
            file.write(content)

    def __repr__(self) -> str:
        return "\n\n".join([self.title, *map(str, self.tables()), "\n".join(self.notes())])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes())
        return "".join(table.html() for table in self.tables()) + f"<ul>{notes}</ul>"
