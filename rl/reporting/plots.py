"""Plots over seeds, each as a mean with a band from the 10th to the 90th percentile."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from optics.files import atomically
from rl.running.evaluation import Evaluation
from rl.running.run import Run
from systems.delay.simulation import Trajectory

YARDSTICK_STYLES = {
    "optimum": {"color": "black", "linestyle": "--"},
    "uncontrolled": {"color": "grey", "linestyle": ":"},
}


def plot(results: Any, path: str | PathLike[str] | None = None) -> Figure:
    """Learning curves for runs, or the closed loop for evaluations on a delay system.

    Args:
        results: a run or an evaluation, or a dictionary of them by label. Beside evaluations it
            may hold trajectories, such as those of `optimal_control` and `simulate`.
        path: where to save the figure, if anywhere.
    """
    labelled = dict(results) if isinstance(results, Mapping) else {"learnt": results}
    kinds = {type(result) for result in labelled.values()}
    if kinds == {Run}:
        figure = Figure((7, 4), layout="constrained")
        learning_curves(figure.subplots(), labelled)
    elif kinds and all(issubclass(kind, Evaluation | Trajectory) for kind in kinds):
        figure = _closed_loop(labelled)
    else:
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"plot takes runs, or evaluations and trajectories, found {found or 'nothing'}")
    if path is not None:
        with atomically(path) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=120)
    return figure


def _band(axes: Any, x: np.ndarray, samples: np.ndarray, label: str, **style: Any) -> None:
    style = YARDSTICK_STYLES.get(label, style)
    (line,) = axes.plot(x, samples.mean(0), label=label.replace("$", r"\$"), linewidth=1.4, **style)
    if len(samples) > 1:
        axes.fill_between(x, *np.percentile(samples, [10, 90], axis=0), color=line.get_color(), alpha=0.2, linewidth=0)


def over_time(axes: Any, starts: np.ndarray, means: np.ndarray, label: str, points: int = 100, **style: Any) -> bool:
    """Curves shaped (seeds, bins), averaged into even stretches, as far as every seed has come, if that is anywhere."""
    shared = np.flatnonzero(np.isfinite(means).all(0))
    if len(shared):
        starts, means = starts[shared], means[:, shared]
        firsts = np.unique(starts * points // (starts[-1] + 1), return_index=True)[1]
        x, y = (np.add.reduceat(z, firsts, -1) / np.diff(firsts, append=len(shared)) for z in (starts + 1, means))
        _band(axes, x, y, label, **style, **({"marker": "o"} if len(x) == 1 else {}))
    return bool(len(shared))


def learning_curves(axes: Any, runs: Mapping[str, Run], points: int = 100) -> None:
    """The evaluations by step, if every run has them. Otherwise the returns while learning, by episode."""
    if all(run.watch for run in runs.values()):
        costs = all(run.anatomy.simulator.costs for run in runs.values())
        for label, run in runs.items():
            steps, returns, *_ = run.history
            if not over_time(axes, steps - 1, -returns if costs else returns, label, points):
                raise ValueError(f"{label!r} has no curve, because a seed was never evaluated")
        axes.set(xlabel="step", ylabel=f"evaluated {'cost' if costs else 'return'}")
        axes.legend(frameon=False)
        return
    for label, run in runs.items():
        if not over_time(axes, *run.curve, label, points):
            raise ValueError(f"{label!r} has no curve, because a seed has finished no episode; use evaluate_every")
    axes.set(xlabel="episode", ylabel="return while learning")
    axes.legend(frameon=False)


def _series(label: str, result: Evaluation | Trajectory) -> tuple[str, np.ndarray, dict[str, np.ndarray]]:
    """The label, the times, and each quantity shaped (samples, times). Failed seeds are counted in the label."""
    if isinstance(result, Trajectory):
        times, states, actions, costs = result.times, result.states[None], result.actions[None], result.costs[None]
    else:
        plant, kept = result.run.anatomy.simulator, ~np.isnan(result.returns)
        if plant.dt is None:
            raise TypeError(f"{label!r} is not on a delay system; plot its run for the learning curve")
        states, actions, costs = result.states[kept], result.actions[kept], -result.rewards[kept]
        times = np.arange(states.shape[1]) * plant.dt
        label += f" ({len(result.failures)} of {len(kept)} seeds failed)" if result.failures else ""
    with np.errstate(all="ignore"):
        series = {
            "state norm": np.linalg.norm(states, axis=2),
            "cumulative cost": np.pad(costs.cumsum(1), [(0, 0), (1, 0)]),
        }
    series |= {f"x{i + 1}": states[..., i] for i in range(states.shape[2])}
    held = np.concatenate([actions, actions[:, -1:]], 1)
    return label, times, series | {f"u{i + 1}": held[..., i] for i in range(held.shape[2])}


def closed_loop(panels: Mapping[str, Any], results: Mapping[str, Evaluation | Trajectory]) -> None:
    """Draw each named quantity on its axes. A free response that runs away does not set the scale."""
    everything = [_series(label, result) for label, result in results.items()]
    for quantity, axes in panels.items():
        for colour, (label, times, series) in enumerate(everything):
            if label != "uncontrolled" and len(series[quantity]):
                _band(axes, times, series[quantity], label, color=f"C{colour}")
            elif label != "uncontrolled":
                axes.plot([], label=label)
        low, high = axes.get_ylim()
        for label, times, series in everything:
            if label == "uncontrolled" and not quantity.startswith("u"):
                _band(axes, times, np.clip(series[quantity], -1e30, 1e30), label)
                if len(everything) > 1:
                    wide, room = axes.get_ylim(), high - low
                    axes.set_ylim(max(wide[0], low - room * (low < -0.1 * room)), min(wide[1], high + room))
        axes.set(xlabel="time", ylabel=quantity)
    next(iter(panels.values())).legend(frameon=False)


def _closed_loop(results: Mapping[str, Evaluation | Trajectory]) -> Figure:
    quantities = list(_series(*next(iter(results.items())))[2])
    rows = -(-len(quantities) // 2)
    figure = Figure((10, 2.5 * rows), layout="constrained")
    closed_loop({name: figure.add_subplot(rows, 2, i + 1) for i, name in enumerate(quantities)}, results)
    return figure
