"""Baird's counterexample: figure 11.2 of Sutton and Barto (2018).

Every reward is 0, so every value is. Yet bootstrapping, approximation and learning off the policy together diverge.
"""

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import optics
import rl
import systems

dashed, solid = [1 / 6] * 6 + [0], [0] * 6 + [1]
star = systems.MDP.from_arrays([[dashed, solid]] * 7, np.zeros((7, 2)), start=np.full(7, 1 / 7), time_limit=1000)
behaviour, target = np.array([6 / 7, 1 / 7]), np.array([0.0, 1.0])
features = jnp.column_stack([jnp.diag(jnp.array([2] * 6 + [1])), jnp.array([1] * 6 + [2])])


class Baird(rl.LinearValues):
    def parameters(self, spaces, key):
        return jnp.array([1.0, 1, 1, 1, 1, 1, 10, 1])


def weighted(policy, step):
    return step._replace(weight=jnp.exp(-step.log_probability) * jnp.asarray(target)[step.action])


on_policy = rl.td(star, discount=0.99, step_size=0.01, policy=np.tile(behaviour, (7, 1)))
on_policy = on_policy.swap(values=Baird(lambda state: features[state], per_action=False), agent=rl.CandidAgent())
off_policy = on_policy.insert(model=optics.Lens(lambda policy: policy, weighted, name="importance"))

figure = Figure((10, 4), layout="constrained")
for axes, (name, diagram) in zip(figure.subplots(1, 2), [("off", off_policy), ("on", on_policy)], strict=True):
    runs = [rl.train(diagram, steps=0)]
    for _ in range(100):
        runs.append(runs[-1].resume(steps=10))
    weights = np.array([run.values[0] for run in runs])
    axes.plot(range(0, 1001, 10), weights, label=[f"w{i + 1}" for i in range(8)])
    axes.set(title=f"TD {name} the policy", xlabel="step", ylabel="weight")
    print(f"{name} the policy, the largest value goes from 12 to {abs(features @ weights[-1]).max():.0f}")
figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
figure.savefig("baird.png", dpi=120)
