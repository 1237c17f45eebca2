"""The signature learners with their defaults, beside the optimum: 1,000 episodes, every seed counted.

    python benchmarks/control.py [PLANT ...] [--seeds N] [--no-history]

A plant is any of `plants.py`, and by default those of docs/results.md. It prints Markdown, with each learner's mean
and worst cost as a percentage above the optimum.
"""

import argparse

from plants import BUILT_IN, HARD, LATE, UNSEEN
from tables import heading, row

import rl
import systems

SHOWN = "reactor", "linear-delay", "oscillator", "hutchinson", "mackey-glass, delay 17", "lathe", "platoon", "blowflies"
SHOWN += "hutchinson, u >= 0", "oscillator, |u| <= 4", "oscillator, |u| <= 3", "oscillator, u >= 0"
SHOWN += "oscillator, position only", "linear-delay, x1 only", "lag 1, dead time 4", "lag 5, dead time 20"
SHOWN += ("reactor, delay 0.8",)


def without_history(plant):
    return rl.value_gradient(plant).swap(features=rl.Current())


def excess(algorithm, plant, optimum, seeds):
    if algorithm is not rl.ctac and plant.sensor.observe is not None:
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
    parser, plants = argparse.ArgumentParser(), BUILT_IN | UNSEEN | HARD | LATE
    parser.add_argument("plants", nargs="*", default=SHOWN)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-history", action="store_true", help="value_gradient on x(t) alone")
    arguments = parser.parse_args()
    learners = {"x(t) alone": without_history} if arguments.no_history else {"VG": rl.value_gradient, "CTAC": rl.ctac}
    table({name: plants[name] for name in arguments.plants}, learners, arguments.seeds)
