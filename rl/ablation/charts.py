"""The report's charts. Each stands alone, with whole labels, for a page or for a paper."""

from __future__ import annotations

import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator, SymmetricalLogLocator

from rl.ablation.intervals import Estimate
from rl.ablation.variants import BASE
from rl.reporting.plots import over_time

if TYPE_CHECKING:
    from rl.ablation.comparison import Comparison
    from rl.ablation.findings import Findings
    from rl.ablation.results import Ablation, Curves

COLOURS = "#3b82d6", "#e07b1a", "#1fa173", "#d6455d", "#9467d0", "#b59a10", "#1aa9c0", "#a0704f"

INK = "#010203"
"""Black on paper. On a page, it stands for the colour of the text."""

STYLE: Any = [
    "default",
    {
        **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK),
        **{"svg.fonttype": "none", "svg.hashsalt": "ablation", "pdf.fonttype": 42, "text.parse_math": False},
        **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "font.size": 10},
        **{"grid.color": INK, "grid.alpha": 0.12},
    },
]

MOST_CHARTED = 64

MOST_DOTS = 200
"""Of more seeds than this, a chart shows evenly spaced ranks."""

Colours = Mapping[str, str]


def svg(figure: Figure) -> str:
    """Its text stays text, so the browser finds the letters that Matplotlib's font lacks."""
    buffer = io.StringIO()
    with matplotlib.style.context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            buffer, format="svg", transparent=True, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    text = buffer.getvalue()
    return text[text.index("<svg") :].replace(f": {INK}", ": currentColor")


def pdf(figures: Mapping[str, Figure]) -> bytes:
    """A page for each, with its fonts embedded as TrueType, which publishers ask for."""
    buffer = io.BytesIO()
    with matplotlib.style.context(STYLE), PdfPages(buffer, metadata={"CreationDate": None}) as pages:
        for caption, figure in figures.items():
            figure.suptitle(textwrap.fill(caption, 56), fontsize=10)
            pages.savefig(figure)
    return buffer.getvalue()


def _panels(names: Iterable[str]) -> Iterator[tuple[str, Colours]]:
    """The base with as many others as there are colours, and the words that tell one panel's captions apart."""
    others, room = list(names)[1:MOST_CHARTED], len(COLOURS) - 1
    for start in range(0, len(others) or 1, room):
        words = f" ({start // room + 1})" * (len(others) > room)
        yield words, dict(zip([BASE, *others[start : start + room]], COLOURS, strict=False))


def _rows(labels: Iterable[str]) -> Any:
    """Axes with a row for each label."""
    wrapped = [textwrap.wrap(label, 24) for label in labels]
    height = 0.9 + len(wrapped) * (0.16 + 0.16 * max(map(len, wrapped)))
    axes = Figure((5.2, height), layout="constrained").subplots()
    axes.set_yticks(range(len(wrapped)), list(map("\n".join, wrapped)))
    axes.set_ylim(len(wrapped) - 0.5, -0.5)
    return axes


def _lines(colours: Colours) -> Any:
    """Axes with a legend below."""
    columns = 2 if max(map(len, colours)) <= 24 else 1
    labels = [textwrap.fill(name, 50) for name in colours]
    figure = Figure((5.2, 3 + 0.21 * sum(x.count("\n") + 1 for x in labels) / columns), layout="constrained")
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    return figure.subplots()


def _scale(axes: Any, which: str, values: np.ndarray) -> str:
    """Logarithmic where a few large values would flatten the rest. Gives the words to add to the axis's label."""
    values = values[np.isfinite(values)]
    sizes, axis, words = np.abs(values[values != 0]), getattr(axes, f"{which}axis"), ""
    if len(sizes) and sizes.max() > 12 * np.median(sizes) and not values.min() < 0 < values.max():
        words, subs = " (log scale)", (1, 3) if sizes.max() < 300 * sizes.min() else (1,)
        if (values > 0).all():
            getattr(axes, f"set_{which}scale")("log")
            axis.set_major_locator(LogLocator(subs=subs, numticks=8))
        else:
            linear = 10 ** np.floor(np.log10(np.quantile(sizes, 0.05)))
            getattr(axes, f"set_{which}scale")("symlog", linthresh=linear)
            axis.set_major_locator(SymmetricalLogLocator(subs=subs, linthresh=linear, base=10))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(5))
    axis.set_major_formatter(FuncFormatter(lambda x, _: re.sub(r"e\+?(-?)0?", r"e\1", f"{x:.5g}")))
    return words


def _bar(axes: Any, row: int, estimate: Estimate) -> None:
    axes.plot(estimate[1:], [row, row], color=INK, linewidth=1.2)
    axes.plot([estimate.value], [row], "|", color=INK, markersize=11, markeredgewidth=1.6)


def _scores(study: Ablation, colours: Colours) -> Figure:
    """A row for each variant: a dot for each seed, and the mean with its interval."""
    every, summary = study.scores(), study.summary()
    axes = _rows(name + f" ({summary[name].failed} failed)" * bool(summary[name].failed) for name in colours)
    words = _scale(axes, "x", np.concatenate([every[name] for name in colours]))
    for row, (name, colour) in enumerate(colours.items()):
        dots = np.sort(every[name])
        dots = dots[np.linspace(0, len(dots) - 1, min(len(dots), MOST_DOTS)).round().astype(int)]
        jitter = 0.5 * (np.arange(len(dots)) * 0.618 % 1 - 0.5)
        axes.plot(dots, row + jitter, "o", color=colour, markersize=4, alpha=0.6, markeredgewidth=0)
        _bar(axes, row, summary[name].mean)
    low, high = axes.get_xlim()
    for score in study.yardsticks.values():
        if low - (high - low) < score < high + (high - low):
            axes.axvline(score, color=INK, linestyle="--", linewidth=0.8)
            axes.plot([score], [0], alpha=0)
    low, high = axes.get_xlim()
    ticks = [tick for tick in axes.get_xticks() if low <= tick <= high]
    axes.set_xticks(ticks[:: 1 + len(ticks) // (5 if max(map(len, colours)) > 16 else 7)])
    axes.set_xlabel(study.unit + words)
    return axes.figure


def _estimates(estimates: Mapping[str, Estimate], colours: Colours, words: str, even: float | None = None) -> Figure:
    """A row for each, and a dashed line where two would be `even`."""
    axes = _rows(name + " (none)" * bool(np.isnan(x.value)) for name, x in estimates.items())
    for row, (name, x) in enumerate(estimates.items()):
        axes.plot(x[1:], [row, row], color=colours.get(name, COLOURS[0]), linewidth=9, alpha=0.6, solid_capstyle="butt")
        _bar(axes, row, Estimate(x.value))
    if even is not None:
        axes.axvline(even, color=INK, linestyle="--", linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel(words)
    return axes.figure


def _curves(every: Mapping[str, Curves], colours: Colours, x: str, y: str, first: int = 0) -> Figure | None:
    """The mean over seeds with a band, if any variant has a curve. `first` is the number that counting starts at."""
    if not (shown := {name: colour for name, colour in colours.items() if name in every}):
        return None
    axes = _lines(shown)
    drawn = [over_time(axes, every[k].starts - first, every[k].means, "", 60, color=c) for k, c in shown.items()]
    words = _scale(axes, "y", np.concatenate([np.zeros(0), *(line.get_ydata() for line in axes.lines)]))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel=x, ylabel=y + words)
    return axes.figure if any(drawn) else None


@matplotlib.style.context(STYLE)
def single(study: Ablation) -> dict[str, Figure]:
    """The charts of one system."""
    unit, found = study.unit, dict[str, Figure | None]()
    for words, colours in _panels(study.outcomes):
        learning = _curves(study.history("learning"), colours, "step", unit, 1)
        figures = {
            f"Final {unit} of each seed": _scores(study, colours),
            f"Evaluated {unit} on the way": _curves(study.history(), colours, "step", unit, 1),
            f"{unit.title()} while learning": _curves(study.curves(), colours, "episode", unit),
            f"{unit.title()} while learning, by step": learning,
            "Reward while learning": None
            if learning
            else _curves(study.history("reward"), colours, "step", "reward", 1),
        }
        for wire in study.wires:
            means, sizes = study.curves(wire), study.curves(wire, "magnitude")
            figures[f"{wire}: mean"] = _curves(means, colours, "step", f"mean {wire}")
            if not all(np.array_equal(means[k].means, sizes[k].means, equal_nan=True) for k in means):
                figures[f"{wire}: mean magnitude"] = _curves(sizes, colours, "step", f"mean |{wire}|")
        found |= {caption + words: figure for caption, figure in figures.items()}
    return {caption: figure for caption, figure in found.items() if figure}


@matplotlib.style.context(STYLE)
def aggregated(study: Comparison) -> dict[str, Figure]:
    """The charts over the systems."""
    summary, profiles, found = study.summary(), study.profiles(), {}
    for words, colours in _panels(study.cells) if profiles else ():
        middles = {name: summary[name].iqm for name in colours}
        found[f"Interquartile mean{words}"] = _estimates(middles, colours, "final normalised score")
        if chances := {name: summary[name].improvement for name in colours if study.baseline(name) != name}:
            found[f"Probability of improvement{words}"] = _estimates(chances, colours, "P(better than base)", 0.5)
        axes = _lines(colours)
        for name, colour in colours.items():
            thresholds, share, low, high = profiles[name]
            axes.plot(thresholds, share, color=colour, linewidth=1.4)
            axes.fill_between(thresholds, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.set(xlabel="final normalised score τ", ylabel="share of runs above τ", ylim=(-0.02, 1.02))
        found[f"Performance profile{words}"] = axes.figure
    return found


@matplotlib.style.context(STYLE)
def worth(study: Findings) -> dict[str, Figure]:
    """The ranking of the parts, if any were left out."""
    found = {}
    for measure, words in ("final", f"final {study.unit}"), ("learning", f"{study.unit} while learning"):
        parts = {name.removeprefix("without "): x for name, x in list(study.worth(measure).items())[:MOST_CHARTED]}
        if not np.isnan([x.value for x in parts.values()]).all():
            found[f"What each part is worth, in {words}"] = _estimates(parts, {}, "how much better with it", 0)
    return found
