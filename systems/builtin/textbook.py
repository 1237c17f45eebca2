"""Small MDPs from Sutton and Barto's Reinforcement Learning, second edition."""

import math
from statistics import NormalDist

import numpy as np

from optics.counts import whole
from systems.finite.mdp import MDP


def random_walk(states: int = 5) -> MDP:
    """A walk left or right at random, which earns 1 if it leaves on the right.

    There is one action. The states 0 and `states` + 1 are the two ends, and at discount 1 the
    value of each state s between them is s / (states + 1).
    """
    end = whole(states, "states", most=10**7) + 1
    here, rightward = np.indices((end + 1, 2)).reshape(2, -1)
    inside = (here > 0) & (here < end)
    there = here + inside * (2 * rightward - 1)
    outcomes = here, np.full(here.size, 0.5), there, 1.0 * (inside & (there == end)), there % end == 0
    return MDP.from_outcomes(end + 1, 1, *outcomes, start=end // 2)


def windy_gridworld() -> MDP:
    """A 7 × 10 grid with an upward wind in the middle, at a cost of 1 a step.

    The state is 10 × row + column, and the actions are up, right, down and left. The shortest way takes 15 steps.
    """
    wind, start, goal = np.array([0, 0, 0, 1, 1, 1, 2, 2, 1, 0]), 30, 37
    row, column, action = np.indices((7, 10, 4)).reshape(3, -1)
    down, right = np.array([[-1, 0, 1, 0], [0, 1, 0, -1]])[:, action]
    there = 10 * np.clip(row + down - wind[column], 0, 6) + np.clip(column + right, 0, 9)
    arrived = 10 * row + column == goal
    there = np.where(arrived, goal, there)
    return MDP.from_outcomes(70, 4, np.arange(280), np.ones(280), there, arrived - 1.0, there == goal, start)


def maximisation_bias(actions: int = 10) -> MDP:
    """A choice between nothing, and many gambles that each lose 0.1 on average.

    In state 0, the odd actions end the episode and the even ones lead to state 1. There, every
    action ends it with a reward of mean −0.1 and variance 1, from 32 quantiles of the normal.
    """
    actions = whole(actions, "actions", least=2, most=10**5)
    quantiles = np.array([NormalDist().inv_cdf((i + 0.5) / 32) for i in range(32)])
    rows = np.repeat(np.arange(2 * actions), np.repeat([1, 32], actions))
    gambling = rows >= actions
    rewards = np.concatenate([np.zeros(actions), np.tile(quantiles / quantiles.std() - 0.1, actions)])
    outcomes = rows, np.where(gambling, 1 / 32, 1), np.ones_like(rows), rewards, gambling | (rows % 2 == 1)
    return MDP.from_outcomes(2, actions, *outcomes, start=0)


def dyna_maze() -> MDP:
    """A 6 × 9 maze with three walls, which pays 1 at the goal.

    The state is 9 × row + column, and the actions are up, right, down and left. The shortest way takes 14 steps.
    """
    walls, start, goal = [7, 11, 16, 20, 25, 29, 41], 18, 8
    row, column, action = np.indices((6, 9, 4)).reshape(3, -1)
    down, right = np.array([[-1, 0, 1, 0], [0, 1, 0, -1]])[:, action]
    here, there = 9 * row + column, 9 * np.clip(row + down, 0, 5) + np.clip(column + right, 0, 8)
    there = np.where(np.isin(there, walls) | (here == goal), here, there)
    rewards = 1.0 * (there == goal) * (here != goal)
    return MDP.from_outcomes(54, 4, np.arange(216), np.ones(216), there, rewards, there == goal, start)


def access_control() -> MDP:
    """Ten servers, and an endless queue of customers who would pay 1, 2, 4 or 8 for one.

    The state is 4 × free servers + the next customer's rank. Action 1 serves the customer if a server is free, and
    action 0 sends them away. Each busy server then comes free with probability 0.06. An episode is cut at 1,000 steps.
    """
    moves, rewards = np.zeros((11, 4, 2, 11, 4)), np.zeros((11, 4, 2))
    rewards[1:, :, 1] = 1, 2, 4, 8
    for free, action in np.ndindex(11, 2):
        busy = min(10 - free + action, 10)
        for freed in range(busy + 1):
            chance = math.comb(busy, freed) * 0.06**freed * 0.94 ** (busy - freed)
            moves[free, :, action, 10 - busy + freed] = chance / 4
    return MDP.from_arrays(moves.reshape(44, 2, 44), rewards.reshape(44, 2), start=40, time_limit=1000)
