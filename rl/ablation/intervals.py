"""Means and interquartile means over seeds, with 95% intervals that hold for few seeds.

The percentile bootstrap is too narrow for the numbers of seeds in use, so each end is the further
of its own and Student's, which for a trimmed mean takes the winsorised variance. An untrimmed mean
of skewed scores needs more on the long side, and gets it from the studentised bootstrap.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 2000
TAILS = 0.025, 0.975

MOST_AT_ONCE = 10**6
"""Resampled scores in memory."""


class Estimate(NamedTuple):
    """A statistic and its 95% interval. Whatever the scores cannot tell is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def within(self, least: float, most: float) -> "Estimate":
        """With its interval cut to what is possible."""
        return Estimate(self.value, *np.clip(self[1:], least, most).tolist())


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
    size, rng = len(ranked), np.random.default_rng(0)
    value, error = _trimmed(ranked, cut)
    blocks = np.array_split(range(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * size // MOST_AT_ONCE))
    resampled = [_trimmed(np.sort(rng.choice(ranked, (len(block), size))), cut) for block in blocks]
    values, errors = np.concatenate(resampled, axis=1)
    ends = [*np.quantile(values, TAILS)]
    if ranked[cut] < ranked[size - cut - 1]:
        ends += list(value + error * stdtrit(size - 2 * cut - 1, TAILS))
    if not cut:
        # A resample of tied scores has no spread, and would make the interval endless without the floor.
        ends += list(value - error * np.quantile((values - value) / np.maximum(errors, error / 10), TAILS))
    low, high = float(min(ends)), float(max(ends))
    return Estimate(float(value), low, high) if low < high else Estimate(float(value))
