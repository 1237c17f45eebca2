"""Estimates over seeds, with 95% intervals. A NaN is a failed seed.

On one system the percentile bootstrap is too narrow for the numbers of seeds in use, so each end is the further of its
own and Student's, which for a trimmed mean takes the winsorised variance. An untrimmed mean of skewed scores needs more
on the long side, and gets it from the studentised bootstrap.

On several, scores are shaped (seeds, systems), and the intervals are those of the stratified percentile bootstrap,
which draws each system's seeds apart (Agarwal and others, 2021).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

RESAMPLES = 2000
TAILS = 0.025, 0.975

MOST_AT_ONCE = 10**6
"""Resampled scores in memory."""


Statistic = Callable[..., np.ndarray]
"""Of tables shaped (seeds, systems), which may have an axis of resamples in front."""


class Estimate(NamedTuple):
    """A statistic and its 95% interval. Whatever the scores cannot tell is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def within(self, least: float, most: float) -> "Estimate":
        """With its interval cut to what is possible."""
        return Estimate(self.value, *np.clip(self[1:], least, most).tolist())


class Profile(NamedTuple):
    """The share of the runs that score above each threshold, with its 95% band."""

    thresholds: np.ndarray
    share: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _bootstrap(statistic: Statistic, *tables: np.ndarray, paired: bool = True) -> np.ndarray:
    """The statistic of each resample. If `paired`, one takes the same seeds of every table."""
    rng, shape, found = np.random.default_rng(0), tables[0].shape, []
    for block in np.array_split(range(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * tables[0].size // MOST_AT_ONCE)):
        draws = rng.integers(shape[0], size=(len(tables), len(block), *shape))
        found.append(statistic(*(x[draws[0 if paired else i], np.arange(shape[1])] for i, x in enumerate(tables))))
    return np.concatenate(found)


def mean(scores: np.ndarray) -> Estimate:
    """The mean. There is none if a score is NaN, and no interval unless two scores differ.

    >>> mean(np.array([3.0, 3.0]))
    Estimate(value=3.0, low=nan, high=nan)
    """
    return _estimate(np.sort(scores), 0) if np.isfinite(scores).all() else Estimate()


def interquartile_mean(scores: np.ndarray, worst: float = -math.inf) -> Estimate:
    """The mean without the best and the worst quarter, rounded down.

    A NaN ranks as `worst`. If it then falls in the quarter that is cut, there is a value but no interval.

    >>> interquartile_mean(np.array([np.nan, 1, 2, 100])).value
    1.5
    """
    ranked, cut = np.sort(np.where(np.isfinite(scores), scores, worst)), len(scores) // 4
    if np.isfinite(ranked).all():
        return _estimate(ranked, cut)
    middle = ranked[cut : len(ranked) - cut]
    return Estimate(float(middle.mean())) if np.isfinite(middle).all() else Estimate()


def _trimmed(ranked: np.ndarray, cut: int) -> tuple[np.ndarray, np.ndarray]:
    """The trimmed mean along the last axis, and its standard error."""
    size = ranked.shape[-1]
    middle, kept = ranked[..., cut : size - cut], size - 2 * cut
    variance = np.clip(ranked, middle[..., :1], middle[..., -1:]).var(-1) * size
    return middle.mean(-1), np.sqrt(variance / (kept * (kept - 1)))


def _estimate(ranked: np.ndarray, cut: int) -> Estimate:
    if ranked[0] == ranked[-1]:
        return Estimate(float(ranked[0]))
    size, (value, error) = len(ranked), _trimmed(ranked, cut)
    values, errors = _bootstrap(lambda x: np.stack(_trimmed(np.sort(x[..., 0]), cut), -1), ranked[:, None]).T
    ends = [*np.quantile(values, TAILS)]
    if ranked[cut] < ranked[size - cut - 1]:
        ends += list(value + error * scipy.special.stdtrit(size - 2 * cut - 1, TAILS))
    if not cut:
        # A resample of tied scores has no spread, and would make the interval endless without the floor.
        ends += list(value - error * np.quantile((values - value) / np.maximum(errors, error / 10), TAILS))
    low, high = float(min(ends)), float(max(ends))
    return Estimate(float(value), low, high) if low < high else Estimate(float(value))


def _stratified(statistic: Statistic, *tables: np.ndarray, paired: bool = True) -> Estimate:
    """A failed seed ranks as the worst."""
    ranked = [np.where(np.isnan(table), -np.inf, table) for table in tables]
    with np.errstate(invalid="ignore"):
        if not all(x.size for x in tables) or not np.isfinite(value := float(statistic(*ranked))):
            return Estimate()
        low, high = np.quantile(_bootstrap(statistic, *ranked, paired=paired), TAILS).tolist()
    return Estimate(value, low, high) if -np.inf < low < high < np.inf else Estimate(value)


def _iqm(scores: np.ndarray) -> np.ndarray:
    ranked = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ranked.shape[-1] // 4
    return ranked[..., cut : ranked.shape[-1] - cut].mean(-1)


def aggregate_iqm(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all the runs.

    >>> aggregate_iqm(np.array([[0.0, 1.0], [2.0, 100.0]])).value
    1.5
    """
    return _stratified(_iqm, scores)


def aggregate_mean(scores: np.ndarray) -> Estimate:
    return _stratified(lambda x: x.mean((-2, -1)), scores)


def iqm_difference(scores: np.ndarray, others: np.ndarray) -> Estimate:
    return _stratified(lambda x, y: _iqm(x) - _iqm(y), scores, others)


def improvement(scores: np.ndarray, others: np.ndarray) -> Estimate:
    """The probability that a run beats one of the others on the same system, with half for a tie (Mann–Whitney).

    >>> improvement(np.array([[1.0], [3.0]]), np.array([[1.0], [2.0]])).value
    0.625
    """

    def chance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        size = x.shape[-2]
        ranks = scipy.stats.rankdata(np.concatenate([x, y], -2), axis=-2)[..., :size, :]
        return (ranks.mean((-2, -1)) - (size + 1) / 2) / size

    return _stratified(chance, scores, others, paired=False)


def profile(scores: np.ndarray, thresholds: np.ndarray) -> Profile:
    def above(x: np.ndarray) -> np.ndarray:
        return np.stack([(x > threshold).mean((-2, -1)) for threshold in thresholds], -1)

    low, high = np.quantile(_bootstrap(above, scores), TAILS, axis=0) * (1 if len(scores) > 1 else np.nan)
    return Profile(thresholds, above(scores), low, high)
