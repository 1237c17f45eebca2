"""Jobard's Table 1 on the reactor, and his comparison on Mackey–Glass, with both kinds of update.

    python benchmarks/reactor_table.py [reactor] [mackey-glass] [--seeds N]

It prints Markdown. The protocol is in docs/results.md.
"""

import argparse

import numpy as np

import optics
import rl
import systems

BAD = 0.1442
"""A seed is bad if it ends above the uncontrolled cost."""

MORE_NOISE = 1.5


def techniques(plant, depths):
    yield "CTAC, (x(t), x(t − τ))", rl.ctac(plant).swap(features=rl.CurrentAndDelayed())
    yield "CTAC, x(t)", rl.ctac(plant).swap(features=rl.Current())
    for depth in depths:
        yield f"CTAC, depth {depth}", rl.ctac(plant, depth)
    for depth in depths:
        yield f"VG, depth {depth}", rl.value_gradient(plant, depth)


def at_every_step(diagram):
    """Algorithms 1 and 2: a plain TD error, and a gradient step after each step."""
    plain = optics.Discard("policy") @ diagram.parts["step"]
    update = rl.GradientStep(0.001, 0.01) if "actor" in diagram.parts else rl.GradientStep(0.003)
    return diagram.swap(update=update, bellman=plain)


def costs(diagram, seeds):
    return rl.evaluate(rl.train(diagram, episodes=1000, seeds=seeds)).costs[:, 0]


def reactor(seeds):
    plant, depths = systems.make("reactor"), (2, 3, 4)
    rows = [*techniques(plant, depths)]
    rows += [(f"VG, depth {d}, more noise", rl.value_gradient(plant, d, exploration=MORE_NOISE)) for d in depths]
    for update, change in ("least squares", lambda diagram: diagram), ("every step", at_every_step):
        print(
            f"\n| {update} | Bad | NaN | Removed | Best | Mean ± std of the rest | Worst of all |\n" + "|---" * 7 + "|"
        )
        for name, diagram in rows:
            found = costs(change(diagram), seeds)
            bad, failed, kept = np.mean(found > BAD), np.isnan(found).mean(), found[found <= BAD]
            figures = f"{kept.min():.5f} | {kept.mean():.5f} ± {kept.std():.5f}" if len(kept) else "none | none"
            worst = "failed" if failed else f"{found.max():.5f}"
            print(f"| {name} | {bad:.0%} | {failed:.0%} | {bad + failed:.0%} | {figures} | {worst} |", flush=True)


def mackey_glass(seeds):
    columns = {}
    for delay in 8, 17, 30:
        plant = systems.make("mackey-glass", delay=delay)
        columns.setdefault("optimum", []).append(f"{rl.optimal_control(plant).cost:.4f}")
        for name, diagram in techniques(plant, [3]):
            for update, variant in ("least squares", diagram), ("every step", at_every_step(diagram)):
                found = costs(variant, seeds)
                failed, summary = np.isnan(found).sum(), f"{found.mean():.4f} / {found.max():.4f}"
                columns.setdefault(f"{name}; {update}", []).append(f"{failed} failed" if failed else summary)
    print("\n| Mean / worst | τ = 8 | τ = 17 | τ = 30 |\n|---|---|---|---|")
    for name, cells in columns.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["reactor", "mackey-glass"])
    parser.add_argument("--seeds", type=int, help="by default 51 on the reactor, and 10 on Mackey–Glass")
    arguments = parser.parse_args()
    if "reactor" in arguments.parts:
        reactor(arguments.seeds or 51)
    if "mackey-glass" in arguments.parts:
        mackey_glass(arguments.seeds or 10)
