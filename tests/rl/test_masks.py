"""A reward of −inf marks an action as unavailable, to learners too."""

import jax
import numpy as np
import pytest

import rl
import systems
from rl.policies.distributions import NearlyGreedy
from systems.masks import UNAVAILABLE

MDP = systems.MDP.from_arrays([[[0, 1]] * 3, [[1, 0]] * 3], [[-np.inf, -1, -2], [-1, -np.inf, -np.inf]], time_limit=50)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["q_learning", "sarsa", "double_q_learning", "n_step_sarsa", "memory_q_learning"])
def test_a_table_learns_only_the_available_actions(name):
    run = rl.train(getattr(rl, name)(MDP, discount=0.5, epsilon=0.01), steps=100_000)
    np.testing.assert_allclose(run.values[0, 3 if "memory" in name else 1], [-2, -np.inf, -np.inf], atol=0.1)
    assert np.isneginf(run.values[0, ::2, 0]).all() and not np.isnan(run.values).any()
    assert run.curve.returns.min() > -75


def test_epsilon_is_shared_among_the_available_actions():

    policy = NearlyGreedy(np.array([UNAVAILABLE, 1, 0, UNAVAILABLE], np.float32), 0.2)
    np.testing.assert_allclose(policy.probabilities, [0, 0.9, 0.1, 0], atol=1e-7)
    assert {int(policy.sample(u)) for u in (1e-7, 0.05, 0.15, 0.1999, 0.2001, 1 - 1e-7)} == {1, 2}


def test_a_fixed_policy_is_uniform_over_what_is_available():
    """V₀ = −1.5 + V₁ / 2 and V₁ = −1 + V₀ / 2."""
    run = rl.train(rl.td(MDP, discount=0.5, step_size=0.001), steps=100_000)
    np.testing.assert_allclose(run.values[0], [-8 / 3, -7 / 3], atol=0.05)
    assert run.controller()(1) == 0
    with pytest.raises(ValueError, match="action 0 in state 0, where it is unavailable"):
        rl.td(MDP, policy=[0, 0])


@pytest.mark.parametrize("actions", [17, 300])
def test_many_actions_share_ties_and_exploration_equally(actions):
    values = np.random.default_rng(0).choice(np.float32([UNAVAILABLE, 0, 1]), actions)
    allowed, best, draws = values > UNAVAILABLE, values == 1, 60_000
    taken = jax.jit(jax.vmap(NearlyGreedy(values, 0.5).sample))((np.arange(draws) + 0.5) / draws)
    expected = draws * (allowed / allowed.sum() + best / best.sum()) / 2
    np.testing.assert_allclose(np.bincount(taken, minlength=actions), expected, atol=2)
    assert allowed[taken].all()


def test_a_choice_that_counts_unavailable_actions_fails_the_seed():
    class Mean(rl.Choice):
        def choose(self, values, policy, situation):
            return values.mean(-1)

    assert rl.train(rl.q_learning(MDP).swap(choice=Mean()), steps=100).failures == {0: 1}
