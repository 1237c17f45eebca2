"""The result of an ablation."""

from __future__ import annotations

import json
import math
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from optics import Diagram
from optics.files import atomically
from rl.ablation import tables
from rl.ablation.intervals import Estimate, interquartile_mean, mean
from rl.ablation.outcomes import Outcome
from rl.ablation.variants import BASE
from rl.reporting.numerals import plain

MEASURES = "final", "learning"

FILES = "summary.csv", "seeds.csv", "curves.csv", "results.json", "report.html"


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
class Ablation:
    """Each variant's outcome on each seed. It prints as a table.

    A score is a return, or for a delay system a cost. The measure "final" is that of the final
    policy, as `rl.evaluate` gives it, and "learning" is the mean over the episodes of training.
    A variant's baseline is the first on its system: the base, unless `baselines` names another.
    """

    diagrams: dict[str, Diagram]
    outcomes: dict[str, tuple[Outcome, ...]]
    is_cost: bool = False
    wires: tuple[str, ...] = ()
    title: str = "Ablation"
    yardsticks: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, str] = field(default_factory=dict)

    def baseline(self, variant: str) -> str:
        return self.baselines.get(variant, BASE)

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
            name: self._signed([getattr(outcome, _known(measure)) for outcome in row])
            for name, row in self.outcomes.items()
        }

    def summary(self, measure: str = "final") -> dict[str, Summary]:
        """For each variant, its estimates with their 95% intervals. A failed seed leaves no mean."""
        return self._summaries[_known(measure)]

    @cached_property
    def _summaries(self) -> dict[str, dict[str, Summary]]:
        failures, worst = self.failures, math.inf if self.is_cost else -math.inf

        def summary(name: str, scores: dict[str, np.ndarray]) -> Summary:
            own, failed = scores[name], len(failures[name])
            iqm = interquartile_mean(own, worst) if np.isnan(own).sum() == failed else Estimate()
            base = self.baseline(name)
            return Summary(mean(own), iqm, Estimate() if name == base else mean(own - scores[base]), failed)

        scores = {measure: self.scores(measure) for measure in MEASURES}
        return {measure: {name: summary(name, scores[measure]) for name in self.outcomes} for measure in MEASURES}

    def curves(self, wire: str | None = None, statistic: str = "mean") -> dict[str, Curves]:
        """For each variant that has one, the score by episode, or a recorded wire's "mean" or "magnitude" by step."""
        if wire is not None and wire not in self.wires:
            raise ValueError(f"wire must be one of those recorded, {list(self.wires)}, found {wire!r}")
        if statistic not in ("mean", "magnitude"):
            raise ValueError(f"statistic must be 'mean' or 'magnitude', found {statistic!r}")
        key, found = "returns" if wire is None else f"{statistic} {wire}", {}
        for name, row in self.outcomes.items():
            series = [outcome.curves[key] for outcome in row if key in outcome.curves]
            if len(starts := max((x.starts for x in series), key=len, default=np.zeros(0))):
                means = np.array([np.append(x.means, [np.nan] * (len(starts) - len(x.means))) for x in series])
                found[name] = Curves(starts, self._signed(means) if wire is None else means)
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
        return plain(heading | {"variants": variants})

    def as_csv(self, table: str = "summary") -> str:
        """The table "summary", "seeds" or "curves"."""
        return tables.as_csv(self, table).decode("utf-8-sig")

    def as_html(self) -> str:
        """A page with the tables, the curves and the diagrams. It needs no other file and has no script."""
        from rl.ablation.report import page

        return page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .html, .json or .csv file, or all the reports into a folder that exists.

        A file named seeds.csv or curves.csv gets that table, and any other .csv file the summary.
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
                content = tables.as_csv(self, target.stem if target.stem in tables.CSV else "summary")
            case _:
                raise ValueError(f"path must be a folder, or end in .html, .json or .csv, found {str(path)!r}")
        with atomically(target) as file:
            file.write(content)

    def __repr__(self) -> str:
        return tables.text(self)

    def _repr_html_(self) -> str:
        from rl.ablation.report import summaries

        return summaries(self)


def _known(measure: str) -> str:
    if measure not in MEASURES:
        raise ValueError(f"measure must be 'final' or 'learning', found {measure!r}")
    return measure
