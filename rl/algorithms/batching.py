"""Any learner, on batches of steps."""

from optics import Copies, Diagram, Part, Unroll
from optics.context import Filled
from optics.counts import whole
from optics.part import rewrite
from systems.contexts import is_interaction
from systems.data.playback import Logged


def rollout(interaction: Diagram, steps: int, environments: int) -> Diagram:
    """Copies of a dataset would all play the same rows, so a dataset takes as many steps in a row instead."""
    steps, environments = whole(steps, "rollout_steps"), whole(environments, "environments")
    if isinstance(interaction, Filled) and isinstance(interaction.comb, Logged):
        return Unroll(interaction, steps * environments)
    copies = Copies(interaction, environments) if environments > 1 else interaction
    return Unroll(copies, steps) if steps > 1 else copies


def batched(diagram: Diagram, rollout_steps: int = 1, environments: int = 1) -> Diagram:
    """The learner with one update for every `rollout_steps` steps of each of `environments` copies.

    That takes the place of any batch that it had.

    >>> import rl, systems
    >>> batched(rl.q_learning(systems.make("CliffWalking-v1")), 4, 2)
    update >> model >> Unroll(Copies(environment(agent), 2), 4)
    """

    def wrapped(part: Part) -> Part:
        return rollout(part, rollout_steps, environments) if is_interaction(part) else part  # type: ignore[arg-type]

    return rewrite(rewrite(diagram, lambda part: part.inner if isinstance(part, Copies | Unroll) else part), wrapped)
