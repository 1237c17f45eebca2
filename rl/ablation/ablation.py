"""The results of a study on one system."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rl.ablation.outcomes import Curves, Outcome
from rl.ablation.results import MEASURES, Results, Rows, cell, columns, one_of
from rl.ablation.statistics import Estimate, interquartile_mean, mean
from rl.ablation.variants import BASE
from rl.reporting.tables import Table, number, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HISTORY = "evaluation", "learning", "reward"
STATISTICS = "mean", "magnitude"

MOST_LISTED = 5
"""A note names this many of a variant's failed seeds."""


class Summary(NamedTuple):
    """One variant on one measure. `difference` is the mean over seeds of its score less its baseline's."""

    mean: Estimate
    iqm: Estimate
    difference: Estimate
    failed: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ablation(Results):
    """Each variant's outcome on each seed, as `rl.ablate` gives it. It prints as a table.

    A score is a return, or for a delay system a cost. The measure "final" is that of the final
    policy, as `rl.evaluate` gives it, and "learning" is the mean over the episodes of training.

    >>> import rl, systems
    >>> rl.ablate(rl.q_learning(systems.make("CliffWalking-v1")), steps=100_000, seeds=2).summary()["base"].mean.value
    -13.0
    """

    outcomes: dict[str, tuple[Outcome, ...]]
    wires: tuple[str, ...]
    yardsticks: dict[str, float]

    @property
    def is_cost(self) -> bool:
        return self.unit == "cost"

    @property
    def failures(self) -> dict[str, dict[int, str]]:
        """For each variant, where each of its failed seeds failed."""
        return {name: {x.seed: x.failure for x in row if x.failure} for name, row in self.outcomes.items()}

    def _signed(self, returns: ArrayLike) -> np.ndarray:
        return 0.0 + self._sign * np.asarray(returns)

    def _scores(self, measure: str, name: str) -> np.ndarray:
        return self._signed([getattr(outcome, measure) for outcome in self.outcomes[name]])

    def scores(self, measure: str = "final") -> dict[str, np.ndarray]:
        """For each variant, the score of each seed, or NaN for one that failed."""
        return {name: self._scores(one_of(MEASURES, "measure", measure), name) for name in self.outcomes}

    def summary(self, measure: str = "final") -> dict[str, Summary]:
        """For each variant, its estimates with their 95% intervals. A failed seed leaves no mean."""
        return self._summaries[one_of(MEASURES, "measure", measure)]

    @cached_property
    def _possible(self) -> dict[tuple[str, str], np.ndarray]:
        """For each measure and system, the least and the most that an episode was seen to score."""
        seen: dict[tuple[str, str], list[float]] = defaultdict(list)
        for name, row in self.outcomes.items():
            for x in row:
                seen["final", self.firsts[name]] += [x.final, x.worst, x.best]
                curve = x.curves["returns"].means if "returns" in x.curves else np.zeros(0)
                seen["learning", self.firsts[name]] += [f.reduce([x.learning, *curve]) for f in (np.fmin, np.fmax)]
        return {key: np.sort(self._signed([np.fmin.reduce(x), np.fmax.reduce(x)])) for key, x in seen.items()}

    def _score(self, measure: str, name: str, seeds: slice = slice(None)) -> Estimate:
        return mean(self._scores(measure, name)[seeds]).within(*self._possible[measure, self.firsts[name]])

    def _difference(self, measure: str, name: str, base: str, seeds: slice = slice(None)) -> Estimate:
        width = np.ptp(self._possible[measure, self.firsts[name]])
        return mean((self._scores(measure, name) - self._scores(measure, base))[seeds]).within(-width, width)

    @cached_property
    def _summaries(self) -> dict[str, dict[str, Summary]]:
        def summary(measure: str, name: str, failed: int) -> Summary:
            own, base = self._scores(measure, name), self.baseline(name)
            iqm = interquartile_mean(own, -self._sign * math.inf) if np.isnan(own).sum() == failed else Estimate()
            iqm = iqm.within(*self._possible[measure, self.firsts[name]])
            difference = Estimate() if name == base else self._difference(measure, name, base)
            return Summary(self._score(measure, name), iqm, difference, failed)

        return {m: {name: summary(m, name, len(seeds)) for name, seeds in self.failures.items()} for m in MEASURES}

    def curves(self, wire: str | None = None, statistic: str = "mean") -> dict[str, Curves]:
        """For each variant that has one, the score by episode, or a recorded wire's "mean" or "magnitude" by step."""
        statistic = one_of(STATISTICS, "statistic", statistic)
        key = "returns" if wire is None else f"{statistic} {one_of(self.wires, 'wire', wire)}"
        return self._curves(key, wire is None)

    def history(self, curve: str = "evaluation") -> dict[str, Curves]:
        """With `evaluate_every`, each variant's "evaluation", "learning" or "reward" by step, as in `Run.history`."""
        return self._curves(one_of(HISTORY, "curve", curve), curve != "reward")

    def _curves(self, key: str, scores: bool) -> dict[str, Curves]:
        """With NaN past a seed's end."""
        found = {}
        for name, row in self.outcomes.items():
            series = [outcome.curves[key] for outcome in row if key in outcome.curves]
            if len(starts := max((x.starts for x in series), key=len, default=np.zeros(0))):
                means = np.array([np.append(x.means, [np.nan] * (len(starts) - len(x.means))) for x in series])
                found[name] = Curves(starts, self._signed(means) if scores else means)
        return found

    def as_json(self) -> dict[str, Any]:
        """The summaries and each seed's scores, with None for NaN. The curves are in `as_csv`."""
        scores = {measure: self.scores(measure) for measure in MEASURES}
        variants = {
            name: {
                "diagram": repr(self.diagrams[name]),
                "baseline": self.baseline(name),
                "returns": [outcome.final for outcome in row],
                **{m: {"scores": scores[m][name], **self.summary(m)[name]._asdict()} for m in MEASURES},
                **{count: [getattr(outcome, count) for outcome in row] for count in ("steps", "episodes", "cut")},
                "failures": {str(outcome.seed): outcome.failure for outcome in row if outcome.failure},
            }
            for name, row in self.outcomes.items()
        }
        heading = {"title": self.title, "unit": self.unit, "seeds": self.seeds, "yardsticks": self.yardsticks}
        return plain({**heading, "variants": variants, **self._ranking_json()})

    def _rows(self, table: str) -> Rows:
        if table == "summary":
            yield ["variant", "measure", "unit", "seeds", "failed", *columns(Summary._fields[:3]), "baseline"]
            for measure in MEASURES:
                for name, row in self.summary(measure).items():
                    numbers = len(self.seeds), row.failed, *row.mean, *row.iqm, *row.difference
                    yield [name, measure, self.unit, *numbers, self.baseline(name)]
        elif table == "seeds":
            yield ["variant", "seed", "unit", "final", "learning", "steps", "episodes", "cut", "failure"]
            for name, outcomes in self.outcomes.items():
                for x in outcomes:
                    scores = self._signed([x.final, x.learning])
                    yield [name, x.seed, self.unit, *scores, x.steps, x.episodes, x.cut, x.failure]
        else:
            yield ["variant", "seed", "curve", "axis", "start", "value"]
            kinds = [(self.unit, "episode", self.curves()), *((x, "step", self.history(x)) for x in HISTORY)]
            kinds += [(f"{x} {wire}", "step", self.curves(wire, x)) for wire in self.wires for x in STATISTICS]
            for curve, axis, variants in kinds:
                for name, (starts, means) in variants.items():
                    for i, j in np.argwhere(~np.isnan(means)):
                        yield [name, self.seeds[i], curve, axis, starts[j], means[i, j]]

    @property
    def captions(self) -> dict[str, str]:
        """For each measure that has scores."""
        better = f"{'lower' if self.is_cost else 'higher'} is better"
        found = {"final": f"Final {self.unit} ({better})"}
        if not np.isnan([*self.scores("learning").values()]).all():
            found["learning"] = f"{self.unit.title()} while learning ({better})"
        return found

    def tables(self) -> Iterator[Table]:
        headings = ["variant", "mean", "interquartile mean", "difference from base", "worst", "failed"]
        for measure, caption in self.captions.items():
            scores, summary, rows = self.scores(measure), self.summary(measure), []
            for name, row in summary.items():
                failed, worst = row.failed > 0, scores[name].max() if self.is_cost else scores[name].min()
                base = self.baseline(name)
                difference = "" if name == base else cell(row.difference, failed or summary[base].failed > 0, True)
                cells = cell(row.mean, failed), cell(row.iqm, failed), difference, number(worst, failed)
                rows.append([name, *cells, str(row.failed)])
            rows += [[name, number(score)] for name, score in self.yardsticks.items() if measure == "final"]
            yield Table(caption, headings, rows)
        yield from self._ranking_tables()

    def notes(self) -> Iterator[str]:
        count = len(self.seeds)
        if count == 1:
            yield "One seed gives no interval."
        else:
            yield f"{count} seeds, shared by the variants. Brackets hold 95% intervals; differences are paired by seed."
            estimates = [x for m in MEASURES for row in self.summary(m).values() for x in (row.mean, row.difference)]
            if any(math.isnan(x.low) and not math.isnan(x.value) for x in estimates):
                yield "Where the seeds agree exactly, there is no interval. Another seed may differ."
            yield "No interval reaches beyond the best or the worst episode of the study."
            if count < 5:
                yield "With fewer than 5 seeds, the intervals are rough."
        yield from self._grid_notes()
        if any(self.failures.values()):
            yield "A failed seed leaves no mean. The interquartile mean ranks it as the worst, and has no interval."
        yield from self.troubles()

    def troubles(self) -> Iterator[str]:
        """The notes on single variants."""
        count, failures = len(self.seeds), self.failures
        for name, row in self.outcomes.items():
            if self.firsts[name] != BASE:
                base = self.baseline(name)
                so = "it has no difference" if name == base else f"its base is {base}"
                yield f"{name}: on another system, so {so}."
            if failed := [f"seed {seed} failed {where}" for seed, where in failures[name].items()]:
                more = f"; and {len(failed) - MOST_LISTED} more" * (len(failed) > MOST_LISTED)
                yield f"{name}: {'; '.join(failed[:MOST_LISTED])}{more}."
            if cut := sum(outcome.cut > 0 for outcome in row):
                yield f"{name}: on {cut} of {count} seeds, evaluation cut episodes that had not ended."
            if idle := sum(math.isnan(x.learning) and not x.failure and "returns" in x.curves for x in row):
                yield f"{name}: {idle} of {count} seeds finished no episode of finite {self.unit} while learning."

    def figures(self) -> dict[str, Figure]:
        return self.worth_figures() | self.score_figures()

    def score_figures(self) -> dict[str, Figure]:
        from rl.reporting.plots import curves, dots

        unit, scores, summary, found = self.unit, self.scores(), self.summary(), {}
        by_step = self.history("learning")
        charts = [
            (f"Evaluated {unit} on the way", self.history(), "step", unit),
            (f"{unit.title()} while learning", self.curves(), "episode", unit),
            (f"{unit.title()} while learning, by step", by_step, "step", unit),
        ]
        if not any(np.isfinite(x.means).all(0).any() for x in by_step.values()):
            charts.append(("Reward while learning", self.history("reward"), "step", "reward"))
        for wire in self.wires:
            means, sizes = self.curves(wire), self.curves(wire, "magnitude")
            charts.append((f"{wire}: mean", means, "step", f"mean {wire}"))
            if not all(np.array_equal(means[k].means, sizes[k].means, equal_nan=True) for k in means):
                charts.append((f"{wire}: mean magnitude", sizes, "step", f"mean |{wire}|"))
        labels = {name: f"{name} ({x.failed} failed)" if x.failed else name for name, x in summary.items()}
        for words, colours in self._panels():
            rows = {labels[name]: (scores[name], summary[name].mean) for name in colours}
            found[f"Final {unit} of each seed{words}"] = dots(rows, colours.values(), unit, self.yardsticks.values())
            found |= {caption + words: x for caption, every, *axes in charts if (x := curves(every, colours, *axes))}
        return found
