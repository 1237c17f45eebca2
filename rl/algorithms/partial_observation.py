"""Learning where an observation does not tell the whole state."""

import rl
from optics import Diagram
from optics.context import Filled
from optics.numbers import Number
from optics.part import Part, offered, rewrite
from rl.features.view import AsVector
from systems.contexts import is_interaction, simulator_of
from systems.environment import System
from systems.spaces import Continuous
from systems.sweep import Sweep


def with_memory(diagram: Diagram, length: int = 2, features: rl.Features | None = None) -> Diagram:
    """Any learner, with a memory of the `length` observations before the latest in front of its agent.

    One that keeps a window of its own gets those observations in it.

    >>> import systems
    >>> with_memory(rl.q_learning(systems.make("FrozenLake-v1")))
    update >> model >> environment(memory(agent))
    >>> with_memory(rl.dqn(systems.make("CartPole-v1")), 5, rl.Signature(2))
    update >> model >> units >> replay >> Copies(environment(history(vector(agent))), 16)

    Args:
        features: of real observations, to show in their place, such as `Signature` or `RawWindow`.
    """
    if not isinstance(diagram, Diagram):
        raise TypeError(f"diagram must be a learner such as rl.sarsa(system), found {diagram!r}")
    memory, changed = rl.Memory(length), []

    def visit(part: Part) -> Part:
        if not (isinstance(part, Filled) and is_interaction(part)) or isinstance(part.comb, Sweep):
            return part
        changed.append(part)
        return part.comb(_remembering(part, memory, features))

    result = rewrite(diagram, visit)
    if not changed:
        raise ValueError(f"diagram must have an agent that acts in an environment, as q_learning does; found {diagram}")
    return result


def _remembering(interaction: Filled, memory: rl.Memory, features: rl.Features | None) -> Diagram:
    """The agent of this interaction, behind its memory."""
    agent = interaction.inner
    if offered(agent, "remembering"):
        agent = rewrite(agent, lambda x: x.remembering(memory.length) if hasattr(x, "remembering") else x)
        return agent if features is None else agent.swap(features=features)
    if features is None:
        return memory(agent)
    simulator = simulator_of(interaction.comb)
    seen, actions = simulator.spaces
    if not isinstance(seen, Continuous) or getattr(actions, "masked", False):
        raise TypeError(f"features need real observations without a mask, but an observation is {seen}")
    return rl.History.over(memory.length, features, seen.size, simulator.dt or 1.0)(AsVector()(agent))


def memory_q_learning(
    system: System, discount: Number = 0.99, step_size: Number = 0.1, epsilon: Number = 0.1, length: int = 2
) -> Diagram:
    """Q-learning on the latest observation and the `length` before it.

    >>> import systems
    >>> memory_q_learning(systems.make("t-maze"))
    update >> model >> environment(memory(agent))
    """
    return with_memory(rl.q_learning(system, discount, step_size, epsilon), length)
