"""The signature learners with their defaults, beside the optimum: 1,000 episodes, every seed counted.

    python benchmarks/control.py [built-in] [unseen] [hard] [late] [no-history] [--seeds N]

It prints Markdown, with each learner's mean and worst cost as a percentage above the optimum.
"""

import argparse

from plants import BUILT_IN, HARD, LATE, UNSEEN
from tables import heading, row

import rl
import systems


def without_history(plant):
    return rl.value_gradient(plant).swap(features=rl.Current())


BOTH = {"VG": rl.value_gradient, "CTAC": rl.ctac}
GROUPS = {
    "built-in": (BUILT_IN, BOTH),
    "unseen": (UNSEEN, BOTH),
    "hard": (HARD, BOTH),
    "late": (LATE, BOTH),
    "no-history": ({name: BUILT_IN[name] for name in ("linear-delay", "hutchinson")}, {"x(t) alone": without_history}),
}


def excess(algorithm, plant, optimum, seeds):
    if algorithm is rl.value_gradient and plant.sensor.observe is not None:
        return "refused", ""
    result = rl.evaluate(rl.train(algorithm(plant), episodes=1000, seeds=seeds))
    if result.failures:
        return f"{len(result.failures)} of {seeds} failed", ""
    above = 100 * (result.costs.mean(1) / optimum - 1)
    return f"{above.mean():,.1f}%", f"{above.max():,.1f}%"


def table(plants, learners, seeds):
    heading("Plant", "Uncontrolled", "Optimum", *(f"{name}, {kind}" for name in learners for kind in ("mean", "worst")))
    for name, plant in plants.items():
        free, optimum = systems.simulate(plant).cost, rl.optimal_control(plant).cost
        cells = [cell for algorithm in learners.values() for cell in excess(algorithm, plant, optimum, seeds)]
        row(name, f"{free:.4g}", f"{optimum:.5g}", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for group in arguments.groups:
        table(*GROUPS[group], arguments.seeds)
