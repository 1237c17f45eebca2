"""What the result of a study offers, on one system or on several: its rankings, and its reports."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optics import Diagram
from optics.drawing import Drawing, draw
from optics.files import atomically
from rl.ablation import ranking, tables
from rl.ablation.intervals import Estimate
from rl.ablation.ranking import Best, Judge
from rl.ablation.variants import BASE, Cell
from rl.spreadsheets import comma_separated

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

MEASURES = "final", "learning"

TABLES = "summary", "seeds", "curves"

FILES = *(f"{table}.csv" for table in TABLES), "results.json", "report.html"


def known(measure: str) -> str:
    if measure not in MEASURES:
        raise ValueError(f"measure must be 'final' or 'learning', found {measure!r}")
    return measure


class Findings:
    """A subclass has the attributes, and the methods that raise."""

    if TYPE_CHECKING:
        title: str
        diagrams: dict[str, Diagram]
        cells: dict[str, Cell]
        firsts: dict[str, str]

    @property
    def seeds(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def unit(self) -> str:
        raise NotImplementedError

    def judge(self, measure: str) -> Judge:
        raise NotImplementedError

    def listings(self) -> Iterator[tables.Listing]:
        """The tables of the summary."""
        raise NotImplementedError

    def notes(self) -> Iterator[str]:
        """What the reader must know to trust them."""
        raise NotImplementedError

    def rows(self, table: str) -> Iterator[list[Any]]:
        """One of the `TABLES`, with its headings first."""
        raise NotImplementedError

    def as_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def as_html(self) -> str:
        """A page with the tables, the charts and the diagrams. It needs no other file and has no script."""
        raise NotImplementedError

    def figures(self) -> dict[str, Figure]:
        """The report's charts by their captions, as Matplotlib's figures."""
        raise NotImplementedError

    @cached_property
    def _bases(self) -> dict[tuple[str, ...], str]:
        return {cell.point: name for name, cell in self.cells.items() if cell.variant == BASE}

    def baseline(self, variant: str) -> str:
        """The base in the same cell of the grid, or else the first variant on the same system."""
        cell, first = self.cells[variant], self.firsts[variant]
        twin = self._bases.get(cell.point, variant)
        return twin if twin != variant and self.firsts[twin] == first else first

    def best(self, measure: str = "final") -> dict[str, Best]:
        """Each variant at its best cell of the grid, picked on the first half of the seeds and scored on the rest."""
        return ranking.best(self.judge(measure), self.cells, self.firsts)

    def worth(self, measure: str = "final") -> dict[str, Estimate]:
        """For each variant of `without_each`, how much better the base is, ranked. With a grid, both at their best."""
        judge, tuned, found = self.judge(measure), self.best(measure), {}
        for name, cell in self.cells.items():
            if cell.removal and cell.variant not in found and self.firsts[name] == BASE:
                own, base = judge.scores[name], judge.scores[self.baseline(name)]
                found[cell.variant] = tuned[cell.variant].difference if tuned else judge.gap(name, own, base)
        return ranking.worth(found, judge.sign)

    def draw(self, path: str | os.PathLike[str] | None = None, measure: str = "final") -> Drawing:
        """The base's diagram, with the rank and the worth of each part that was left out."""
        removals, notes = {cell.variant: cell.removal for cell in self.cells.values()}, dict[str, dict[str, str]]()
        for rank, (name, estimate) in enumerate(self.worth(measure).items(), 1):
            if removal := removals[name]:
                words = f"#{rank} worth{removal.idea and ' of ' + removal.idea}"
                notes.setdefault(removal.path, {})[words] = tables.cell(estimate, True, True).partition(" [")[0]
        return draw(self.diagrams[BASE], path, notes=notes)

    def _rows(self, table: str) -> Iterator[list[Any]]:
        if table not in TABLES:
            raise ValueError(f"table must be one of {', '.join(TABLES)}, found {table!r}")
        return self.rows(table)

    def _rankings(self) -> Mapping[str, Any]:
        found: dict[str, dict[str, Any]] = {
            "best": {m: self.best(m) for m in MEASURES},
            "worth": {m: self.worth(m) for m in MEASURES},
        }
        return {name: by_measure for name, by_measure in found.items() if by_measure["final"]}

    def as_csv(self, table: str = "summary") -> str:
        """The table "summary", "seeds" or "curves"."""
        return comma_separated(self._rows(table)).decode("utf-8-sig")

    def as_frame(self, table: str = "seeds") -> pandas.DataFrame:
        """The table "seeds", "summary" or "curves"."""
        import pandas

        headings, *rows = self._rows(table)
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
                content = comma_separated(self.rows(target.stem if target.stem in TABLES else "summary"))
            case ".pdf":
                from rl.ablation.charts import pdf

                content = pdf(self.figures())
            case _:
                raise ValueError(f"path must be a folder, or end in .html, .json, .csv or .pdf, found {str(path)!r}")
        with atomically(target) as file:
            file.write(content)

    def __repr__(self) -> str:
        return tables.text(self.title, self.listings(), self.notes())

    def _repr_html_(self) -> str:
        from rl.ablation.report import summaries

        return summaries(self)
