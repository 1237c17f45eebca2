"""Jobard's Table 1 on the reactor, and his comparison on Mackey–Glass, with both kinds of update.

    python benchmarks/reactor_table.py [reactor] [mackey-glass] [--seeds N] [--delays 8 17 30]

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
        print(f"\n| {update} | Seeds | Bad | NaN | Removed | Best | Mean ± std of the rest | Worst of all |")
        print("|---" * 8 + "|")
        for name, diagram in rows:
            default = update == "least squares" and name[-1].isdigit()
            found = costs(change(diagram), seeds or (51 if default else 10))
            bad, failed, kept = np.mean(found > BAD), np.isnan(found).mean(), found[found <= BAD]
            shares = f"{len(found)} | {bad:.0%} | {failed:.0%} | {bad + failed:.0%}"
            figures = f"{kept.min():.5f} | {kept.mean():.5f} ± {kept.std():.5f}" if len(kept) else "none | none"
            print(f"| {name} | {shares} | {figures} | {'failed' if failed else f'{found.max():.5f}'} |", flush=True)


def mackey_glass(seeds, delays):
    columns = {}
    for delay in delays:
        plant = systems.make("mackey-glass", delay=delay)
        columns.setdefault("optimum", []).append(f"{rl.optimal_control(plant).cost:.4f}")
        for name, diagram in techniques(plant, [3]):
            for update, variant in ("least squares", diagram), ("every step", at_every_step(diagram)):
                found = costs(variant, seeds)
                failed, summary = np.isnan(found).sum(), f"{found.mean():.4f} / {found.max():.4f}"
                columns.setdefault(f"{name}; {update}", []).append(f"{failed} failed" if failed else summary)
    print("\n| Mean / worst |", *(f"τ = {delay:g} |" for delay in delays), "\n" + "|---" * (1 + len(delays)) + "|")
    for name, cells in columns.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["reactor", "mackey-glass"])
    parser.add_argument("--seeds", type=int, help="by default 51, 10 or 4, as in docs/results.md")
    parser.add_argument("--delays", type=float, nargs="+", default=[17.0], help="of Mackey–Glass")
    arguments = parser.parse_args()
    if "reactor" in arguments.parts:
        reactor(arguments.seeds)
    if "mackey-glass" in arguments.parts:
        mackey_glass(arguments.seeds or 4, arguments.delays)
