"""Logged transitions as a context, in which only the actions that the data covers are available."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Diagram, identity
from optics.wires import PyTree
from optics.xla.indexing import read
from systems.adapters.coding import Coding
from systems.environment import Environment, Episode, Feedback, Observe, Respond, Simulator, Wrapped
from systems.experience import Transition
from systems.masks import Masked, bare, offered
from systems.naming import Naming
from systems.spaces import Spaces

P = TypeVar("P")


class Log(NamedTuple):
    """Transitions, with a row for each."""

    observation: PyTree
    action: PyTree
    feedback: Feedback


class Position(NamedTuple):
    """The next row to play, and what is now in view."""

    row: Array
    observation: Array


class Playback(Simulator[Position]):
    """Plays the rows in order, whatever the action, and then starts again.

    `dead_ends` flags the states that are entered and never left. No learner could update their
    values, so a row that enters one is learnt from as if it terminated, with `dead_end` more reward.
    """

    log: Log
    source: Simulator | None
    logged_spaces: Spaces = eqx.field(static=True)
    coverage: np.ndarray | None
    dead_ends: np.ndarray | None
    dead_end: float
    logged_codings: tuple[Coding, Coding] | None
    naming: Naming
    recipe: str | None = eqx.field(static=True, default=None)
    time_limit = None
    terminates = True

    @property
    def known_as(self) -> dict[str, str]:
        return {"log": self.recipe} if self.recipe else {}

    @property
    def spaces(self) -> Spaces:
        return self.logged_spaces.masking(self.coverage is not None)

    @property
    def available(self) -> np.ndarray | None:
        return self.coverage

    @property
    def codings(self) -> tuple[Coding, Coding] | None:
        return self.logged_codings or (None if self.source is None else self.source.codings)

    def row(self, state: Position) -> Log:
        return jax.tree.map(lambda column: read(column, state.row), self.log)

    def presented(self, row: Log) -> Log:
        """One row as a learner gets it."""
        feedback = row.feedback
        if self.dead_ends is not None:
            stuck = read(self.dead_ends, feedback.observation) & ~feedback.terminated
            reward = feedback.reward + jnp.where(stuck, self.dead_end, 0)
            feedback = feedback._replace(reward=reward, terminated=feedback.terminated | stuck)
        feedback = feedback._replace(observation=offered(self.coverage, feedback.observation))
        return Log(offered(self.coverage, row.observation), row.action, feedback)

    def blank(self) -> Position:
        return Position(jnp.int32(0), read(self.log.observation, 0))

    def reset(self, state: Position, noise: None) -> Position:
        return Position(state.row, self.row(state).observation)

    def step(self, state: Position, action: Array, noise: None) -> tuple[Position, Array, Array]:
        feedback = self.row(state).feedback
        following = Position((state.row + 1) % len(self.log.action), feedback.observation)
        return following, feedback.reward, feedback.terminated

    def observe(self, state: Position) -> Array | Masked:
        return offered(self.coverage, state.observation)

    def nominal(self) -> Simulator:
        if self.source is None:
            raise ValueError("a dataset cannot say what a policy would earn; give it the system, with system=")
        return self.source.nominal() if self.coverage is None else Covered(self.source.nominal(), self.coverage)


class Covered(Wrapped):
    """A system that offers only the actions that some data covers, unless its own mask leaves none of those."""

    coverage: np.ndarray

    @property
    def spaces(self) -> Spaces:
        return self.inner.spaces.masking(True)

    @property
    def available(self) -> np.ndarray:
        return self.coverage

    def observe(self, state: PyTree) -> Masked:
        own = self.inner.observe(state)
        covered = offered(self.coverage, bare(own))
        if not isinstance(own, Masked):
            return covered
        both = own.available & covered.available
        return Masked(own.observation, jnp.where(both.any(), both, own.available))

    def valid(self, state: PyTree) -> Array | bool:
        return self.inner.valid(state)


class Logged(Environment):
    """The offline context. The agent's choice changes nothing, and its experience has the logged action instead."""

    simulator: Playback

    @property
    def default_steps(self) -> int:
        """Enough for every row to be learnt from several times."""
        return max(1_000_000, 10 * len(self.simulator.log.action))

    def around(self, inner: Diagram) -> Diagram:
        before = (identity(0) @ Observe(self.simulator, None)).named(self.name)
        after = (identity(0) @ RespondFromLog(self.simulator, None).named("respond")).named(self.name)
        return identity("policy") @ before >> Overrule(self.simulator) >> inner @ identity("episode") >> after

    def sides(self) -> tuple[Diagram, Diagram, int]:
        raise TypeError("a dataset overrules its agent, so it cannot share a hole; join the whole diagrams with @")


class Overrule(Box):
    """Puts the logged action into the experience."""

    playback: Playback
    dom = cod = ("policy", "observation", "episode")

    def forward(self, policy: P, observation: PyTree, episode: Episode) -> tuple[Array, tuple[P, PyTree, Episode]]:
        return self.playback.row(episode.state).action, (policy, observation, episode)

    def backward(
        self, action: Array, experience: Transition, _: None, episode: Episode
    ) -> tuple[Transition, None, Episode]:
        return experience._replace(action=action), None, episode


class RespondFromLog(Respond):
    """Answers with the logged feedback, so that an episode is cut short where the log's was."""

    simulator: Playback

    def backward(self, residual: tuple[Array, Episode]) -> tuple[Feedback, Episode]:
        (_, before), (_, after) = residual, super().backward(residual)
        row = self.simulator.row(before.state)
        reward, over = row.feedback.reward, row.feedback.over
        return self.simulator.presented(row).feedback, after._replace(over=over, ledger=before.ledger.add(reward, over))
