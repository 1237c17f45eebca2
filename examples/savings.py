"""How much of one's wealth to spend. With logarithmic utility, it is the share 1 − discount, whatever the returns."""

import numpy as np
from scipy import sparse

import rl
import systems

DISCOUNT, STEP, STATES = 0.9, 0.005, 1201
wealth = np.exp(STEP * (np.arange(STATES) - STATES // 2))
drops = np.arange(1, 61)  # an action spends enough to move this many steps down the grid
gains = np.array([10, 30])  # what is saved then grows by about 5% or 16%, with equal chances

spent = 1 - np.exp(-STEP * drops)
following = np.arange(STATES)[:, None, None] - drops[:, None] + gains
utility = np.where(following.min(2) >= 0, np.log(wealth[:, None] * spent), -np.inf)  # never fall off the grid
pairs = np.repeat(np.arange(utility.size), len(gains))
transitions = sparse.coo_array((np.full(pairs.size, 0.5), (pairs, following.clip(0, STATES - 1).ravel())))

solution = rl.solve(systems.MDP.from_arrays(transitions, utility), DISCOUNT)

growth = np.log(DISCOUNT) + STEP * gains.mean()
exact = np.log(1 - DISCOUNT) / (1 - DISCOUNT) + DISCOUNT * growth / (1 - DISCOUNT) ** 2
share, value = spent[solution.policy[STATES // 2]], solution.values[STATES // 2]
print(f"with a wealth of 1, spend {share:.1%}; the value is {value:.3f}, and in closed form {exact:.3f}")
