"""Learning where an observation does not tell the whole state."""

from optics import Diagram
from optics.context import Filled
from optics.numbers import Number
from optics.part import Part, rewrite
from rl.algorithms.temporal_difference import q_learning
from rl.parts.memory import Memory
from systems.environment import Environment, System
from systems.sweep import Sweep


def with_memory(diagram: Diagram, length: int = 2) -> Diagram:
    """Any learner, with a memory of the `length` observations before the latest in front of its agent.

    >>> import systems
    >>> with_memory(q_learning(systems.make("FrozenLake-v1")))
    update >> model >> environment(memory(agent))
    """
    if not isinstance(diagram, Diagram):
        raise TypeError(f"diagram must be a learner such as rl.sarsa(system), found {diagram!r}")
    changed = []

    def remembering(part: Part) -> Part:
        if not (isinstance(part, Filled) and isinstance(part.comb, Environment)) or isinstance(part.comb, Sweep):
            return part
        changed.append(part)
        return part.comb(Memory(length)(part.inner))

    result = rewrite(diagram, remembering)
    if not changed:
        raise ValueError(f"diagram must have an agent that acts in an environment, as q_learning does; found {diagram}")
    return result


def memory_q_learning(
    system: System, discount: Number = 0.99, step_size: Number = 0.1, epsilon: Number = 0.1, length: int = 2
) -> Diagram:
    """Q-learning on the latest observation and the few before it."""
    return with_memory(q_learning(system, discount, step_size, epsilon), length)
