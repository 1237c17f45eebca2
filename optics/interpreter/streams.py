"""Noise as a function of the seed, the box's path and the step number.

Threefry runs in counter mode: its key is the seed's stream mixed with a hash of the path, and its
counter is the step and the position within the sample. Any stretch of steps can therefore be
drawn at once, outside the loop that uses it, and gives the same samples however a run is cut up.
"""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from optics.batching import Copies, Unroll
from optics.diagram import Diagram
from optics.interpreter.clock import Clock
from optics.sources import Noise

LANE_BITS = 20
"""Of the counter's 64 bits, these number the pairs of words in a sample; 44 count steps."""


def _hash(text: str) -> np.ndarray:
    return np.frombuffer(hashlib.blake2b(text.encode(), digest_size=8).digest(), "<u4")


def root(seed: ArrayLike) -> Array:
    return jnp.stack([jnp.asarray(seed, jnp.uint32), jnp.uint32(0)])


def branch(stream: Array, copies: int) -> Array:
    """An independent stream for each copy, along a new axis before the last."""
    return stream[..., None, :] * np.uint32(0x9E3779B1) + np.stack([_hash(f"copy {i}") for i in range(copies)])


def initial_key(stream: Array, path: str) -> Array:
    return jax.random.wrap_key_data(stream ^ _hash(f"initial {path}"), impl="threefry2x32")


def declared(tree: Diagram, stream: Array) -> list[tuple[Noise, Array]]:
    """Each noise that one step of `tree` needs, with its streams. An `Unroll` draws its own."""
    found = []
    for leaf in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Noise | Copies | Unroll)):
        if isinstance(leaf, Noise):
            if leaf.words > 2 << LANE_BITS:
                raise ValueError(
                    f"{leaf.label} asks for {leaf.words:,} random numbers a step; "
                    f"beyond {2 << LANE_BITS:,}, declare a Key and draw from that"
                )
            found.append((leaf, stream ^ _hash(leaf.label)))
        elif isinstance(leaf, Copies):
            found += declared(leaf.inner, branch(stream, leaf.copies))
    return found


@jax.jit
def threefry(key: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), elementwise.

    It equals JAX's own, which on a CPU takes as long to compile as all the rest of a tabular learner.
    """
    keys = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << np.uint32(turn) | y >> np.uint32(32 - turn)) ^ x
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + np.uint32(group)
    return x, y


def draw(noises: list[tuple[Noise, Array]], clock: Clock, steps: int) -> dict[str, Array]:
    """Samples for `steps` steps from `clock` on, of shape (steps, *copies, *shape), by label."""
    if not noises:
        return {}
    keys, lanes = [], []
    for noise, key in noises:
        pairs = (noise.words + 1) // 2
        keys.append(jnp.repeat(key.reshape(-1, 2), pairs, axis=0))
        lanes.append(np.tile(np.arange(pairs, dtype=np.uint32), key.size // 2))
    high, low = clock.plus(jnp.arange(steps))

    first, second = threefry(
        jnp.concatenate(keys).T[..., None], low, high << LANE_BITS | np.concatenate(lanes)[:, None]
    )
    bits = jnp.stack([first.T, second.T], -1)
    blocks = jnp.split(bits, np.cumsum([len(lane) for lane in lanes])[:-1], axis=1)
    return {
        noise.label: noise.sample(block.reshape(steps, *key.shape[:-1], -1)[..., : noise.words])
        for (noise, key), block in zip(noises, blocks, strict=True)
    }
