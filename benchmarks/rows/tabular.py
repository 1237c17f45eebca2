"""The tabular diagrams beside the same algorithms by hand, in JAX and numba.

The diagram runs through `rl.train`, so it also keeps its learning curve and checks for failure. The
answer is the value of a state that is often visited. It must agree to 25%, as the two draw different noise.
"""

import functools
import time

from harness import Row, Side

DISCOUNT, STEP_SIZE, EPSILON = 0.9, 0.05, 0.1


def tables(states):
    """Successors, rewards and ends, each shaped (states, 4), and the start. 48 states are CliffWalking."""
    import numpy as np

    if states == 48:
        import gymnasium

        table = gymnasium.make("CliffWalking-v1").unwrapped.P
        _, successors, rewards, ends = np.array([[table[s][a][0] for a in range(4)] for s in range(48)]).transpose(
            2, 0, 1
        )
        return successors.astype(int), rewards, ends > 0, 36
    rng, shape = np.random.default_rng(0), (states, 4)
    return rng.integers(states, size=shape), -rng.random(shape), rng.random(shape) < 0.02, 0


def watched(states, algorithm):
    """Far from the goal, Monte Carlo returns on the cliff are too noisy to compare."""
    return 0 if states > 48 else 35 if algorithm == "monte_carlo" else 23


def ours(algorithm, states, blocks, seeds):
    import numpy as np

    import rl
    import systems

    *columns, start = tables(states)
    mdp = systems.MDP.from_outcomes(
        states, 4, np.arange(4 * states), np.ones(4 * states), *map(np.ravel, columns), start
    )
    diagram = getattr(rl, algorithm)(mdp, DISCOUNT, STEP_SIZE, *[EPSILON] * (algorithm != "td"))
    return lambda: (
        rl.train(diagram, steps=1024 * blocks, seeds=seeds, progress=False).values[0, watched(states, algorithm)].max()
    )


def in_jax(algorithm, states, blocks, seeds):
    """The fastest style is picked first, which is in the cold time."""
    import jax
    from by_hand import STYLES, learn

    *columns, start = jax.device_put(tables(states))

    def run(style, blocks):
        return float(
            learn(columns, start, (DISCOUNT, STEP_SIZE, EPSILON), blocks, algorithm, *style)[
                watched(states, algorithm)
            ].max()
        )

    def seconds(style):
        run(style, 0)
        began = time.perf_counter()
        run(style, 2)
        return time.perf_counter() - began

    fastest = min(STYLES, key=lambda style: min(seconds(style), seconds(style)))
    return lambda: [run(fastest, blocks) for _ in range(seeds)][0]


def q_learning(successors, rewards, ends, start, steps, table, random):
    s = start
    for _ in range(steps):
        q, a, ties = table[s], 0, 1
        if random.random() < EPSILON:
            a = int(4 * random.random())
        else:
            for other in range(1, 4):
                if q[other] > q[a]:
                    a, ties = other, 1
                elif q[other] == q[a]:
                    ties += 1
                    a = other if random.random() * ties < 1 else a
        after = table[successors[s][a]]
        future = 0.0 if ends[s][a] else max(after[0], after[1], after[2], after[3])
        q[a] += STEP_SIZE * (rewards[s][a] + DISCOUNT * future - q[a])
        s = start if ends[s][a] else successors[s][a]
    return max(table[23 if len(table) == 48 else 0])


def in_numba(_algorithm, states, blocks, _seeds):
    import numba
    import numpy as np

    loop = functools.partial(numba.njit(q_learning), *tables(states), 1024 * blocks)
    return lambda: loop(np.zeros((states, 4)), np.random.default_rng(0))


def row(algorithm, states, blocks, seeds=1):
    case = algorithm, states, blocks, seeds
    peers = [Side("JAX by hand", in_jax, case, uses_our_jax=True)]
    if algorithm == "q_learning" and seeds == 1:
        peers += [Side("numba by hand", in_numba, case, "numba")]
    name = f"`{algorithm}`, {states:,} states, {f'{seeds} seeds × ' * (seeds > 1)}{blocks * 1024 / 1e6:.0f} M steps"
    return Row(name, Side("optics-rl", ours, case), tuple(peers), lambda x, y: abs(x - y) < 0.25 * abs(y), repeats=2)


BLOCKS = dict.fromkeys(["q_learning", "expected_sarsa", "sarsa", "double_q_learning", "td"], 4000)
BLOCKS |= {"n_step_sarsa": 2000, "sarsa_lambda": 1000, "monte_carlo": 2000}
ROWS = [row(algorithm, states, blocks) for algorithm, blocks in BLOCKS.items() for states in (48, 100_000)]
ROWS += [row("q_learning", states, 2000, seeds=8) for states in (48, 100_000)]
ROWS += [
    Row(
        "Memory at ten times the steps",
        Side("41 M steps", ours, ("q_learning", 48, 40_000, 1)),
        (Side("4 M steps", ours, ("q_learning", 48, 4000, 1)),),
        lambda x, y: abs(x - y) < 1e-3,
        repeats=1,
    )
]
