import dataclasses
import itertools
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
import systems
from rl import actor_critic, dqn, ppo
from rl.algorithms.offline import fitted_q
from rl.algorithms.recording import record
from rl.heads.networks import LinearValues, Perceptron
from systems import MDP, Continuous, Discrete, Spaces
from systems.builtin.classic_control import CartPole, Pendulum
from systems.data.dataset import Dataset

STATES, ACTIONS = 5, 3
REVERSED = LinearValues(lambda s: jax.nn.one_hot(STATES - 1 - s, STATES))


def random_log(seed, size=400):
    """Rewards are negative, so an action whose value stayed at zero would look best."""
    rng = np.random.default_rng(seed)
    s, a, following = (rng.integers(n, size=size) for n in (STATES, ACTIONS, STATES))
    return s, a, -1 - rng.random(size) - a * (s % 2), following, rng.random(size) < 0.1, rng.random(size) < 0.1


def empirical_solution(s, a, rewards, following, terminated, discount):
    """Q* of the empirical MDP, from the best of all its deterministic policies. Uncovered actions get −inf."""
    counts, mean_rewards = np.zeros((2, STATES, ACTIONS))
    moves = np.zeros((STATES, ACTIONS, STATES))
    np.add.at(counts, (s, a), 1)
    np.add.at(mean_rewards, (s, a), rewards / counts[s, a])
    np.add.at(moves, (s, a, following), ~terminated / counts[s, a])
    states = np.arange(STATES)
    values = [
        np.linalg.solve(np.eye(STATES) - discount * moves[states, policy], mean_rewards[states, policy])
        for policy in itertools.product(*map(np.flatnonzero, counts))
    ]
    return np.where(counts > 0, mean_rewards + discount * moves @ np.max(values, 0), -np.inf)


@pytest.mark.parametrize("discount", [0, 0.9, 1])
@pytest.mark.parametrize("values", [rl.Table(), LinearValues(), REVERSED], ids=["table", "indicators", "reversed"])
def test_fitted_q_solves_the_empirical_mdp(values, discount):
    log = random_log(0)
    run = rl.train(fitted_q(Dataset.from_arrays(*log), discount).swap(values=values))
    table = run.values[0, ::-1] if values is REVERSED else run.values[0]
    np.testing.assert_allclose(table, empirical_solution(*log[:5], discount), rtol=2e-5)


def test_a_gradient_on_a_whole_dataset_counts_a_transition_as_often_as_it_was_logged():
    data = Dataset.from_arrays([0, 0, 0, 0], [0, 0, 0, 1], [1, 2, 6, 8], [0, 0, 0, 0], True)
    model = dqn(data).parts["model"].swap(values=rl.Table())
    run = rl.train(fitted_q(data).swap(model=model, update=rl.StepSize(1.0)), steps=1)
    np.testing.assert_allclose(run.values[0, 0], [(1 + 2 + 6) / 4, 8 / 4])


def test_an_action_that_the_data_never_took_is_never_chosen():
    s, a, *rest = random_log(1)
    a = np.where(a == s % ACTIONS, (a + 1) % ACTIONS, a)
    run, exact = rl.train(fitted_q(Dataset.from_arrays(s, a, *rest), 0.9)), empirical_solution(s, a, *rest[:3], 0.9)
    assert np.isinf(exact).sum() == STATES
    np.testing.assert_allclose(run.values[0], exact, rtol=2e-5)
    control = run.controller()
    assert [control(state) for state in range(STATES)] == exact.argmax(1).tolist()


def test_linear_features_never_choose_an_action_that_is_missing_altogether():
    data = Dataset.from_arrays([[0.0], [1.0]], [1, 1], [-1, -2], [[0.0], [0.0]], True)
    control = rl.train(fitted_q(data), steps=5).controller()
    assert [control([x]) for x in (-3.0, 0.0, 1.0, 9.0)] == [1] * 4


def test_a_state_that_the_data_never_left_is_worth_the_worst_return():
    """Action 0 pays −1 and leads where nothing is known. Action 1 pays −2 and ends the episode."""
    data = Dataset.from_arrays([0, 0], [0, 1], [-1, -2], [1, 0], [False, True])
    np.testing.assert_allclose(rl.train(fitted_q(data, 0.5)).values[0, 0], [-1 + 0.5 * -2 / (1 - 0.5), -2])


@pytest.mark.slow
@pytest.mark.parametrize("learner", [rl.q_learning, rl.sarsa, partial(dqn, capacity=1000)], ids=["q", "sarsa", "dqn"])
def test_no_learner_prefers_what_it_never_updated(learner):
    """In state 0, action 0 leads where nothing is known, and action 2 is never tried. Either would be worth 0."""
    data = Dataset.from_arrays([0, 0, 1], [0, 1, 2], [-1, -1, -2], [2, 1, 0], [False, False, True], dead_end=-10)
    run = rl.train(learner(data, discount=0.5), steps=6000)
    assert list(map(run.controller(), (0, 1))) == [1, 2]
    if isinstance(run.values, np.ndarray):
        np.testing.assert_allclose(run.values[0, :2], [[-11, -2, -np.inf], [-np.inf, -np.inf, -2]], rtol=1e-4)


def test_by_default_a_dead_end_is_worse_than_paying_for_ever():
    data = Dataset.from_arrays([0, 0], [0, 1], [-1, -1], [1, 0])
    values = rl.train(rl.q_learning(data, discount=0.99), steps=50_000).values[0, 0]
    np.testing.assert_allclose(values, [-1001, -100], rtol=1e-3)


def test_evaluation_keeps_to_the_actions_that_both_the_data_and_the_system_allow():
    """The data never shows state 1, nor the free action 0. The system bars action 1 there."""
    moves, rewards = np.eye(3)[[[1] * 3, [2] * 3, [2] * 3]], [[0, -1, -5], [0, -np.inf, -20], [0, 0, 0]]
    system = MDP.from_arrays(moves, rewards, start=0)
    data = Dataset.from_arrays([0, 0], [1, 2], [-1, -5], [1, 1], system=system)
    assert (rl.evaluate(rl.train(fitted_q(data), steps=2)).returns == -21).all()
    with pytest.raises(ValueError, match="action 1 in state 1, where the system says that it is unavailable"):
        Dataset.from_arrays([1], [1], [0], [2], system=system)


class Corridor(gymnasium.Env):
    """Three steps, each paying the action's number. At each, the action of that step's number is masked."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.place = 0
        return 0, {"action_mask": np.arange(3) != 0}

    def step(self, action):
        assert action != self.place
        self.place += 1
        return self.place, float(action), False, self.place == 3, {"action_mask": np.arange(3) != self.place}


@pytest.mark.slow
def test_a_python_environment_with_masks_is_logged_and_evaluated_on():
    run = rl.train(fitted_q(systems.from_gymnasium(Corridor()), samples=60), steps=5)
    assert rl.evaluate(run, episodes=2).returns.tolist() == [[2 + 2 + 1] * 2]


def test_a_linear_fit_is_numpys_least_squares():
    rng = np.random.default_rng(2)
    x, a, rewards = rng.normal(size=(200, 3)), rng.integers(2, size=200), rng.normal(size=200)
    diagram = fitted_q(Dataset.from_arrays(x, a, rewards, x, True)).swap(values=LinearValues())
    features = np.column_stack([x, np.ones(200)])
    exact = [np.linalg.lstsq(features[a == action], rewards[a == action])[0] for action in (0, 1)]
    np.testing.assert_allclose(rl.train(diagram, steps=3).values[0].T, exact, atol=1e-6)


@pytest.mark.slow
def test_fitted_q_on_a_system_logs_it_and_is_evaluated_on_it(cliff):
    run = rl.train(fitted_q(cliff, discount=0.9), steps=30)
    np.testing.assert_allclose(run.values[0, 36].max(), -7.458134, rtol=1e-6)
    assert (rl.evaluate(run, episodes=2).returns == -13).all()
    np.testing.assert_array_equal(rl.train(run.diagram, steps=5).resume(steps=25).values, run.values)


def test_a_recording_has_the_systems_frequencies(lake):
    s, a, feedback = record(lake, 60_000).log
    np.testing.assert_allclose(np.bincount(a) / len(a), 0.25, atol=0.01)
    outcomes = feedback.observation[(s == 0) & (a == 1)]
    np.testing.assert_allclose(np.bincount(outcomes) / len(outcomes), np.array([1, 1, 0, 0, 1]) / 3, atol=0.02)
    np.testing.assert_array_equal(s[1:], np.where(feedback.over, 0, feedback.observation)[:-1])


def test_as_an_environment_a_dataset_plays_its_rows_whatever_the_agent_does():
    s, a, rewards, following, terminated, truncated = log = random_log(3, 50)
    program = optics.compile(rl.q_learning(Dataset.from_arrays(*log), 0.9, 0.3))
    snapshot, seen = program.record(program.init(), 100, lambda taps: taps.backward["model"]["policy"])
    for found, logged in zip(jax.tree.leaves(seen), log[:5], strict=False):
        np.testing.assert_allclose(found, np.tile(logged, 2), rtol=1e-6)
    ends = terminated | truncated | np.append(following[:-1] != s[1:], True)
    np.testing.assert_array_equal(seen.feedback.over, np.tile(ends, 2))

    q = np.zeros((STATES, ACTIONS))
    for t in [*range(50)] * 2:
        q[s[t], a[t]] += 0.3 * (rewards[t] + 0.9 * q[following[t]].max() * ~terminated[t] - q[s[t], a[t]])
    np.testing.assert_allclose(snapshot.memory["update"], q, rtol=1e-5)


@pytest.mark.slow
def test_online_learners_learn_from_a_dataset(cliff):
    data = record(cliff)
    assert (rl.evaluate(rl.train(rl.q_learning(data, step_size=1)), episodes=2).returns == -13).all()
    x = np.random.default_rng(4).uniform(-1, 1, (500, 1))
    a = np.arange(500) % 2
    run = rl.train(dqn(Dataset.from_arrays(x, a, a * x[:, 0], x, True), capacity=8000), steps=8000)
    np.testing.assert_allclose(run.memory("replay").transitions.observation[0, :500], x, rtol=1e-6)
    control = run.controller()
    assert [control([-0.5]), control([0.5])] == [0, 1]


GOOD = {"observations": [0, 1], "actions": [1, 0], "rewards": [0, 1], "next_observations": [1, 2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [0, -1]}, "observations must be integers from 0 to 2, found -1 in row 1"),
        ({"spaces": Spaces(Discrete(2), Discrete(2))}, "next_observations must be integers from 0 to 1, found 2"),
        ({"spaces": Spaces(Discrete(3), Discrete(1))}, "actions must be integers from 0 to 0, found 1 in row 0"),
        ({"actions": [0.5, 0], "spaces": Spaces(Discrete(3), Discrete(2))}, "actions must be integers"),
        ({"observations": [0, 2**40]}, "observations must be integers"),
        ({"observations": [0, 10**7], "actions": [0, 10**7]}, "the limit is 50,000,000"),
        ({"spaces": Spaces(Continuous(2), Discrete(2))}, r"observations must be shaped \(2, 2\)"),
        ({"spaces": (3, 2)}, "spaces must be"),
        ({"system": CartPole()}, r"observations must be shaped \(2, 4\)"),
        ({"next_observations": [1, 2, 0]}, r"next_observations must be shaped \(2,\)"),
        ({"rewards": [0, np.nan]}, "rewards must be finite, found nan in row 1"),
        ({"rewards": []}, "rewards must be shaped"),
        ({"actions": ["left", "right"]}, "actions must be numbers"),
        ({"observations": [[0], [1, 2]]}, "observations must have rows of one length"),
        ({"terminated": [0, 2]}, "terminated must be true or false, found 2"),
        ({"truncated": [True]}, r"truncated must be shaped \(2,\)"),
    ],
)
def test_bad_data_is_refused_by_name(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Dataset.from_arrays(**GOOD | change)


def test_what_cannot_work_offline_says_what_would():
    data = Dataset.from_arrays(**GOOD)
    with pytest.raises(ValueError, match="system="):
        rl.evaluate(rl.train(fitted_q(data), steps=1))
    with pytest.raises(TypeError, match="run dqn on the dataset"):
        rl.train(fitted_q(data).swap(values=Perceptron()))
    for on_policy in ppo, actor_critic:
        with pytest.raises(TypeError, match="use fitted_q, q_learning or dqn"):
            on_policy(data)
    with pytest.raises(TypeError, match="LinearValues"):
        rl.train(fitted_q(Dataset.from_arrays([0.5], [0], [1], [0.5])).swap(values=rl.Table()))
    with pytest.raises(TypeError, match="finitely many actions"):
        fitted_q(Pendulum())
    with pytest.raises(ValueError, match="samples"):
        fitted_q(CartPole(), samples=0)
    with pytest.raises(ValueError, match="features must give a vector"):
        rl.train(fitted_q(data).swap(values=LinearValues(lambda s: jnp.ones((2, 2)))))


@pytest.mark.slow
def test_a_run_on_a_recorded_log_opens_however_that_log_is_rounded(tmp_path):
    pole = systems.make("CartPole-v1")
    data = record(pole, 200)
    rounded = dataclasses.replace(data, log=data.log._replace(observation=data.log.observation * np.float32(1.001)))
    run = rl.train(fitted_q(data), steps=0, out=tmp_path)
    np.testing.assert_array_equal(rl.load(tmp_path, fitted_q(rounded)).values, run.values)
    with pytest.raises(ValueError, match="from the seed 0, and here is 200 random steps from the seed 1"):
        rl.load(tmp_path, fitted_q(record(pole, 200, seed=1)))
