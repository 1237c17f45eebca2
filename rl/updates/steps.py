"""The update, and those that take a step at a time."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax import Array

from optics import Stateful
from optics.numbers import non_negative
from rl.examples import Examples
from rl.heads.actor import ActorAndCritic, apart
from rl.heads.beliefs import Evidence, Pull
from rl.objective import Correction, Objective, moved
from rl.wires import PARAMETERS


class Update(Stateful):
    """An iteration that remembers the parameters that the model asks for.

    A subclass defines `backward(memory, objective)`, which gives (new memory, None). One that remembers
    more than the parameters also defines `initial` and `parameters`.
    """

    role = "update"
    dom, cod = (), (PARAMETERS,)

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Any:
        """The first memory. `parameters(key)` gives the parameters that the model starts from."""
        return parameters(key)

    def parameters(self, memory: Any) -> Any:
        """The parameters within the memory."""
        return memory

    def forward(self, memory: Any) -> tuple[Any, Any]:
        return memory, self.parameters(memory)


def differentiable(parameters: Any) -> Any:
    """The parameters, unless they hold a belief."""
    if any(isinstance(x, Evidence) for x in jax.tree.leaves(parameters, is_leaf=lambda x: isinstance(x, Evidence))):
        raise TypeError("rl.Averages and rl.Ridge keep their own evidence, so their update is rl.Revise")
    return parameters


def _stepped(objective: Objective, size: Any) -> Any:
    def apply(parameters: Any, correction: Correction) -> Any:
        return moved(parameters, size * correction.error, correction.direction)

    return objective.fold(apply, differentiable(objective.parameters))


class StepSize(Update):
    """θ ← θ + α·δ·∇θ. On a table, this is Q ← Q + α·(target − Q). On a batch it takes the mean of those changes."""

    step_size: Any = eqx.field(converter=non_negative("step_size"))
    accepts_back = (Objective,)

    @property
    def relaxation(self) -> Any:
        """The share of the way to its targets that a sweep goes. An update that has one lets a planner settle."""
        return self.step_size

    def backward(self, _: Any, objective: Objective) -> tuple[Any, None]:
        return _stepped(objective, self.step_size), None


class GradientStep(StepSize):
    """`StepSize`, with another size for an actor. On a plant these are Doya's updates (2000).

    w ← w + η·δ·∇V for the critic, and w ← w + η·δ·(n / σ)·∇u for the actor.
    """

    step_size: Any = eqx.field(default=0.001, converter=non_negative("step_size"))
    actor_step_size: Any = eqx.field(default=0.01, converter=non_negative("actor_step_size"))

    def backward(self, _: Any, objective: Objective) -> tuple[Any, None]:
        critic, actor = apart(objective)
        values = _stepped(critic, self.step_size)
        return values if actor is None else ActorAndCritic(values, *_stepped(actor, self.actor_step_size)), None


class Revise(Update):
    """The exact update of a belief. It emits the evidence along with the means, and a run reports the means."""

    accepts_back = (Objective,)

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Evidence:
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
