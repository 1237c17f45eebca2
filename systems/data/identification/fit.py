"""The fit to a logged test: its numbers, how sure they are, and the plant that they make."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from optics.files import atomically
from optics.wording import printable
from systems.data.identification.regression import Input, Row, fitted
from systems.data.reading.signals import Column, Signals, from_file, from_frame
from systems.delay.system import DelaySystem
from systems.delay.transfer import from_transfer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        predicted: the fit's outputs, row by row of the `log`.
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
            "measurement_noise": (np.diff(outputs - self.predicted, axis=0).std(0) / np.sqrt(2)).tolist(),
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
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(f"row {rows[row]}, column {names[column]!r}: it must be a finite number")
    for row in np.flatnonzero(np.diff(values[:, 0]) < 0)[:1]:
        raise ValueError(f"row {rows[row + 1]}: time runs backward, from {values[row, 0]:g} to {values[row + 1, 0]:g}")
    if (found := len(np.unique(values[:, 0]))) < least:
        raise ValueError(f"a fit needs rows at {least} different times or more, found {found}")
    for column in np.flatnonzero(np.ptp(values[:-1], axis=0)[1:] == 0)[:1] + 1:
        advice = "the log has no step in it; start it before the step" if column <= width else "there is nothing to fit"
        raise ValueError(f"{names[column]!r} stays at {values[0, column]:g}, so {advice}")
    moves = values[:, 1 : 1 + width] - values[0, 1 : 1 + width]
    if np.linalg.matrix_rank(moves / np.linalg.norm(moves, axis=0), 1e-6) < width:
        raise ValueError("the inputs move together, so their effects cannot be told apart; step them one at a time")


def _fit(log: Signals, width: int) -> Fit:
    _check(log, width)
    times, inputs, outputs = np.split(log.values, [1, 1 + width], 1)
    length, sizes, spans = np.ptp(times), np.ptp(inputs, axis=0), np.ptp(outputs, axis=0)
    clock, unsettled, rows = (times[:, 0] - times[0]) / length, [], []
    held = [Input.of(clock, u / size) for u, size in zip(inputs.T, sizes, strict=True)]
    for y, span, name in zip(outputs.T, spans, log.names[1 + width :], strict=True):
        row, numbers, errors = fitted(clock, (y - y[0]) / span, held)
        if not numbers[0].any():
            raise ValueError(f"{name!r} does not follow any input by more than its own noise; take a larger step")
        rows.append((numbers, errors, y - span * row.solved()[1], y[0] + span * row.solved()[0][0]))
        unsettled += _doubts(row, numbers, errors, name, log.names[1 : 1 + width])
    numbers, errors, predicted, levels = map(np.array, zip(*rows, strict=True))
    ends = np.moveaxis(numbers[..., None] + 1.96 * errors[..., None] * [-1, 1], 1, 0)
    (gains, lags, lates), units = np.moveaxis(numbers, 1, 0), spans[:, None] / sizes
    with np.errstate(over="ignore"):
        intervals = Intervals(ends[0] * units[..., None], np.exp(ends[1]) * length, ends[2].clip(0, 1) * length)
    found = gains * units, np.exp(lags) * length, lates * length
    return Fit(*found, intervals, (outputs - predicted.T).std(0), (inputs[0], levels), unsettled, predicted.T, log)


def _doubts(row: Row, numbers: np.ndarray, errors: np.ndarray, output: str, inputs: list[str]) -> list[str]:
    found = []
    for name, (gain, lag, late), wide in zip(inputs, numbers.T, 1.96 * errors.T, strict=True):
        limits = {"gain": abs(gain) / 2, "lag": np.log(2), "dead time": max(late / 2, np.exp(lag) / 10)}
        loose = [what for (what, limit), width in zip(limits.items(), wide, strict=True) if width > limit]
        quick = np.exp(lag) < 0.5 / len(row.times)
        if not gain:
            found.append(f"The log cannot tell the effect of {name} on {output} from none, so its gain is taken as 0.")
        elif loose or abs(lag) < 1e-2 or quick:
            advice = "log until it has settled" if lag > np.log(0.3) else "take larger steps, or more of them"
            advice = "log more often" if quick else advice
            found.append(
                f"The log cannot settle the {' or the '.join(loose or ['lag'])} from {name} to {output}; {advice}."
            )
    if (share := row.error / row.output.std()) > 0.3:
        found.append(f"The fit leaves {share:.0%} of the spread of {output}: it is noisy, or no lag with a dead time.")
    return found
