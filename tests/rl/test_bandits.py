import jax
import numpy as np
import pytest
from scipy import stats

import optics
import rl
from rl.algorithms.bandits import epsilon_greedy, linucb, thompson, ucb
from systems.builtin.bandits import Bandit, LinearBandit, contextual_bandit, linear_bandit, ten_armed_testbed


def experience(taps):
    transition = taps.backward["model"]["policy"]
    return transition.observation, transition.action, transition.feedback.reward


def pulls(diagram, steps, seeds):
    """The contexts, arms and rewards of each seed."""
    program = optics.compile(diagram)
    return [jax.device_get(program.record(program.init(seed), steps, experience)[1]) for seed in range(seeds)]


@pytest.mark.slow
def test_the_ten_armed_testbed():
    """Sutton and Barto, figures 2.2 and 2.4. Each context is a problem of its own."""
    testbed = contextual_bandit(contexts=500)

    def late(diagram):
        """The mean reward and the share of best arms, over each problem's pulls 900 to 1,000."""
        ((contexts, arms, _),) = pulls(diagram, 600_000, 1)
        arms = np.array([arms[contexts == problem][900:1000] for problem in range(500)])
        return np.take_along_axis(testbed.means, arms, 1).mean(), (arms == testbed.means.argmax(1)[:, None]).mean()

    greedy, timid, bold = (late(epsilon_greedy(testbed, epsilon)) for epsilon in (0, 0.01, 0.1))
    assert greedy == pytest.approx((1.0, 1 / 3), abs=0.08)
    assert bold == pytest.approx((1.38, 0.8), abs=0.06)
    assert greedy[0] < timid[0] < bold[0] < late(ucb(testbed, 2))[0]


@pytest.mark.parametrize("learner", [ucb, thompson])
def test_every_arm_is_pulled_once_before_any_twice(learner):
    for _, arms, _ in pulls(learner(Bandit(np.arange(10) * 100.0)), 10, 10):
        assert sorted(arms) == list(range(10))


@pytest.mark.slow
def test_ucb_divides_nothing_by_zero():
    program = optics.compile(ucb(Bandit([0, 1])))
    with jax.debug_nans():
        assert program.step(program.step(program.init())).memory["update"].counts.tolist() == [[1, 1]]


def test_ucb_pulls_the_arm_with_the_best_bound():
    ((_, arms, rewards),) = pulls(ucb(ten_armed_testbed(), 2), 3000, 1)
    totals, counts = np.zeros((2, 10))
    for t, (arm, reward) in enumerate(zip(arms, rewards, strict=True)):
        if t >= 10:
            bounds = totals / counts + 2 * np.sqrt(np.log(t) / counts)
            assert bounds[arm] > bounds.max() - 1e-5
        totals[arm] += reward
        counts[arm] += 1


@pytest.mark.slow
def test_linucb_pulls_the_arm_with_the_best_bound_from_a_ridge_regression():
    """Li, Chu, Langford and Schapire (2010), algorithm 1."""
    diagram = linucb(linear_bandit(), confidence=1.5, penalty=2)
    grams, moments = np.tile(2 * np.eye(4), (5, 1, 1)), np.zeros((5, 4))
    for x, arm, reward in zip(*pulls(diagram, 3000, 1)[0], strict=True):
        spread = np.linalg.inv(grams) @ x
        bounds = (spread * moments).sum(1) + 1.5 * np.sqrt(spread @ x)
        assert bounds[arm] > bounds.max() - 1e-4
        grams[arm] += np.outer(x, x)
        moments[arm] += reward * x
    weights = np.linalg.solve(grams, moments[..., None])[..., 0]
    np.testing.assert_allclose(rl.train(diagram, steps=3000).values[0], weights, atol=1e-4)


def test_thompson_pulls_an_arm_as_often_as_it_is_the_best_under_the_posterior():
    """After one exact reward from each, the difference of two draws is normal with mean 1 and variance 2 × 2²."""
    ((contexts, arms, _),) = pulls(thompson(Bandit([[0, 1]] * 4000, deviation=0), scale=2), 80_000, 1)
    third = [arms[contexts == context][2] for context in range(4000)]
    assert np.mean(third) == pytest.approx(stats.norm.cdf(1 / 8**0.5), abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "system"),
    [
        (ucb, ten_armed_testbed()),
        (thompson, ten_armed_testbed()),
        (thompson, Bandit([0.3, 0.5, 0.7], bernoulli=True)),
        (linucb, linear_bandit()),
        (thompson, linear_bandit()),
        (linucb, contextual_bandit()),
    ],
)
def test_regret_is_sublinear(learner, system):
    """Over 16 times the pulls, linear regret would be 16 times as much, and √t regret 4 times."""
    regrets = []
    for contexts, arms, _ in pulls(learner(system), 48_000, 9):
        means = contexts @ system.weights.T if isinstance(system, LinearBandit) else system.means[contexts]
        regrets.append((means.max(1) - means[np.arange(len(arms)), arms]).cumsum())
    assert np.median([regret[-1] / regret[3000] for regret in regrets]) < 4.5


def test_the_values_are_the_mean_rewards():
    means = np.array([[0.1, 0.9], [0.6, 0.3]])
    run = rl.train(epsilon_greedy(Bandit(means, bernoulli=True), epsilon=1))
    np.testing.assert_allclose(run.values[0], means, atol=0.005)
    result = rl.evaluate(run, episodes=5000)
    assert set(result.returns.ravel()) == {0, 1}
    assert result.returns.mean() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda cliff: ucb(cliff), "ucb needs a bandit.*q_learning"),
        (lambda cliff: rl.train(ucb(linear_bandit())), "use linucb"),
        (lambda cliff: rl.train(ucb(Bandit([0, 1])).swap(values=rl.Table(), update=rl.StepSize(1))), "rl.Averages"),
        (lambda cliff: ucb(Bandit([0, 1]), confidence=-1), "confidence must be"),
        (lambda cliff: linucb(linear_bandit(), penalty=0), "penalty must be"),
        (lambda cliff: Bandit([]), "means must be shaped"),
        (lambda cliff: Bandit([0, np.inf]), "means must be finite"),
        (lambda cliff: Bandit([0, 2], bernoulli=True), "from 0 to 1 for Bernoulli rewards, found 2"),
        (lambda cliff: Bandit([0, 1], deviation=-1), "deviation must not be negative"),
        (lambda cliff: ten_armed_testbed(arms=0), "arms must be from 1"),
    ],
)
def test_a_mistake_is_refused_with_what_would_work(cliff, build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(cliff)
