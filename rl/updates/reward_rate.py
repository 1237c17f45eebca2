"""The average reward, as a box between the update and the model."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Stateful
from optics.numbers import non_negative
from optics.wires import PyTree
from rl.objective import Objective
from rl.wires import PARAMETERS, Setting


class RewardRate(Stateful):
    """Takes r̄ from every target, and learns it from what is left: r̄ ← r̄ + step_size·δ (Wan and others, 2021).

    At discount 1, r̄ tends to the reward per step of the policy that the choice values, whatever the behaviour.

    >>> import rl, systems
    >>> rl.sarsa(systems.make("access-control"), discount=1).insert(update=RewardRate(0.01))
    update >> reward-rate >> model >> environment(agent)
    """

    step_size: Setting = eqx.field(converter=non_negative("step_size"))
    dom = cod = (PARAMETERS,)
    accepts_back = (Objective,)

    def initial(self, *_: object) -> Array:
        return jnp.zeros(())

    def forward(self, rate: Array, parameters: PyTree) -> tuple[Array, PyTree]:
        return rate, parameters

    def backward(self, rate: Array, objective: Objective) -> tuple[Array, Objective]:
        examples = objective.examples
        if examples.spans or examples.target is None:
            raise TypeError("rl.RewardRate is for single steps, so use rl.SampledStep, with no window")
        examples = examples._replace(target=examples.target - rate, error=examples.error - rate)
        if examples.advantage is not None:
            examples = examples._replace(advantage=examples.advantage - rate)
        error = examples.error if examples.weight is None else examples.error.T * examples.weight
        return rate + self.step_size * error.mean(), objective.on(examples)
