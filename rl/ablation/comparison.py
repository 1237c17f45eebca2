"""The result of an ablation on several systems."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from optics import Diagram
from rl.ablation import aggregates, tables
from rl.ablation.aggregates import Profile
from rl.ablation.findings import MEASURES, Findings, known
from rl.ablation.intervals import Estimate
from rl.ablation.ranking import Judge
from rl.ablation.results import Ablation
from rl.ablation.tables import Listing, cell
from rl.ablation.variants import Cell
from rl.reporting.numerals import number, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Aggregate(NamedTuple):
    """One variant's normalised scores over all the systems.

    Attributes:
        difference: its `iqm` less its baseline's.
        improvement: the probability that one of its runs beats one of its baseline's on the same system.
    """

    iqm: Estimate
    mean: Estimate
    difference: Estimate
    improvement: Estimate
    failed: int


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Findings):
    """An `Ablation` for each system, as `study[system]`, and the aggregates over them. It prints as tables.

    Attributes:
        references: for each system, the scores that count as 0 and as 1. One that has none is left out of the
            aggregates, because no variant beat the random policy there.
    """

    studies: dict[str, Ablation]
    references: dict[str, tuple[float, float]]
    title: str
    diagrams: dict[str, Diagram]
    cells: dict[str, Cell]
    firsts: dict[str, str]

    def __getitem__(self, system: str) -> Ablation:
        if system not in self.studies:
            raise KeyError(f"no system is named {system!r}; the systems are: {', '.join(self.studies)}")
        return self.studies[system]

    @property
    def seeds(self) -> tuple[int, ...]:
        return next(iter(self.studies.values())).seeds

    @property
    def unit(self) -> str:
        return "normalised score"

    def _normalised(self, system: str, scores: Any) -> Any:
        zero, one = self.references.get(system, (math.nan, math.nan))
        return (scores - zero) / (one - zero)

    def scores(self, measure: str = "final") -> dict[str, np.ndarray]:
        """For each variant, the normalised scores, shaped (seeds, systems in `references`). Higher is better."""
        raw = {system: self.studies[system].scores(measure) for system in self.references}
        return {
            name: np.array([self._normalised(x, raw[x][name]) for x in raw]).reshape(len(raw), len(self.seeds)).T
            for name in self.cells
        }

    def _failed(self, name: str) -> int:
        return sum(x.failure is not None for system in self.references for x in self.studies[system].outcomes[name])

    def judge(self, measure: str) -> Judge:
        """A score that is missing, but not for a failure, must not rank as the worst. That variant has no estimate."""
        scores = self.scores(measure)
        scores = {name: x if np.isnan(x).sum() == self._failed(name) else x * np.nan for name, x in scores.items()}
        return Judge(scores, lambda _, x: aggregates.interquartile_mean(x), lambda _, x, y: aggregates.difference(x, y))

    def summary(self, measure: str = "final") -> dict[str, Aggregate]:
        """For each variant, its aggregates with their 95% intervals."""
        return self._summaries[known(measure)]

    @cached_property
    def _summaries(self) -> dict[str, dict[str, Aggregate]]:
        def summary(name: str, judge: Judge) -> Aggregate:
            own, base = judge.scores[name], judge.scores[self.baseline(name)]
            unscored = any(np.isnan(judge.scores[x]).sum() > self._failed(x) for x in (name, self.baseline(name)))
            against = [
                Estimate() if own is base or unscored else statistic(own, base)
                for statistic in (aggregates.difference, aggregates.improvement)
            ]
            return Aggregate(judge.centre(name, own), aggregates.mean(own), against[0], against[1], self._failed(name))

        judges = {measure: self.judge(measure) for measure in MEASURES}
        return {measure: {name: summary(name, judge) for name in self.cells} for measure, judge in judges.items()}

    def profiles(self, measure: str = "final", thresholds: Iterable[float] | None = None) -> dict[str, Profile]:
        """For each variant, the share of its runs above each normalised score. By default, 101 that span the runs."""
        scores = {name: x for name, x in self.scores(measure).items() if x.size}
        seen = np.concatenate([[0, 1], *(x[np.isfinite(x)] for x in scores.values())])
        levels = np.linspace(seen.min(), seen.max(), 101) if thresholds is None else np.array(list(thresholds), float)
        return {name: aggregates.profile(x, levels) for name, x in scores.items()}

    def listings(self) -> Iterator[Listing]:
        headings = ["variant", "interquartile mean", "mean", "difference from base", "P(better than base)", "failed"]
        for measure, caption in ("final", "Final normalised score"), ("learning", "Normalised score while learning"):
            rows = []
            for name, x in self.summary(measure).items():
                failed, alone = x.failed > 0, self.baseline(name) == name
                against = ["", ""] if alone else [cell(x.difference, failed, True), cell(x.improvement, failed)]
                rows.append([name, cell(x.iqm, failed), cell(x.mean, failed), *against, str(x.failed)])
            if measure == "final" or np.isfinite([*self.judge(measure).scores.values()]).any():
                yield Listing(measure, f"{caption}, over {len(self.references)} systems", headings, rows)
        yield from tables.rankings(self)
        by_system = [
            [name, *(cell(x.summary()[name].mean, x.summary()[name].failed > 0) for x in self.studies.values())]
            for name in self.cells
        ]
        by_system += [
            [f"counts as {i}", *(number(self.references.get(x, [math.nan] * 2)[i], False) for x in self.studies)]
            for i in (0, 1)
        ]
        headings = ["variant", *(f"{system} ({x.unit})" for system, x in self.studies.items())]
        yield Listing("final", "Final mean on each system", headings, by_system)

    def notes(self) -> Iterator[str]:
        yield (
            f"{len(self.seeds)} seeds on each system. Brackets hold 95% intervals, which over the systems are those of "
            "the stratified bootstrap; differences are paired by seed."
        )
        if len(self.seeds) < 10:
            yield "With fewer than 10 seeds, the intervals over the systems tend to be too short."
        yield from tables.grid_notes(self)
        for system, study in self.studies.items():
            if system not in self.references:
                yield f"{system} is left out of the aggregates: no variant beat a random policy. Give it references."
            yield from (f"{system}, {note}" for note in tables.troubles(study))

    def rows(self, table: str) -> Iterator[list[Any]]:
        """The summary has the aggregates. The other tables are those of the systems, one after another."""
        if table == "summary":
            yield ["variant", "measure", "failed", *tables.columns(Aggregate._fields[:4]), "baseline"]
            for measure in MEASURES:
                for name, x in self.summary(measure).items():
                    yield [name, measure, x.failed, *x.iqm, *x.mean, *x.difference, *x.improvement, self.baseline(name)]
            return
        measures = MEASURES if table == "seeds" else ()
        for i, (system, study) in enumerate(self.studies.items()):
            headings, *rows = study.rows(table)
            if not i:
                yield ["system", *headings, *(f"normalised_{measure}" for measure in measures)]
            for row in rows:
                yield [system, *row, *(self._normalised(system, row[headings.index(m)]) for m in measures)]

    def as_json(self) -> dict[str, Any]:
        """The aggregates, and under "systems" what each system's `Ablation` gives."""
        variants = {name: {m: self.summary(m)[name] for m in MEASURES} for name in self.cells}
        heading = {"title": self.title, "seeds": self.seeds, "references": self.references, "variants": variants}
        return plain({**heading, **self._rankings()}) | {"systems": {k: x.as_json() for k, x in self.studies.items()}}

    def as_html(self) -> str:
        from rl.ablation.report import page

        return page(self, self.studies)

    def figures(self) -> dict[str, Figure]:
        from rl.ablation import charts

        each = {f"{system}: {k}": x for system, study in self.studies.items() for k, x in charts.single(study).items()}
        return charts.aggregated(self) | charts.worth(self) | each
