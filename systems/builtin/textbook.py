"""Small MDPs from chapter 6 of Sutton and Barto's Reinforcement Learning, second edition."""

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
