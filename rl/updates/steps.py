"""The update, and those that take a step at a time."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from optics import Schedule, Stateful
from optics.numbers import Number, non_negative, optional, positive
from optics.wires import PyTree
from rl.examples import Examples
from rl.heads.actor import ActorAndCritic, apart
from rl.heads.beliefs import Evidence, Pull
from rl.heads.head import Start
from rl.objective import Correction, Objective, moved
from rl.wires import PARAMETERS, Setting, Supplied
from systems.sweep import EVERY

LEAST_SHARE = 1 / 20
"""What is left of a step size that has been annealed."""


class Update(Stateful):
    """An iteration that remembers the parameters that the model asks for.

    A subclass defines `backward(memory, objective)`, which gives (new memory, None). One that remembers
    more than the parameters also defines `initial` and `parameters`.

    >>> import rl, systems
    >>> class SignDescent(Update):
    ...     def backward(self, parameters, objective):
    ...         return moved(parameters, -0.01, jax.tree.map(jnp.sign, objective.gradient())), None
    >>> rl.q_learning(systems.make("random-walk")).swap(update=SignDescent())
    update >> model >> environment(agent)
    """

    role = "update"
    dom, cod = (), (PARAMETERS,)

    def initial(self, key: Array, parameters: Start) -> PyTree:
        """The first memory. `parameters(key)` gives the parameters that the model starts from."""
        return parameters(key)

    def parameters(self, memory: PyTree) -> PyTree:
        """The parameters within the memory."""
        return memory

    def forward(self, memory: PyTree) -> tuple[PyTree, PyTree]:
        return memory, self.parameters(memory)

    @abstractmethod
    def backward(self, memory: PyTree, objective: Objective, /) -> tuple[PyTree, None]:
        """The next memory, and None."""


def differentiable(parameters: PyTree) -> PyTree:
    """The parameters, unless they hold a belief."""
    if any(isinstance(x, Evidence) for x in jax.tree.leaves(parameters, is_leaf=lambda x: isinstance(x, Evidence))):
        raise TypeError("rl.Averages and rl.Ridge keep their own evidence, so their update is rl.Revise")
    return parameters


class Elapsed(Schedule):
    """The steps so far."""

    def at(self, step: ArrayLike) -> Array:
        return jnp.asarray(step)


class StepSize(Update):
    """θ ← θ + α·δ·∇θ. On a table, this is Q ← Q + α·(target − Q). On a batch it takes the mean of those changes.

    >>> import rl
    >>> table, example = jnp.zeros((1, 2)), Examples(observation=0, action=1, target=None, error=jnp.array(8.0))
    >>> StepSize(0.25).backward(table, Objective(rl.Table(), table, example, rl.Squared()))[0].tolist()
    [[0.0, 2.0]]

    Args:
        annealing: α falls in a line to a twentieth, over this many steps for each parameter, and then stays. So the
            noise in a small table dies down, and a large one goes on learning. A sweep has no noise, and keeps its α.
    """

    step_size: Setting = eqx.field(converter=non_negative("step_size"))
    annealing: Supplied[Number | None] = eqx.field(
        default=None, kw_only=True, converter=optional(positive("annealing"))
    )
    _elapsed: Setting = eqx.field(default_factory=Elapsed, init=False)
    accepts_back = (Objective,)

    @property
    def relaxation(self) -> Array:
        """The share of the way to its targets that a sweep goes. An update that has one lets a planner settle."""
        return self.step_size

    def stepped(self, objective: Objective, size: Array) -> PyTree:
        """The objective's parameters after a step of this size."""
        if self.annealing is not None and objective.examples.observation is not EVERY:
            length = self.annealing * float(sum(map(jnp.size, jax.tree.leaves(objective.parameters))))
            size = size * jnp.maximum(1 - self._elapsed * ((1 - LEAST_SHARE) / length), LEAST_SHARE)

        def apply(parameters: PyTree, correction: Correction) -> PyTree:
            return moved(parameters, size * correction.error, correction.direction)

        return objective.fold(apply, differentiable(objective.parameters))

    def backward(self, _: PyTree, objective: Objective) -> tuple[PyTree, None]:
        return self.stepped(objective, self.step_size), None


class GradientStep(StepSize):
    """`StepSize`, with another size for an actor. On a plant these are Doya's updates (2000).

    w ← w + η·δ·∇V for the critic, and w ← w + η·δ·(n / σ)·∇u for the actor.

    >>> import rl, systems
    >>> rl.actor_critic(systems.make("CartPole-v1")).swap(update=GradientStep(0.01, actor_step_size=0.001))
    update >> model >> units >> Unroll(Copies(environment(agent), 8), 8)
    """

    step_size: Setting = eqx.field(default=0.001, converter=non_negative("step_size"))
    actor_step_size: Setting = eqx.field(default=0.01, converter=non_negative("actor_step_size"))

    def backward(self, _: PyTree, objective: Objective) -> tuple[PyTree, None]:
        critic, actor = apart(objective)
        values = self.stepped(critic, self.step_size)
        return values if actor is None else ActorAndCritic(values, *self.stepped(actor, self.actor_step_size)), None


class Revise(Update):
    """The exact update of a belief. It emits the evidence along with the means, and a run reports the means.

    For `Averages` that is Q ← Q + (r − Q) / n, and for `Ridge` a step of recursive least squares.

    >>> import rl, systems
    >>> rl.q_learning(systems.make("ten-armed-testbed")).swap(values=rl.Averages(), choice=rl.Zero(), update=Revise())
    update >> model >> environment(agent)
    """

    accepts_back = (Objective,)

    def initial(self, key: Array, parameters: Start) -> Evidence:
        if not isinstance(belief := parameters(key), Evidence):
            raise TypeError("only rl.Averages() and rl.Ridge() can be revised; for other values, use rl.StepSize")
        return belief

    def parameters(self, memory: Evidence) -> Array:
        return memory.reported()

    def forward(self, memory: Evidence) -> tuple[Evidence, Evidence]:
        return memory, memory

    def backward(self, memory: Evidence, objective: Objective) -> tuple[Evidence, None]:
        def revised(belief: Evidence, example: Examples) -> Evidence:
            if example.target is None and example.last is None:
                raise TypeError("a belief counts whole examples, and traces give shares of one; use rl.Window")
            error, (context, arm) = objective.on(example._replace(weight=None), belief).correction()
            return belief.revised(error, Pull(context, arm if example.weight is None else arm * (example.weight > 0)))

        return objective.examples.each(revised, memory), None
