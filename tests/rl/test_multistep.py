"""Each update against a plain implementation on the same experience, and Sutton and Barto's results."""

import numpy as np
import pytest

import optics
import rl
from rl.algorithms.tabular import double_q_learning, monte_carlo, n_step_sarsa, sarsa_lambda, td
from systems import MDP
from systems.builtin.textbook import maximisation_bias, random_walk, windy_gridworld
from tests.systems.test_mdp import random_arrays

GAMMA, ALPHA, EPSILON = 0.9, 0.3, 0.2
BOTH_ENDINGS = MDP.from_arrays(*random_arrays(4, 6, 3, 4), start=0, terminal=[5], time_limit=9)


def what_happened(taps):
    experience = next(x for wires in taps.backward.values() for x in wires.values() if isinstance(x, rl.Transition))
    return experience, tuple(taps.forward["model"].values())


def recorded(diagram, steps=1000):
    """Each step as (s, a, r, s', a', terminated, over), with the tables before it."""
    program = optics.compile(diagram)
    (s, a, feedback, following, *_), tables = program.record(program.init(3), steps, what_happened)[1]
    assert min(feedback.terminated.sum(), (feedback.truncated & ~feedback.terminated).sum()) > 10
    columns = s, a, feedback.reward, feedback.observation, a if following is None else following
    steps = zip(*(np.asarray(x).tolist() for x in (*columns, feedback.terminated, feedback.over)), strict=True)
    return zip(steps, *map(np.asarray, tables), strict=True)


def learn(q, waiting, count, future):
    """The oldest `count` of the waiting steps move toward their returns, newest first."""
    for i in reversed(range(count)):
        rewards = [r for _, _, r in waiting[i:]] + [future]
        q[waiting[i][:2]] += ALPHA * (np.dot(rewards, GAMMA ** np.arange(len(rewards))) - q[waiting[i][:2]])
    return waiting[count:]


def test_n_step_returns_stop_at_an_episodes_end_and_its_last_steps_are_learnt():
    q, waiting = np.zeros((6, 3)), []
    for (s, a, r, s2, a2, terminated, over), table in recorded(n_step_sarsa(BOTH_ENDINGS, GAMMA, ALPHA, EPSILON, n=3)):
        np.testing.assert_allclose(table, q, atol=2e-5)
        waiting.append((s, a, r))
        waiting = learn(q, waiting, len(waiting) if over else int(len(waiting) == 3), q[s2, a2] * (not terminated))


@pytest.mark.parametrize("horizon", [1000, 3])
def test_monte_carlo_learns_the_rewards_that_it_saw(horizon):
    q, waiting = np.zeros((6, 3)), []
    for (s, a, r, *_, over), table in recorded(monte_carlo(BOTH_ENDINGS, GAMMA, ALPHA, EPSILON, horizon)):
        np.testing.assert_allclose(table, q, atol=2e-5)
        waiting.append((s, a, r))
        waiting = learn(q, waiting, len(waiting) if over else horizon * (len(waiting) == 2 * horizon - 1), 0)


def test_traces_are_the_textbooks_dense_ones():
    q, traces = np.zeros((2, 6, 3))
    for (s, a, r, s2, a2, terminated, over), table in recorded(sarsa_lambda(BOTH_ENDINGS, GAMMA, ALPHA, EPSILON, 0.7)):
        np.testing.assert_allclose(table, q, atol=2e-5)
        traces[s, a] += 1
        q += ALPHA * (r + GAMMA * q[s2, a2] * (not terminated) - q[s, a]) * traces
        traces *= GAMMA * 0.7 * (not over)


def test_td_is_the_textbooks_and_follows_its_policy():
    v, actions = np.zeros(6), [2, 0, 1, 1, 0, 2]
    policy, followed = 0.4 * np.eye(3)[actions] + 0.2, []
    for (s, a, r, s2, _, terminated, _), table in recorded(td(BOTH_ENDINGS, GAMMA, ALPHA, policy)):
        np.testing.assert_allclose(table, v, atol=2e-5)
        v[s] += ALPHA * (r + GAMMA * v[s2] * (not terminated) - v[s])
        followed.append(a == actions[s])
    assert np.mean(followed) == pytest.approx(0.6, abs=0.05)


def test_double_q_learning_moves_one_table_toward_the_others_value_of_its_best_action():
    steps, learners = list(recorded(double_q_learning(BOTH_ENDINGS, GAMMA, ALPHA, EPSILON))), []
    for ((s, a, r, s2, _, terminated, _), *before), (_, *after) in zip(steps, steps[1:], strict=False):
        outcomes = np.array([before, before])
        for i, (own, other) in enumerate([before, before[::-1]]):
            future = other[s2, own[s2] == own[s2].max()].mean() * (not terminated)
            outcomes[i, i, s, a] += ALPHA * (r + GAMMA * future - own[s, a])
        errors = np.abs(outcomes - after).max((1, 2, 3))
        assert errors.min() < 1e-5
        learners.append(errors.argmin())
    assert np.mean(learners) == pytest.approx(0.5, abs=0.06)


def test_one_step_is_n_of_one_and_lambda_of_zero():
    settings = BOTH_ENDINGS, GAMMA, ALPHA, EPSILON
    expected = rl.train(rl.sarsa(*settings), steps=3000, seeds=2).values
    for diagram in n_step_sarsa(*settings, n=1), sarsa_lambda(*settings, trace_decay=0):
        np.testing.assert_allclose(rl.train(diagram, steps=3000, seeds=2).values, expected, atol=1e-5)


def test_a_pair_that_comes_up_three_times_at_once_does_not_overshoot():
    thrice = MDP.from_arrays([[[1.0]]], [[1.0]], time_limit=3)
    assert rl.train(monte_carlo(thrice, discount=0, step_size=0.5), episodes=1).values == 1 - 0.5**3


def test_a_cut_episode_has_no_future_unless_the_choice_bootstraps():
    """Each episode is one reward of 1, and then time runs out."""
    diagram = monte_carlo(MDP.from_arrays([[[1.0]]], [[1.0]], time_limit=1), discount=0.9, step_size=1)
    assert rl.train(diagram, steps=200).values == 1
    assert rl.train(diagram.swap(choice=rl.Expectation()), steps=200).values == pytest.approx(10)


def test_monte_carlo_learns_in_bounded_memory_when_an_episode_never_ends():
    run = rl.train(monte_carlo(MDP.from_arrays([[[1.0]]], [[1.0]]), discount=0.9, step_size=0.1, horizon=200), 10**5)
    assert run.values == pytest.approx(10, abs=1e-4)
    assert run.memory("window").rewards.shape == (1, 399)


def test_on_the_random_walk_both_find_the_values_and_td_is_sooner():
    """Example 6.2, with the step sizes that do best in its figure."""
    walk, truth = random_walk(), np.arange(1, 6) / 6
    errors = []
    for learner, step_size, table in (td, 0.05, rl.Table(0.5, per_action=False)), (monte_carlo, 0.03, rl.Table(0.5)):
        early = rl.train(learner(walk, 1, step_size).swap(values=table), episodes=100, seeds=100).values
        errors.append(np.sqrt(((early.reshape(100, 7)[:, 1:6] - truth) ** 2).mean(1)).mean())
        late = rl.train(learner(walk, 1, 0.0005).swap(values=table), seeds=2).values
        np.testing.assert_allclose(late.reshape(2, 7)[:, 1:6].mean(0), truth, atol=0.03)
    assert errors[0] < 0.05 < errors[1] < 0.12


def test_sarsa_crosses_the_windy_gridworld_about_170_times_in_8000_steps():
    """Example 6.5."""
    windy = windy_gridworld()
    assert rl.solve(windy, discount=1).values[30] == -15
    assert 150 < rl.train(rl.sarsa(windy, 1, 0.5, 0.1), steps=8000, seeds=20).episodes.mean() < 200


@pytest.mark.parametrize("learner", [n_step_sarsa, sarsa_lambda])
def test_looking_further_back_learns_the_windy_gridworld_sooner(learner):
    windy = windy_gridworld()
    quick, slow = (rl.train(f(windy, 1, 0.1, 0.1), steps=8000, seeds=20).episodes.mean() for f in (learner, rl.sarsa))
    assert quick > 2 * slow
    assert rl.evaluate(rl.train(learner(windy)), episodes=1).returns == -15


def test_q_learning_has_a_maximisation_bias_and_double_q_learning_has_not():
    """Example 6.7. An episode has two steps if it gambled, which exploring alone does 5% of the time."""

    def gambles(learner):
        early = rl.train(learner(maximisation_bias(), 1, 0.1, 0.1), episodes=50, seeds=100)
        middle = early.resume(episodes=200)
        late = middle.resume(episodes=50)
        return early.steps.mean() / 50 - 1, (late.steps - middle.steps).mean() / 50 - 1

    (biased_early, biased_late), (early, late) = gambles(rl.q_learning), gambles(double_q_learning)
    assert early < 0.5 < biased_early
    assert 0.04 < late < 0.1 < biased_late


@pytest.mark.parametrize(
    ("learner", "setting"),
    [
        (n_step_sarsa, {"n": 0}),
        (n_step_sarsa, {"n": 1.5}),
        (sarsa_lambda, {"trace_decay": 2}),
        (monte_carlo, {"horizon": -1}),
        (td, {"policy": "left"}),
    ],
)
def test_a_bad_setting_is_refused_by_name(learner, setting):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(setting))} must be"):
        learner(BOTH_ENDINGS, **setting)
