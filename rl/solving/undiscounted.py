"""What the graph of an MDP says about its values at discount 1."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from systems.finite import ragged
from systems.finite.mdp import MDP
from systems.naming import label


class Graph:
    """The MDP's outcomes as edges. Termination leads to one more node, numbered last."""

    def __init__(self, mdp: MDP) -> None:
        self._mdp, self._end, self._lengths = mdp, mdp.states, np.diff(mdp.offsets)
        self._free: int | None = None

    def _outcomes(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A flag for each outcome of an allowed action, the node that those lead to, and their offsets by pair."""
        kept = np.repeat(allowed.ravel(), self._lengths)
        targets = self._mdp.successors[kept]
        targets[self._mdp.terminated[kept]] = self._end
        return kept, targets, ragged.offsets_of(self._lengths * allowed.ravel())

    def _edges(self, allowed: np.ndarray) -> sparse.csr_array:
        _, targets, offsets = self._outcomes(allowed)
        starts = np.append(offsets[:: self._mdp.actions], offsets[-1])
        return sparse.csr_array((np.ones(len(targets), bool), targets, starts), (self._end + 1,) * 2)

    def _distances(self, allowed: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """The fewest steps from each node to termination or to a goal, by allowed actions."""
        ends = np.append(np.flatnonzero(goals), self._end)
        return csgraph.dijkstra(self._edges(allowed).T.tocsr(), indices=ends, unweighted=True, min_only=True)

    def refuse_trap(self, values: np.ndarray, action_values: np.ndarray, noise: float) -> None:
        """With costs alone, a state pays for ever if it can reach neither the end nor a state worth 0.

        Values only fall, so nothing is new unless fewer are 0. The best actions, which are few, are tried first.
        """
        free = values == 0
        if self._free == (count := int(np.count_nonzero(free))):
            return
        self._free = count
        for allowed in action_values == action_values.max(1, keepdims=True), np.ones(action_values.shape, bool):
            trapped = np.isinf(self._distances(allowed, free))
            if not trapped.any():
                return
        raise ValueError(
            f"the values are unbounded or undefined at discount 1: from state "
            f"{label(self._mdp.state_names, trapped.argmax())}, every policy goes on paying for ever; "
            "use a discount below 1"
        )

    def refuse_rewarding_cycle(self, values: np.ndarray, action_values: np.ndarray, noise: float) -> None:
        """While values only rise, they rise for ever in a class that the best actions never leave."""
        best = action_values.max(1)
        edges = self._edges(action_values >= best[:, None] - noise)
        edges.sum_duplicates()
        _, classes = csgraph.connected_components(edges, connection="strong")
        sources = np.repeat(classes, np.diff(edges.indptr))
        leaky = np.isin(classes[:-1], sources[sources != classes[edges.indices]])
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
        if np.count_nonzero(best) == mdp.states:
            return best.argmax(1)
        distance = self._distances(best, np.zeros(mdp.states, bool))
        resting = np.isinf(distance[:-1]) & (np.abs(values) <= slack)
        distance = (self._distances(best, resting) if resting.any() else distance).astype(np.float32)
        kept, targets, offsets = self._outcomes(best)
        closer = distance[targets] < np.repeat(distance[:-1], np.diff(offsets[:: mdp.actions]))
        merit = ragged.sums(mdp.probabilities[kept] * closer, offsets).reshape(best.shape)
        merit[resting] = -np.abs(mdp.dynamics.rewards[resting])
        return np.where(best, merit, -np.inf).argmax(1)
