"""The update that waits its turn."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics.iteration import has_blank
from optics.numbers import count
from optics.wires import PyTree
from rl.heads.head import Start
from rl.objective import Objective
from rl.updates.steps import Update


class Turn(NamedTuple):
    memory: PyTree
    wait: Array


class Delayed(Update):
    """Gives `update` the last of every `period` objectives, as TD3 does its actor's (Fujimoto and others, 2018).

    >>> import rl
    >>> table, example = jnp.zeros((1, 1)), rl.Examples(0, 0, None, error=jnp.array(8.0))
    >>> update, objective = Delayed(rl.StepSize(0.5), 2), Objective(rl.Table(), table, example, rl.Squared())
    >>> first, _ = update.backward(update.initial(None, lambda key: table), objective)
    >>> first.memory.item(), update.backward(first, objective)[0].memory.item()
    (0.0, 4.0)
    """

    update: Update
    period: int = eqx.field(static=True, converter=count("period"))
    accepts_back = (Objective,)
    delegates = True

    def __check_init__(self) -> None:
        if not isinstance(self.update, Update):
            raise TypeError(f"update must be one such as rl.Optimiser, found {self.update!r}")

    def initial(self, key: Array, parameters: Start) -> Turn:
        return Turn(self.update.initial(key, parameters), jnp.int32(self.period - 1))

    def parameters(self, turn: Turn) -> PyTree:
        return self.update.parameters(turn.memory)

    def forward(self, turn: Turn) -> tuple[Turn, PyTree]:
        return turn, self.update.forward(turn.memory)[1]

    def backward(self, turn: Turn, objective: Objective) -> tuple[Turn, None]:
        def updated() -> PyTree:
            return self.update.backward(self.update.forward(turn.memory)[0], objective)[0]

        memory = updated() if has_blank(turn.memory) else jax.lax.cond(turn.wait == 0, updated, lambda: turn.memory)
        return Turn(memory, jnp.where(turn.wait == 0, self.period, turn.wait) - 1), None
