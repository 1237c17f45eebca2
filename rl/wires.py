"""The wires of every learner, and the types of what the interpreter supplies to its boxes.

    update >> head >> (policy @ prediction @ lag) >> backup >> memory >> environment(features(agent))

| Wire       | Forward                                    | Backward     |
|------------|--------------------------------------------|--------------|
| parameters | any pytree                                 | `Objective`  |
| values     | `Values`, to act by                        | nothing      |
| prediction | `Values`, to be corrected                  | `Examples`   |
| future     | `Values`, to bootstrap from                | nothing      |
| policy     | `Policy`                                   | `Transition` |
| situation  | `Situation`, within the Bellman optic      | its value    |

Before the backup, what comes back along the policy wire is `Examples`, which an actor learns from.
"""

from typing import Protocol, TypeVar

from jax import Array

from optics.numbers import Number
from optics.sources import Noise
from optics.wires import Wire

T = TypeVar("T", contravariant=True)


class Supplied(Protocol[T]):
    """The type of a box's field that is given a `T`, and that a pass reads as this step's array."""

    def __get__(self, box: object, kind: object = None) -> Array: ...

    def __set__(self, box: object, given: T) -> None: ...


Setting = Supplied[Number | Array]
Sample = Supplied[Noise]

PARAMETERS = Wire.typed("parameters", "an update, such as rl.StepSize or rl.Optimiser")
VALUES = Wire.typed("values", "rl.Head, inside rl.Model(values, policy, bellman)")
PREDICTION = Wire.typed("prediction", "rl.Head, inside rl.Model(values, policy, bellman)")
FUTURE = Wire.typed("future", "rl.Head; give a lag to rl.Model as lag=, or swap it in for the part 'target'")
POLICY = Wire.typed("policy", "rl.Model, or a box of memory after it")
SITUATION = Wire.typed("situation", "a step, such as rl.SampledStep; join the two with rl.bellman(step, choice)")
