"""The ablation table of Hedges and Rodríguez Sakamoto: without bootstrapping or sampling, another algorithm is left.

python examples/slides_ablation.py [--steps N] [--seeds N] [--out DIR]
"""

import argparse

import rl
import systems

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200_000)
parser.add_argument("--seeds", type=int, default=20)
parser.add_argument("--out", default="slides-ablation")
given = parser.parse_args()

lake = systems.make("FrozenLake-v1")
expected_sarsa = {"choice": rl.Expectation()}
no_bootstrap = {"choice": rl.Zero()}
no_sampling = {"step": rl.ExpectedStep(lake.dynamics, 0.99), "environment": systems.Sweep(lake.sampler), "step_size": 1}

# Both updates lose their only difference with their bootstrap, so one variant stands for both.
study = rl.ablate(
    rl.q_learning(lake, discount=0.99),
    {
        "Expected SARSA": expected_sarsa,
        "1-step Monte Carlo": no_bootstrap,
        "value iteration": no_sampling,
        "value improvement": expected_sarsa | no_sampling,
    },
    steps=given.steps,
    seeds=given.seeds,
    record=["error"],
    out=given.out,
    title="Q-learning (the base) and Expected SARSA on FrozenLake, without bootstrapping or sampling",
)
print(study, end="\n\n")

mean = {name: f"{row.mean.value:.2f}" for name, row in study.summary().items()}
print(f"{'update':22}{'without bootstrapping':26}without sampling")
for update, name, swept in (
    ("Q-learning", "base", "value iteration"),
    ("Expected SARSA", "Expected SARSA", "value improvement"),
):
    print(f"{update + ' ' + mean[name]:22}{'1-step Monte Carlo ' + mean['1-step Monte Carlo']:26}{swept} {mean[swept]}")
print(f"\nThe report is {given.out}/report.html")
