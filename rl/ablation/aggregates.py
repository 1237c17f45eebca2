"""Statistics over several systems, of normalised scores shaped (seeds, systems) (Agarwal and others, 2021).

The intervals are those of the stratified percentile bootstrap, which draws each system's seeds apart. A NaN is a
failed seed, and ranks as the worst.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from rl.ablation.intervals import MOST_AT_ONCE, RESAMPLES, TAILS, Estimate


class Profile(NamedTuple):
    """The share of the runs that score above each threshold, with its 95% band."""

    thresholds: np.ndarray
    share: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _ranked(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores), -np.inf, scores)


def _band(statistic: Callable[..., np.ndarray], *tables: np.ndarray, paired: bool = True) -> np.ndarray:
    """The statistic takes tables with an axis of resamples in front. One seed gives no band."""
    rng, shape, found = np.random.default_rng(0), tables[0].shape, []
    for block in np.array_split(range(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * tables[0].size // MOST_AT_ONCE)):
        draws = rng.integers(shape[0], size=(len(tables), len(block), *shape))
        found.append(statistic(*(x[draws[0 if paired else i], np.arange(shape[1])] for i, x in enumerate(tables))))
    return np.quantile(np.concatenate(found), TAILS, axis=0) * (1 if shape[0] > 1 else np.nan)


def _estimate(statistic: Callable[..., np.ndarray], *tables: np.ndarray, paired: bool = True) -> Estimate:
    if not tables[0].size:
        return Estimate()
    with np.errstate(invalid="ignore"):
        value, (low, high) = float(statistic(*tables)), _band(statistic, *tables, paired=paired).tolist()
    if not np.isfinite(value):
        return Estimate()
    return Estimate(value, low, high) if -np.inf < low < high < np.inf else Estimate(value)


def _iqm(scores: np.ndarray) -> np.ndarray:
    ranked = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ranked.shape[-1] // 4
    return ranked[..., cut : ranked.shape[-1] - cut].mean(-1)


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all the runs.

    >>> interquartile_mean(np.array([[0.0, 1.0], [2.0, 100.0]])).value
    1.5
    """
    return _estimate(_iqm, _ranked(scores))


def mean(scores: np.ndarray) -> Estimate:
    return _estimate(lambda x: x.mean((-2, -1)), scores)


def difference(scores: np.ndarray, others: np.ndarray) -> Estimate:
    """Of two interquartile means. A resample takes the same seeds of both."""
    return _estimate(lambda x, y: _iqm(x) - _iqm(y), _ranked(scores), _ranked(others))


def improvement(scores: np.ndarray, others: np.ndarray) -> Estimate:
    """The probability that a run beats one of the others on the same system, with half for a tie (Mann–Whitney).

    >>> improvement(np.array([[1.0], [3.0]]), np.array([[1.0], [2.0]])).value
    0.625
    """

    def chance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        size = x.shape[-2]
        ranks = rankdata(np.concatenate([x, y], -2), axis=-2)[..., :size, :]
        return (ranks.mean((-2, -1)) - (size + 1) / 2) / size

    return _estimate(chance, _ranked(scores), _ranked(others), paired=False)


def profile(scores: np.ndarray, thresholds: np.ndarray) -> Profile:
    def above(x: np.ndarray) -> np.ndarray:
        return np.stack([(x > threshold).mean((-2, -1)) for threshold in thresholds], -1)

    return Profile(thresholds, above(scores), *_band(above, scores))
