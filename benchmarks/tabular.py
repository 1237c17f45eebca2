"""The tabular diagrams beside the same algorithms written by hand in JAX, on one seed.

    python benchmarks/tabular.py

The diagram is timed through `rl.train`, so it also keeps its learning curve and checks for
failure. The loop by hand does neither. It is tried in four styles, because which is fastest
depends on the JAX version, and the best is reported. All break ties at random, as the diagram does.
"""

import functools
import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np

import rl
import systems

BLOCK = 1024
DISCOUNT, STEP_SIZE, EPSILON = 0.9, 0.5, 0.1


@functools.partial(jax.jit, static_argnames=("algorithm", "unrolled", "scatter"))
def by_hand(tables, start, numbers, blocks, algorithm, unrolled, scatter):
    (successors, rewards, terminated), (discount, step_size, epsilon) = tables, numbers

    def best(q):
        return functools.reduce(jnp.maximum, q) if unrolled else q.max()

    def act(q, u):
        candidates = (q == best(q)) | (u[0] < epsilon)
        ranks = list(itertools.accumulate(candidates.astype(float))) if unrolled else candidates.cumsum()
        return sum((ranks[i] <= u[1] * ranks[-1]).astype(int) for i in range(len(q) - 1))

    def step(carry, u):
        table, s, committed = carry
        a = act(table[s], u)
        a = jnp.where(committed < 0, a, committed) if algorithm == "sarsa" else a
        following, ended = successors[s, a], terminated[s, a]
        q = table[following]
        if algorithm == "sarsa":
            next_action = act(q, u[2:])
            future, committed = q[next_action], jnp.where(ended, -1, next_action)
        else:
            future = best(q) if algorithm == "q_learning" else (1 - epsilon) * best(q) + epsilon * q.mean()
        change = step_size * (rewards[s, a] + discount * jnp.where(ended, 0, future) - table[s, a])
        if scatter:
            table = table.at[s, a].add(change)
        else:
            table = jax.lax.dynamic_update_slice(table, (table[s, a] + change)[None, None], (s, a))
        return (table, jnp.where(ended, start, following), committed), None

    def block(number, carry):
        key = jax.random.fold_in(jax.random.key(0), number)
        return jax.lax.scan(step, carry, jax.random.uniform(key, (BLOCK, 4 if algorithm == "sarsa" else 2)))[0]

    return jax.lax.fori_loop(0, blocks, block, (jnp.zeros(rewards.shape), start, jnp.int32(-1)))[0]


def random_mdp(states, actions=4):
    rng, pairs = np.random.default_rng(0), states * actions
    outcomes = np.ones(pairs), rng.integers(states, size=pairs), -rng.random(pairs), rng.random(pairs) < 0.02
    return systems.MDP.from_outcomes(states, actions, np.arange(pairs), *outcomes, start=0)


def seconds(work, blocks):
    began = time.perf_counter()
    jax.block_until_ready(work(blocks))
    return time.perf_counter() - began


def rate(work, long_enough):
    """Millions of steps a second, once compiled: the best of three runs that are long enough."""
    blocks = 1
    seconds(work, blocks)
    while (taken := seconds(work, blocks)) < long_enough:
        blocks = int(blocks * min(16, 1.3 * long_enough / taken))
    return blocks * BLOCK / min(taken, seconds(work, blocks), seconds(work, blocks)) / 1e6


def compare(mdp, algorithm):
    tables = [jnp.asarray(x.reshape(mdp.states, -1)) for x in (mdp.successors, mdp.rewards, mdp.terminated)]
    start, numbers = jnp.int32(mdp.start.argmax()), (DISCOUNT, STEP_SIZE, EPSILON)
    styles = [
        functools.partial(by_hand, tables, start, numbers, algorithm=algorithm, unrolled=unrolled, scatter=scatter)
        for unrolled, scatter in itertools.product([True, False], repeat=2)
    ]
    fastest, diagram = max(styles, key=lambda style: rate(style, 0.03)), getattr(rl, algorithm)(mdp, *numbers)

    def trained(blocks):
        return rl.train(diagram, steps=blocks * BLOCK, progress=False).values[0]

    if algorithm == "q_learning" and mdp.states < 100:
        np.testing.assert_allclose(trained(1000)[start].max(), fastest(1000)[start].max(), rtol=1e-4)
    return rate(trained, 1.0), rate(fastest, 1.0)


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.default_backend()}; millions of steps a second")
    print(f"{'algorithm':16}{'states':>8}{'diagram':>10}{'by hand':>10}{'ratio':>8}")
    for algorithm in "q_learning", "expected_sarsa", "sarsa":
        for mdp in systems.make("CliffWalking-v1"), random_mdp(100_000):
            ours, theirs = compare(mdp, algorithm)
            print(f"{algorithm:16}{mdp.states:8,}{ours:10.1f}{theirs:10.1f}{ours / theirs:8.2f}", flush=True)
