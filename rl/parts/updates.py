"""Updates: iterations that emit the parameters and absorb the model's change."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax import Array

from optics import Stateful
from optics.numbers import non_negative
from optics.xla.indexing import read, write
from rl.parts.experience import Change, Correction
from rl.parts.values import Row
from systems.sweep import EVERY


class Update(Stateful):
    """An iteration that remembers the parameters that the model asks for.

    A subclass defines `backward(memory, change)`, which gives (new memory, None). One that remembers
    more than the parameters also defines `initial` and `parameters`.
    """

    role = "update"
    dom, cod = (), ("parameters",)

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Any:
        """The first memory. `parameters(key)` gives the parameters that the model starts from."""
        return parameters(key)

    def parameters(self, memory: Any) -> Any:
        """The parameters within the memory."""
        return memory

    def forward(self, memory: Any) -> tuple[Any, Any]:
        return memory, self.parameters(memory)


class StepSize(Update):
    """θ ← θ + α·δ·∇θ. On a table, this is Q ← Q + α·(target − Q)."""

    step_size: Any = eqx.field(converter=non_negative("step_size"))
    accepts_back = (Change,)

    def backward(self, parameters: Any, change: Change) -> tuple[Any, None]:
        def apply(parameters: Any, correction: Correction) -> Any:
            return moved(parameters, self.step_size * correction.error, correction.direction)

        return change.fold(apply, parameters), None


def moved(parameters: Any, distance: Array, direction: Any) -> Any:
    """parameters + distance × direction, touching only the rows that change."""
    if not isinstance(direction, Row):
        return jax.tree.map(lambda x, dx: x + distance * dx, parameters, direction)
    index, change = direction.index, distance * direction.entries
    return parameters + change if index is EVERY else write(parameters, index, read(parameters, index) + change)
