"""The signature learners with their defaults, beside the optimum: 1,000 episodes, every seed counted.

    python benchmarks/control.py [built-in] [unseen] [hard] [late] [no-history] [--seeds N]

It prints Markdown, with each learner's mean and worst cost as a percentage above the optimum.
"""

import argparse

from plants import HARD, LATE, UNSEEN

import rl
import systems

BUILT_IN = {name: systems.make(name) for name in ("reactor", "linear-delay", "oscillator", "hutchinson")}
BUILT_IN |= {f"mackey-glass, delay {delay}": systems.make("mackey-glass", delay=delay) for delay in (8, 17, 30)}


def without_history(plant):
    return rl.value_gradient(plant).swap(features=rl.Current())


BOTH = {"`value_gradient`": rl.value_gradient, "`ctac`": rl.ctac}
GROUPS = {
    "built-in": (BUILT_IN, BOTH),
    "unseen": (UNSEEN, BOTH),
    "hard": (HARD, BOTH),
    "late": (LATE, BOTH),
    "no-history": ({name: BUILT_IN[name] for name in ("linear-delay", "hutchinson")}, {"x(t) alone": without_history}),
}


def excess(algorithm, plant, optimum, seeds):
    if algorithm is rl.value_gradient and plant.sensor.observe is not None:
        return "refused"
    result = rl.evaluate(rl.train(algorithm(plant), episodes=1000, seeds=seeds))
    if result.failures:
        return f"{len(result.failures)} of {seeds} failed"
    above = 100 * (result.costs.mean(1) / optimum - 1)
    return f"{above.mean():,.1f}% / {above.max():,.1f}%"


def table(plants, learners, seeds):
    print(f"\n| Plant | Uncontrolled | Optimum | {' | '.join(learners)} |\n{'|---' * (3 + len(learners))}|")
    for name, plant in plants.items():
        free, optimum = systems.simulate(plant).cost, rl.optimal_control(plant).cost
        cells = [excess(algorithm, plant, optimum, seeds) for algorithm in learners.values()]
        print("|", name.replace("|", r"\|"), f"| {free:.4g} | {optimum:.5g} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    for group in arguments.groups:
        table(*GROUPS[group], arguments.seeds)
