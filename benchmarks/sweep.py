"""Seconds for work that has no peer: the first call at a small size, and warm calls at three sizes.

python benchmarks/sweep.py [WORD ...]
"""

import functools
import itertools
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np

import optics
import rl
import systems

SCRATCH, NAMES = tempfile.TemporaryDirectory(), itertools.count()


@functools.cache
def garnet(states, actions=4, most_successors=3):
    """A random MDP whose pairs have from 1 to `most_successors` successors."""
    rng = np.random.default_rng(7)
    rows = np.repeat(np.arange(states * actions), rng.integers(1, most_successors + 1, states * actions))
    weights, size = rng.random(len(rows)) + 0.1, len(rows)
    outcomes = rng.integers(states, size=size), -rng.random(size), rng.random(size) < 0.02
    return systems.MDP.from_outcomes(states, actions, rows, weights / np.bincount(rows, weights)[rows], *outcomes, 0)


def training(algorithm, system, steps=1_000_000, seeds=1):
    return lambda: rl.train(algorithm(system), steps=steps, seeds=seeds, progress=False)


def learnt(states, seeds):
    return rl.train(rl.q_learning(garnet(states)), steps=1000, seeds=seeds)


def saving(run):
    return lambda: run.save(f"{SCRATCH.name}/{next(NAMES)}")


def loading(run):
    run.save(folder := f"{SCRATCH.name}/{next(NAMES)}")
    return lambda: rl.load(folder, run.diagram)


def corridor(length):
    def step(at, action, key):
        at = jnp.maximum(at + 2 * action - 1 + jax.random.bernoulli(key, 0.1), 0)
        return at, -1.0, at >= length - 1

    return systems.from_functions(lambda key: 0, step, actions=2, observations=length, time_limit=100)


def stepping(env, steps):
    def work():
        env.reset(seed=0)
        for _ in range(steps):
            if any(env.step(np.zeros(2))[2:4]):
                env.reset()

    return work


def controlling(calls):
    control = learnt(100, 1).controller()
    return lambda: [control(0) for _ in range(calls)]


def ablating(variants):
    grid = {"step_size": np.linspace(0.05, 0.5, variants).tolist()}
    return lambda: str(rl.ablate(rl.q_learning(garnet(100)), grid=grid, steps=100_000, seeds=10, progress=False))


def drawing(boxes):
    row = functools.reduce(lambda a, b: a >> b, [optics.Lens(jnp.sin)] * boxes, optics.State(1.0))
    return lambda: row.draw().svg


def controller_for(algorithm):
    return lambda depth: training(functools.partial(algorithm, depth=depth), systems.make("reactor"), steps=None)


def bandit(algorithm):
    return lambda arms: training(algorithm, systems.make("ten-armed-testbed", arms=arms), 100_000)


TABULAR = rl.q_learning, rl.expected_sarsa, rl.double_q_learning, rl.n_step_sarsa, rl.sarsa_lambda, rl.monte_carlo
CASES = {
    **{f"`{x.__name__}`, reactor, by depth": ((2, 3, 4), controller_for(x)) for x in (rl.value_gradient, rl.ctac)},
    **{
        f"`{algorithm.__name__}`, 10⁶ steps, by states": (
            (100, 100_000, 1_000_000),
            lambda n, algorithm=algorithm: training(algorithm, garnet(n)),
        )
        for algorithm in TABULAR
    },
    "`q_learning`, 10⁶ steps, by actions": ((10, 100, 1000), lambda n: training(rl.q_learning, garnet(300, n))),
    "`q_learning`, 10⁶ steps, by successors": ((10, 100, 1000), lambda n: training(rl.q_learning, garnet(300, 4, n))),
    "`q_learning`, 10⁴ steps, by seeds": ((1, 100, 1000), lambda n: training(rl.q_learning, garnet(100), 10_000, n)),
    "`memory_q_learning`, 10⁶ steps, by states": ((4, 20, 100), lambda n: training(rl.memory_q_learning, garnet(n))),
    **{f"`{x.__name__}`, 10⁵ steps, by arms": ((10, 100, 1000), bandit(x)) for x in (rl.ucb, rl.thompson)},
    "`from_functions`, 10⁶ steps, by states": ((10, 10_000, 100_000), lambda n: training(rl.q_learning, corridor(n))),
    "`evaluate`, by seeds": ((1, 100, 1000), lambda n: functools.partial(rl.evaluate, learnt(100, n))),
    "`to_gymnasium`, reactor, by steps": (
        (100, 1000, 10_000),
        lambda n: stepping(systems.to_gymnasium(systems.make("reactor")), n),
    ),
    "`controller`, by calls": ((100, 1000, 10_000), controlling),
    "`ablate`, 10 seeds × 10⁵ steps, by variants": ((1, 5, 50), ablating),
    "`draw`, by boxes": ((10, 100, 1000), drawing),
    "`save`, 10 seeds, by states": ((100, 100_000, 1_000_000), lambda n: saving(learnt(n, 10))),
    "`save`, 100 states, by seeds": ((1, 100, 1000), lambda n: saving(learnt(100, n))),
    "`load`, 10 seeds, by states": ((100, 100_000, 1_000_000), lambda n: loading(learnt(n, 10))),
}


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


if __name__ == "__main__":
    print(f"JAX {jax.__version__}\n\n| Work | Sizes | First call | Small | Usual | Large |\n|---|---|--:|--:|--:|--:|")
    for name, (sizes, prepare) in CASES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            first, warm = zip(*((seconds(work), seconds(work)) for work in map(prepare, sizes)), strict=True)
            cells = [f"{x:.2g}" for x in (first[0], *warm)]
            print(f"| {name} | {'; '.join(f'{size:,}' for size in sizes)} | {' | '.join(cells)} |", flush=True)
