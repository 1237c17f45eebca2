"""Gymnasium's tabular environments as finite MDPs, read from their own transition tables."""

import gymnasium
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from systems.mdp import MDP


def from_gymnasium(env: gymnasium.Env) -> MDP:
    """CliffWalking, FrozenLake or Taxi, with its starts and its time limit.

    An environment is refused unless its table tells the whole story.

    >>> from_gymnasium(gymnasium.make("FrozenLake-v1")).time_limit
    100
    """
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) is TimeLimit:
            limits.append(env._max_episode_steps)
        elif type(env) not in (OrderEnforcing, PassiveEnvChecker):
            raise ValueError(f"the transition table does not show what the wrapper {type(env).__name__} does")
        env = env.env
    if type(env) not in (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv):
        raise ValueError(f"only CliffWalking, FrozenLake and Taxi have tables to read, found {type(env).__name__}")
    if getattr(env, "fickle_passenger", False):
        raise ValueError("Taxi's transition table does not show what fickle_passenger does")

    table, start = env.P, env.initial_state_distrib  # type: ignore[attr-defined]
    states, actions = len(table), len(table[0])
    outcomes = [(s * actions + a, *outcome) for s in range(states) for a in range(actions) for outcome in table[s][a]]
    rows, probabilities, successors, rewards, terminated = np.array(outcomes, float).T
    columns = rows.astype(int), probabilities, successors.astype(int), rewards, terminated.astype(bool)
    return MDP.from_outcomes(states, actions, *columns, start, min(limits, default=None))
