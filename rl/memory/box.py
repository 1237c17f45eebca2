"""What every box of memory on the policy wire has in common."""

from abc import abstractmethod

from jax import Array

from optics import Blank, Stateful
from optics.wires import PyTree
from rl.policies.policy import Policy
from rl.wires import POLICY
from systems.experience import Transition
from systems.spaces import Spaces
from systems.sweep import EVERY


class ExperienceBox(Stateful):
    """(policy, experience) → (policy, experience). A subclass defines `passed`, where its memory may be `Blank`."""

    dom = cod = (POLICY,)
    accepts_back = (Transition,)

    @abstractmethod
    def passed(self, memory: PyTree, experience: Transition, /) -> tuple[PyTree, Transition]:
        """The next memory, and the experience to send on."""

    def initial(self, key: Array, spaces: Spaces, /) -> PyTree:
        return Blank()

    def forward(self, memory: PyTree, policy: Policy, /) -> tuple[PyTree, Policy]:
        return memory, policy

    def backward(self, memory: PyTree, experience: Transition) -> tuple[PyTree, Transition]:
        if experience.observation is EVERY:
            raise TypeError(
                "a sweep over every state has no steps to remember; take this box out, or use an environment"
            )
        return self.passed(memory, experience)
