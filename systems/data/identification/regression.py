"""One output as a sum of lags with dead times, by least squares on the simulated output."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded
from scipy.optimize import least_squares
from scipy.signal import lfilter

SEARCHED = 1500
"""The most rows on which the first guess is searched for."""

LONGEST = 100.0
"""The longest lag, in lengths of the log. It stands for an integrator."""

TOLERANCE = 1.04
"""A plainer fit is preferred if its error is within this factor."""

CERTAIN = 3.0
"""The standard errors by which a gain must clear zero. It is more than 1.96, as its lag and dead time were searched."""


class Input(NamedTuple):
    """An input, held between its changes and measured from its first value. Time runs from 0 to 1.

    `before` is its level before the log, and `zero` is the level at which it is off.
    """

    times: np.ndarray
    levels: np.ndarray
    zero: float
    before: float = 0.0

    @staticmethod
    def of(times: np.ndarray, values: np.ndarray) -> "Input":
        changes = np.append(True, np.diff(values) != 0)
        return Input(times[changes], values[changes] - values[0], -values[0])

    def response(self, times: np.ndarray, lag: float) -> np.ndarray:
        """Of 1 / (lag s + 1) from rest, exactly, at any times."""
        decay = np.exp(-np.diff(self.times) / lag)
        bands = np.stack([np.ones(len(self.times)), np.append(-decay, 0)])
        reached = solve_banded(
            (1, 0), bands, np.append(self.before, (1 - decay) * self.levels[:-1]), check_finite=False
        )
        last = np.maximum(np.searchsorted(self.times, times, "right") - 1, 0)
        left = np.exp(-np.maximum(times - self.times[last], 0) / lag)
        return self.levels[last] + (reached - self.levels)[last] * left


class Row(NamedTuple):
    """y = level + Σ gain · response(t − dead time) + Σ start · exp(−(t − dead time)₊ / lag), over some inputs.

    The last sum is there if the plant was `moving` when the log began. `shape` has a row of log lags and one of dead
    times, and `linear` is the level, the gains and the starts.
    """

    times: np.ndarray
    output: np.ndarray
    inputs: list[Input]
    moving: bool
    shape: np.ndarray

    def columns(self) -> np.ndarray:
        paths = [(u, self.times - late, np.exp(lag)) for u, lag, late in zip(self.inputs, *self.shape, strict=True)]
        starts = [np.exp(-np.maximum(times, 0) / lag) for _, times, lag in paths if self.moving]
        return np.column_stack([np.ones(len(self.times)), *(u.response(*path) for u, *path in paths), *starts])

    def solved(self) -> tuple[np.ndarray, np.ndarray]:
        """The linear coefficients, and the residuals."""
        columns = self.columns()
        linear = np.linalg.lstsq(columns, self.output, rcond=1e-8)[0]
        return linear, self.output - columns @ linear

    @property
    def error(self) -> float:
        return float(np.sqrt(np.mean(self.solved()[1] ** 2)))

    def searched(self, shortest: float) -> "Row":
        """The best on a grid, for one input at a time. The log lasts one unit of time."""
        rows = np.unique(np.linspace(0, len(self.times) - 1, SEARCHED).astype(int))
        row = self._replace(times=self.times[rows], output=self.output[rows], shape=self.shape.copy())
        lates, count = np.append(0, np.geomspace(shortest, 0.7, 70)), len(self.inputs)
        for j in list(range(count)) * min(count, 3):
            basis = np.linalg.qr(np.delete(row.columns(), 1 + j, 1))[0]
            left, best = row.output - basis @ (basis.T @ row.output), 0.0
            for lag in np.geomspace(shortest, 1, 12):
                tried = self.inputs[j].response(row.times - lates[:, None], lag)
                tried -= tried @ basis @ basis.T
                explained = (tried @ left) ** 2 / ((tried**2).sum(1) + 1e-9)
                if explained.max() > best:
                    best, row.shape[:, j] = explained.max(), (np.log(lag), lates[explained.argmax()])
        return self._replace(shape=row.shape)

    def polished(self, shortest: float, longest: float) -> "Row":
        """The nearest least squares, with the linear coefficients projected out."""
        ones = np.ones(len(self.inputs))
        bounds = np.append(np.log(shortest / 10) * ones, 0 * ones), np.append(np.log(longest) * ones, ones)
        found = least_squares(
            lambda shape: self._replace(shape=shape.reshape(2, -1)).solved()[1],
            np.clip(self.shape.ravel(), bounds[0] + 1e-3 * shortest, bounds[1] - 1e-3 * shortest),
            bounds=bounds,
            x_scale=np.append(ones, np.exp(self.shape[0]).clip(shortest, 0.3)),
            max_nfev=60,
            gtol=1e-12,
        )
        return self._replace(shape=found.x.reshape(2, -1))

    def deviations(self, shape: bool = True) -> np.ndarray:
        """The standard errors of the gains; and below them of the `shape`, unless that is taken as known."""
        linear, residuals = self.solved()
        nudges = 1e-6 * np.eye(self.shape.size).reshape(-1, *self.shape.shape)
        columns = self.columns()
        slopes = [(self._replace(shape=self.shape + nudge).columns() - columns) @ linear / 1e-6 for nudge in nudges]
        found, count = standard_errors(np.column_stack([columns, *slopes * shape]), residuals), len(self.inputs)
        return np.append(found[1 : 1 + count], found[len(linear) :]).reshape(-1, count)


def fitted(times: np.ndarray, output: np.ndarray, inputs: list[Input]) -> tuple[Row, np.ndarray, np.ndarray]:
    """The plainest row that fits; its gains, log lags and dead times, by input; and their standard errors.

    The plant was at rest at its first inputs, or with its inputs off, or it was moving. Then a lag longer than the
    log is cut to that, and a path that cannot be told from none is dropped, wherever the fit hardly suffers.
    """
    count, shortest = len(inputs), float(np.median(np.diff(np.unique(times))))
    rest = Row(times, output, inputs, False, np.outer([-2, 0.0], np.ones(count)))
    pasts = [rest] + [rest._replace(inputs=[u._replace(before=u.zero) for u in inputs])] * any(u.zero for u in inputs)
    rows = [past.searched(shortest).polished(shortest, LONGEST) for past in pasts]
    moving = [rest._replace(moving=True).searched(shortest), *(row._replace(moving=True) for row in rows)]
    rows.append(min((row.polished(shortest, LONGEST) for row in moving), key=lambda row: row.error))
    allowed = TOLERANCE * min(row.error for row in rows) + 1e-7
    row = next(row for row in rows if row.error <= allowed)
    kept, numbers, errors = np.arange(count), np.zeros((3, count)), np.full((3, count), np.inf)
    while True:
        if row.shape[0].max() > 0 and row.deviations()[1, row.shape[0].argmax()] > 0.35:
            row = cut if (cut := row.polished(shortest, 1.0)).error <= allowed else row
        numbers[:, kept], errors[:, kept] = [row.solved()[0][1 : 1 + len(kept)], *row.shape], row.deviations()
        certainty = np.abs(numbers[0, kept]) / (row.deviations(shape=False)[0] + 1e-300)
        if certainty.min() > CERTAIN:
            return row, numbers, errors
        weakest = int(certainty.argmin())
        others = [u for j, u in enumerate(row.inputs) if j != weakest]
        fewer = row._replace(inputs=others, shape=np.delete(row.shape, weakest, 1))
        if others and (fewer := fewer.polished(shortest, LONGEST)).error > TOLERANCE * row.error + 1e-7:
            return row, numbers, errors
        wide = abs(numbers[0, kept[weakest]]) * (1 / 1.96 + 1 / (certainty[weakest] + 1e-300))
        numbers[:, kept[weakest]], errors[:, kept[weakest]] = (0, row.shape[0].min(), 0), (wide, np.inf, np.inf)
        row, kept = fewer, np.delete(kept, weakest)
        if not others:
            return row, numbers, errors


def standard_errors(slopes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Of least squares, where the noise is white plus a drift that forgets: e[t] − φ e[t−1] = ε[t] − θ ε[t−1].

    A fit absorbs the slow part of its own noise, so the residuals look whiter than the noise is. The restricted
    likelihood allows for that, and the variance is averaged over φ and θ by it.
    """
    count, size = slopes.shape
    units = np.linalg.norm(slopes, axis=0) + 1e-300
    basis, singular, turn = np.linalg.svd(slopes / units, full_matrices=False)
    influence = turn.T / np.maximum(singular, 1e-9) / units[:, None]
    both, ages = np.column_stack([basis, residuals]), np.arange(count)
    likelihoods, variances = [], []
    for memory in np.geomspace(0.5, count, 12):
        for shorter in np.geomspace(0.1, memory, 8):
            phi, theta = np.exp(-1 / memory), np.exp(-1 / shorter)
            spread = (phi - theta) / np.sqrt(1 - phi**2)  # of the drift when the log begins
            white = np.column_stack(
                [spread * np.exp(-np.minimum(ages / shorter, 50)), lfilter([1, -phi], [1, -theta], both, 0)]
            )
            pivots = np.abs(np.diag(np.linalg.qr(np.vstack([white, np.eye(1, size + 2)]), "r"))) + 1e-150
            likelihoods.append(-np.log(pivots[:-1]).sum() - (count - size) * np.log(pivots[-1]))
            passed = np.vstack(
                [
                    lfilter([1, -theta], [1, -phi], basis[::-1], 0),
                    spread * np.exp(-np.minimum(ages / memory, 50)) @ basis,
                ]
            )
            variances.append(pivots[-1] ** 2 / (count - size - 2) * passed.T @ passed)
    weights = np.exp(np.array(likelihoods) - max(likelihoods))
    return np.sqrt(np.einsum("ia,ab,ib->i", influence, np.average(variances, 0, weights), influence))
