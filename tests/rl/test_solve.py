import csv
import dataclasses
import itertools
import json

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

import rl
import systems
from rl.cli import main
from systems import MDP
from tests.systems.test_mdp import continuing, masked_arrays, random_arrays


def policy_values(mdp, policy, discount):
    rows = np.arange(mdp.states) * mdp.actions + policy
    matrix = np.eye(mdp.states) - discount * continuing(mdp)[rows].toarray()
    return np.linalg.solve(matrix, mdp.dynamics.rewards.ravel()[rows])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "discount", "value"),
    [
        ("CliffWalking-v1", 1, -13),
        ("CliffWalking-v1", 0.9, -7.458134),
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake-v1", 1, 14 / 17),
        ("FrozenLake8x8-v1", 0.99, 0.414640),
        ("FrozenLake8x8-v1", 1, 1),
        ("Taxi-v4", 1, 7.93),
        ("Taxi-v4", 0.99, 6.327464),
    ],
)
def test_gymnasiums_tables_have_their_known_values_and_the_policy_earns_them(name, discount, value):
    mdp = systems.make(name)
    solution = rl.solve(mdp, discount, tol=1e-7)
    assert solution.values @ mdp.start == pytest.approx(value, abs=6e-7)
    np.testing.assert_allclose(policy_values(mdp, solution.policy, discount), solution.values, atol=1e-6)
    assert solution.error_bound == np.inf if discount == 1 else solution.error_bound <= 1e-7
    assert not jax.config.jax_enable_x64


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.9, 0.999]), st.sampled_from([1e-1, 1e-6]), st.booleans())
def test_the_bound_holds_against_a_linear_program(seed, discount, tol, ends):
    transitions, rewards = random_arrays(seed, 6, 3, 6)
    solution = rl.solve(MDP.from_arrays(transitions, 10 * rewards, terminal=[0] * ends), discount, tol)
    if ends:
        transitions[0], rewards[0] = 0, 0
    constraints = discount * transitions.reshape(18, 6) - np.repeat(np.eye(6), 3, axis=0)
    truth = linprog(np.ones(6), constraints, -10 * rewards.ravel(), bounds=(None, None)).x
    assert np.abs(solution.values - truth).max() <= solution.error_bound + 1e-8
    assert solution.error_bound <= tol


@pytest.mark.parametrize("discount", [0.9999, 1])
def test_long_episodes_take_few_sweeps_and_the_bound_holds(discount):
    """Value iteration would take over a hundred thousand."""
    transitions, rewards = random_arrays(1, 6, 3, 6)
    transitions[..., 0], transitions[..., 1:] = 1e-4, transitions[..., 1:] + 0.1
    mdp = MDP.from_arrays(transitions / transitions.sum(2, keepdims=True), rewards - 1, terminal=[0])
    solution = rl.solve(mdp, discount, tol=1e-5)
    truth = policy_values(mdp, solution.policy, discount)
    np.testing.assert_allclose(
        (mdp.dynamics.rewards + discount * (continuing(mdp) @ truth).reshape(6, 3)).max(1), truth, rtol=1e-12
    )
    assert np.abs(solution.values - truth).max() <= solution.error_bound <= 1e-5
    assert solution.sweeps < 1000


@pytest.mark.parametrize("moves", [[-1, 1], [1, -1]])
def test_a_corridor_takes_fewer_sweeps_than_steps_whichever_action_leads_to_the_goal(moves):
    successors, rewards = (np.arange(200)[:, None] + moves).clip(0, 199), -np.ones((200, 2))
    mdp = MDP.from_arrays(np.eye(200)[successors], rewards, terminal=[199])
    solution = rl.solve(mdp)
    np.testing.assert_allclose(solution.values, -100 * (1 - 0.99 ** np.arange(200)[::-1]), atol=1e-6)
    assert solution.sweeps < 40
    assert rl.solve(mdp).values.tobytes() == solution.values.tobytes()


def test_values_that_overflow_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        rl.solve(MDP.from_arrays(np.full((2, 1, 2), 0.5), [[1e308], [1e307]]))


def test_a_flat_change_does_not_mean_that_the_values_have_arrived():
    solution = rl.solve(MDP.from_arrays(np.full((2, 1, 2), 0.5), [[1], [3]]), discount=0.9)
    np.testing.assert_allclose(solution.values, [19, 21], atol=1e-6)


@pytest.mark.parametrize("discount", [0, 0.9, 0.999999])
@pytest.mark.parametrize("reward", [0, 2])
def test_equal_rewards_and_exact_ties(discount, reward):
    solution = rl.solve(MDP.from_arrays(np.full((3, 2, 3), 1 / 3), np.full((3, 2), reward)), discount, tol=1e-2)
    np.testing.assert_allclose(solution.values, reward / (1 - discount), atol=1e-2)


def test_a_tolerance_below_rounding_stops_and_owns_up():
    transitions, rewards = random_arrays(0, 6, 3, 6)
    solution = rl.solve(MDP.from_arrays(transitions, 1e12 * rewards), 0.99)
    assert 1e-6 < solution.error_bound < 1e-12 * np.abs(solution.values).max()


def deterministic(successors, rewards):
    """Copies of the last state and action make it 3 × 2, so that all of these share one compilation."""
    successors, rewards = (np.pad(x, [(0, 3 - len(x)), (0, 2 - len(x[0]))], "edge") for x in (successors, rewards))
    return MDP.from_arrays(np.eye(len(successors))[successors], rewards)


@pytest.mark.parametrize(
    "mdp",
    [
        deterministic([[0]], [[1]]),
        deterministic([[1, 2], [0, 2], [2, 2]], [[3, 0], [-1, 0], [0, 0]]),
        deterministic([[0, 1], [1, 2], [2, 0]], [[0, 0], [0, 0], [0, 1e-3]]),
        deterministic([[1], [0]], [[-1], [0]]),
        MDP.from_arrays([[[0, 0.5, 0.5]] * 2, [[0, 1, 0]] * 2, [[0, 0, 1]] * 2], [0, -1, 0]),
    ],
    ids=["loop", "beside an exit", "among free waits", "of costs", "reached by chance"],
)
def test_a_cycle_that_pays_or_costs_for_ever_is_an_error_at_discount_one(mdp):
    with pytest.raises(ValueError, match="unbounded"):
        rl.solve(mdp, discount=1)


def test_waiting_does_not_let_a_state_keep_a_reward_and_dodge_its_cost():
    solution = rl.solve(deterministic([[1, 0], [2, 2], [2, 2]], [[1, 0], [-2, -2], [0, 0]]), discount=1)
    assert (solution.values.tolist(), solution.policy[0]) == ([0, -2, 0], 1)


def test_a_reward_that_can_wait_is_still_collected():
    solution = rl.solve(deterministic([[0, 1], [2, 2], [1, 1]], [[0, 1], [0, 0], [0, 0]]), discount=1)
    assert (solution.values.tolist(), solution.policy[0]) == ([1, 0, 0], 1)


def test_minus_infinity_marks_an_action_as_unavailable():
    solution = rl.solve(MDP.from_arrays([[[1], [1]]], [[-np.inf, 1]]), discount=0.5)
    assert (solution.values[0], solution.policy[0]) == (pytest.approx(2, abs=1e-6), 1)


@pytest.mark.parametrize("discount", [0, 0.95, 1])
def test_with_unavailable_actions_the_bound_holds_against_a_linear_program(discount):
    transitions, rewards = masked_arrays(0)
    transitions = 0.9 * transitions + 0.1 / 6
    solution = rl.solve(MDP.from_arrays(transitions, rewards, terminal=[0]), discount)
    available = np.isfinite(rewards)
    transitions[0], rewards[0] = 0, 0
    constraints = (discount * transitions - np.eye(6)[:, None])[available]
    truth = linprog(np.ones(6), constraints, -rewards[available], bounds=(None, None)).x
    assert np.abs(solution.values - truth).max() <= min(solution.error_bound, 1e-6) + 1e-9
    assert solution.error_bound <= 1e-6
    assert available[np.arange(6), solution.policy].all()


def test_an_unavailable_exit_does_not_save_a_state_that_pays_for_ever():
    with pytest.raises(ValueError, match="from state 'jail'"):
        rl.solve(MDP.from_arrays([[[1], [0]]], [[-1, -np.inf]], state_names=["jail"]), discount=1)


MODEL = "state,action,next state,probability,reward\n=1+1,[b]go,-2,1,4\n=1+1,@wait,=1+1,1,1\n-2,@wait,usé,1,6\n"


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["solve", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_the_command_prints_and_writes_the_solution_under_its_names(tmp_path, capsys):
    model, out = tmp_path / "model.csv", tmp_path / "out.csv"
    model.write_text(MODEL, "utf-8")
    code, table, _ = command(capsys, model, "--discount", 0.5, "--out", out)
    assert code == 0
    assert ["=1+1", "7", "[b]go"] in [line.replace("│", " ").split() for line in table.splitlines()]
    found = json.loads(command(capsys, model, "--discount", 0.5, "--json", "--out", out, "--set", "start=-2")[1])
    assert (found["state_names"], found["terminal"]) == (["=1+1", "-2", "usé"], ["usé"])
    assert (found["values"], found["policy"], found["start_value"]) == ([7, 6, 0], ["[b]go", "@wait", None], 6)
    assert list(csv.reader(out.read_text("utf-8-sig").splitlines())) == [
        ["state", "value", "action"],
        ["'=1+1", "7.0", "[b]go"],
        ["-2", "6.0", "'@wait"],
        ["usé", "0.0", ""],
    ]


@pytest.mark.parametrize("out", ["model.csv", "link.csv", "other.csv", "out.txt", "nowhere/out.csv"])
def test_the_command_writes_over_nothing_but_an_earlier_solution(tmp_path, capsys, out):
    for name in "model.csv", "other.csv":
        (tmp_path / name).write_text(MODEL, "utf-8")
    (tmp_path / "link.csv").symlink_to(tmp_path / "model.csv")
    code, _, error = command(capsys, tmp_path / "model.csv", "--out", tmp_path / out)
    assert (code, "--out" in error or "not an earlier solution" in error) == (2, True)
    assert [path.read_text("utf-8") for path in tmp_path.iterdir()] == [MODEL] * 3


def test_a_large_sparse_ring_with_one_crowded_row():
    size = 200_000
    ring = sparse.eye_array(size, k=1, format="lil")
    ring[size - 1, :100_000] = 1e-5
    np.testing.assert_allclose(rl.solve(MDP.from_arrays(ring, np.ones((size, 1))), 0.5).values, 2, atol=1e-6)


def test_a_solution_never_replaces_a_model(cliff, tmp_path):
    (path := tmp_path / "model.csv").write_text("state,action,next state,probability,reward\n")
    with pytest.raises(ValueError, match="not an earlier solution"):
        rl.solve(cliff).to_csv(path)
    assert path.read_text().startswith("state,action")


@pytest.mark.parametrize("penalty", [None, -1e8])
@pytest.mark.parametrize("discount", [0.95, 1.0])
def test_the_units_of_the_rewards_do_not_matter(discount, penalty):
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.full(20, 0.1), (20, 5)), -rng.random((20, 5))

    def solved(unit):
        scaled = unit * rewards
        scaled[:, 2:] = scaled[:, 2:] if penalty is None else penalty * unit
        return MDP.from_arrays(transitions, scaled, terminal=[0])

    policy = rl.solve(mdp := solved(1), discount, tol=1e-10).policy
    truth = policy_values(mdp, policy, discount)
    for unit in 1e-8, 3e-20, 1e6:
        solution = rl.solve(solved(unit), discount)
        np.testing.assert_array_equal(solution.policy[1:], policy[1:])
        np.testing.assert_allclose(solution.values / unit, truth, atol=1e-5)


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "Taxi-v4", "CliffWalkingSlippery-v1"])
def test_ties_fall_alike_in_any_units(name):
    mdp = systems.make(name)
    for discount, unit in itertools.product([0.9, 0.99], [1e-8, 3e-13, 0.7, 1e5]):
        scaled = dataclasses.replace(mdp, payoffs=unit * mdp.payoffs)
        np.testing.assert_array_equal(rl.solve(scaled, discount).policy, rl.solve(mdp, discount).policy)


@pytest.mark.slow
@pytest.mark.parametrize("successors", [3, 40, 400], ids=["short", "long", "dense"])
def test_passing_over_actions_changes_no_answer_and_keeps_the_bound(successors, monkeypatch):
    monkeypatch.setattr("rl.solving.sweeping.ELIMINATING", (0, 0, 0))
    transitions, rewards = random_arrays(0, 151, 7, successors)
    transitions[:, 1] = transitions[:, 4]
    masked = np.where((rewards > 0.5) & (np.arange(7) > 0), -np.inf, rewards - 2)
    for paid, terminal, discount in itertools.product([rewards, rewards.round(), masked], [[], [0]], [0, 0.9, 0.999]):
        mdp = MDP.from_arrays(transitions, paid, terminal=terminal)
        solution = rl.solve(mdp, discount, tol=1e-7)
        truth = policy_values(mdp, solution.policy, discount)
        worth = mdp.dynamics.rewards + discount * (continuing(mdp) @ truth).reshape(151, 7)
        np.testing.assert_allclose(worth.max(1), truth, atol=1e-9)
        np.testing.assert_array_equal(solution.policy, (worth > truth[:, None] - 1e-9).argmax(1))
        assert np.abs(solution.values - truth).max() <= solution.error_bound + 1e-10 < 1.01e-7


@pytest.mark.slow
def test_elimination_can_stand_for_the_lookahead_of_a_trained_diagram(lake):
    step = rl.ExpectedStep(lake.dynamics, 0.9)
    model = rl.Model(rl.Table(per_action=False), rl.Elimination(step) >> rl.EpsilonGreedy(0), rl.Followed() >> step)
    run = rl.train(rl.StepSize(1) >> model >> systems.Sweep(lake.sampler)(rl.Agent()), steps=200)
    policy = rl.solve(lake, 0.9).policy
    np.testing.assert_allclose(run.values[0], policy_values(lake, policy, 0.9), atol=1e-6)
    assert run.controller()(0) == policy[0]
