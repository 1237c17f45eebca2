"""How deep must a signature be? On Hutchinson's equation, against features without one.

python examples/signature_depth.py [--only NAME ...] [--episodes N] [--seeds N] [--out DIR]
"""

import argparse
from functools import partial

import rl
import systems

variants = {f"depth {depth}": {"depth": depth} for depth in (3, 2, 1)} | {
    "x(t)": {"features": rl.Current()},
    "x(t), x(t - delay)": {"features": rl.CurrentAndDelayed()},
    "raw window": {"features": rl.RawWindow()},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=variants, default=variants)
parser.add_argument("--episodes", type=int, default=1000)
parser.add_argument("--seeds", type=int, default=10)
parser.add_argument("--out", default="signature-depth")
given = parser.parse_args()

plant = systems.make("hutchinson")
study = rl.ablate(
    partial(rl.value_gradient, plant, depth=4),
    {name: variants[name] for name in given.only},
    episodes=given.episodes,
    seeds=given.seeds,
    record=["error"],
    out=given.out,
    title="Value gradient on hutchinson: depth 4 (the base), lesser depths, and the baselines",
    yardsticks={"optimum": rl.optimal_control(plant).cost, "uncontrolled": systems.simulate(plant).cost},
)
print(study)
print(f"\nThe report is {given.out}/report.html")
