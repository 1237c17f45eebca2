"""The return of each seed's final policy, under the default settings and budget, as rows of a table.

    python benchmarks/deep.py [ALGORITHM ...] [--systems NAME ...] [--seeds N]

The defaults were chosen on other seeds, and never on the systems without a target. A return is the mean of 100
episodes without exploration, or on the lake of 1,000. Systems that are not built in are gymnax's.
"""

import argparse
from functools import cache

import jax

import rl
import systems

TARGETS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "MountainCar-v0": -130,
    "Pendulum-v1": -200,
    "FrozenLake-v1": 0.65,
    "Catch-bsuite": None,
    "FourRooms-misc": None,
}
FINITE = ["CartPole-v1", "Acrobot-v1", "Catch-bsuite", "FourRooms-misc"]
TABULAR = [
    "q_learning",
    "sarsa",
    "expected_sarsa",
    "double_q_learning",
    "n_step_sarsa",
    "sarsa_lambda",
    "monte_carlo",
    "dyna_q",
]
RUNS = {
    **dict.fromkeys(["dqn", "qr_dqn", "pqn", "retrace"], FINITE),
    "rainbow": [*FINITE, "MountainCar-v0"],
    "ppo": [*FINITE, "Pendulum-v1"],
    "actor_critic": ["CartPole-v1", "Pendulum-v1"],
    "tiles": ["MountainCar-v0"],
    **dict.fromkeys(TABULAR, ["FrozenLake-v1"]),
}


@cache
def system(name):
    return systems.make(name) if name in systems.names() else systems.from_gymnax(name)


def tiles(car):
    return rl.sarsa_lambda(car).swap(values=rl.Tiles(low=[-1.2, -0.07], high=[0.6, 0.07]))


def row(algorithm, name, seeds):
    make, steps = (tiles, 200_000) if algorithm == "tiles" else (getattr(rl, algorithm), None)
    run = rl.train(make(system(name)), steps=steps, seeds=seeds)
    returns = rl.evaluate(run, episodes=1000 if algorithm in TABULAR else 100).returns.mean(1)
    each = ", ".join(f"{x:.2f}" if abs(x) < 10 else f"{x:.0f}" for x in returns).replace("-", "−")
    reached = "" if TARGETS[name] is None else f"{(returns >= TARGETS[name]).sum()} of {len(seeds)}"
    return f"| `{algorithm}` | `{name}` | {round(int(run.steps[0]), -4):,} | {each} | {reached} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", metavar="ALGORITHM", help=", ".join(RUNS))
    parser.add_argument("--systems", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    if unknown := set(given.algorithms) - set(RUNS):
        parser.error(f"no algorithm is named {', '.join(unknown)}")
    print(f"JAX {jax.__version__} on {jax.default_backend()}; seeds from 100")
    for algorithm in given.algorithms or RUNS:
        for name in (name for name in RUNS[algorithm] if name in given.systems):
            print(row(algorithm, name, range(100, 100 + given.seeds)), flush=True)
