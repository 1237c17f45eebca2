import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats

import systems
from systems import MDP
from systems.masks import UNAVAILABLE


def random_arrays(seed, states, actions, successors):
    """Transitions with up to `successors` entries in a row, and rewards."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((states * actions, states))
    for row in transitions:
        np.add.at(row, rng.integers(states, size=rng.integers(1, successors + 1)), 1)
        row *= rng.random(states) + 0.1
    transitions /= transitions.sum(1, keepdims=True)
    return transitions.reshape(states, actions, states), rng.normal(size=(states, actions))


def continuing(mdp):
    """The (S × A, S) probabilities of the outcomes that do not terminate."""
    kept = ~mdp.terminated
    entries = mdp.probabilities[kept], (mdp.rows[kept], mdp.successors[kept])
    return sparse.csr_array(entries, shape=(mdp.states * mdp.actions, mdp.states))


def assert_describes(mdp, transitions, rewards):
    available = rewards != -np.inf
    np.testing.assert_array_equal(True if mdp.available is None else mdp.available, available)
    np.testing.assert_allclose(continuing(mdp).toarray()[available.ravel()], transitions[available], atol=1e-12)
    np.testing.assert_allclose(mdp.dynamics.rewards[available], rewards[available])


def masked_arrays(seed, states=6, actions=3, successors=6):
    """About a third of the actions are unavailable, and every reward is negative, so a stray zero would look best."""
    transitions, rewards = random_arrays(seed, states, actions, successors)
    rng = np.random.default_rng(seed)
    barred = (rng.random(rewards.shape) < 0.5) & (np.arange(actions) != rng.integers(actions, size=(states, 1)))
    return transitions, np.where(barred, -np.inf, -1 - abs(rewards))


@pytest.mark.parametrize(
    ("states", "successors", "crowded"),
    [(5, 9, False), (60, 3, False), (200, 30, False), (200, 3, True)],
    ids=["dense", "short", "long", "uneven"],
)
def test_every_layout_takes_the_same_expectation_over_all_actions_or_over_one(states, successors, crowded):
    (transitions, rewards), rng = random_arrays(0, states, 3, successors), np.random.default_rng(1)
    if crowded:
        transitions[[0, 7, -1], [0, 1, -1]] = rng.dirichlet(np.ones(states), 3)
    values, actions = rng.normal(size=states), np.r_[0, rng.integers(3, size=states - 2), 2]
    both = jax.jit(
        lambda dynamics: (dynamics.expect(values.astype("f")), dynamics.under(actions).expect(values.astype("f")))
    )
    for given in transitions, sparse.csr_matrix(transitions.reshape(-1, states)), transitions.tolist():
        dynamics = MDP.from_arrays(given, rewards).dynamics
        assert (dynamics.width is None) == crowded
        every, one = both(dynamics)
        np.testing.assert_allclose(every, transitions @ values, atol=1e-5)
        np.testing.assert_allclose(one, transitions[np.arange(states), actions] @ values, atol=1e-5)
        np.testing.assert_allclose(dynamics.rewards, rewards)


def test_an_mdp_neither_changes_the_callers_arrays_nor_follows_them():
    transitions, rewards = random_arrays(0, 60, 3, 3)
    matrix, given = sparse.csr_array((1 + 1e-6) * transitions.reshape(-1, 60)), rewards.copy()
    mdp = MDP.from_arrays(matrix, given)
    np.testing.assert_allclose(matrix.sum(1), 1 + 1e-6, rtol=1e-12)
    matrix.data[:], matrix.indices[:], matrix.indptr[:], given[:] = 0, 0, 0, 0
    assert_describes(mdp, transitions, rewards)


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
        (spoilt([0.4, 0.5]), {"state_names": ["lo", "hi"], "action_names": [*"abc"]}, "state 'hi', action 'c': the"),
        (GOOD, {"state_names": ["lo", "lo"]}, "state_names must differ"),
        (GOOD, {"action_names": ["a"]}, "action_names must be 3 names"),
        (GOOD, {"state_names": ["lo", "hi"], "start": "mid"}, "start must be among lo, hi, found 'mid'"),
    ],
)
def test_bad_arrays_are_refused_by_place(transitions, options, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_arrays(transitions, np.ones((2, 3)), **options)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_transitions_and_rewards_may_be_in_any_sparse_format(form):
    transitions, rewards = masked_arrays(0)
    by_successor = np.repeat(rewards.reshape(-1, 1), 6, 1)
    for kind in sparse.coo_array, sparse.coo_matrix:
        for given in rewards, by_successor:
            mdp = MDP.from_arrays(kind(transitions.reshape(-1, 6)).asformat(form), kind(given).asformat(form))
            assert_describes(mdp, transitions, rewards)


def test_integer_arrays_and_rewards_by_state_work():
    mdp = MDP.from_arrays(np.eye(2, dtype=np.uint8)[[[1, 0], [0, 0]]], np.array([3, -4]))
    assert (mdp.successors.tolist(), mdp.rewards.tolist()) == ([1, 0, 0, 0], [3, 3, -4, -4])


@pytest.mark.parametrize("junk", [0, np.nan, -7, 1])
def test_the_row_of_an_unavailable_action_may_hold_anything(junk):
    transitions, rewards = masked_arrays(1)
    spoilt = np.where(np.isinf(rewards)[..., None], junk, transitions)
    for given in rewards, np.repeat(rewards[..., None], 6, 2):
        assert_describes(MDP.from_arrays(spoilt, given), transitions, rewards)


def test_minus_infinity_on_a_transition_that_cannot_happen_bars_nothing():
    assert MDP.from_arrays([[[0, 1]], [[1, 0]]], [[[-np.inf, 1]], [[2, -np.inf]]]).available is None


def test_the_sampler_offers_the_available_actions_and_only_has_masks_where_it_needs_them():
    transitions, rewards = masked_arrays(2)
    sampler, (state, action) = MDP.from_arrays(transitions, rewards).sampler, np.argwhere(np.isinf(rewards))[0]
    assert sampler.spaces.action.masked
    np.testing.assert_array_equal(sampler.observe(jnp.int32(state)).available, np.isfinite(rewards[state]))
    assert sampler.step(jnp.int32(state), jnp.int32(action), 0.5) == (state, np.float32(UNAVAILABLE), False)
    plain = MDP.from_arrays(transitions, np.ones((6, 3))).sampler
    assert (plain.spaces.action.masked, plain.observe(3)) == (False, 3)


def test_a_state_with_no_available_action_is_refused_unless_it_is_terminal():
    arrays = [[[0, 1]], [[0, 0]]], [[1], [-np.inf]]
    with pytest.raises(ValueError, match="state 1 has no available action"):
        MDP.from_arrays(*arrays)
    with pytest.raises(ValueError, match="state 'sold' has no available action"):
        MDP.from_arrays(*arrays, state_names=["held", "sold"])
    mdp = MDP.from_arrays(*arrays, state_names=["held", "sold"], terminal="sold", start="held")
    assert (mdp.available, mdp.terminal.tolist(), mdp.terminated.tolist()) == (None, [False, True], [True, True])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_pairs_may_come_in_any_order(kind):
    transitions, rewards = masked_arrays(3)
    s, a = np.random.default_rng(0).permutation(np.argwhere(np.isfinite(rewards))).T
    assert_describes(MDP.from_pairs(rewards[s, a], kind(transitions[s, a]), s, a), transitions, rewards)


@pytest.mark.parametrize(
    ("s_indices", "a_indices", "message"),
    [
        ([0, 2], [0, 0], "s_indices must be integers from 0 to 1, found 2 for pair 1"),
        ([0, -1], [0, 0], "found -1 for pair 1"),
        ([0, 1], [0, 10**12], "a_indices must be integers from 0 to 49,999,999, found 1000000000000 for pair 1"),
        ([0, 1], [0, 4 * 10**7], "the limit is 50,000,000"),
        ([0, 0], [1, 1], "state 0, action 1: pairs 0 and 1 both"),
        ([0, 0], [0, 1], "state 1 has no available action"),
        (0.95, [0, 1], "the discount is an argument of solve"),
    ],
)
def test_bad_pairs_are_refused_by_place(s_indices, a_indices, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_pairs([1, 2], np.eye(2), s_indices, a_indices)


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        (GOOD.transpose(1, 0, 2), GOOD.transpose(1, 0, 2), r"\(A, S, S\).*the same for rewards"),
        ([sparse.eye_array(2)] * 3, np.ones((2, 3)), r"\(A, S, S\)"),
        (np.ones((2, 3)), GOOD, "the transitions come first"),
        ([[[1]], [[0.5, 0.5]]], [[1], [1]], "transitions must be numbers in rows of one length"),
        (GOOD, [["a"] * 3] * 2, "rewards must be real numbers"),
        (GOOD, np.full((2, 3), np.inf), "state 0, action 0: the reward inf"),
        (sparse.coo_array((10**12, 10**12)), sparse.coo_array((10**12, 1)), "the limit is"),
        (sparse.csr_array(([1.0, 1.0], [0, 5], [0, 1, 2]), (2, 2)), [[1], [1]], "not a valid sparse matrix of 2"),
    ],
)
def test_other_layouts_are_refused_by_name(transitions, rewards, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MDP.from_arrays(transitions, rewards)


def test_unknown_names_and_settings_are_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="reactor"):
        systems.make("reaktor")
    with pytest.raises(ValueError, match="is_slippery"):
        systems.make("FrozenLake-v1", slippery=False)
