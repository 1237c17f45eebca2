"""A control law without exploration, and the limits on what it may give."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Stateful
from optics.part import replace
from optics.wires import PyTree
from rl.heads.values import Values
from rl.policies.control import clip
from rl.policies.distributions import DiagonalNormal
from rl.policies.policy import Policy, PolicyBox
from systems.environment import Feedback
from systems.sweep import Situation


class ControlLaw(PolicyBox):
    """u = origin + unit × the actor's output.

    If it is `anchored`, the output for a window at the set point is taken away. The set point is then an
    equilibrium of the loop whatever the weights are, as it is of the plant.

    >>> import rl
    >>> actor = Values(rl.Table(), jnp.array([[0.5]]))
    >>> ControlLaw(origin=np.array([10.0]), unit=np.array([4.0])).get(actor)(0).mode.tolist()
    [12.0]
    """

    origin: np.ndarray
    unit: np.ndarray
    anchored: bool = eqx.field(static=True, default=False)

    def forward(self, actor: Values) -> tuple[None, Policy]:
        return None, LawPolicy(actor, self)


class LawPolicy(Policy):
    actor: Values
    law: ControlLaw

    def __call__(self, observation: PyTree) -> DiagonalNormal:
        output = self.actor(Situation(observation))
        if self.law.anchored:
            output -= self.actor(Situation(replace(observation, features=jnp.eye(1, len(observation.features))[0])))
        return DiagonalNormal(self.law.origin + self.law.unit * output, None)

    def greedy(self) -> Policy:
        return self


class Limiter(Stateful):
    """Keeps a control within `bounds`, and within `move` of the last one, which at first is `rest`.

    >>> limiter = Limiter(bounds=np.array([[-1.0], [1.0]]), move=np.array([0.25]), rest=np.zeros(1))
    >>> limiter.forward(limiter.initial(), np.array([3.0]))[1].tolist()
    [0.25]
    """

    bounds: np.ndarray
    move: np.ndarray
    rest: np.ndarray
    dom = cod = ("action",)
    episodic = True

    def initial(self, *_: object) -> Array:
        return jnp.asarray(self.rest, float)

    def forward(self, last: Array, control: Array) -> tuple[Array, Array]:
        control = clip(clip(control, *self.bounds), last - self.move, last + self.move)
        return control, control

    def backward(self, control: Array, feedback: Feedback) -> tuple[Array, Feedback]:
        return jnp.where(feedback.over, self.rest, control), feedback
