import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats

import systems
from systems import MDP


def random_arrays(seed, states, actions, successors):
    """Transitions with up to `successors` entries in a row, and rewards."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((states * actions, states))
    for row in transitions:
        np.add.at(row, rng.integers(states, size=rng.integers(1, successors + 1)), 1)
        row *= rng.random(states) + 0.1
    transitions /= transitions.sum(1, keepdims=True)
    return transitions.reshape(states, actions, states), rng.normal(size=(states, actions))


@pytest.mark.parametrize(("states", "successors"), [(5, 9), (60, 3), (200, 30)], ids=["dense", "padded", "ragged"])
def test_every_layout_takes_the_same_expectation(states, successors):
    transitions, rewards = random_arrays(0, states, 3, successors)
    values = np.random.default_rng(1).normal(size=states)
    for given in transitions, sparse.csr_matrix(transitions.reshape(-1, states)), transitions.tolist():
        dynamics = MDP.from_arrays(given, rewards).dynamics
        np.testing.assert_allclose(dynamics.expect(jnp.asarray(values)), transitions @ values, atol=1e-5)
        np.testing.assert_allclose(dynamics.rewards, rewards)


def test_samples_follow_the_same_probabilities():
    transitions, rewards = random_arrays(2, 12, 2, 12)
    sampler, grid = MDP.from_arrays(transitions, rewards).sampler, (np.arange(4000) + 0.5) / 4000
    for state, action in np.ndindex(12, 2):
        drawn = jnp.vectorize(lambda u, s=state, a=action: sampler.step(jnp.int32(s), jnp.int32(a), u)[0])(grid)
        np.testing.assert_allclose(np.bincount(drawn, minlength=12) / 4000, transitions[state, action], atol=1e-3)


@pytest.mark.parametrize("name", ["CliffWalking-v1", "CliffWalkingSlippery-v1", "FrozenLake-v1", "Taxi-v4"])
def test_the_table_holds_what_gymnasium_does(name):
    mdp, env = systems.make(name), gymnasium.make(name)
    assert mdp.time_limit == env.spec.max_episode_steps
    env.action_space.seed(0)
    state, _ = env.reset(seed=0)
    for _ in range(2000):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        row = mdp.rows == state * mdp.actions + action
        outcomes = zip(mdp.successors[row], mdp.rewards[row], mdp.terminated[row], strict=True)
        assert (following, reward, terminated) in set(outcomes)
        state = env.reset()[0] if terminated or truncated else following
        assert mdp.start[state] > 0 or not (terminated or truncated)


def test_taxi_starts_anywhere_that_gymnasium_allows():
    taxi = systems.make("Taxi-v4")
    uniform = np.random.default_rng(0).random(30_000)
    counts = np.bincount(jnp.vectorize(lambda u: taxi.sampler.reset(None, u))(uniform), minlength=500)
    np.testing.assert_array_equal(counts > 0, gymnasium.make("Taxi-v4").unwrapped.initial_state_distrib > 0)
    assert stats.chisquare(counts[counts > 0]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs), "TransformReward"),
        (gymnasium.wrappers.Autoreset(gymnasium.make("FrozenLake-v1")), "Autoreset"),
        (gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
    ],
)
def test_a_table_that_is_not_the_whole_story_is_refused(env, cause):
    with pytest.raises(ValueError, match=cause):
        systems.from_gymnasium(env)


def test_a_state_that_keeps_itself_for_nothing_is_terminal():
    mdp = MDP.from_arrays([[[0, 1]], [[0, 1]]], [[5], [0]])
    assert (mdp.terminated.tolist(), mdp.start.tolist()) == ([True, True], [1, 0])


def test_rewards_may_depend_on_the_successor():
    assert MDP.from_arrays([[[0.25, 0.75]], [[1, 0]]], [[[4, 8]], [[1, 9]]]).dynamics.rewards.tolist() == [[7], [1]]


def test_single_precision_thirds_are_probabilities():
    mdp = MDP.from_arrays(np.full((3, 1, 3), 1 / 3, np.float32), np.ones((3, 1)))
    np.testing.assert_allclose(mdp.probabilities, 1 / 3, rtol=1e-15)


GOOD = np.full((2, 3, 2), 0.5)


def spoilt(row):
    transitions = GOOD.copy()
    transitions[1, 2] = row
    return transitions


@pytest.mark.parametrize(
    ("transitions", "options", "message"),
    [
        (spoilt([0.4, 0.5]), {}, "state 1, action 2: the probabilities sum to 0.9"),
        (spoilt([0, 0]), {}, "state 1, action 2: the probabilities sum to 0,"),
        (spoilt([-0.5, 1.5]), {}, "state 1, action 2: the probability -0.5"),
        (spoilt([np.nan, 1]), {}, "state 1, action 2: the probability nan"),
        (GOOD.transpose(1, 0, 2), {}, r"\(A, S, S\)"),
        (GOOD, {"start": 2}, "start must name states from 0 to 1"),
        (GOOD, {"start": [0.5, 0.6]}, "sum to 1"),
        (GOOD, {"terminal": [-1]}, "terminal must name states"),
        (GOOD, {"time_limit": 0}, "time_limit"),
    ],
)
def test_bad_arrays_are_refused_by_place(transitions, options, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_arrays(transitions, np.ones((2, 3)), **options)


def test_unknown_names_and_settings_are_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="reactor"):
        systems.make("reaktor")
    with pytest.raises(ValueError, match="is_slippery"):
        systems.make("FrozenLake-v1", slippery=False)
