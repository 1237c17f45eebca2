"""A plain `optics.Context` where an environment is expected. It answers each action with `Feedback`."""

from typing import NamedTuple, TypeGuard, cast

import jax
import jax.numpy as jnp
from jax import Array

from optics import Context, Key, Part, Stateful
from optics.context import Filled
from optics.part import walk
from optics.wires import PyTree
from systems.environment import Environment, Episode, Feedback, Simulator, select
from systems.masks import Observation, bare
from systems.returns import Ledger
from systems.spaces import Continuous, Discrete, Spaces


class Turn(NamedTuple):
    """The context's own memory and observation, and the feedback that led to them."""

    memory: PyTree
    observation: PyTree
    feedback: Feedback


class Contextual(Simulator[Turn]):
    """The episodes of a context, each from its `initial`. Without a request, its spaces go by its types."""

    context: Context

    @property
    def spaces(self) -> Spaces:
        if self.context.request is not None:
            return self.context.request
        seen = bare(jax.eval_shape(self.blank).observation)
        return Spaces(Continuous(seen.size) if seen.ndim else Discrete(2**31 - 1), cast(Discrete, _AnyAction()))

    @property
    def noises(self) -> tuple[PyTree, PyTree]:
        return Key(), self.context.noise

    def blank(self) -> Turn:
        return self.reset(None, jax.random.key(0))

    def reset(self, state: Turn | None, noise: Array) -> Turn:
        start = self.context.initial
        memory, observation = jax.tree.map(jnp.asarray, start(noise) if callable(start) else start)
        return Turn(memory, observation, Feedback(jnp.zeros(()), observation, *jnp.array([False, False, True])))

    def step(self, state: Turn, action: Array, noise: PyTree) -> tuple[Turn, Array, Array]:
        memory, feedback = self.context.respond(state.memory, action, **({} if noise is None else {"noise": noise}))
        turn = jax.tree.map(
            lambda x, old: jnp.asarray(x, old.dtype), Turn._make((*self.context.iterate(memory, None), feedback)), state
        )
        return turn, turn.feedback.reward, turn.feedback.terminated

    def truncated(self, state: Turn, elapsed: Array) -> Array:
        return state.feedback.truncated

    def observe(self, state: Turn) -> Observation:
        return select(state.feedback.over, state.feedback.observation, state.observation)

    def true_state(self, state: Turn) -> Array:
        return bare(self.observe(state))


class _AnyAction(NamedTuple):
    element: None = None
    size: int = 0


def is_interaction(part: Part) -> TypeGuard[Filled]:
    """Whether this is an environment with its agent inside. A context is one if what it holds takes `Feedback`."""
    if not isinstance(part, Filled):
        return False
    if isinstance(part.comb, Context):
        return any(Feedback in getattr(box, "accepts_back", ()) for _, box in walk(part.inner))
    return any(isinstance(inside, Environment) for _, inside in walk(part.comb))


def simulator_of(comb: Part) -> Simulator:
    return Contextual(comb) if isinstance(comb, Context) else cast(Environment, comb).simulator


class Scores(Stateful):
    """On the action wire inside a context, it keeps the returns that an `Environment` keeps for itself."""

    dom = cod = ("action",)

    def initial(self, *_: object) -> Episode:
        return Episode(None, jnp.int32(0), jnp.bool(True), jnp.zeros(()), Ledger.empty())

    def forward(self, episode: Episode, action: PyTree) -> tuple[Episode, PyTree]:
        return episode, action

    def backward(self, episode: Episode, feedback: Feedback) -> tuple[Episode, Feedback]:
        return episode._replace(ledger=episode.ledger.add(feedback.reward, jnp.asarray(feedback.over))), feedback
