"""Take bootstrapping or sampling out of one algorithm, and another is left."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rl
from rl.algorithms.dynamic_programming import policy_evaluation, q_value_iteration
from rl.algorithms.tabular import monte_carlo
from rl.policies.greedy import Fixed
from rl.targets.bellman import Zero
from systems import EVERY, MDP, Situation, Sweep
from tests.systems.test_mdp import random_arrays

TRANSITIONS, REWARDS = random_arrays(7, 8, 3, 4)
PROBLEM = MDP.from_arrays(TRANSITIONS, REWARDS, time_limit=20)
POLICY = np.random.default_rng(7).dirichlet(np.ones(3), 8)


@pytest.mark.parametrize("learner", [rl.q_learning, rl.expected_sarsa])
def test_without_bootstrapping_it_is_one_step_monte_carlo(learner):
    ablated = rl.train(learner(PROBLEM, 0.9, 0.2, 0.5).swap(choice=Zero()), steps=300, seeds=3)
    one_step = rl.train(monte_carlo(PROBLEM, 0.9, 0.2, 0.5, horizon=1), steps=300, seeds=3)
    np.testing.assert_allclose(ablated.values, one_step.values, atol=1e-6)
    np.testing.assert_allclose(ablated.resume(steps=100_000).values, [REWARDS] * 3, atol=1e-5)


def without_sampling(diagram):
    step = rl.ExpectedStep(PROBLEM.dynamics, 0.9)
    return diagram.swap(step=step, environment=Sweep(PROBLEM.sampler), update=rl.StepSize(1))


def test_without_sampling_q_learning_is_value_iteration():
    ablated, q = without_sampling(rl.q_learning(PROBLEM)), np.zeros((8, 3))
    for sweeps in range(1, 8):
        q = REWARDS + 0.9 * TRANSITIONS @ q.max(1)
        on_q, on_v = (rl.train(f(PROBLEM, 0.9), steps=sweeps).values for f in (q_value_iteration, rl.value_iteration))
        found = rl.train(ablated, steps=sweeps).values
        np.testing.assert_array_equal(found, on_q)
        np.testing.assert_allclose(found.max(2), on_v, atol=1e-5)
        np.testing.assert_allclose(found[0], q, atol=1e-5)


def test_without_sampling_expected_sarsa_is_value_improvement():
    ablated, q = without_sampling(rl.expected_sarsa(PROBLEM)).swap(policy=Fixed(PROBLEM, POLICY)), np.zeros((8, 3))
    for sweeps in range(1, 8):
        q = REWARDS + 0.9 * TRANSITIONS @ (POLICY * q).sum(1)
        found, on_v = (rl.train(d, steps=sweeps).values[0] for d in (ablated, policy_evaluation(PROBLEM, 0.9, POLICY)))
        np.testing.assert_allclose((POLICY * found).sum(1), on_v, atol=1e-5)
        np.testing.assert_allclose(found, q, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("choice", [rl.Max(), rl.Expectation()])
@pytest.mark.parametrize("shape", [(8,), (8, 3)], ids=["V", "Q"])
@given(seed=st.integers(0, 10**6), discount=st.floats(0, 1), ends=st.booleans())
def test_bellman_operators_are_monotone_and_contract_by_the_discount(choice, shape, seed, discount, ends):
    rng, mdp = np.random.default_rng(seed), MDP.from_arrays(*random_arrays(seed, 8, 3, 20), terminal=[0] * ends)
    step, policy = rl.ExpectedStep(mdp.dynamics, discount), Fixed(mdp, rng.dirichlet(np.ones(3), 8)).policy
    optic = choice >> step if len(shape) == 1 else rl.bellman(step, choice)

    def operator(values):
        return np.asarray((optic >> rl.Values(rl.Table(), jnp.asarray(values)))(policy, Situation(EVERY))[1])

    v, w = rng.normal(size=(2, *shape))
    assert (operator(np.maximum(v, w)) >= operator(v) - 1e-5).all()
    assert np.abs(operator(v) - operator(w)).max() <= discount * np.abs(v - w).max() + 1e-5
    if not mdp.terminated.any():
        np.testing.assert_allclose(operator(v + 1) - operator(v), discount, atol=1e-5, err_msg="the bound is reached")
