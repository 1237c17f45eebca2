"""Retrace, tree backup, V-trace and Q(λ), against their papers' sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
import systems
from optics.batching import Axes
from rl.policies.greedy import GivenPolicy
from tests.systems.test_mdp import random_arrays

GAMMA, LAMBDA, STEPS = 0.9, 0.8, 12
STEP = rl.SampledStep(GAMMA)
rng = np.random.default_rng(0)
Q, (PI, MU) = rng.normal(size=(5, 3)), rng.dirichlet(np.ones(3), (2, 5))
S, A, R = rng.integers(0, 5, STEPS), rng.integers(0, 3, STEPS), rng.normal(size=STEPS)
TERMINATED, TRUNCATED = np.arange(STEPS) == 3, np.arange(STEPS) == 7
NEXT, ENDS = np.where(TERMINATED | TRUNCATED, 4, np.roll(S, -1)), [4, 8, STEPS]


def targets(chain, choice):
    feedback = systems.Feedback(R, NEXT, TERMINATED, TRUNCATED, np.ones(STEPS, bool))
    steps = rl.Transition(S, A, feedback, axes=Axes(("time",)), log_probability=np.log(MU[S, A]))
    values, backup = rl.Values(rl.Table(), jnp.array(Q)), rl.Backup(rl.bellman(chain, choice))
    return jax.jit(lambda steps: backup.backward((GivenPolicy(PI), values, values), steps)[0].target)(steps)


def summed(errors, traces):
    """Σ γᵏ c(t + 1) ... c(t + k) δ(t + k), to the end of each episode."""
    ends = [min(end for end in ENDS if end > t) for t in range(STEPS)]
    return np.array(
        [sum(np.prod(GAMMA * traces[t + 1 : k + 1]) * errors[k] for k in range(t, ends[t])) for t in range(STEPS)]
    )


@pytest.mark.parametrize(("choice", "pi"), [(rl.Expectation(), PI), (rl.Max(), np.eye(3)[Q.argmax(1)])])
@pytest.mark.parametrize("trace", [rl.Retrace(), rl.TreeBackup()], ids=["retrace", "tree backup"])
def test_the_return_is_the_sum_of_traced_errors(trace, choice, pi):
    errors = R + GAMMA * ~TERMINATED * (pi * Q).sum(1)[NEXT] - Q[S, A]
    traces = LAMBDA * (np.minimum(1, pi / MU) if isinstance(trace, rl.Retrace) else pi)[S, A]
    found = targets(rl.OffPolicy(STEP, LAMBDA, trace), choice)
    np.testing.assert_allclose(found, Q[S, A] + summed(errors, traces), atol=1e-5)


def test_v_trace_gives_the_reward_and_the_next_corrected_value():
    v, rho = (PI * Q).sum(1), np.minimum(1, PI / MU)[S, A]
    corrected = v[S] + summed(rho * (R + GAMMA * ~TERMINATED * v[NEXT] - v[S]), np.roll(rho, 1))
    onward = np.where(np.isin(np.arange(STEPS) + 1, ENDS), v[NEXT], np.roll(corrected, -1))
    found = targets(rl.OffPolicy(STEP, 1, rl.VTrace()), rl.Expectation())
    np.testing.assert_allclose(found, R + GAMMA * ~TERMINATED * onward, atol=1e-5)


def test_pqns_target_is_pengs_q_lambda():
    parts, best = rl.pqn(systems.make("CartPole-v1"), GAMMA, LAMBDA).parts, Q.max(1)
    expected = best[S] + summed(R + GAMMA * ~TERMINATED * best[NEXT] - best[S], np.full(STEPS, LAMBDA))
    np.testing.assert_allclose(targets(parts["advantage"], parts["choice"]), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("trace", [rl.Retrace(), rl.TreeBackup()], ids=["retrace", "tree backup"])
def test_replayed_rollouts_of_older_policies_give_the_values_of_the_present_one(trace):
    moves, rewards = random_arrays(4, 6, 3, 4)
    mdp = systems.MDP.from_arrays(moves, rewards, start=np.ones(6) / 6, time_limit=9)
    epsilon, rate = optics.LinearSchedule(1, 0, 400_000), optics.LinearSchedule(0.5, 0.02, 400_000)
    diagram = rl.retrace(mdp, 0.5, 1, rate, epsilon, "sgd", capacity=100_000)
    run = rl.train(diagram.swap(values=rl.Table(), units=optics.identity(), trace=trace), steps=450_000)
    np.testing.assert_allclose(run.values[0].max(1), rl.solve(mdp, discount=0.5).values, atol=0.05)


@pytest.mark.slow
def test_only_a_candid_agent_reports_its_probabilities(cliff):
    diagram = rl.retrace(cliff, epsilon=1, capacity=2)
    kept = rl.train(diagram.swap(values=rl.Table()), steps=16).memory("replay").transitions
    np.testing.assert_allclose(kept.log_probability, np.full((1, 2, 8), np.log(1 / 4)), 1e-6)
    optics.compile(diagram.swap(agent=rl.Agent(), trace=rl.TreeBackup()))
    with pytest.raises(TypeError, match="rl.CandidAgent"):
        optics.compile(diagram.swap(agent=rl.Agent()))
