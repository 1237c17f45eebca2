"""What is kept of each seed: its scores and its curves, and nothing that grows with the learner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from optics import Diagram
from rl.running.budget import Watch
from rl.running.evaluation import evaluate
from rl.running.probes import recorded
from rl.running.run import Run
from rl.running.training import complete, start
from systems.returns import bin_edges

BITS = 6
"""A curve keeps the ledger's edges that have this many significant bits: 64 single bins, then 32 for each doubling."""


class Curves(NamedTuple):
    """The first episode or step of each bin, and the means over the bins: one seed's, or shaped (seeds, bins)."""

    starts: np.ndarray
    means: np.ndarray


class Outcome(NamedTuple):
    """One seed of one variant. The scores are returns, and NaN if the seed failed.

    Attributes:
        final: the mean over the episodes of `rl.evaluate`.
        learning: the mean over the episodes of training, or NaN if none was finished.
        cut: the share of the evaluated episodes that had not ended at the limit.
        failure: where the seed failed, if it did.
        curves: "returns" by episode, and "mean NAME" and "magnitude NAME" by step for each recorded wire.
            With evaluations on the way, also the three of `Run.history`.
        worst, best: the returns of single evaluated episodes.
    """

    seed: int
    final: float
    learning: float
    steps: int
    episodes: int
    cut: float
    failure: str | None
    curves: dict[str, Curves]
    worst: float = math.nan
    best: float = math.nan

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Outcome:
        scores = {name: float(np.array(stored.get(name), float)) for name in ("final", "learning", "worst", "best")}
        curves = {
            k: Curves(np.array(x["starts"], int), np.array(x["means"], float)) for k, x in stored["curves"].items()
        }
        return Outcome(**{**stored, **scores, "curves": curves})


def _thinned(starts: np.ndarray, means: np.ndarray, reached: np.ndarray) -> Curves:
    """One seed's row of a ledger's curve, as far as it has `reached`, in fewer bins."""
    size = np.flatnonzero(reached).max(initial=-1) + 1
    edges, means = bin_edges()[: size + 1], means[:size]
    firsts = np.flatnonzero(edges[:-1] // np.maximum(edges & -edges, 1)[:-1] < 2**BITS)
    if not size:
        return Curves(firsts, means)
    weights = np.diff(edges) * np.isfinite(means)
    total, weight = (np.add.reduceat(x, firsts) for x in (np.where(weights, means, 0) * weights, weights))
    return Curves(starts[firsts], total / np.where(weight, weight, np.nan))


def _while_learning(run: Run) -> tuple[np.ndarray, list[dict[str, Curves]]]:
    if len(run.setup.environments) != 1:
        return np.full(len(run.seeds), np.nan), [{} for _ in run.seeds]
    ledger, (starts, returns) = run.memory(*run.setup.environments).ledger, run.curve
    totals, counts = (x.reshape(len(run.seeds), -1).sum(1, dtype=float) for x in (ledger.totals, ledger.episodes))
    return totals / np.where(counts, counts, np.nan), [{"returns": _thinned(starts, x, ~np.isnan(x))} for x in returns]


def outcomes(
    diagram: Diagram, seeds: Sequence[int], steps: int | None, episodes: int | None, watch: Watch | None = None
) -> list[Outcome]:
    """Train and evaluate, and let the run go."""
    run = complete(start(diagram, steps, episodes, seeds, watch=watch), False, None)
    evaluation, wires = evaluate(run, progress=False), recorded(run)
    failures, taken, finished, found = evaluation.failures, run.steps, run.episodes, []
    with np.errstate(all="ignore"):
        learning, curves = _while_learning(run)
    for i, seed in enumerate(run.seeds):
        for name, wire in wires.items():
            for statistic in "mean", "magnitude":
                row = getattr(wire, statistic)[i]
                curves[i][f"{statistic} {name}"] = _thinned(wire.steps, row, ~np.isnan(wire.finite[i]))
        if watch is not None:
            (marks, *columns), size = run.history, len(run.states[i].marks)
            names = run.history._fields[1:]
            curves[i] |= {k: Curves(marks[:size], x[i, :size]) for k, x in zip(names, columns, strict=True)}
        scores = [evaluation.returns[i].mean(), math.nan if seed in failures else learning[i]]
        final, during = (float(x) if math.isfinite(x) else math.nan for x in scores)
        cut = float(evaluation.cut[i].mean())
        counts, ends = (int(taken[i]), int(finished[i])), np.sort(evaluation.returns[i])[[0, -1]].tolist()
        found.append(Outcome(seed, final, during, *counts, cut, failures.get(seed), curves[i], *ends))
    return found
