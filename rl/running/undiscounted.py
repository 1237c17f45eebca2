"""What the graph of an MDP says about its values at discount 1."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from systems.mdp import MDP
from systems.names import label


class Graph:
    """The MDP's outcomes as edges. Termination leads to one more node, numbered last."""

    def __init__(self, mdp: MDP) -> None:
        self._mdp, self._end = mdp, mdp.states
        self._sources, self._targets = mdp.rows // mdp.actions, np.where(mdp.terminated, mdp.states, mdp.successors)

    def _edges(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
        kept = allowed.ravel()[self._mdp.rows]
        sources, targets = self._sources[kept].astype(np.int32), self._targets[kept].astype(np.int32)
        return sources, targets, sparse.csr_array((np.ones(len(sources)), (sources, targets)), (self._end + 1,) * 2)

    def _distances(self, allowed: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """The fewest steps from each node to termination or to a goal, by allowed actions."""
        ends = np.append(np.flatnonzero(goals), self._end)
        return csgraph.dijkstra(self._edges(allowed)[2].T, indices=ends, unweighted=True, min_only=True)

    def refuse_trap(self, values: np.ndarray, action_values: np.ndarray, noise: float) -> None:
        """With costs alone, a state pays for ever if it can reach neither the end nor a state worth 0."""
        trapped = np.isinf(self._distances(np.ones(action_values.shape, bool), values == 0))
        if trapped.any():
            state = label(self._mdp.state_names, trapped.argmax())
            raise ValueError(
                f"the values are unbounded or undefined at discount 1: from state {state}, "
                "every policy goes on paying for ever; use a discount below 1"
            )

    def refuse_rewarding_cycle(self, values: np.ndarray, action_values: np.ndarray, noise: float) -> None:
        """While values only rise, they rise for ever in a class that the best actions never leave."""
        best = action_values.max(1)
        sources, targets, matrix = self._edges(action_values >= best[:, None] - noise)
        _, classes = csgraph.connected_components(matrix, connection="strong")
        leaky = np.isin(classes[:-1], classes[sources[classes[sources] != classes[targets]]])
        rising = ~leaky & (best - values > 1e3 * noise)
        if rising.any():
            state = label(self._mdp.state_names, rising.argmax())
            raise ValueError(
                f"the values are unbounded at discount 1: state {state} lies on a cycle "
                "that earns a reward for ever; use a discount below 1"
            )

    def terminating_policy(self, values: np.ndarray, action_values: np.ndarray, slack: float) -> np.ndarray:
        """Among the best actions, the likeliest to get closer to the end.

        Where the best actions cannot end the episode, the aim is instead a state worth 0, and there
        an action with no reward.
        """
        mdp, best = self._mdp, action_values >= action_values.max(1, keepdims=True) - slack
        distance = self._distances(best, np.zeros(mdp.states, bool))
        resting = np.isinf(distance[:-1]) & (np.abs(values) <= slack)
        distance = self._distances(best, resting) if resting.any() else distance
        closer = mdp.probabilities * (distance[self._targets] < distance[self._sources])
        merit = np.bincount(mdp.rows, closer, best.size).reshape(best.shape)
        merit = np.where(resting[:, None], -np.abs(mdp.dynamics.rewards), merit)
        return np.where(best, merit, -np.inf).argmax(1)
