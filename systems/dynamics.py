"""A finite MDP as known dynamics: expected rewards, and expectations over successors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from optics.indexing import SHORT
from systems.masks import UNAVAILABLE

if TYPE_CHECKING:
    from systems.mdp import MDP


class Dynamics(eqx.Module):
    """Terminating outcomes have weight zero, so no value comes back through them.

    An unavailable action has no outcomes and the reward `UNAVAILABLE`, which is then its value.

    The weights are stored in whichever of three layouts suits the MDP:

    - dense, (S × A, S), when over a quarter of the entries are used;
    - padded, (width, S, A), when rows are short and of nearly one length;
    - ragged, a flat list with the row of each entry, otherwise.
    """

    rewards: np.ndarray
    weights: np.ndarray
    successors: np.ndarray | None = None
    rows: np.ndarray | None = None

    @staticmethod
    def of(mdp: MDP) -> Dynamics:
        shape, pairs, entries = (mdp.states, mdp.actions), mdp.states * mdp.actions, len(mdp.rows)
        rewards = np.bincount(mdp.rows, mdp.probabilities * mdp.rewards, pairs).reshape(shape)
        if mdp.available is not None:
            rewards[~mdp.available] = UNAVAILABLE
        weights = np.where(mdp.terminated, 0, mdp.probabilities)
        width = int(np.diff(mdp.offsets).max())
        if 4 * entries > pairs * mdp.states:
            cells = mdp.rows.astype(np.int64) * mdp.states + mdp.successors
            return Dynamics(rewards, np.bincount(cells, weights, pairs * mdp.states).reshape(pairs, -1))
        if width > SHORT or width * pairs > 3 * entries:
            return Dynamics(rewards, weights, mdp.successors, mdp.rows)
        place = np.arange(entries) - mdp.offsets[mdp.rows], mdp.rows
        padded, successors = np.zeros((width, pairs)), np.zeros((width, pairs), np.int32)
        padded[place], successors[place] = weights, mdp.successors
        return Dynamics(rewards, padded.reshape(width, *shape), successors.reshape(width, *shape))

    def expect(self, values: Array) -> Any:
        """E[values[s'] | s, a], shaped (S, A)."""
        if self.successors is None:
            return jax.numpy.matmul(self.weights, values, precision="highest").reshape(self.rewards.shape)

        def weighted(weights: Any, successors: Any) -> Array:
            return weights * values.at[successors].get(mode="promise_in_bounds", wrap_negative_indices=False)

        if self.rows is None:
            return sum(map(weighted, self.weights, self.successors))
        terms = weighted(self.weights, self.successors)
        return jax.ops.segment_sum(terms, self.rows, self.rewards.size, True).reshape(self.rewards.shape)
