"""A finite MDP as known dynamics: expected rewards, and expectations over successors."""

from __future__ import annotations

from abc import abstractmethod
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.part import replace
from optics.xla.indexing import SHORT, UNCHECKED, take
from optics.xla.listing import Listing
from systems.finite import ragged
from systems.masks import UNAVAILABLE

if TYPE_CHECKING:
    from systems.finite.mdp import MDP

Numbers = np.ndarray | Array

PIECE_COST = 6
"""What it costs to add one piece of a long row to the rest, in entries read."""

TAILS_COST = 50_000
"""What it costs to have any pieces, in the same unit."""

BLOCKS = 24
"""The tails that a policy uses are swept in blocks, each this many times smaller than all the tails."""

SPARE = 2**23
"""Rows are all padded to the longest if that adds a quarter of the entries, or twice the entries and this at most."""


class FiniteDynamics(eqx.Module):
    """Rewards shaped (S, A), and the weight of each successor in a row for each pair.

    Terminating outcomes have weight zero, so no value comes back through them. An unavailable action has no
    outcomes and the reward `UNAVAILABLE`, which is then its value.
    """

    rewards: Numbers

    @staticmethod
    def of(mdp: MDP) -> FiniteDynamics:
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
            return _sparse(rewards, weights, mdp.successors, np.diff(mdp.offsets))
        full = (np.diff(mdp.offsets) == mdp.states).all()
        if not (full and (mdp.successors.reshape(pairs, -1) == np.arange(mdp.states, dtype=np.int32)).all()):
            cells = ragged.rows_of(mdp.offsets) * np.int64(mdp.states) + mdp.successors
            weights = np.bincount(cells, weights, pairs * mdp.states)
        return Dynamics(rewards, weights.reshape(pairs, -1))

    @property
    @abstractmethod
    def width(self) -> int | None:
        """The entries that are read in each row, if that is the same for all."""

    @abstractmethod
    def expect(self, values: Array) -> Array:
        """E[values[s'] | s, a], shaped as the rewards are."""

    @abstractmethod
    def expect_at(self, rows: Array, values: Array) -> Array:
        """The same for a block of a `Listing` of the rows, if they have one `width`."""

    @abstractmethod
    def under(self, actions: Array) -> FiniteDynamics:
        """The dynamics of one action in each state, with rewards shaped (S,)."""

    def earning(self, rewards: Numbers) -> Self:
        """The same moves, with other rewards."""
        return replace(self, rewards=rewards)

    def _rows(self, actions: Array) -> tuple[Array, Array]:
        """The row of each state's action, and its reward."""
        rows = jnp.arange(0, self.rewards.size, self.rewards.shape[1], jnp.int32) + actions
        return rows, take(self.rewards.ravel(), rows)


class Dynamics(FiniteDynamics):
    """With the weights as a matrix shaped (S × A, S)."""

    weights: Numbers

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    def expect(self, values: Array) -> Array:
        # A CPU always gives full precision, and JAX 0.12 takes a slower path there if it is asked for.
        precision = None if jax.default_backend() == "cpu" else "highest"
        return jnp.matmul(self.weights, values, precision=precision).reshape(self.rewards.shape)

    def expect_at(self, rows: Array, values: Array) -> Array:
        return jnp.concatenate(_row_sums([take(self.weights, some) * values for some in rows.reshape(4, -1)]))

    def under(self, actions: Array) -> Dynamics:
        rows, rewards = self._rows(actions)
        return Dynamics(rewards, take(self.weights, rows))


class Pieces(NamedTuple):
    """Rows, or parts of rows, that are padded with zeros to one width."""

    weights: Numbers
    successors: Numbers

    def expect(self, values: Array, rows: Array | None = None) -> Array:
        """Σ weights · values[successors] in each piece, or in some. A short sum is unrolled, so as to be one pass."""

        def terms(span: slice) -> Array:
            weights, successors = (part[:, span] if rows is None else take(part, (rows, span)) for part in self)
            return take(values, successors) * weights

        width = self.weights.shape[1]
        half = width // 2 if width > SHORT else 0
        sums = _row_sums([terms(slice(half)), terms(slice(half, 2 * half))]) if half else []
        return reduce(jax.lax.add, [*sums, *(terms(slice(i, i + 1))[:, 0] for i in range(2 * half, width))])


class SparseDynamics(FiniteDynamics):
    """With the head of every row as one piece. The rest of a longer row is in `tails`, of which it is the owner.

    The first of the tails is all zeros. If some are `listed`, the others do not count.
    """

    heads: Pieces
    tails: Pieces | None = None
    owners: Numbers | None = None
    listed: Listing | None = None

    @property
    def width(self) -> int | None:
        return self.heads.weights.shape[1] if self.tails is None else None

    def expect(self, values: Array) -> Array:
        found, tails = self.heads.expect(values), self.tails
        owners = self.owners
        if tails is None or owners is None:
            return found.reshape(self.rewards.shape)

        def add(some: Array | None, found: Array) -> Array:
            return found.at[owners if some is None else take(owners, some)].add(tails.expect(values, some), **UNCHECKED)

        return (add(None, found) if self.listed is None else self.listed.fold(add, found)).reshape(self.rewards.shape)

    def expect_at(self, rows: Array, values: Array) -> Array:
        return self.heads.expect(values, rows)

    def under(self, actions: Array) -> SparseDynamics:
        rows, rewards = self._rows(actions)
        heads = Pieces(*(take(part, rows) for part in self.heads))
        if self.owners is None:
            return SparseDynamics(rewards, heads)
        states = self.owners // self.rewards.shape[1]
        return SparseDynamics(rewards, heads, self.tails, states, Listing.of(take(rows, states) == self.owners, BLOCKS))


def _row_sums(matrices: list[Array]) -> list[Array]:
    """XLA sums one matrix from a copy, but several at once in the pass that computes them."""
    zeros = [np.zeros((), matrix.dtype) for matrix in matrices]
    return jax.lax.reduce(matrices, zeros, lambda x, y: list(map(jax.lax.add, x, y)), (1,))


def _sparse(rewards: np.ndarray, weights: np.ndarray, successors: np.ndarray, lengths: np.ndarray) -> SparseDynamics:
    entries, longest = len(weights), int(lengths.max())
    if longest * len(lengths) <= entries + min(2 * entries, max(SPARE, entries // 4)) + TAILS_COST:
        return SparseDynamics(rewards, Pieces(*ragged.padded([weights, successors], lengths, longest)))
    head, width = _cheapest_widths(lengths)
    firsts, rests = lengths.clip(None, head), (lengths - head).clip(0)
    early, offsets = ragged.alternating(firsts, rests), ragged.offsets_of(-(-rests // width))
    owners = ragged.rows_of(offsets)
    left = rests[owners] - width * (np.arange(len(owners)) - offsets[owners])
    heads = ragged.padded([weights[early], successors[early]], firsts, head)
    tails = ragged.padded([weights[~early], successors[~early]], np.r_[0, left.clip(None, width)], width)
    return SparseDynamics(rewards, Pieces(*heads), Pieces(*tails), np.insert(owners, 0, 0))


def _cheapest_widths(lengths: np.ndarray) -> tuple[int, int]:
    """Those of the heads and of the tails."""
    tally = np.bincount(lengths)
    (seen,) = tally.nonzero()
    widths = np.arange(1, SHORT + 1)
    tails = -((widths[:, None, None] - seen).clip(None, 0) // widths[:, None]) @ tally[seen]
    costs = widths[:, None] * len(lengths) + tails * (widths + PIECE_COST)
    head, width = divmod(int(costs.argmin()), SHORT)
    return head + 1, width + 1
