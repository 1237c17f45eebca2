"""Environments as contexts: the comb that runs episodes of any simulator around an agent."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Comb, Diagram, Stateful
from systems.masks import offered
from systems.returns import Ledger
from systems.spaces import Discrete, Spaces


class Feedback(NamedTuple):
    """What comes back along the action wire.

    `observation` is where the step led, also when the episode ended there. `terminated` says that
    there is no future, and `truncated` only that time ran out. `valid` is false where the
    simulation has lost the system, so that the step must not be learnt from.
    """

    reward: Array
    observation: Any
    terminated: Array
    truncated: Array
    valid: Any = True

    @property
    def over(self) -> Array:
        return self.terminated | self.truncated


class Simulator(eqx.Module):
    """The pure functions of one kind of system. It is a system itself."""

    def environment(self) -> Environment:
        return Environment(self)

    @property
    def spaces(self) -> Spaces:
        raise NotImplementedError

    @property
    def time_limit(self) -> int | None:
        raise NotImplementedError

    @property
    def terminates(self) -> bool:
        """Whether a step can end an episode before the time limit."""
        raise NotImplementedError

    @property
    def available(self) -> Any:
        """Which actions can be taken, shaped (S, A) or (A,), where some cannot and that is known beforehand."""
        return None

    @property
    def dt(self) -> float | None:
        """The time that a step takes, for a plant in continuous time."""
        return None

    @property
    def costs(self) -> bool:
        """Whether its scores are reported as costs, which are minus the returns."""
        return False

    @property
    def default_budget(self) -> tuple[int | None, int | None]:
        """The steps, or else the episodes, of a run that is given no budget."""
        return 1_000_000, None

    @property
    def repeats(self) -> bool:
        """Whether a policy that does not explore always plays the same episode, so that one evaluates it."""
        return False

    @property
    def codings(self) -> tuple[Any, Any] | None:
        """How observations and actions are written outside, if that is not as indices and vectors."""
        return None

    @property
    def noises(self) -> tuple[Any, Any]:
        """The noise that `reset` needs, and that `step` needs."""
        return None, None

    def blank(self) -> Any:
        """Any value of the state's type."""
        raise NotImplementedError

    def reset(self, state: Any, noise: Any) -> Any:
        """A start. Large buffers that it leaves as they are in `state` cost nothing."""
        raise NotImplementedError

    def restart(self, state: Any, over: Array, noise: Any) -> Any:
        """A start if the episode is over, and otherwise `state`."""
        return select(over, self.reset(state, noise), state)

    def step(self, state: Any, action: Array, noise: Any) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the episode terminated."""
        raise NotImplementedError

    def truncated(self, state: Any, elapsed: Array) -> Array:
        """Whether time has run out."""
        return jnp.bool(False) if self.time_limit is None else elapsed >= self.time_limit

    def observe(self, state: Any) -> Any:
        return offered(self.available, state)

    def true_state(self, state: Any) -> Any:
        """What reports show as the state."""
        return state

    def valid(self, state: Any) -> Any:
        return True

    def nominal(self) -> Simulator:
        """The system as it is evaluated, without any aids to training."""
        return self


class Wrapped(Simulator):
    """A simulator whose episodes are those of another."""

    inner: Simulator

    @property
    def time_limit(self) -> int | None:
        return self.inner.time_limit

    @property
    def terminates(self) -> bool:
        return self.inner.terminates


class Episode(NamedTuple):
    """The environment's memory. A finished episode stays here until the next step begins."""

    state: Any
    elapsed: Array
    over: Array
    reward: Array
    ledger: Ledger


class Environment(Comb):
    """The context for an agent (observation, nothing) → (action, feedback).

    It starts a new episode whenever the last one is over, and enforces the time limit.
    """

    simulator: Simulator
    role = "environment"

    def sides(self) -> tuple[Diagram, Diagram, int]:
        start_noise, step_noise = self.simulator.noises
        return Observe(self.simulator, start_noise), Respond(self.simulator, step_noise), 1


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`where` over pytrees. It passes over the leaves that both sides share."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


class Observe(Stateful):
    """The maps x0 and i of the context."""

    simulator: Simulator
    noise: Any
    dom, cod = (), ("observation", "episode")
    episodic = True

    def initial(self, *_: Any) -> Episode:
        return Episode(self.simulator.blank(), jnp.int32(0), jnp.bool(True), jnp.zeros(()), Ledger.empty())

    def forward(self, episode: Episode) -> tuple[None, tuple[Any, Episode]]:
        state = self.simulator.restart(episode.state, episode.over, self.noise)
        episode = episode._replace(state=state, elapsed=jnp.where(episode.over, 0, episode.elapsed))
        return None, (self.simulator.observe(state), episode)

    def backward(self, _residual: None, _observation: Any, episode: Episode) -> tuple[Episode, None]:
        return episode, None


class Respond(Box):
    """The map k of the context."""

    simulator: Simulator
    noise: Any
    dom, cod = ("action", "episode"), ()

    @property
    def accepts(self) -> tuple[Any, ...]:
        return (self.simulator.spaces.action.element,)

    def request(self) -> tuple[Spaces, None]:
        return self.simulator.spaces, None

    def forward(self, action: Array, episode: Episode) -> tuple[tuple[Array, Episode], None]:
        return (action, episode), None

    def backward(self, residual: tuple[Array, Episode]) -> tuple[Feedback, Episode]:
        action, episode = residual
        simulator = self.simulator
        state, reward, terminated = simulator.step(episode.state, action, self.noise)
        elapsed = episode.elapsed + 1
        truncated = simulator.truncated(state, elapsed)
        feedback = Feedback(reward, simulator.observe(state), terminated, truncated, simulator.valid(state))
        return feedback, Episode(state, elapsed, feedback.over, reward, episode.ledger.add(reward, feedback.over))


@runtime_checkable
class System(Protocol):
    """Anything that an algorithm can be run on."""

    def environment(self) -> Environment: ...


def environment(system: System) -> Environment:
    """The context of a system."""
    if not isinstance(system, System):
        raise TypeError(f"expected a system, as systems.make and systems.from_gymnasium give, found {system!r}")
    return system.environment()


def advice(system: Any) -> str:
    """What would work on a system, for the refusal of something that does not. A system may have its own `advice`."""
    if hasattr(system, "advice"):
        return system.advice
    if hasattr(system, "delays"):
        return "for a delay system, use value_gradient or ctac"
    if not isinstance(system, System):
        return "see systems.make"
    if all(isinstance(space, Discrete) for space in system.environment().simulator.spaces):
        return "to learn from samples, use q_learning"
    return "to learn from samples, use ppo"
