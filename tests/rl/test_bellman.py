import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import optics
import rl
from rl.policies.distributions import NearlyGreedy
from systems import EVERY, MDP, Feedback, Situation
from tests.systems.test_mdp import random_arrays


def values(table):
    return rl.Values(rl.Table(), jnp.asarray(table, float))


def transition(terminated=False, truncated=False, next_action=None):
    return rl.Transition(0, 0, Feedback(1.0, 1, jnp.bool(terminated), jnp.bool(truncated)), next_action)


@pytest.mark.parametrize("choice", [rl.Max(), rl.Expectation(), rl.Taken()])
@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, False, 5.5), (False, True, 5.5), (True, False, 1), (True, True, 1)]
)
def test_only_termination_cuts_off_the_future(choice, terminated, truncated, target):
    q = values([[0, 0], [5, 5]])
    operator = rl.bellman(rl.SampledStep(0.9), choice) >> q
    assert operator(rl.EpsilonGreedy(0.1).get(q), transition(terminated, truncated, 0))[1] == pytest.approx(target)


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 10])
def test_ties_share_their_probability_in_acting(copies):
    policy = NearlyGreedy(jnp.tile(jnp.array([1.0, 1.0, 0.0]), copies), 0.3)
    drawn = jax.vmap(policy.sample)((jnp.arange(60_000) + 0.5) / 60_000)
    expected = np.tile([0.45, 0.45, 0.1], copies) / copies
    np.testing.assert_allclose(np.bincount(drawn) / 60_000, expected, atol=1e-4)
    np.testing.assert_allclose(policy.probabilities, expected, rtol=1e-6)


def test_ties_share_their_probability_in_the_target():
    policy = rl.EpsilonGreedy(0.3).get(values([[0, 0, 0], [1, 1, 0]]))
    target = rl.bellman(rl.SampledStep(1), rl.Expectation()) >> values([[0, 0, 0], [100, 10, 1]])
    assert target(policy, transition())[1] == pytest.approx(1 + 45 + 4.5 + 0.1)


@pytest.mark.parametrize(("epsilon", "allowed"), [(0.0, {1, 3}), (1.0, {0, 1, 2, 3}), (1e-9, {1, 3})])
def test_the_most_extreme_noise_picks_an_allowed_action(epsilon, allowed):
    policy = NearlyGreedy(jnp.array([0.0, 1.0, 0.0, 1.0]), epsilon)
    extremes = optics.Uniform().sample(jnp.array([[0], [2**32 - 1]], jnp.uint32))
    assert {int(policy.sample(u)) for u in extremes} <= allowed


def planning(arrays, discount):
    return rl.Max() >> rl.ExpectedStep(MDP.from_arrays(*arrays).dynamics, discount)


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_two_bellman_optics_side_by_side_are_the_product_problem(seed, discount):
    """The product has pairs of states and actions, independent moves, and the sum of the rewards."""
    left, right = random_arrays(seed, 3, 2, 3), random_arrays(seed + 1, 4, 3, 4)
    v, w = np.split(np.random.default_rng(seed).normal(size=7), [3])
    everywhere = (None, Situation(EVERY))
    joined = planning(left, discount) @ planning(right, discount) >> values(v) @ values(w)
    _, first, _, second = joined(*everywhere, *everywhere)

    transitions = np.einsum("iak,jbl->ijabkl", left[0], right[0]).reshape(12, 6, 12)
    rewards = (left[1][:, None, :, None] + right[1][None, :, None, :]).reshape(12, 6)
    expected = (rewards + discount * transitions @ np.add.outer(v, w).ravel()).max(1)
    np.testing.assert_allclose(np.add.outer(first, second).ravel(), expected, atol=1e-5)


def test_the_optic_is_contravariant_on_values():
    """Two steps in a row discount the second reward once and the value twice."""
    arrays = random_arrays(0, 4, 1, 4)
    (p, r), v = (x[:, 0] for x in arrays), np.arange(4.0)
    stage = optics.Lens(lambda s: (None, s), lambda s, _, value: value, cod=2) >> planning(arrays, 0.5)
    np.testing.assert_allclose((stage >> stage >> values(v))(Situation(EVERY)), r + p @ (r + p @ v / 2) / 2, rtol=1e-5)
