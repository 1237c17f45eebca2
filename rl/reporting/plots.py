"""Every chart: curves over seeds, closed loops, and estimates with their intervals."""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator, SymmetricalLogLocator

from optics.files import atomically
from rl.running.evaluation import Evaluation
from rl.running.run import Location, Run
from systems.delay.simulation import Trajectory

COLOURS = "#3b82d6", "#e07b1a", "#1fa173", "#d6455d", "#9467d0", "#b59a10", "#1aa9c0", "#a0704f"

INK = "#010203"
"""Black on paper. On a page, it stands for the colour of the text."""

REPORT: Any = [
    "default",
    {
        **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK),
        **{"svg.fonttype": "none", "svg.hashsalt": "ablation", "pdf.fonttype": 42, "text.parse_math": False},
        **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "font.size": 10},
        **{"grid.color": INK, "grid.alpha": 0.12},
    },
]
"""The style of a report's charts, whatever the user's own is."""

MOST_DOTS = 200
"""Of more seeds than this, a chart shows evenly spaced ranks."""

YARDSTICK_STYLES = {
    "optimum": {"color": "black", "linestyle": "--"},
    "uncontrolled": {"color": "grey", "linestyle": ":"},
}


Colours = Mapping[str, str]
Response = Evaluation | Trajectory


def plot(results: Run | Response | Mapping[str, Run | Response], path: Location | None = None) -> Figure:
    """Learning curves for runs, or the closed loop for evaluations on a delay system.

    A line is the mean over the seeds, and its band runs from their 10th to their 90th percentile.

    >>> import systems
    >>> [axes.get_ylabel() for axes in plot(systems.simulate(systems.make("hutchinson"))).axes]
    ['state norm', 'cumulative cost', 'x1', 'u1']

    Args:
        results: a run or an evaluation, or a dictionary of them by label. Beside evaluations it
            may hold trajectories, such as those of `optimal_control` and `simulate`.
        path: where to save the figure, if anywhere.
    """
    labelled: dict[str, Any] = dict(results) if isinstance(results, Mapping) else {"learnt": results}
    kinds = {type(result) for result in labelled.values()}
    if kinds == {Run}:
        figure = Figure((7, 4), layout="constrained")
        learning_curves(figure.subplots(), labelled)
    elif kinds and all(issubclass(kind, Response) for kind in kinds):
        quantities = list(_series(*next(iter(labelled.items())))[2])
        rows = -(-len(quantities) // 2)
        figure = Figure((10, 2.5 * rows), layout="constrained")
        closed_loop({name: figure.add_subplot(rows, 2, i + 1) for i, name in enumerate(quantities)}, labelled)
    else:
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"plot takes runs, or evaluations and trajectories, found {found or 'nothing'}")
    return _saved(figure, path)


def _saved(figure: Figure, path: Location | None) -> Figure:
    if path is not None:
        with atomically(path) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=120)
    return figure


def svg(figure: Figure) -> str:
    """Its text stays text, so the browser finds the letters that Matplotlib's font lacks."""
    buffer = io.StringIO()
    with matplotlib.style.context(REPORT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            buffer, format="svg", transparent=True, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    text = buffer.getvalue()
    return text[text.index("<svg") :].replace(f": {INK}", ": currentColor")


def pdf(figures: Mapping[str, Figure]) -> bytes:
    """A page for each, with its fonts embedded as TrueType, which publishers ask for."""
    from matplotlib.backends.backend_pdf import PdfPages

    buffer = io.BytesIO()
    with matplotlib.style.context(REPORT), PdfPages(buffer, metadata={"CreationDate": None}) as pages:
        for caption, figure in figures.items():
            figure.suptitle(textwrap.fill(caption, 56), fontsize=10)
            pages.savefig(figure)
    return buffer.getvalue()


def _band(axes: Axes, x: np.ndarray, samples: np.ndarray, label: str, colour: str | None = None) -> None:
    style: dict[str, Any] = YARDSTICK_STYLES.get(label, {"color": colour, "marker": "o" if len(x) == 1 else ""})
    (line,) = axes.plot(x, samples.mean(0), label=label.replace("$", r"\$"), linewidth=1.4, **style)
    if len(samples) > 1:
        axes.fill_between(x, *np.percentile(samples, [10, 90], axis=0), color=line.get_color(), alpha=0.2, linewidth=0)


def _smoothed(starts: np.ndarray, means: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Curves shaped (seeds, bins), averaged into even stretches, as far as every seed has come."""
    shared = np.isfinite(means).all(0)
    starts, means = starts[shared], means[:, shared]
    firsts = np.unique(starts * points // (starts.max(initial=0) + 1), return_index=True)[1]
    x, y = (np.add.reduceat(z, firsts, -1) / np.diff(firsts, append=len(starts)) for z in (starts, means))
    return x, y


def learning_curves(axes: Axes, runs: Mapping[str, Run], points: int = 100) -> None:
    """The evaluations by step, if every run has them. Otherwise the returns while learning, by episode."""
    watched = all(run.watch for run in runs.values())
    costs = watched and all(run.setup.simulator.costs for run in runs.values())
    for label, run in runs.items():
        starts, returns = (run.history.steps - 1, run.history.evaluation) if watched else run.curve
        x, y = _smoothed(starts, -returns if costs else returns, points)
        if not len(x):
            why = "was never evaluated" if watched else "has finished no episode; use evaluate_every"
            raise ValueError(f"{label!r} has no curve, because a seed {why}")
        _band(axes, x + 1, y, label)
    axes.set_xlabel("step" if watched else "episode")
    axes.set_ylabel(f"evaluated {'cost' if costs else 'return'}" if watched else "return while learning")
    axes.legend(frameon=False)


def _series(label: str, result: Response) -> tuple[str, np.ndarray, dict[str, np.ndarray]]:
    """The label, the times, and each quantity shaped (samples, times). Failed seeds are counted in the label."""
    if isinstance(result, Trajectory):
        times, states, actions, costs = result.times, result.states[None], result.actions[None], result.costs[None]
    else:
        plant, kept = result.run.setup.simulator, ~np.isnan(result.returns)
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


def closed_loop(panels: Mapping[str, Axes], results: Mapping[str, Response]) -> None:
    """Draw each named quantity on its axes. A free response that runs away does not set the scale."""
    everything = [_series(label, result) for label, result in results.items()]
    for quantity, axes in panels.items():
        for colour, (label, times, series) in enumerate(everything):
            if label != "uncontrolled" and len(series[quantity]):
                _band(axes, times, series[quantity], label, f"C{colour}")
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


def plot_responses(
    responses: dict[str, list[tuple[np.ndarray, np.ndarray]]], set_point: np.ndarray, dt: float, path: Location | None
) -> Figure:
    """A process under each controller, as a pair of outputs and controls for each corner. The first is the line."""
    outputs, controls = next(iter(responses.values()))[0]
    names = [f"{letter}{i + 1}" for letter, x in (("y", outputs), ("u", controls)) for i in range(x.shape[1])]
    figure, times = Figure((8, 2.2 * len(names) + 0.6), layout="constrained"), dt * np.arange(len(outputs))
    panels = figure.subplots(len(names), sharex=True)
    for i, (axes, name) in enumerate(zip(panels, names, strict=True)):
        held = i >= len(set_point)
        for colour, (label, corners) in enumerate(responses.items()):
            paths = np.array([np.hstack(corner)[:, i] for corner in corners]).clip(-1e30, 1e30)
            x, step = (times, "post") if held else (times + dt, None)
            style: dict[str, Any] = {"color": f"C{colour}", "zorder": 5 - colour}
            axes.plot(x, paths[0], label=label, linewidth=1.4, drawstyle="steps-post" if held else "default", **style)
            axes.fill_between(x, paths.min(0), paths.max(0), step=step, alpha=0.2, linewidth=0, **style)
        if not held:
            axes.axhline(set_point[i], color="black", linestyle=":", linewidth=1, label="set point")
        axes.set(ylabel=name)
    panels[0].legend(frameon=False)
    panels[0].set_title("A load steps in halfway. The bands span the corners of the uncertainty and the load.", size=10)
    panels[-1].set(xlabel="time")
    return _saved(figure, path)


def _rows(labels: Iterable[str]) -> tuple[Figure, Axes]:
    """Axes with a row for each label."""
    wrapped = [textwrap.wrap(label, 24) for label in labels]
    height = 0.9 + len(wrapped) * (0.16 + 0.16 * max(map(len, wrapped)))
    axes = (figure := Figure((5.2, height), layout="constrained")).subplots()
    axes.set_yticks(range(len(wrapped)), list(map("\n".join, wrapped)))
    axes.set_ylim(len(wrapped) - 0.5, -0.5)
    return figure, axes


def _lines(colours: Colours) -> tuple[Figure, Axes]:
    """Axes with a legend below."""
    columns = 2 if max(map(len, colours)) <= 24 else 1
    labels = [textwrap.fill(name, 50) for name in colours]
    figure = Figure((5.2, 3 + 0.21 * sum(x.count("\n") + 1 for x in labels) / columns), layout="constrained")
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    return figure, figure.subplots()


def _scale(axis: Axis, set_scale: Callable[..., None], values: np.ndarray) -> str:
    """Logarithmic where a few large values would flatten the rest. Gives the words to add to the axis's label."""
    values = values[np.isfinite(values)]
    sizes, words = np.abs(values[values != 0]), ""
    if len(sizes) and sizes.max() > 12 * np.median(sizes) and not values.min() < 0 < values.max():
        words, subs = " (log scale)", (1, 3) if sizes.max() < 300 * sizes.min() else (1,)
        if (values > 0).all():
            set_scale("log")
            axis.set_major_locator(LogLocator(subs=subs, numticks=8))
        else:
            linear = 10 ** np.floor(np.log10(np.quantile(sizes, 0.05)))
            set_scale("symlog", linthresh=linear)
            axis.set_major_locator(SymmetricalLogLocator(subs=subs, linthresh=linear, base=10))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(5))
    axis.set_major_formatter(FuncFormatter(lambda x, _: re.sub(r"e\+?(-?)0?", r"e\1", f"{x:.5g}")))
    return words


@matplotlib.style.context(REPORT)
def dots(
    rows: Mapping[str, tuple[np.ndarray, Sequence[float]]], colours: Iterable[str], x: str, marks: Iterable[float]
) -> Figure:
    """A row for each: a dot for each score, and a (value, low, high). Each of `marks` that is near is a dashed line."""
    figure, axes = _rows(rows)
    words = _scale(axes.xaxis, axes.set_xscale, np.concatenate([scores for scores, _ in rows.values()]))
    for row, ((scores, (value, *ends)), colour) in enumerate(zip(rows.values(), colours, strict=True)):
        shown = np.sort(scores)[np.linspace(0, len(scores) - 1, min(len(scores), MOST_DOTS)).round().astype(int)]
        jitter = 0.5 * (np.arange(len(shown)) * 0.618 % 1 - 0.5)
        axes.plot(shown, row + jitter, "o", color=colour, markersize=4, alpha=0.6, markeredgewidth=0)
        axes.plot(ends, [row, row], color=INK, linewidth=1.2)
        axes.plot(value, row, "|", color=INK, markersize=11, markeredgewidth=1.6)
    low, high = axes.get_xlim()
    for mark in marks:
        if low - (high - low) < mark < high + (high - low):
            axes.axvline(mark, color=INK, linestyle="--", linewidth=0.8)
            axes.plot(mark, 0, alpha=0)
    low, high = axes.get_xlim()
    ticks = [tick for tick in axes.get_xticks() if low <= tick <= high]
    axes.set_xticks(ticks[:: 1 + len(ticks) // (5 if max(map(len, rows)) > 16 else 7)])
    axes.set_xlabel(x + words)
    return figure


@matplotlib.style.context(REPORT)
def bars(rows: Mapping[str, Sequence[float]], colours: Colours, x: str, even: float | None = None) -> Figure:
    """A row for each (value, low, high), and a dashed line where two would be `even`."""
    figure, axes = _rows(name + " (none)" * bool(np.isnan(value)) for name, (value, *_) in rows.items())
    for row, (name, (value, *ends)) in enumerate(rows.items()):
        axes.plot(ends, [row, row], color=colours.get(name, COLOURS[0]), linewidth=9, alpha=0.6, solid_capstyle="butt")
        axes.plot(value, row, "|", color=INK, markersize=11, markeredgewidth=1.6)
    if even is not None:
        axes.axvline(even, color=INK, linestyle="--", linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel(x)
    return figure


@matplotlib.style.context(REPORT)
def curves(every: Mapping[str, tuple[np.ndarray, np.ndarray]], colours: Colours, x: str, y: str) -> Figure | None:
    """For each that has a colour, the starts of its bins and its seeds' means in them. None if there is no curve."""
    smoothed = {name: _smoothed(*every[name], 60) for name in colours if name in every}
    if not any(len(starts) for starts, _ in smoothed.values()):
        return None
    figure, axes = _lines({name: colours[name] for name in smoothed})
    for name, (starts, means) in smoothed.items():
        _band(axes, starts, means, "", colours[name])
    words = _scale(axes.yaxis, axes.set_yscale, np.concatenate([means.mean(0) for _, means in smoothed.values()]))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel=x, ylabel=y + words)
    return figure


@matplotlib.style.context(REPORT)
def profiles(every: Mapping[str, Sequence[np.ndarray]], colours: Colours) -> Figure:
    """For each that has a colour: thresholds, the share of its runs above each, and the two edges of its band."""
    figure, axes = _lines(colours)
    for name, colour in colours.items():
        thresholds, share, low, high = every[name]
        axes.plot(thresholds, share, color=colour, linewidth=1.4)
        axes.fill_between(thresholds, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel="final normalised score τ", ylabel="share of runs above τ", ylim=(-0.02, 1.02))
    return figure
