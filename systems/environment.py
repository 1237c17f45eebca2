"""Environments as contexts: the comb that runs episodes of any simulator around an agent."""

from __future__ import annotations

from abc import abstractmethod
from operator import attrgetter
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Comb, Diagram, Stateful
from optics.wires import PyTree
from systems.masks import Observation, offered
from systems.returns import Ledger
from systems.spaces import Continuous, Discrete, Spaces

S = TypeVar("S")


class Feedback(NamedTuple):
    """What comes back along the action wire.

    `observation` is where the step led, also when the episode ended there. `terminated` says that
    there is no future, and `truncated` only that time ran out. `valid` is false where the
    simulation has lost the system, so that the step must not be learnt from.

    >>> Feedback(reward=1.0, observation=4, terminated=False, truncated=True).over
    True
    """

    reward: Array
    observation: PyTree
    terminated: Array
    truncated: Array
    valid: Any = True

    @property
    def over(self) -> Array:
        return self.terminated | self.truncated


class Simulator(eqx.Module, Generic[S]):
    """The pure functions of one kind of system, whose state is an `S`. It is a system itself.

    A subclass gives `spaces`, `blank`, `step`, and either `reset` or `restart`.

    >>> class Corridor(Simulator):
    ...     spaces = Spaces(observation=Discrete(4), action=Discrete(2))
    ...     def blank(self):
    ...         return jnp.int32(0)
    ...     def reset(self, state, noise):
    ...         return jnp.int32(0)
    ...     def step(self, state, action, noise):
    ...         return state + action, -1.0, state + action == 3
    >>> Corridor().step(2, 1, None)
    (3, -1.0, True)
    """

    def environment(self) -> Environment:
        return Environment(self)

    @property
    @abstractmethod
    def spaces(self) -> Spaces[Discrete | Continuous]: ...

    @property
    def time_limit(self) -> int | None:
        """The most steps in an episode."""
        return None

    @property
    def terminates(self) -> bool:
        """Whether a step can end an episode before the time limit."""
        return True

    @property
    def available(self) -> np.ndarray | None:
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
    def noises(self) -> tuple[PyTree, PyTree]:
        """The noise that `reset` needs, and that `step` needs."""
        return None, None

    @abstractmethod
    def blank(self) -> S:
        """Any value of the state's type."""

    def reset(self, state: S, noise: PyTree) -> S:
        """A start. Large buffers that it leaves as they are in `state` cost nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define reset")

    def restart(self, state: S, over: Array, noise: PyTree) -> S:
        """A start if the episode is over, and otherwise `state`."""
        return select(over, self.reset(state, noise), state)

    @abstractmethod
    def step(self, state: S, action: Array, noise: PyTree) -> tuple[S, Array, Array]:
        """The next state, the reward, and whether the episode terminated."""

    def truncated(self, state: S, elapsed: Array) -> Array:
        """Whether time has run out."""
        return jnp.bool(False) if self.time_limit is None else elapsed >= self.time_limit

    def observe(self, state: S) -> Observation:
        return offered(self.available, state)

    def true_state(self, state: S) -> PyTree:
        """What reports show as the state."""
        return state

    def valid(self, state: S) -> Array | bool:
        return True

    def nominal(self) -> Simulator:
        """The system as it is evaluated, without any aids to training."""
        return self


def of_inner(name: str) -> Any:
    """For the class of a simulator that holds another as `inner`: that one's attribute or method, as its own."""
    return property(attrgetter(f"inner.{name}"))


class Wrapped(Simulator[S]):
    """A simulator with the states and the episodes of another. A subclass changes what is shown of them."""

    inner: Simulator[S]
    spaces, time_limit, terminates, noises = map(of_inner, ("spaces", "time_limit", "terminates", "noises"))
    blank, reset, restart, step = map(of_inner, ("blank", "reset", "restart", "step"))
    truncated, observe, true_state, valid = map(of_inner, ("truncated", "observe", "true_state", "valid"))


class Episode(NamedTuple):
    """The environment's memory. A finished episode stays here until the next step begins."""

    state: PyTree
    elapsed: Array
    over: Array
    reward: Array
    ledger: Ledger


class Environment(Comb):
    """The context for an agent (observation, nothing) → (action, feedback).

    It starts a new episode whenever the last one is over, and enforces the time limit.

    >>> import optics, systems
    >>> push_right = optics.Lens(lambda observation: jnp.int32(1))
    >>> Environment(systems.CartPole())(push_right)
    environment(lens)
    """

    simulator: Simulator
    role = "environment"

    def sides(self) -> tuple[Diagram, Diagram, int]:
        start_noise, step_noise = self.simulator.noises
        return Observe(self.simulator, start_noise), Respond(self.simulator, step_noise), 1


def select(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """`where` over pytrees. It passes over the leaves that both sides share."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


class Observe(Stateful):
    """The maps x0 and i of the context."""

    simulator: Simulator
    noise: PyTree
    dom, cod = (), ("observation", "episode")
    episodic = True

    def initial(self, *_: object) -> Episode:
        return Episode(self.simulator.blank(), jnp.int32(0), jnp.bool(True), jnp.zeros(()), Ledger.empty())

    def forward(self, episode: Episode) -> tuple[None, tuple[Observation, Episode]]:
        state = self.simulator.restart(episode.state, episode.over, self.noise)
        episode = episode._replace(state=state, elapsed=jnp.where(episode.over, 0, episode.elapsed))
        return None, (self.simulator.observe(state), episode)

    def backward(self, _residual: None, _observation: object, episode: Episode) -> tuple[Episode, None]:
        return episode, None


class Respond(Box):
    """The map k of the context."""

    simulator: Simulator
    noise: PyTree
    dom, cod = ("action", "episode"), ()

    @property
    def accepts(self) -> tuple[object, ...]:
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
    """Anything that an algorithm can be run on.

    >>> import systems
    >>> isinstance(systems.CartPole(), System), isinstance("CartPole-v1", System)
    (True, False)
    """

    def environment(self) -> Environment: ...


def environment(system: System) -> Environment:
    """The context of a system."""
    if not isinstance(system, System):
        raise TypeError(f"expected a system, as systems.make and systems.from_gymnasium give, found {system!r}")
    return system.environment()


def advice(system: object) -> str:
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
