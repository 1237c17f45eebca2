"""The average reward, as a box between the update and the model."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Stateful
from optics.numbers import non_negative
from rl.objective import Objective
from rl.wires import PARAMETERS


class RewardRate(Stateful):
    """Takes r̄ from every target, and learns it from what is left: r̄ ← r̄ + step_size·δ (Wan and others, 2021).

    At discount 1, r̄ tends to the reward per step of the policy that the choice values, whatever the behaviour.

    >>> import rl, systems
    >>> steady = systems.MDP.from_arrays([[[1.0]]], [[3.0]])
    >>> run = rl.train(rl.q_learning(steady, discount=1).insert(update=RewardRate(0.1)), steps=200)
    >>> print(f"{run.memory('reward-rate')[0]:.3f}")
    3.000
    """

    step_size: Any = eqx.field(converter=non_negative("step_size"))
    dom = cod = (PARAMETERS,)
    accepts_back = (Objective,)

    def initial(self, *_: Any) -> Array:
        return jnp.zeros(())

    def forward(self, rate: Array, parameters: Any) -> tuple[Array, Any]:
        return rate, parameters

    def backward(self, rate: Array, objective: Objective) -> tuple[Array, Objective]:
        examples = objective.examples
        if examples.pending is not None or examples.target is None or examples.advantage is not None:
            raise TypeError("rl.RewardRate needs the targets of single steps for one head: no window, traces or actor")
        examples = examples._replace(target=examples.target - rate, error=examples.error - rate)
        error = examples.error if examples.weight is None else examples.error.T * examples.weight
        return rate + self.step_size * error.mean(), objective.on(examples)
