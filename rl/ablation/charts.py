"""The report's charts, as SVG whose ink is the page's own, so that it suits a light page and a dark one."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from rl.reporting.plots import over_time

if TYPE_CHECKING:
    from rl.ablation.results import Ablation, Curves

COLOURS = "#3b82d6", "#e07b1a", "#1fa173", "#d6455d", "#9467d0", "#b59a10", "#1aa9c0", "#a0704f"

INK = "#010203"
"""Stands for the page's text colour."""

STYLE = {
    **dict.fromkeys(
        ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color"], INK
    ),
    **{"svg.fonttype": "none", "svg.hashsalt": "ablation", "text.parse_math": False, "font.size": 10},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.12},
}

MOST_DOTS = 200
"""Of more seeds than this, a chart shows evenly spaced ranks."""


@contextmanager
def _chart(height: float, drawn: list[str]) -> Iterator[Any]:
    with matplotlib.style.context(["default", STYLE]):
        figure, buffer = Figure((5.2, height), layout="constrained"), io.StringIO()
        yield figure.subplots()
        figure.savefig(
            buffer, format="svg", transparent=True, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    text = buffer.getvalue()
    drawn.append(text[text.index("<svg") :].replace(f": {INK}", ": currentColor"))


def _scale(axes: Any, which: str, values: np.ndarray) -> str:
    """Logarithmic where a few large values would flatten the rest. Gives the words to add to the axis's label."""
    values = values[np.isfinite(values)]
    sizes, axis, words = np.abs(values[values != 0]), getattr(axes, f"{which}axis"), ""
    if len(sizes) and sizes.max() > 12 * np.median(sizes) and not values.min() < 0 < values.max():
        words = " (log scale)"
        if (values > 0).all():
            getattr(axes, f"set_{which}scale")("log")
            axis.set_major_locator(LogLocator(subs=(1, 3) if sizes.max() < 1000 * sizes.min() else (1,), numticks=8))
        else:
            getattr(axes, f"set_{which}scale")("symlog", linthresh=10 ** np.floor(np.log10(np.quantile(sizes, 0.05))))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(5))
    axis.set_major_formatter(FuncFormatter(lambda x, _: re.sub(r"e\+?(-?)0?", r"e\1", f"{x:.5g}")))
    return words


def scores(study: Ablation, measure: str, colours: Mapping[str, str]) -> str:
    """A row for each variant: a dot for each seed, and the mean with its interval."""
    every, summary, drawn = study.scores(measure), study.summary(measure), list[str]()
    with _chart(0.9 + 0.32 * len(colours), drawn) as axes:
        known = list(study.yardsticks.values()) * (measure == "final")
        shown = np.concatenate([every[name] for name in colours])
        words = _scale(axes, "x", shown)
        for row, (name, colour) in enumerate(colours.items()):
            dots, (value, low, high) = np.sort(every[name]), summary[name].mean
            dots = dots[np.linspace(0, len(dots) - 1, min(len(dots), MOST_DOTS)).round().astype(int)]
            jitter = 0.5 * (np.arange(len(dots)) * 0.618 % 1 - 0.5)
            axes.plot(dots, row + jitter, "o", color=colour, markersize=4, alpha=0.6, markeredgewidth=0)
            axes.plot([low, high], [row, row], color=INK, linewidth=1.2)
            axes.plot([value], [row], "|", color=INK, markersize=11, markeredgewidth=1.6)
        low, high = axes.get_xlim()
        for score in known:
            if low - (high - low) < score < high + (high - low):
                axes.axvline(score, color=INK, linestyle="--", linewidth=0.8)
                axes.plot([score], [0], alpha=0)
        low, high = axes.get_xlim()
        ticks = [tick for tick in axes.get_xticks() if low <= tick <= high]
        axes.set_xticks(ticks[:: 1 + len(ticks) // (4 if max(map(len, colours)) > 16 else 7)])
        failed = {name: f" ({summary[name].failed} failed)" * bool(summary[name].failed) for name in colours}
        axes.set_yticks(range(len(colours)), [_short(name) + failed[name] for name in colours])
        axes.set(ylim=(len(colours) - 0.5, -0.5), xlabel=study.unit + words)
    return drawn[0]


def _short(name: str) -> str:
    """In the letters that Matplotlib's own font has. The legend has the whole name."""
    text = "".join(letter if ord(letter) < 0x400 else "?" for letter in name)
    return text if len(text) <= 30 else f"{text[:14]}…{text[-15:]}"


def curves(every: Mapping[str, Curves], colours: Mapping[str, str], x: str, y: str) -> str:
    """The mean over seeds with a band, for the variants in `colours`. It is empty if none has a curve."""
    drawn: list[str] = []
    with _chart(3.1, drawn) as axes:
        shown = [
            over_time(axes, *every[name], "", 60, color=colour) for name, colour in colours.items() if name in every
        ]
        words = _scale(axes, "y", np.concatenate([np.zeros(0), *(line.get_ydata() for line in axes.lines)]))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel=x, ylabel=y + words)
    return drawn[0] if any(shown) else ""
