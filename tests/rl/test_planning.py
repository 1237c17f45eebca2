import jax
import numpy as np
import pytest
from scipy import linalg, optimize

import rl
import systems
from rl.algorithms.dynamic_programming import (
    backward_induction,
    lqr,
    modified_policy_iteration,
    policy_evaluation,
    policy_iteration,
    q_value_iteration,
)
from systems import MDP
from systems.builtin.bandits import Bandit
from systems.builtin.linear import LinearQuadratic, double_integrator
from systems.finite.pomdp import t_maze
from tests.systems.test_mdp import masked_arrays, random_arrays

S, A, GAMMA = 12, 3, 0.9
PROBLEMS = [random_arrays(seed, S, A, 3) for seed in range(3)]


def dense(seed):
    """Problems of one layout, which share their compilation."""
    transitions, rewards = PROBLEMS[seed]
    return 0.99 * transitions + 0.01 / S, rewards


def linear_program(transitions, rewards):
    """The least V with V ≥ r + γPV for every action."""
    constraints = (GAMMA * transitions - np.eye(S)[:, None]).reshape(-1, S)
    return optimize.linprog(np.ones(S), constraints, -rewards.ravel(), bounds=(None, None)).x


def under(policy, transitions, rewards):
    return np.einsum("sa,sat->st", policy, transitions), (policy * rewards).sum(1)


def exact_values(policy, transitions, rewards):
    p, r = under(policy, transitions, rewards)
    return np.linalg.solve(np.eye(S) - GAMMA * p, r)


@pytest.mark.slow
@pytest.mark.parametrize("planner", [policy_iteration, modified_policy_iteration, q_value_iteration])
def test_planners_agree_with_the_linear_program(planner):
    for transitions, rewards in map(dense, range(3)):
        expected = linear_program(transitions, rewards)
        if planner is q_value_iteration:
            expected = rewards + GAMMA * transitions @ expected
        found = rl.train(planner(MDP.from_arrays(transitions, rewards), GAMMA)).values[0]
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
def test_planners_keep_to_the_available_actions():
    transitions, rewards = dense(0)[0], masked_arrays(0, S, A)[1]
    mdp, available = MDP.from_arrays(transitions, rewards), np.isfinite(rewards)
    best = linear_program(transitions, np.where(available, rewards, -1e6))
    action_values = rewards + GAMMA * transitions @ best
    np.testing.assert_allclose(rl.train(q_value_iteration(mdp, GAMMA)).values[0], action_values, atol=1e-4)
    run = rl.train(policy_iteration(mdp, GAMMA), steps=20)
    np.testing.assert_allclose(run.values[0], best, atol=1e-4)
    assert list(map(run.controller(), range(S))) == action_values.argmax(1).tolist()
    np.testing.assert_allclose(rl.train(backward_induction(mdp, GAMMA, 200)).values[0, 0], best, atol=1e-4)
    uniform = exact_values(available / available.sum(1, keepdims=True), transitions, np.where(available, rewards, 0))
    np.testing.assert_allclose(rl.train(policy_evaluation(mdp, GAMMA)).values[0], uniform, atol=1e-4)


def test_without_a_discount_the_final_policy_does_not_dawdle():
    """Waiting is free, so it ties with walking, and only a policy that never waits arrives in time."""
    successors, rewards = np.arange(S)[:, None] + [0, 1, 0], np.zeros((S, A))
    rewards[-2, 1] = 1
    mdp = MDP.from_arrays(np.eye(S)[successors.clip(0, S - 1)], rewards, start=0, time_limit=S - 1)
    assert rl.evaluate(rl.train(policy_iteration(mdp, 1), steps=30)).returns.min() == 1


def test_policy_evaluation_agrees_with_a_linear_solve():
    rng, arrays = np.random.default_rng(0), dense(0)
    actions, probabilities = rng.integers(A, size=S), rng.dirichlet(np.ones(A), S)
    for given, policy in (None, np.full((S, A), 1 / A)), (actions, np.eye(A)[actions]), (probabilities,) * 2:
        found = rl.train(policy_evaluation(MDP.from_arrays(*arrays), GAMMA, given)).values[0]
        np.testing.assert_allclose(found, exact_values(policy, *arrays), atol=1e-4)


@pytest.mark.parametrize("sweeps", [None, 20, 1])
def test_each_round_of_policy_iteration_is_the_textbooks(sweeps):
    """Puterman, sections 6.4 and 6.5. With one sweep, it is value iteration."""
    transitions, rewards = dense(1)
    mdp, v = MDP.from_arrays(transitions, rewards), np.zeros(S)
    run = rl.train(modified_policy_iteration(mdp, GAMMA, sweeps) if sweeps else policy_iteration(mdp, GAMMA), steps=0)
    for _ in range(4):
        greedy = np.eye(A)[(rewards + GAMMA * transitions @ v).argmax(1)]
        p, r = under(greedy, transitions, rewards)
        for _ in range(sweeps or 1000):
            v = r + GAMMA * p @ v
        run = run.resume(steps=1)
        np.testing.assert_allclose(run.values[0], v, atol=1e-4)


def test_backward_induction_agrees_with_the_linear_program_over_time():
    (transitions, rewards), horizon = dense(2), 5
    now, later = np.eye(horizon), np.eye(horizon, k=1)
    constraints = np.kron(later, GAMMA * transitions.reshape(-1, S)) - np.kron(now, np.eye(S).repeat(A, 0))
    program = optimize.linprog(np.ones(horizon * S), constraints, -np.tile(rewards.ravel(), 5), bounds=(None, None))
    run = rl.train(backward_induction(MDP.from_arrays(transitions, rewards), GAMMA, horizon))
    assert run.steps == 1
    np.testing.assert_allclose(run.values[0], [*program.x.reshape(horizon, S), np.zeros(S)], atol=1e-5)


@pytest.mark.slow
def test_a_finite_horizon_policy_depends_on_the_time():
    """Staying earns 1 a step and leaving earns 3 once, so it pays to leave at the last step and no sooner."""
    mdp = MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 3], [0, 0]], start=0, time_limit=4)
    run = rl.train(backward_induction(mdp))
    assert run.values[0, :, 0].tolist() == [6, 5, 4, 3, 0]
    assert rl.evaluate(run, episodes=2).returns.tolist() == [[6, 6]]
    control = run.controller()
    assert [control(0) for _ in range(4)] == [0, 0, 0, 1]


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_lqr_agrees_with_scipys_riccati_solver(discount):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        a, b, q, r = (rng.normal(size=shape) for shape in [(4, 4), (4, 2), (4, 4), (2, 2)])
        q, r = q @ q.T, r @ r.T + np.eye(2)
        p = linalg.solve_discrete_are(discount**0.5 * a, discount**0.5 * b, q, r)
        with jax.enable_x64():
            np.testing.assert_allclose(rl.train(lqr(LinearQuadratic(a, b, q, r), discount)).values[0], -p, rtol=1e-8)


def test_lqr_earns_what_its_values_promise():
    a, b, start = np.array([[1.2, 1], [0, 0.9]]), np.array([[0], [1.0]]), np.array([1.0, -2])
    p = linalg.solve_discrete_are(a, b, np.eye(2), np.eye(1))
    run = rl.train(lqr(LinearQuadratic(a, b, start=start)))
    assert rl.evaluate(run, episodes=1).returns == pytest.approx(-start @ p @ start, rel=1e-5)
    gain = np.linalg.solve(1 + b.T @ p @ b, b.T @ p @ a)
    np.testing.assert_allclose(run.controller()(start), -gain @ start, rtol=1e-5)


def test_noise_costs_the_trace_of_the_riccati_solution_at_each_step():
    p = linalg.solve_discrete_are([[1, 0.5], [0, 1]], [[0.125], [0.5]], np.eye(2), np.eye(1))
    result = rl.evaluate(rl.train(lqr(double_integrator(dt=0.5, noise=2, time_limit=2000))))
    assert result.costs.mean() / 2000 == pytest.approx(4 * np.trace(p), rel=0.02)


def test_a_system_that_cannot_be_stabilised_fails_openly():
    assert rl.train(lqr(LinearQuadratic(2 * np.eye(2), [[1], [0]]))).failures


@pytest.mark.parametrize(
    "planner",
    [rl.value_iteration, q_value_iteration, policy_evaluation, policy_iteration, backward_induction, rl.solve],
)
def test_planning_without_known_dynamics_is_refused_with_what_would_work(planner):
    for system, instead in (t_maze(), "memory_q_learning"), (Bandit([0, 1]), "ucb"), (double_integrator(), "lqr"):
        with pytest.raises(TypeError, match=f"{planner.__name__} needs a finite MDP with known dynamics.*{instead}"):
            planner(system)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: lqr(m), "value_iteration or q_learning"),
        (lambda m: policy_evaluation(m, policy=[0] * 15), r"policy must be 16 actions.*\(15,\)"),
        (lambda m: policy_evaluation(m, policy=[4] * 16), "from 0 to 3, found 4 for state 0"),
        (lambda m: policy_evaluation(m, policy=np.ones((16, 4))), "sum to 1"),
        (lambda m: modified_policy_iteration(m, sweeps=0), "sweeps must be from 1"),
        (lambda m: backward_induction(m, horizon=2.5), "horizon must be a whole number"),
        (lambda m: backward_induction(m, horizon=10**9), "horizon must be from 1 to 33,554,431"),
        (lambda m: LinearQuadratic(np.eye(2), [[1.0]]), r"transition must be shaped \(1, 1\)"),
        (lambda m: LinearQuadratic([[1]], [[1]], control_cost=0), "control_cost must be positive definite"),
        (lambda m: LinearQuadratic([[1]], [[1]], state_cost=-1), "state_cost must be positive semi-definite"),
        (lambda m: LinearQuadratic([[np.nan]], [[1]]), "transition must be finite"),
    ],
)
def test_a_bad_argument_is_refused_by_name(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(systems.make("FrozenLake-v1"))
