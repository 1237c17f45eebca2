"""What every classical algorithm must do."""

import re

import chex
import numpy as np
import pytest
from scipy import sparse

import optics
import rl
from optics.interpreter.program import advance
from rl.algorithms import bandits, dynamic_programming, games, partial_observation, tabular
from systems import MDP
from systems.builtin.bandits import contextual_bandit, linear_bandit, ten_armed_testbed
from systems.builtin.games import prisoners_dilemma
from systems.builtin.linear import double_integrator
from systems.builtin.textbook import random_walk, windy_gridworld
from systems.finite.pomdp import t_maze

WINDY = windy_gridworld()
SAMPLERS = [
    tabular.double_q_learning,
    tabular.n_step_sarsa,
    tabular.sarsa_lambda,
    tabular.monte_carlo,
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "system"),
    [
        *((algorithm, WINDY) for algorithm in SAMPLERS),
        (tabular.td, random_walk()),
        (dynamic_programming.modified_policy_iteration, WINDY),
        (dynamic_programming.lqr, double_integrator()),
        (bandits.ucb, ten_armed_testbed()),
        (bandits.thompson, linear_bandit()),
        (partial_observation.memory_q_learning, t_maze()),
        (games.independent_q_learning, prisoners_dilemma()),
    ],
)
def test_a_resumed_run_is_the_unbroken_one(algorithm, system):
    resumed, whole = rl.train(algorithm(system), steps=2503).resume(steps=2497), rl.train(algorithm(system), steps=5000)
    chex.assert_trees_all_equal(resumed.snapshot(0), whole.snapshot(0))


def ring():
    rows = np.arange(40_000)
    moves = sparse.csr_array((np.ones(len(rows)), (rows, (rows // 4 + rows % 4) % 10_000)))
    return MDP.from_arrays(moves, np.arange(40_000).reshape(-1, 4) % 7, time_limit=200)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [*SAMPLERS, tabular.td, bandits.epsilon_greedy, bandits.ucb])
def test_no_step_copies_a_large_table(algorithm):
    system = contextual_bandit(arms=4, contexts=10_000) if algorithm.__module__ == bandits.__name__ else ring()
    program = optics.compile(algorithm(system))
    lowered = program.trace(advance, program.init(), 1).lower()
    loops, entry = lowered.compile().as_text().split("\nENTRY")
    assert "[10000" in entry
    assert not re.findall(r"\[10000(?:,4)?\]\S* copy\(", loops)
