"""Jobard's Table 1 on the reactor, and his comparison on Mackey–Glass, with both kinds of update.

    python benchmarks/reactor_table.py [reactor] [mackey-glass] [--seeds N] [--depths 2 3 4] [--delays 8 17 30]

It prints Markdown. The protocol is in docs/results.md.
"""

import argparse

import numpy as np
from tables import heading, row

import rl
import systems

BAD = 0.1442
"""A seed is bad if it ends above the uncontrolled cost."""


def techniques(plant, depths):
    yield "CTAC, (x(t), x(t − τ))", rl.ctac(plant).swap(features=rl.CurrentAndDelayed())
    yield "CTAC, x(t)", rl.ctac(plant).swap(features=rl.Current())
    for depth in depths:
        yield f"CTAC, depth {depth}", rl.ctac(plant, depth)
    for depth in depths:
        yield f"VG, depth {depth}", rl.value_gradient(plant, depth)


def at_every_step(diagram):
    """Algorithms 1 and 2: a plain TD error, and a gradient step after each step."""
    update = rl.GradientStep(0.001, 0.01) if "actor" in diagram.parts else rl.GradientStep(0.003)
    return diagram.swap(update=update, bellman=diagram.parts["step"])


UPDATES = {"Least squares": lambda diagram: diagram, "Every step": at_every_step}


def costs(diagram, seeds):
    return rl.evaluate(rl.train(diagram, episodes=1000, seeds=seeds)).costs[:, 0]


def reactor(seeds, depths):
    rows = [*techniques(systems.make("reactor"), depths)]
    for update, change in UPDATES.items():
        heading(update, "Bad", "Failed", "Best", "Mean", "Deviation")
        for name, diagram in rows:
            found = costs(change(diagram), seeds)
            kept = found[found <= BAD]
            figures = [f"{x:.5f}" for x in (kept.min(), kept.mean(), kept.std())] if len(kept) else [""] * 3
            row(name, f"{np.mean(found > BAD):.0%}", f"{np.isnan(found).mean():.0%}", *figures)


def mackey_glass(seeds, delay):
    plant = systems.make("mackey-glass", delay=delay)
    title = f"τ = {delay:g}, optimum {rl.optimal_control(plant).cost:.4f}"
    heading(title, *(f"{update}, {kind}" for update in UPDATES for kind in ("mean", "worst")))
    for name, diagram in techniques(plant, [3]):
        cells = []
        for change in UPDATES.values():
            found = costs(change(diagram), seeds)
            failed = np.isnan(found).sum()
            cells += [f"{failed} of {seeds} failed", ""] if failed else [f"{found.mean():.4f}", f"{found.max():.4f}"]
        row(name, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["reactor"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--depths", type=int, nargs="+", default=[2, 3], help="on the reactor")
    parser.add_argument("--delays", type=float, nargs="+", default=[17.0], help="of Mackey–Glass")
    arguments = parser.parse_args()
    if "reactor" in arguments.parts:
        reactor(arguments.seeds, arguments.depths)
    if "mackey-glass" in arguments.parts:
        for delay in arguments.delays:
            mackey_glass(arguments.seeds, delay)
