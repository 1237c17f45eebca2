"""The result of an ablation."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from optics import Diagram
from rl.ablation import tables
from rl.ablation.findings import MEASURES, Findings, known
from rl.ablation.intervals import Estimate, interquartile_mean, mean
from rl.ablation.outcomes import Outcome
from rl.ablation.ranking import Judge
from rl.ablation.variants import BASE, Cell
from rl.reporting.numerals import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HISTORY = "evaluation", "learning", "reward"


class Summary(NamedTuple):
    """One variant on one measure. `difference` is the mean over seeds of its score less its baseline's."""

    mean: Estimate
    iqm: Estimate
    difference: Estimate
    failed: int


class Curves(NamedTuple):
    """The first episode or step of each bin, and the means shaped (seeds, bins), with NaN past a seed's end."""

    starts: np.ndarray
    means: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Ablation(Findings):
    """Each variant's outcome on each seed. It prints as a table.

    A score is a return, or for a delay system a cost. The measure "final" is that of the final
    policy, as `rl.evaluate` gives it, and "learning" is the mean over the episodes of training.
    """

    diagrams: dict[str, Diagram]
    outcomes: dict[str, tuple[Outcome, ...]]
    cells: dict[str, Cell]
    firsts: dict[str, str]
    """For each variant, the first that is evaluated on the same system."""
    is_cost: bool = False
    wires: tuple[str, ...] = ()
    title: str = "Ablation"
    yardsticks: dict[str, float] = field(default_factory=dict)

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(outcome.seed for outcome in self.outcomes[BASE])

    @property
    def unit(self) -> str:
        return "cost" if self.is_cost else "return"

    @property
    def failures(self) -> dict[str, dict[int, str]]:
        """For each variant, where each of its failed seeds failed."""
        return {name: {x.seed: x.failure for x in row if x.failure} for name, row in self.outcomes.items()}

    def _signed(self, returns: Any) -> np.ndarray:
        return 0.0 - np.asarray(returns) if self.is_cost else np.asarray(returns)

    def scores(self, measure: str = "final") -> dict[str, np.ndarray]:
        """For each variant, the score of each seed, or NaN for one that failed."""
        return {
            name: self._signed([getattr(outcome, known(measure)) for outcome in row])
            for name, row in self.outcomes.items()
        }

    def summary(self, measure: str = "final") -> dict[str, Summary]:
        """For each variant, its estimates with their 95% intervals. A failed seed leaves no mean."""
        return self._summaries[known(measure)]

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

    def judge(self, measure: str) -> Judge:
        def centre(name: str, scores: np.ndarray) -> Estimate:
            return mean(scores).within(*self._possible[measure, self.firsts[name]])

        def gap(name: str, scores: np.ndarray, others: np.ndarray) -> Estimate:
            width = np.ptp(self._possible[measure, self.firsts[name]])
            return mean(scores - others).within(-width, width)

        return Judge(self.scores(measure), centre, gap, -1 if self.is_cost else 1)

    @cached_property
    def _summaries(self) -> dict[str, dict[str, Summary]]:
        failures, worst = self.failures, math.inf if self.is_cost else -math.inf

        def summary(name: str, measure: str, judge: Judge) -> Summary:
            own, failed, base = judge.scores[name], len(failures[name]), self.baseline(name)
            iqm = interquartile_mean(own, worst) if np.isnan(own).sum() == failed else Estimate()
            gap = Estimate() if name == base else judge.gap(name, own, judge.scores[base])
            return Summary(
                judge.centre(name, own), iqm.within(*self._possible[measure, self.firsts[name]]), gap, failed
            )

        judges = {measure: self.judge(measure) for measure in MEASURES}
        return {m: {name: summary(name, m, judge) for name in self.outcomes} for m, judge in judges.items()}

    def curves(self, wire: str | None = None, statistic: str = "mean") -> dict[str, Curves]:
        """For each variant that has one, the score by episode, or a recorded wire's "mean" or "magnitude" by step."""
        if wire is not None and wire not in self.wires:
            raise ValueError(f"wire must be one of those recorded, {list(self.wires)}, found {wire!r}")
        if statistic not in ("mean", "magnitude"):
            raise ValueError(f"statistic must be 'mean' or 'magnitude', found {statistic!r}")
        return self._curves("returns" if wire is None else f"{statistic} {wire}", wire is None)

    def history(self, curve: str = "evaluation") -> dict[str, Curves]:
        """With `evaluate_every`, each variant's "evaluation", "learning" or "reward" by step, as in `Run.history`."""
        if curve not in HISTORY:
            raise ValueError(f"curve must be one of {', '.join(HISTORY)}, found {curve!r}")
        return self._curves(curve, curve != "reward")

    def _curves(self, key: str, scores: bool) -> dict[str, Curves]:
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
        return plain({**heading, "variants": variants, **self._rankings()})

    def listings(self) -> Iterator[tables.Listing]:
        yield from tables.summaries(self)
        yield from tables.rankings(self)

    def notes(self) -> Iterator[str]:
        return tables.notes(self)

    def rows(self, table: str) -> Iterator[list[Any]]:
        return tables.ROWS[table](self)

    def as_html(self) -> str:
        from rl.ablation.report import page

        return page(self, {"": self})

    def figures(self) -> dict[str, Figure]:
        from rl.ablation import charts

        return charts.worth(self) | charts.single(self)
