"""The tabular learners as plain JAX loops on a deterministic MDP. They break ties at random, as the diagrams do.

Each is written in four styles, because which is fastest depends on the JAX version.
"""

import functools
import itertools

import jax
import jax.numpy as jnp

BLOCK, N, RING = 1024, 4, 2048
STYLES = list(itertools.product([True, False], repeat=2))
NO_COPIES = {"xla_cpu_copy_insertion_use_region_analysis": True}


@functools.partial(jax.jit, static_argnames=("algorithm", "unrolled", "scatter"), compiler_options=NO_COPIES)
def learn(tables, start, numbers, blocks, algorithm, unrolled, scatter):
    (successors, rewards, terminated), (discount, step_size, epsilon) = tables, numbers
    committing = "sarsa" in algorithm and algorithm != "expected_sarsa"

    def best(q):
        return functools.reduce(jnp.maximum, q) if unrolled else q.max()

    def act(q, u):
        candidates = (q == best(q)) | (u[0] < epsilon)
        ranks = list(itertools.accumulate(candidates.astype(float))) if unrolled else candidates.cumsum()
        return sum((ranks[i] <= u[1] * ranks[-1]).astype(int) for i in range(len(q) - 1))

    def add(table, place, change):
        if scatter:
            return table.at[place].add(change)
        return jax.lax.dynamic_update_slice(table, (table[place] + change).reshape((1,) * len(place)), place)

    def remembering(table, past, s, a, reward, future, ended):
        """The methods that look back, over a ring of the episode's latest steps."""
        (states, actions, earned), now, length = past
        states, actions, earned = (
            jax.lax.dynamic_update_index_in_dim(ring, x, now % RING, 0)
            for ring, x in zip((states, actions, earned), (s, a, reward), strict=True)
        )
        length, error = length + 1, reward + discount * future - table[s, a]

        def traced(age, carry):
            table, weight = carry
            i = (now - age) % RING
            return add(table, (states[i], actions[i]), step_size * weight * error), weight * discount * 0.8

        def returned(age, carry):
            table, value = carry
            i = (now - age) % RING
            value, place = earned[i] + discount * value, (states[i], actions[i])
            return add(table, place, jnp.where(age >= length - due, step_size * (value - table[place]), 0)), value

        if algorithm == "sarsa_lambda":
            span = jnp.minimum(length, (jnp.log(1e-6) / jnp.log(discount * 0.8)).astype(int) + 1)
            table, due = jax.lax.fori_loop(0, span, traced, (table, 1.0))[0], jnp.where(ended, length, 0)
        else:
            full, stride = (N, 1) if algorithm == "n_step_sarsa" else (1999, 1000)
            due = jnp.where(ended, length, jnp.where(length == full, stride, 0))
            table = jax.lax.fori_loop(0, jnp.where(due > 0, length, 0), returned, (table, future))[0]
        return table, ((states, actions, earned), now + 1, length - due)

    def step(carry, u):
        table, s, committed, past = carry
        if algorithm == "td":
            a = (u[0] * rewards.shape[1]).astype(int)
        else:
            a = act(table[0, s] + table[1, s] if algorithm == "double_q_learning" else table[s], u)
        a = jnp.where(committed < 0, a, committed) if committing else a
        following, reward, ended, place = successors[s, a], rewards[s, a], terminated[s, a], (s, a)
        if algorithm == "td":
            future, place = table[following], (s,)
        elif algorithm == "double_q_learning":
            coin = (u[2] < 0.5).astype(int)
            top = table[coin, following] == best(table[coin, following])
            future, place = (top * table[1 - coin, following]).sum() / top.sum(), (coin, s, a)
        elif committing:
            next_action = act(table[following], u[2:])
            future, committed = table[following, next_action], jnp.where(ended, -1, next_action)
        elif algorithm == "expected_sarsa":
            future = (1 - epsilon) * best(table[following]) + epsilon * table[following].mean()
        else:
            future = best(table[following]) if algorithm == "q_learning" else 0.0
        future = jnp.where(ended, 0, future)
        if past is None:
            table = add(table, place, step_size * (reward + discount * future - table[place]))
        else:
            table, past = remembering(table, past, s, a, reward, future, ended)
        return (table, jnp.where(ended, start, following), committed, past), None

    def block(number, carry):
        words = 4 if committing else {"td": 1, "double_q_learning": 3}.get(algorithm, 2)
        return jax.lax.scan(
            step, carry, jax.random.uniform(jax.random.fold_in(jax.random.key(0), number), (BLOCK, words))
        )[0]

    shape = {"td": rewards.shape[:1], "double_q_learning": (2, *rewards.shape)}.get(algorithm, rewards.shape)
    past = (jnp.zeros(RING, int), jnp.zeros(RING, int), jnp.zeros(RING)), jnp.int32(0), jnp.int32(0)
    past = past if algorithm in ("n_step_sarsa", "sarsa_lambda", "monte_carlo") else None
    table = jax.lax.fori_loop(0, blocks, block, (jnp.zeros(shape), start, jnp.int32(-1), past))[0]
    return table.mean(0) if algorithm == "double_q_learning" else table
