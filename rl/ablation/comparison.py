"""The results of a study on several systems, and the scale of each system's scores."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rl.ablation.ablation import Ablation
from rl.ablation.results import MEASURES, Results, Rows, cell, columns, one_of
from rl.ablation.statistics import (
    Estimate,
    Profile,
    aggregate_iqm,
    aggregate_mean,
    improvement,
    iqm_difference,
    profile,
)
from rl.ablation.variants import BASE, named
from rl.reporting.tables import Table, number, plain
from rl.running.evaluation import random_return
from systems.arguments import real
from systems.environment import Simulator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scale = tuple[float, float | None]
"""The scores that count as 0 and as 1. Without the second, the first is a random policy's return."""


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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Results):
    """An `Ablation` for each system, as `study[system]`, and the aggregates over them. It prints as tables.

    A normalised score is (score − zero) / (one − zero).

    >>> import rl
    >>> given = {"systems": {"cliff": "CliffWalking-v1"}, "references": {"cliff": (-113, -13)}}
    >>> rl.ablate(rl.q_learning, **given, steps=100_000, seeds=2).summary()["base"].iqm.value
    1.0

    Attributes:
        references: for each system, its zero and its one. One that has none is left out of the aggregates, because
            no run clearly beat the random policy there.
    """

    studies: dict[str, Ablation]
    references: dict[str, tuple[float, float]]

    def __getitem__(self, system: str) -> Ablation:
        if system not in self.studies:
            raise KeyError(f"no system is named {system!r}; the systems are: {', '.join(self.studies)}")
        return self.studies[system]

    def _normalised(self, system: str, scores: np.ndarray) -> np.ndarray:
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

    @cached_property
    def _ranked(self) -> dict[tuple[str, str], np.ndarray]:
        """A score that is missing, but not for a failure, must not rank as the worst. That variant then has none."""
        scores = {(measure, name): x for measure in MEASURES for name, x in self.scores(measure).items()}
        return {key: x if np.isnan(x).sum() == self._failed(key[1]) else x[:0] for key, x in scores.items()}

    def _score(self, measure: str, name: str, seeds: slice = slice(None)) -> Estimate:
        return aggregate_iqm(self._ranked[measure, name][seeds])

    def _difference(self, measure: str, name: str, base: str, seeds: slice = slice(None)) -> Estimate:
        return iqm_difference(self._ranked[measure, name][seeds], self._ranked[measure, base][seeds])

    def summary(self, measure: str = "final") -> dict[str, Aggregate]:
        """For each variant, its aggregates with their 95% intervals."""
        return self._summaries[one_of(MEASURES, "measure", measure)]

    @cached_property
    def _summaries(self) -> dict[str, dict[str, Aggregate]]:
        def summary(measure: str, name: str) -> Aggregate:
            own, base = self._ranked[measure, name], self._ranked[measure, self.baseline(name)]
            difference, chance = (Estimate() if own is base else x(own, base) for x in (iqm_difference, improvement))
            return Aggregate(aggregate_iqm(own), aggregate_mean(own), difference, chance, self._failed(name))

        return {measure: {name: summary(measure, name) for name in self.cells} for measure in MEASURES}

    def profiles(self, measure: str = "final", thresholds: Iterable[float] | None = None) -> dict[str, Profile]:
        """For each variant, the share of its runs above each normalised score. By default, 101 that span the runs."""
        scores = {name: x for name, x in self.scores(measure).items() if x.size}
        seen = np.concatenate([[0, 1], *(x[np.isfinite(x)] for x in scores.values())])
        levels = np.linspace(seen.min(), seen.max(), 101) if thresholds is None else np.array(list(thresholds), float)
        return {name: profile(x, levels) for name, x in scores.items()}

    def tables(self) -> Iterator[Table]:
        headings = ["variant", "interquartile mean", "mean", "difference from base", "P(better than base)", "failed"]
        for measure, caption in ("final", "Final normalised score"), ("learning", "Normalised score while learning"):
            rows = []
            for name, x in self.summary(measure).items():
                failed, alone = x.failed > 0, self.baseline(name) == name
                against = ["", ""] if alone else [cell(x.difference, failed, True), cell(x.improvement, failed)]
                rows.append([name, cell(x.iqm, failed), cell(x.mean, failed), *against, str(x.failed)])
            if measure == "final" or any(np.isfinite(self._ranked[measure, name]).any() for name in self.cells):
                yield Table(f"{caption}, over {len(self.references)} systems", headings, rows)
        yield from self._ranking_tables()
        by_system = [
            [name, *(cell(x.summary()[name].mean, x.summary()[name].failed > 0) for x in self.studies.values())]
            for name in self.cells
        ]
        by_system += [
            [f"counts as {i}", *(number(self.references.get(x, [math.nan] * 2)[i], False) for x in self.studies)]
            for i in (0, 1)
        ]
        headings = ["variant", *(f"{system} ({x.unit})" for system, x in self.studies.items())]
        yield Table("Final mean on each system", headings, by_system)

    def notes(self) -> Iterator[str]:
        yield (
            f"{len(self.seeds)} seeds on each system. Brackets hold 95% intervals, which over the systems are those of "
            "the stratified bootstrap; differences are paired by seed."
        )
        if len(self.seeds) < 10:
            yield "With fewer than 10 seeds, the intervals over the systems tend to be too short."
        yield from self._grid_notes()
        for system, study in self.studies.items():
            if system not in self.references:
                yield f"{system} is left out of the aggregates: no run clearly beat a random policy. Give references."
            yield from (f"{system}, {note}" for note in study.troubles())

    def _rows(self, table: str) -> Rows:
        """The summary has the aggregates. The other tables are those of the systems, one after another."""
        if table == "summary":
            yield ["variant", "measure", "failed", *columns(Aggregate._fields[:4]), "baseline"]
            for measure in MEASURES:
                for name, x in self.summary(measure).items():
                    yield [name, measure, x.failed, *x.iqm, *x.mean, *x.difference, *x.improvement, self.baseline(name)]
            return
        measures = MEASURES if table == "seeds" else ()
        for i, (system, study) in enumerate(self.studies.items()):
            headings, *rows = study._rows(table)
            if not i:
                yield ["system", *headings, *(f"normalised_{measure}" for measure in measures)]
            for row in rows:
                yield [system, *row, *(self._normalised(system, row[headings.index(m)]) for m in measures)]

    def as_json(self) -> dict[str, Any]:
        """The aggregates, and under "systems" what each system's `Ablation` gives."""
        variants = {name: {m: self.summary(m)[name] for m in MEASURES} for name in self.cells}
        heading = {"title": self.title, "seeds": self.seeds, "references": self.references, "variants": variants}
        return plain({**heading, **self._ranking_json(), "systems": {k: x.as_json() for k, x in self.studies.items()}})

    def figures(self) -> dict[str, Figure]:
        each = {f"{system}: {k}": x for system in self.studies for k, x in self[system].score_figures().items()}
        return self.aggregate_figures() | self.worth_figures() | each

    def aggregate_figures(self) -> dict[str, Figure]:
        from rl.reporting import plots

        summary, profiles, found = self.summary(), self.profiles(), {}
        for words, colours in self._panels() if profiles else ():
            middles = {name: summary[name].iqm for name in colours}
            found[f"Interquartile mean{words}"] = plots.bars(middles, colours, "final normalised score")
            if chances := {name: summary[name].improvement for name in colours if self.baseline(name) != name}:
                found[f"Probability of improvement{words}"] = plots.bars(chances, colours, "P(better than base)", 0.5)
            found[f"Performance profile{words}"] = plots.profiles(profiles, colours)
        return found


def scales(
    simulators: Mapping[str, Simulator], references: Mapping[str, tuple[float, float]] | None
) -> dict[str, Scale]:
    """Before any training, so that a system which needs references is refused in time."""
    found: dict[str, Scale] = {}
    for label, pair in named(references, "references", "pairs of scores").items():
        if label not in simulators:
            raise ValueError(f"references has {label!r}, but the systems are: {', '.join(simulators)}")
        if np.shape(pair) != (2,) or pair[0] == pair[1]:
            raise ValueError(f"references[{label!r}] must be two scores that differ, for 0 and for 1; found {pair!r}")
        zero, one = (real(x, f"references[{label!r}]") for x in pair)
        if (costs := simulators[label].costs) != (one < zero):
            order = "higher cost" if costs else "lower return"
            raise ValueError(f"references[{label!r}] must have the {order} first, found {pair!r}")
        found[label] = zero, one
    for label in (label for label in simulators if label not in found):
        found[label] = random_return(simulators[label]), None
        if not math.isfinite(found[label][0]):
            raise ValueError(f"a random policy has no finite score on {label!r}; give references for it")
    return found


def compared(title: str, studies: dict[str, Ablation], scales: Mapping[str, Scale]) -> Comparison:
    """Without references, the best run counts as 1.

    It must beat the random policy by more than the standard deviation over its variant's seeds, or the unit is noise.
    """
    references = {}
    for label, study in studies.items():
        (zero, one), sign = scales[label], study._sign
        returns = [sign * x[~np.isnan(x)] for name, x in study.scores().items() if study.firsts[name] == BASE]
        best = max((x for x in returns if x.size), key=np.max, default=np.array([zero]))
        if one is not None:
            references[label] = zero, one
        elif best.max() - zero > best.std():
            references[label] = sign * zero, sign * float(best.max())
    first = next(iter(studies.values()))
    shared = {name: getattr(first, name) for name in ("seeds", "diagrams", "cells", "firsts")}
    return Comparison(title=title, unit="normalised score", studies=studies, references=references, **shared)
