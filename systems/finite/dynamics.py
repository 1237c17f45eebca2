"""A finite MDP as known dynamics: expected rewards, and expectations over successors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.part import replace
from optics.xla.indexing import SHORT, UNCHECKED, columns, take
from systems.finite import ragged
from systems.masks import UNAVAILABLE

if TYPE_CHECKING:
    from systems.finite.mdp import MDP

PIECE_COST = 4
"""What it costs to add one piece of a long row to the rest, in entries read."""

PIECES_COST = 20_000
"""What it costs to have any pieces, in the same unit."""


class Dynamics(eqx.Module):
    """Rewards shaped (S, A), and weights shaped (S × A, S).

    Terminating outcomes have weight zero, so no value comes back through them. An unavailable action has no
    outcomes and the reward `UNAVAILABLE`, which is then its value.
    """

    rewards: Any
    weights: Any

    @staticmethod
    def of(mdp: MDP) -> Dynamics:
        """Dense if over a quarter of the entries are used. Where it can, it shares the MDP's own arrays."""
        pairs, entries = mdp.states * mdp.actions, len(mdp.successors)
        rewards = mdp.payoffs
        if rewards.ndim == 1:
            rewards = ragged.sums(mdp.probabilities * rewards, mdp.offsets).reshape(mdp.states, mdp.actions)
        if mdp.available is not None:
            rewards = np.where(mdp.available, rewards, UNAVAILABLE)
        weights = mdp.probabilities
        if mdp.terminated.any():
            weights = np.multiply(weights, ~mdp.terminated, out=ragged.aligned(entries, float))
        if 4 * entries <= pairs * mdp.states:
            return SparseDynamics(rewards, weights, mdp.successors, mdp.offsets, *_cuts(mdp))
        full = (np.diff(mdp.offsets) == mdp.states).all()
        if not (full and (mdp.successors.reshape(pairs, -1) == np.arange(mdp.states, dtype=np.int32)).all()):
            cells = ragged.rows_of(mdp.offsets) * np.int64(mdp.states) + mdp.successors
            weights = np.bincount(cells, weights, pairs * mdp.states)
        return Dynamics(rewards, weights.reshape(pairs, -1))

    def expect(self, values: Array) -> Any:
        """E[values[s'] | s, a], shaped as the rewards are."""
        # A CPU always gives full precision, and JAX 0.12 takes a slower path there if it is asked for.
        precision = None if jax.default_backend() == "cpu" else "highest"
        return jnp.matmul(self.weights, values, precision=precision).reshape(self.rewards.shape)

    def earning(self, rewards: Any) -> Dynamics:
        """The same moves, with other rewards."""
        return replace(self, rewards=rewards)

    def under(self, actions: Array) -> Any:
        """The dynamics of one action in each state, with rewards shaped (S,)."""
        rows = jnp.arange(0, self.rewards.size, self.rewards.shape[1], jnp.int32) + actions
        return self._rows(take(self.rewards.ravel(), rows), rows)

    def _rows(self, rewards: Array, rows: Array) -> Any:
        return Dynamics(rewards, take(self.weights, rows))


class Cut(eqx.Module):
    """Pieces of `width` entries. Each starts `skips` into the row of its owner; by default each row has one."""

    width: int = eqx.field(static=True)
    owners: np.ndarray | None = None
    skips: Any = None

    @staticmethod
    def of(width: int, counts: np.ndarray, skip: int) -> Cut:
        """`counts[i]` pieces of row i, one after another, from `skip` entries in."""
        offsets = ragged.offsets_of(counts)
        owners = ragged.rows_of(offsets)
        return Cut(width, owners, skip + width * (np.arange(len(owners), dtype=np.int32) - offsets[owners]))


class Pieces(NamedTuple):
    """Weights and successors shaped (pieces, width), and the row that each piece adds to, unless each is a row."""

    weights: Array
    successors: Array
    owners: Any


class PiecewiseDynamics(eqx.Module):
    """Dynamics whose rows are sums of short pieces. Each sum is unrolled, so that a sweep is one fused pass."""

    rewards: Any
    pieces: Sequence[Pieces]

    def expect(self, values: Array) -> Array:
        found = jnp.zeros(self.rewards.size, values.dtype)
        for weights, successors, owners in self.pieces:
            terms: Any = sum(w * take(values, s) for w, s in zip(columns(weights), columns(successors), strict=True))
            found = terms if owners is None else found.at[owners].add(terms, indices_are_sorted=True, **UNCHECKED)
        return found.reshape(self.rewards.shape)


class SparseDynamics(Dynamics):
    """Rows laid end to end, and read where they lie through windows of a fixed width.

    `of_pairs` covers every row, and `of_states` the row of any one action in each state.
    """

    successors: np.ndarray
    offsets: np.ndarray
    of_pairs: tuple[Cut, ...]
    of_states: tuple[Cut, ...]

    def expect(self, values: Array) -> Array:
        pieces = [self._pieces(cut, self.offsets[:-1], self.offsets[1:]) for cut in self.of_pairs]
        return PiecewiseDynamics(self.rewards, pieces).expect(values)

    def _rows(self, rewards: Array, rows: Array) -> PiecewiseDynamics:
        firsts, ends = take(self.offsets, rows), take(self.offsets, rows + 1)
        return PiecewiseDynamics(rewards, [self._pieces(cut, firsts, ends) for cut in self.of_states])

    def _pieces(self, cut: Cut, firsts: Any, ends: Any) -> Pieces:
        if cut.owners is not None:
            firsts, ends = take(firsts, cut.owners) + cut.skips, take(ends, cut.owners)
        starts = jnp.minimum(firsts, len(self.weights) - cut.width)[:, None]
        axes = jax.lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
        weights, successors = (
            jax.lax.gather(jnp.asarray(entries), starts, axes, (cut.width,), mode="promise_in_bounds")
            for entries in (self.weights, self.successors)
        )
        places = starts + jnp.arange(cut.width, dtype=jnp.int32)
        return Pieces(
            jnp.where((places >= firsts[:, None]) & (places < ends[:, None]), weights, 0), successors, cut.owners
        )


def _cuts(mdp: MDP) -> tuple[tuple[Cut, ...], tuple[Cut, ...]]:
    """The cheapest cover by one window on the head of every row, and by as many more as the rest of a row needs."""
    lengths = np.diff(mdp.offsets)
    tally = np.bincount(lengths)
    (seen,) = tally.nonzero()
    heads, widths = np.arange(min(SHORT, seen[-1]) + 1)[:, None], np.arange(1, min(SHORT, seen[-1]) + 1)
    needed = -((heads[..., None] - seen).clip(None, 0) // widths[:, None]) @ tally[seen]
    costs = heads * len(lengths) + needed * (widths + PIECE_COST) + PIECES_COST * (needed > 0)
    head, narrower = divmod(int(costs.argmin()), len(widths))
    cuts, width = (Cut(head),) * (head > 0), narrower + 1
    if head == seen[-1]:
        return cuts, cuts
    counts = -((head - lengths).clip(None, 0) // width)
    return (*cuts, Cut.of(width, counts, head)), (*cuts, Cut.of(width, counts.reshape(mdp.states, -1).max(1), head))
