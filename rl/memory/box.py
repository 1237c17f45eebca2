"""What every box of memory on the policy wire has in common."""

from typing import Any

from optics import Blank, Stateful
from rl.wires import POLICY
from systems.experience import Transition
from systems.sweep import EVERY


class ExperienceBox(Stateful):
    """(policy, experience) → (policy, experience). A subclass defines `passed`, where its memory may be `Blank`."""

    dom = cod = (POLICY,)
    accepts_back = (Transition,)

    def passed(self, memory: Any, experience: Transition) -> tuple[Any, Transition]:
        """The next memory, and the experience to send on."""
        raise NotImplementedError

    def initial(self, *_: Any) -> Any:
        return Blank()

    def forward(self, memory: Any, policy: Any) -> tuple[Any, Any]:
        return memory, policy

    def backward(self, memory: Any, experience: Transition) -> tuple[Any, Transition]:
        if experience.observation is EVERY:
            raise TypeError(
                "a sweep over every state has no steps to remember; take this box out, or use an environment"
            )
        return self.passed(memory, experience)
