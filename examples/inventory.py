"""When to reorder, and how much. With a fixed cost for each order, the best policy is known to be an (s, S) rule."""

import numpy as np
from scipy import sparse, stats

import rl
import systems

ORDER, HOLDING, SHORTAGE, DISCOUNT = 64.0, 1.0, 9.0, 0.999
levels = np.arange(-40, 81)  # stock on hand, or a backlog
demands = np.arange(41)
chances = stats.poisson.pmf(demands, 10)

# A pair is a stock level, and the level to order up to. Only levels that clear the backlog are allowed.
stock, target = np.nonzero((levels[:, None] <= levels) & (levels >= 0))
left = levels[target, None] - demands
costs = ORDER * (target > stock) + np.maximum(HOLDING * left, -SHORTAGE * left) @ chances
pairs = np.repeat(np.arange(len(stock)), len(demands))
transitions = sparse.coo_array((np.tile(chances, len(stock)), (pairs, left.ravel() - levels[0])))

shop = systems.MDP.from_pairs(-costs, transitions, stock, target, state_names=levels, action_names=levels)
solution = rl.solve(shop, DISCOUNT)
solution.to_csv("inventory.csv")

up_to = levels[solution.policy]
s, S = levels[up_to > levels].max(), up_to[0]
cost = -(1 - DISCOUNT) * solution.values[levels == 0].item()
print(f"at {s} units or fewer, order up to {S}; that costs {cost:.1f} a period")
