"""The record of episode returns, in fixed memory however long a run lasts."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.xla.indexing import read, write
from optics.xla.kernel import settled

BITS = 9
"""The first 2 × 2**BITS episodes have a bin each. Every later doubling has 2**BITS wider bins."""

MOST_EPISODES = 2**31 - 1
"""The count stops here, though the run need not."""


class Ledger(NamedTuple):
    """`running` is the open episode's return, and `excess` what rounding has added to it (Kahan's summation).

    An episode starts with the excess of its bin's total, so that a wide bin loses no digits either.
    """

    episodes: Array
    running: Array
    excess: Array
    totals: Array

    @staticmethod
    def empty() -> Ledger:
        return Ledger(jnp.int32(0), jnp.zeros(()), jnp.zeros(()), jnp.zeros(len(bin_edges()) - 1))

    def add(self, reward: Array, over: Array) -> Ledger:
        """The ledger after one more step, which ends an episode if `over`."""
        running = self.running + (reward - self.excess)
        excess = (running - self.running) - (reward - self.excess)
        counted = over & (self.episodes < MOST_EPISODES)
        shift = jnp.maximum(31 - BITS - jax.lax.clz(self.episodes), 0)
        slot = (shift << BITS) + (self.episodes >> shift)
        before = settled(read(self.totals, slot))  # Read twice, the totals would be copied at every step.
        after = before + jnp.where(counted, running, 0)
        last_in_bin = ~self.episodes & ((1 << shift) - 1) == 0
        excess = jnp.where(over, jnp.where(last_in_bin, 0, (after - before) - running), excess)
        return Ledger(self.episodes + counted, jnp.where(over, 0, running), excess, write(self.totals, slot, after))


def bin_edges() -> np.ndarray:
    """Bin i holds the episodes from `edges[i]` up to, but not including, `edges[i + 1]`."""
    octaves = [np.arange(1 << BITS, 2 << BITS) << shift for shift in range(31 - BITS)]
    return np.concatenate([np.arange(1 << BITS), *octaves, [2**31]])


class Curve(NamedTuple):
    """Mean returns, shaped (seeds, bins), and the number of the first episode in each bin.

    The first 1,024 episodes have a bin each. A seed that has not reached a bin has NaN there.
    Copies of an environment are averaged, and count their episodes together.
    """

    episodes: np.ndarray
    returns: np.ndarray


def curve(ledgers: list[Ledger]) -> Curve:
    edges = bin_edges()
    finished = np.array([np.ravel(ledger.episodes) for ledger in ledgers])
    used = int(np.searchsorted(edges, finished.max()))
    copies = (np.asarray(ledger.totals).reshape(finished.shape[1], -1) for ledger in ledgers)
    totals = np.array([each[:, :used].sum(0, dtype=float) for each in copies])
    counts = np.clip(finished[..., None] - edges[:used], 0, np.diff(edges)[:used]).sum(1)
    return Curve(edges[:used] * finished.shape[1], totals / np.where(counts, counts, np.nan))
