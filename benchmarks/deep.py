"""The return of each seed's final policy, at the budget that an algorithm needs and at the default one.

    python benchmarks/deep.py [ALGORITHM ...]

Every algorithm has its default settings, which were chosen on other seeds. A return is the mean
of 100 episodes without exploration. The longer run continues the shorter one.
"""

import sys

import jax

import rl
from rl.algorithms.deep import actor_critic, dqn, ppo
from systems.builtin.classic_control import CartPole, Pendulum

SEEDS = range(100, 110)
SYSTEMS = {"CartPole-v1": (CartPole(), 475), "Pendulum-v1": (Pendulum(), -200)}
RUNS = [
    (dqn, "CartPole-v1", [100_000]),
    (ppo, "CartPole-v1", [60_000, 500_000]),
    (ppo, "Pendulum-v1", [500_000]),
    (actor_critic, "CartPole-v1", [500_000]),
    (actor_critic, "Pendulum-v1", [500_000]),
]

if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.default_backend()}; seeds {SEEDS[0]} to {SEEDS[-1]}")
    for algorithm, name, budgets in RUNS:
        if sys.argv[1:] and algorithm.__name__ not in sys.argv[1:]:
            continue
        system, target = SYSTEMS[name]
        run, spent = rl.train(algorithm(system), steps=0, seeds=SEEDS), 0
        for steps in budgets:
            run, spent = run.resume(steps=steps - spent), steps
            returns = rl.evaluate(run).returns.mean(1)
            each, reached = "".join(f"{x:7.0f}" for x in returns), (returns >= target).sum()
            print(f"{algorithm.__name__:13}{name}{steps:11,}{each}  {reached} at {target} or more", flush=True)
