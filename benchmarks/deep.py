"""The return of each seed's final policy, under the default settings and budget, as rows of a table.

    python benchmarks/deep.py [ALGORITHM ...] [--systems NAME ...] [--seeds N]

The defaults were chosen on other seeds, and never on the systems without a threshold. A return is the mean of 100
episodes without exploration, or on the lake of 1,000. Systems that are not built in are gymnax's. On Breakout,
the budget and the fall of the learning rate are twice as long.
"""

import argparse
from functools import cache

import jax

import optics
import rl
import systems

SOLVED = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "MountainCar-v0": -130,
    "Pendulum-v1": -200,
    "FrozenLake-v1": 0.65,
    "Breakout-MinAtar": 20,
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
    "memory_q_learning",
]
RUNS = {
    **dict.fromkeys(["dqn", "qr_dqn", "retrace"], FINITE),
    "pqn": [*FINITE, "Breakout-MinAtar"],
    "rainbow": [*FINITE, "MountainCar-v0"],
    **dict.fromkeys(["ppo", "actor_critic"], [*FINITE, "Pendulum-v1"]),
    "tiles": ["MountainCar-v0"],
    **dict.fromkeys(TABULAR, ["FrozenLake-v1"]),
}


@cache
def system(name):
    return systems.make(name) if name in systems.names() else systems.from_gymnax(name)


def learner(algorithm, name):
    """The diagram, and its budget if that is not the default."""
    if algorithm == "tiles":
        return rl.sarsa_lambda(system(name)).swap(values=rl.Tiles(low=[-1.2, -0.07], high=[0.6, 0.07])), 200_000
    if name == "Breakout-MinAtar":
        return rl.pqn(system(name), learning_rate=optics.LinearSchedule(2e-3, 1e-5, 1_000_000)), 1_000_000
    return getattr(rl, algorithm)(system(name)), None


def row(algorithm, name, seeds):
    run = rl.train(*learner(algorithm, name), seeds=seeds)
    returns = rl.evaluate(run, episodes=1000 if algorithm in TABULAR else 100).returns.mean(1)
    each = ", ".join(f"{x:.2f}" if abs(x) < 10 else f"{x:.0f}" for x in returns).replace("-", "−")
    reached = "" if SOLVED[name] is None else f"{(returns >= SOLVED[name]).sum()} of {len(seeds)}"
    return f"| `{algorithm}` | `{name}` | {round(int(run.steps[0]), -4):,} | {each} | {reached} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", metavar="ALGORITHM", help=", ".join(RUNS))
    parser.add_argument("--systems", nargs="+", choices=SOLVED, default=SOLVED)
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    if unknown := set(given.algorithms) - set(RUNS):
        parser.error(f"no algorithm is named {', '.join(unknown)}")
    print(f"JAX {jax.__version__} on {jax.default_backend()}; seeds from 100")
    for algorithm in given.algorithms or RUNS:
        for name in (name for name in RUNS[algorithm] if name in given.systems):
            print(row(algorithm, name, range(100, 100 + given.seeds)), flush=True)
