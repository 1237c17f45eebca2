"""The update that waits its turn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics.iteration import has_blank
from optics.numbers import count
from rl.objective import Objective
from rl.updates.steps import Update


class Turn(NamedTuple):
    memory: Any
    wait: Array


class Delayed(Update):
    """Gives `update` the last of every `period` objectives, as TD3 does its actor's (Fujimoto and others, 2018).

    >>> import rl
    >>> Delayed(rl.Optimiser("adam", 1e-3), 2)
    update
    """

    update: Update
    period: int = eqx.field(static=True, converter=count("period"))
    accepts_back = (Objective,)
    delegates = True

    def __check_init__(self) -> None:
        if not isinstance(self.update, Update):
            raise TypeError(f"update must be one such as rl.Optimiser, found {self.update!r}")

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Turn:
        return Turn(self.update.initial(key, parameters), jnp.int32(self.period - 1))

    def parameters(self, turn: Turn) -> Any:
        return self.update.parameters(turn.memory)

    def forward(self, turn: Turn) -> tuple[Turn, Any]:
        return turn, self.update.forward(turn.memory)[1]

    def backward(self, turn: Turn, objective: Objective) -> tuple[Turn, None]:
        def updated() -> Any:
            return self.update.backward(self.update.forward(turn.memory)[0], objective)[0]

        memory = updated() if has_blank(turn.memory) else jax.lax.cond(turn.wait == 0, updated, lambda: turn.memory)
        return Turn(memory, jnp.where(turn.wait == 0, self.period, turn.wait) - 1), None
