"""The 95% intervals cover the truth about 95% of the time. As a script, this prints the manual's table."""

import numpy as np
import pytest
from scipy import integrate, stats

from rl.ablation import statistics
from rl.ablation.statistics import interquartile_mean, mean

SCORES = {
    "normal": stats.norm(),
    "uniform": stats.uniform(),
    "exponential": stats.expon(),
    "log-normal": stats.lognorm(1),
}


def coverage(statistic, name, seeds, trials):
    distribution = SCORES[name]
    truth = distribution.mean() if statistic is mean else 2 * integrate.quad(distribution.ppf, 0.25, 0.75)[0]
    found = np.array([statistic(x) for x in distribution.rvs((trials, seeds), random_state=seeds)])
    return np.mean((found[:, 1] <= truth) & (truth <= found[:, 2]))


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [5, 10, 30])
@pytest.mark.parametrize("name", ["normal", "exponential"])
@pytest.mark.parametrize("statistic", [mean, interquartile_mean])
def test_the_intervals_cover_about_95_percent(statistic, name, seeds, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 400)
    assert abs(coverage(statistic, name, seeds, trials=max(600, 10_000 // seeds)) - 0.95) < 0.035


@pytest.mark.parametrize("seeds", [2, 3, 4, 7, 10, 51])
def test_the_estimates_are_scipys_and_the_interval_holds_students(seeds):
    scores = np.random.default_rng(seeds).exponential(size=seeds)
    assert interquartile_mean(scores).value == pytest.approx(stats.trim_mean(scores, 0.25))
    value, low, high = mean(scores)
    student = stats.ttest_1samp(scores, 0).confidence_interval()
    assert value == pytest.approx(scores.mean()) and low <= student.low + 1e-12 and student.high - 1e-12 <= high
    assert mean(scores[::-1]) == (value, low, high)


@pytest.mark.parametrize("statistic", [mean, interquartile_mean])
@pytest.mark.parametrize("scores", [[0.1], [0.1, 0.1], [0.1] * 30])
def test_scores_that_all_agree_give_no_interval(statistic, scores):
    np.testing.assert_array_equal(statistic(np.array(scores)), [0.1, np.nan, np.nan])


def test_tied_scores_give_a_finite_interval_that_holds_the_exact_binomial_one():
    _, low, high = mean(np.array([0.0] * 9 + [1.0]))
    exact = stats.binomtest(1, 10).proportion_ci()
    assert -1 < low <= exact.low and exact.high <= high < 2


def test_a_failed_seed_leaves_no_mean_and_ranks_as_the_worst():
    scores = np.array([1, 2, 3, np.nan])
    assert np.isnan(mean(scores)).all()
    np.testing.assert_array_equal(interquartile_mean(scores), [1.5, np.nan, np.nan])
    assert interquartile_mean(scores, worst=np.inf).value == 2.5
    assert np.isnan(interquartile_mean(np.array([1, 2, np.nan, np.nan]))).all()


if __name__ == "__main__":
    for name in SCORES:
        cells = [[f"{coverage(f, name, n, 2000):.1%}" for f in (mean, interquartile_mean)] for n in (2, 5, 10, 30)]
        print(f"| {name} |", " | ".join(map(" / ".join, cells)), "|")
