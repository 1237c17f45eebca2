"""The ledger loses no digits in its widest bins."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from optics.xla.kernel import one_kernel
from rl.running.chunks import _total
from systems.returns import MOST_EPISODES, Ledger, bin_edges


@jax.jit
def booked(first, rewards, over):
    loop = partial(jax.lax.scan, xs=(rewards, over))
    return one_kernel(loop, lambda ledger, x: (ledger.add(*x), None), Ledger.empty()._replace(episodes=first))[0]


@pytest.mark.parametrize(("mean", "deviation", "length"), [(0.7, 0, 1), (-13.1, 5, 1), (1e-4, 1e-4, 2), (333.3, 0, 4)])
def test_the_total_of_a_wide_bin_is_right_to_single_precision(mean, deviation, length):
    rewards = np.random.default_rng(0).normal(mean, deviation, 2**21).astype(np.float32)
    ledger = booked(jnp.int32(2**30), rewards, np.arange(1, 2**21 + 1) % length == 0)
    assert np.sum(ledger.totals).item() == pytest.approx(rewards.sum(dtype=float), rel=3e-7)


@pytest.mark.parametrize("outlier", [3e9, np.inf, np.nan])
def test_nothing_leaks_from_one_bin_into_the_next(outlier):
    ledger = booked(jnp.int32(2048), np.float32([outlier, 1, 1, 1, 1, 2, 3, 4]), np.ones(8, bool))
    assert ledger.totals[np.searchsorted(bin_edges(), 2052)] == 10


@pytest.mark.parametrize("counts", [[5, 7], [2**30 - 1, 2**30], [2**30] * 2, [2**30] * 4, [MOST_EPISODES] * 1000])
def test_the_episodes_of_many_copies_stop_at_the_limit(counts):
    assert _total(jnp.array(counts)) == min(sum(counts), MOST_EPISODES)
