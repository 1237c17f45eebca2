"""The fit to a logged test: its numbers, how sure they are, and the plant that they make."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from optics.files import atomically
from optics.wording import printable, some
from systems.data.identification.faults import follows, suspects
from systems.data.identification.regression import Input, Row, fitted
from systems.data.reading.signals import Column, Signals, from_file, from_frame
from systems.delay.system import DelaySystem
from systems.delay.transfer import from_transfer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POOR = 0.3
"""A fit is poor if its error is this share of the output's own spread."""

SPOILING = 1.2
"""Readings spoil a fit if they raise its error by this factor."""


class Intervals(NamedTuple):
    """At 95%, each shaped (outputs, inputs, 2), low end first."""

    gains: np.ndarray
    lags: np.ndarray
    dead_times: np.ndarray


@dataclass(frozen=True, repr=False)
class Fit:
    """y − y₀ = gains · exp(−dead_times s) / (lags s + 1) · (u − u₀), in the log's own units.

    Attributes:
        gains, lags, dead_times: shaped (outputs, inputs). A gain that the log cannot tell from zero is 0.
        errors: the root mean square of each output's residuals.
        operating_point: u₀ and y₀, the first inputs of the log and the outputs at which they would settle.
        unsettled: a sentence for each thing that the log cannot settle.
        predicted: the fit's outputs, row by row of the `log`, whose outputs are NaN where they were left out.

    >>> t = np.arange(60.0)
    >>> log = pd.DataFrame({"t": t, "u": 1.0 * (t >= 10), "y": 22 - 2 * np.exp(-np.maximum(t - 13, 0) / 8)})
    >>> round(identify(log, time="t", inputs="u", outputs="y").operating_point[1].item(), 3)
    20.0
    """

    gains: np.ndarray
    lags: np.ndarray
    dead_times: np.ndarray
    intervals: Intervals
    errors: np.ndarray
    operating_point: tuple[np.ndarray, np.ndarray]
    unsettled: list[str]
    predicted: np.ndarray
    log: Signals

    @property
    def uncertainty(self) -> dict[str, float]:
        """The intervals as shares of the gains and dead times. A path counts by how far it moved its output."""
        effect = np.abs(self.gains) * self.log.values[:, 1 : 1 + self.gains.shape[1]].std(0)
        effect /= effect.sum(1, keepdims=True)
        gain, late = (np.ptp(ends, axis=2) / 2 for ends in (self.intervals.gains, self.intervals.dead_times))
        gain = (gain / np.where(effect > 0, np.abs(self.gains), np.inf) * effect).sum(1)
        late = (late * effect).sum(1) / ((self.dead_times * effect).sum(1) + 1e-300)
        return {"gain": min(float(gain.max()), 0.5), "dead_time": min(float(late.max()), 0.5)}

    @property
    def settings(self) -> dict[str, Any]:
        """For `from_transfer`: the model, its doubts and its noise, and a dt and a horizon that suit it."""
        width, acting = self.gains.shape[1], self.gains != 0
        times, inputs, outputs = np.split(self.log.values, [1, 1 + width], 1)
        spans = (np.minimum(self.lags, np.ptp(times)) + self.dead_times)[acting]
        dt = float(f"{max(np.median(np.diff(np.unique(times))), spans.min() / 40, spans.max() / 100):.1g}")
        return {
            **{name: getattr(self, name).tolist() for name in ("gains", "lags", "dead_times")},
            "operating_point": tuple(side.tolist() for side in self.operating_point),
            "set_point": (self.operating_point[1] + self.gains @ (inputs.mean(0) - inputs[0])).tolist(),
            "control_bounds": (inputs.min(0).tolist(), inputs.max(0).tolist()),
            "uncertainty": self.uncertainty,
            "measurement_noise": [
                float(np.diff(x[~np.isnan(x)]).std() / np.sqrt(2)) for x in (outputs - self.predicted).T
            ],
            "dt": dt,
            "horizon": float(10 * spans.max()),
        }

    def plant(self, **settings: Any) -> DelaySystem:
        """The fitted plant, with any of the settings of `from_transfer`.

        By default the control keeps to the range that was logged, and the set point is what its mean would hold.
        """
        return from_transfer(**self.settings | settings)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Each output beside its fit, the residuals, and the inputs."""
        from matplotlib.figure import Figure

        (count, width), names = self.gains.shape, [printable(name).replace("$", r"\$") for name in self.log.names]
        times, inputs, outputs = np.split(self.log.values, [1, 1 + width], 1)
        figure = Figure((8, 2.4 * count + 3), layout="constrained")
        *panels, left, moved = figure.subplots(count + 2, sharex=True, height_ratios=[2] * count + [1, 1])
        for i, (axes, name) in enumerate(zip(panels, names[-count:], strict=True)):
            axes.plot(times, outputs[:, i], ".", color=f"C{i}", markersize=3, label="logged")
            axes.plot(times, self.predicted[:, i], color="black", linewidth=1, label="fitted")
            axes.set(ylabel=name)
            axes.legend(frameon=False)
        left.plot(times, outputs - self.predicted, linewidth=0.8)
        left.set(ylabel="logged − fitted")
        moved.legend(moved.step(times, inputs, where="post", linewidth=1), names[1:-count], fontsize="small")
        moved.set(xlabel=names[0], ylabel="input")
        if path is not None:
            with atomically(path) as file:
                figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=120)
        return figure

    def __repr__(self) -> str:
        (count, width), lines = self.gains.shape, []
        for i, output in enumerate(self.log.names[-count:]):
            lines.append(f"{output}: fitted to within {self.errors[i]:.3g} (root mean square), with 95% intervals")
            for j, name in enumerate(self.log.names[1 : 1 + width]):
                numbers = {"gain": self.gains, "lag": self.lags, "dead time": self.dead_times}
                said = [
                    f"{what} {x[i, j]:.4g} ({ends[i, j, 0]:.3g} to {ends[i, j, 1]:.3g})"
                    for (what, x), ends in zip(numbers.items(), self.intervals, strict=True)
                ]
                lines.append(f"  from {name}: {', '.join(said if self.gains[i, j] else said[:1])}")
        return "\n".join(map(printable, lines + self.unsettled))


def identify(
    log: str | os.PathLike[str] | pd.DataFrame,
    *,
    time: Column,
    inputs: Column | Sequence[Column],
    outputs: Column | Sequence[Column],
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Fit:
    """Fit a lag with a dead time from each input to each output of a logged test.

    The times may be uneven, each input is held until its next row, and the plant need not start at rest.
    Readings that are missing, or that a sensor has plainly dropped, are left out and listed.

    >>> t = np.arange(100.0)
    >>> log = pd.DataFrame({"t": t, "u": 1.0 * (t >= 10), "y": 22 - 2 * np.exp(-np.maximum(t - 13.5, 0) / 8)})
    >>> fit = identify(log, time="t", inputs=["u"], outputs=["y"])
    >>> [round(x.item(), 3) for x in (fit.gains, fit.lags, fit.dead_times)]
    [2.0, 8.0, 3.5]

    Args:
        log: a CSV file, a workbook or a DataFrame.
        time, inputs, outputs: columns, by heading or by number from 0. Dates and times of day become seconds.
        decimal, encoding, sheet: the decimal mark, the text's encoding and the worksheet, as for any table.
    """
    moved, seen = ([x] if isinstance(x, str | int | np.integer) else list(x) for x in (inputs, outputs))
    wanted = [time, *moved, *seen]
    if not (moved and seen and all(isinstance(column, str | int | np.integer) for column in wanted)):
        raise TypeError(f"time, inputs and outputs must be headings or column numbers, found {time, inputs, outputs}")
    if isinstance(log, pd.DataFrame):
        return _fit(from_frame(log, wanted), len(moved))
    if not isinstance(log, str | os.PathLike):
        raise TypeError(f"log must be the name of a file or a DataFrame, found {type(log).__name__}")
    if not Path(log).expanduser().is_file():
        raise FileNotFoundError(f"there is no file {os.fspath(log)!r}")
    try:
        return _fit(from_file(Path(log).expanduser(), wanted, len(seen), encoding, decimal, sheet), len(moved))
    except ValueError as error:
        raise ValueError(f"{os.fspath(log)}: {error}") from None


def _check(log: Signals, width: int) -> None:
    (values, names, rows), least = log, 4 + 6 * width
    if len(set(names)) < len(names):
        raise ValueError(f"the column {max(names, key=names.count)!r} is given twice")
    for row, column in np.argwhere(np.isinf(values) | np.isnan(values) & (np.arange(len(names)) <= width))[:1]:
        raise ValueError(f"row {rows[row]}, column {names[column]!r}: it must be a finite number")
    for row in np.flatnonzero(np.diff(values[:, 0]) < 0)[:1]:
        raise ValueError(f"row {rows[row + 1]}: time runs backward, from {values[row, 0]:g} to {values[row + 1, 0]:g}")
    for column, name in list(enumerate(names))[1:]:
        times, signal = values[~np.isnan(values[:, column])][:, [0, column]].T
        if (found := len(np.unique(times))) < least:
            raise ValueError(f"a fit needs {name!r} at {least} different times or more, found {found}")
        if not np.ptp(signal[:-1]):
            advice = (
                "the log has no step in it; start it before the step" if column <= width else "there is nothing to fit"
            )
            raise ValueError(f"{name!r} stays at {signal[0]:g}, so {advice}")
    moves = values[:, 1 : 1 + width] - values[0, 1 : 1 + width]
    if np.linalg.matrix_rank(moves / np.linalg.norm(moves, axis=0), 1e-6) < width:
        raise ValueError("the inputs move together, so their effects cannot be told apart; step them one at a time")


class _Output(NamedTuple):
    """The `readings` that count, with NaN for the rest, and what `fitted` makes of them in units of their `span`."""

    readings: np.ndarray
    span: float
    row: Row
    numbers: np.ndarray
    deviations: np.ndarray
    level: float
    predicted: np.ndarray

    @staticmethod
    def of(clock: np.ndarray, readings: np.ndarray, inputs: list[Input]) -> "_Output":
        kept = ~np.isnan(readings)
        first, span = readings[kept][0], np.ptp(readings[kept])
        row, *found = fitted(clock[kept], (readings[kept] - first) / span, inputs)
        linear = span * row.solved()[0]
        predicted = first + row._replace(times=clock).columns() @ linear
        return _Output(readings, span, row, found[0], found[1], first + linear[0], predicted)

    @property
    def error(self) -> float:
        return self.span * self.row.error


def _without_faults(clock: np.ndarray, readings: np.ndarray, inputs: list[Input]) -> _Output:
    """Suspect readings are left out if they spoil the fit, as the quick answer of a real plant would not."""
    whole, known = _Output.of(clock, readings, inputs), np.flatnonzero(~np.isnan(readings))
    faulty = suspects(readings[known])
    if not 0 < faulty.mean() < 0.3 or not np.ptp(readings[known[~faulty]]):
        return whole
    rest = _Output.of(clock, np.where(np.isin(np.arange(len(clock)), known[faulty]), np.nan, readings), inputs)
    return rest if whole.error > SPOILING * rest.error + 1e-4 * whole.span else whole


def _fit(log: Signals, width: int) -> Fit:
    _check(log, width)
    times, inputs, outputs = np.split(log.values, [1, 1 + width], 1)
    length, sizes, moved = np.ptp(times), np.ptp(inputs, axis=0), log.names[1 : 1 + width]
    clock, unsettled = (times[:, 0] - times[0]) / length, []
    held = [Input.of(clock, u / size) for u, size in zip(inputs.T, sizes, strict=True)]
    fits = [_without_faults(clock, y, held) for y in outputs.T]
    readings, spans, _, numbers, deviations, levels, predicted = zip(*fits, strict=True)
    for fit, y, name in zip(fits, outputs.T, log.names[1 + width :], strict=True):
        for u, mover in zip(inputs.T, moved, strict=True):
            if fit.row.error > POOR * fit.row.output.std() and follows(u, np.transpose(readings)):
                raise ValueError(
                    f"{mover!r} only follows the outputs, so the log shows the controller and not the plant; "
                    "step the set point, or the input in manual"
                )
        if not fit.numbers[0].any():
            raise ValueError(f"{name!r} does not follow any input by more than its own noise; take a larger step")
        for what, rows in ("missing", np.isnan(y)), ("far from the rest", np.isnan(fit.readings) & ~np.isnan(y)):
            if rows.any():
                unsettled.append(
                    f"Left out where {name} is {what}: row{'s' * int(rows.sum() > 1)} {some(log.rows[rows].tolist())}."
                )
        unsettled += _doubts(fit, name, moved)
    (gains, lags, lates), units = np.moveaxis(numbers, 1, 0), np.outer(spans, 1 / sizes)
    ends = np.moveaxis(np.array(numbers)[..., None] + 1.96 * np.array(deviations)[..., None] * [-1, 1], 1, 0)
    with np.errstate(over="ignore"):
        intervals = Intervals(ends[0] * units[..., None], np.exp(ends[1]) * length, ends[2].clip(0, 1) * length)
    found, errors = (gains * units, np.exp(lags) * length, lates * length), np.array([fit.error for fit in fits])
    log = log._replace(values=np.column_stack([times, inputs, *readings]))
    return Fit(*found, intervals, errors, (inputs[0], np.array(levels)), unsettled, np.transpose(predicted), log)


def _doubts(fit: _Output, output: str, inputs: list[str]) -> list[str]:
    found, row = [], fit.row
    for name, (gain, lag, late), wide in zip(inputs, fit.numbers.T, 1.96 * fit.deviations.T, strict=True):
        limits = {"gain": abs(gain) / 2, "lag": np.log(2), "dead time": max(late / 2, np.exp(lag) / 10)}
        loose = [what for (what, limit), width in zip(limits.items(), wide, strict=True) if width > limit]
        quick = np.exp(lag) < 0.5 / len(row.times)
        if not gain:
            found.append(f"The log cannot tell the effect of {name} on {output} from none, so its gain is taken as 0.")
        elif loose or lag > -1e-2 or quick:
            advice = "log until it has settled" if lag > np.log(0.3) else "take larger steps, or more of them"
            advice = "log more often" if quick else advice
            found.append(
                f"The log cannot settle the {' or the '.join(loose or ['lag'])} from {name} to {output}; {advice}."
            )
    if (share := row.error / row.output.std()) > POOR:
        found.append(f"The fit leaves {share:.0%} of the spread of {output}: it is noisy, or no lag with a dead time.")
    return found
