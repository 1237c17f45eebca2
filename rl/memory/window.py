"""Windows and traces: boxes that send each step back with the earlier steps of its episode."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp

from optics.batching import Axes
from optics.iteration import is_blank
from optics.numbers import count, fraction
from rl.memory.box import ExperienceBox
from rl.wires import Setting
from systems.environment import Feedback, select
from systems.experience import Earlier, Recent, Transition

LONGEST = 10**7
"""The most steps that a window or a trace may be asked to span."""


class Recorder(ExperienceBox):
    """It keeps a ring for each copy of the environment."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The steps in a ring."""

    @abstractmethod
    def step(self, recent: Recent, latest: Transition, /) -> tuple[Recent, Transition]:
        """The ring after this step, and the step with those before it."""

    def passed(self, recent: Recent, experience: Transition) -> tuple[Recent, Transition]:
        axes = experience.batch_axes()
        if experience.earlier is not None:
            raise TypeError("the steps already come with a window or with traces; keep one of rl.Window and rl.Traces")
        if not set(axes) <= {"time", "copies"}:
            raise TypeError("a window needs its steps in order; put it nearer the agent, as in rl.Replay >> rl.Window")
        if not axes:
            return self.step(Recent.empty(experience, self.capacity) if is_blank(recent) else recent, experience)
        paths = experience.trajectories()
        if is_blank(recent):
            recent = jax.vmap(lambda step: Recent.empty(step, self.capacity))(jax.tree.map(lambda x: x[0], paths))
        recent, windows = jax.lax.scan(jax.vmap(self.step), recent, paths)
        return recent, windows._replace(axes=Axes(("batch", "batch")))


class Window(Recorder):
    """Holds each step until its return has `steps` rewards, or its episode is over: G = r₁ + … + γⁿ⁻¹·rₙ + γⁿ·v.

    Steps are let go `stride` at a time, so a return has up to steps + stride − 1 rewards, and the
    work for each step is about steps / stride. A step that is not valid ends the window before it.

    >>> import rl, systems
    >>> rl.dqn(systems.make("CartPole-v1")).insert(replay=Window(3))
    update >> model >> units >> replay >> window >> Copies(environment(agent), 16)
    """

    steps: int = eqx.field(static=True, converter=count("steps", most=LONGEST))
    stride: int = eqx.field(static=True, default=1, converter=count("stride", most=LONGEST))

    @property
    def capacity(self) -> int:
        return self.steps + self.stride - 1

    def step(self, before: Recent, latest: Transition) -> tuple[Recent, Transition]:
        recent, valid = before.add(latest), latest.feedback.valid
        if valid is not True:
            last = recent.at(jnp.minimum(1, self.capacity - 1))
            onward = None if latest.next_action is None else latest.action
            cut = Feedback(last.feedback.reward, latest.observation, jnp.bool(False), jnp.bool(True), before.length > 0)
            last = latest._replace(observation=last.observation, action=last.action, feedback=cut, next_action=onward)
            latest, (head, length) = select(valid, (latest, recent[3:]), (last, before[3:]))
            recent = recent._replace(head=head, length=length)
        due = jnp.where(latest.feedback.over, recent.length, jnp.where(recent.length == self.capacity, self.stride, 0))
        return recent._replace(length=recent.length - due), latest._replace(earlier=Earlier(recent, due))


class Traces(Recorder):
    """Accumulating eligibility traces, kept as a list of the episode's latest `length` steps (Sutton, 1988).

    The step k before the latest gets (γ × decay)ᵏ of that one's error.

    >>> import rl, systems
    >>> rl.td(systems.make("random-walk")).insert(model=Traces(0.8))
    update >> model >> traces >> environment(agent)
    """

    decay: Setting = eqx.field(converter=fraction("trace_decay"))
    length: int = eqx.field(static=True, default=1000, converter=count("length", most=LONGEST))

    @property
    def capacity(self) -> int:
        return self.length

    def step(self, recent: Recent, latest: Transition) -> tuple[Recent, Transition]:
        recent = recent.add(latest)
        kept = recent._replace(length=jnp.where(latest.feedback.over, 0, recent.length * latest.feedback.valid))
        return kept, latest._replace(earlier=Earlier(recent, decay=self.decay))
