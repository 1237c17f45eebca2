"""Prioritised replay (Schaul and others, 2016): the box that draws, and the box that tells it the errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Blank, Stateful
from optics.iteration import is_blank
from optics.numbers import Number, fraction
from optics.wires import PyTree
from optics.xla.indexing import take
from rl.examples import Examples
from rl.memory.replay import Buffer, Replay
from rl.policies.distributions import Distribution
from rl.policies.policy import Policy
from rl.wires import POLICY, Setting
from systems.experience import Transition

BRANCHES = 16

FAINTEST = 1e-4
"""No priority is below this share of the highest, so every step can be drawn again."""


class Judged(Policy):
    """A policy that brings the size of each error in the last batch."""

    policy: Policy
    errors: PyTree

    def __call__(self, observation: PyTree) -> Distribution:
        return self.policy(observation)

    def greedy(self) -> Policy:
        return self.policy.greedy()


class Errors(Stateful):
    """After the part `policy`, it keeps |δ| of each example, and sends that forward with the next policy.

    Experience flows toward the model, so this is how a box of memory hears what the model made of it. Of quantiles,
    δ is the error in their mean. See `Prioritised`.

    >>> import rl
    >>> rl.EpsilonGreedy(0.1) >> Errors()
    policy >> errors

    In `sac` or `td3`, the policy comes from the part `actor-head`, so put `Errors() @ optics.identity(2)` after that.
    """

    dom = cod = (POLICY,)
    accepts_back = (Examples,)

    def initial(self, *_: object) -> Blank:
        return Blank()

    def forward(self, errors: PyTree, policy: Policy) -> tuple[None, Policy]:
        return None, Judged(policy, errors)

    def backward(self, _: None, examples: Examples) -> tuple[Array, Examples]:
        error = examples.error.reshape(len(examples.error) if examples.axes else 1, -1)
        return abs(error.mean(1)), examples


class SumTree(NamedTuple):
    """Priorities, and above them their sums in groups. Each level is shaped (groups, BRANCHES), the root first."""

    levels: tuple[Array, ...]

    @staticmethod
    def empty(size: int) -> "SumTree":
        groups = -(-size // BRANCHES)
        return SumTree((*(SumTree.empty(groups).levels if groups > 1 else ()), jnp.zeros((groups, BRANCHES))))

    def set(self, places: Array, priorities: Array) -> "SumTree":
        """Negative places are left out. Each sum is made afresh, so rounding does not build up."""
        levels = []
        for level in self.levels[::-1]:
            level = level.ravel().at[places].set(priorities, mode="drop", wrap_negative_indices=False)
            levels.append(level.reshape(-1, BRANCHES))
            places //= BRANCHES
            priorities = take(levels[-1], jnp.maximum(places, 0)).sum(1)
        return SumTree(tuple(levels[::-1]))

    def find(self, shares: Array) -> tuple[Array, Array]:
        """Where the running sum reaches each share of the total, and the priority there, which is never 0."""
        places, amounts = jnp.zeros(len(shares), jnp.int32), shares * self.levels[0].sum()
        for level in self.levels:
            sums = take(level, places)
            running = jnp.where(sums > 0, jnp.matmul(sums, np.tri(BRANCHES).T, precision="highest"), -1)
            short = running < jnp.minimum(amounts, running.max(1))[:, None]
            places = places * BRANCHES + jnp.where(short, BRANCHES, jnp.arange(BRANCHES, dtype=jnp.int32)).min(1)
            amounts -= jnp.where(short, running, 0).max(1, initial=0)
        return places, take(self.levels[-1].ravel(), places)


class Ranked(NamedTuple):
    """A buffer with its priorities, the highest that there has been, and the rows last drawn."""

    buffer: Buffer
    priorities: SumTree
    highest: Array
    drawn: Array


class Prioritised(Replay):
    """Replay that draws a step with a probability P in proportion to its last |δ| ** `exponent`.

    A new step has the highest priority so far. To undo the bias, a step is weighted by P ** −`correction`, over the
    largest such weight in its batch (Schaul and others, 2016). The errors come from `Errors`.

    >>> import rl, systems
    >>> rl.dqn(systems.make("CartPole-v1")).swap(replay=Prioritised(10_000, 32)).insert(policy=rl.Errors())
    update >> model >> units >> replay >> Copies(environment(agent), 16)
    """

    exponent: Setting
    correction: Setting

    def __init__(self, capacity: int, batch_size: int, exponent: Number = 0.5, correction: Number = 0.5) -> None:
        super().__init__(capacity, batch_size)
        self.exponent, self.correction = fraction("exponent")(exponent), fraction("correction")(correction)

    @property
    def simpler(self) -> dict[str, Replay]:
        return {"priorities": Replay(self.capacity, *self.noise.shape)}

    def initial(self, *_: object) -> Ranked:
        drawn = jnp.full(self.noise.shape, -1, jnp.int32)
        return Ranked(Blank(), SumTree.empty(self.capacity), jnp.ones(()), drawn)  # type: ignore[arg-type]

    def forward(self, memory: Ranked, policy: Policy) -> tuple[tuple[Ranked, PyTree], Policy]:
        judged = [x for x in jax.tree.leaves(policy, lambda x: isinstance(x, Judged)) if isinstance(x, Judged)]
        if not judged:
            raise TypeError("prioritised replay needs to hear the errors; use insert(policy=rl.Errors())")
        return (memory, judged[0].errors), policy

    def passed(self, residual: tuple[Ranked, PyTree], experience: Transition) -> tuple[Ranked, Transition]:
        (buffer, tree, highest, drawn), errors = residual
        errors = jnp.zeros(len(drawn)) if is_blank(errors) else errors
        if errors.shape != drawn.shape:
            raise TypeError("prioritised replay needs one error for each step drawn; use rl.Window without rl.GAE")
        buffer, added = self.stored(buffer, experience)
        revised = errors**self.exponent
        highest = jnp.maximum(highest, revised.max())
        drawn = jnp.where((drawn[:, None] == added).any(1), -1, drawn)
        priorities = jnp.append(jnp.maximum(revised, FAINTEST * highest), jnp.full(len(added), highest))
        tree = tree.set(jnp.append(drawn, jnp.where(added < self.capacity, added, -1)), priorities)
        drawn, found = tree.find((jnp.arange(len(drawn)) + self.noise) / len(drawn))
        batch = self.batch(buffer, drawn)
        weight = jnp.where(found > 0, (found.min() / found) ** self.correction, 0)
        batch = batch._replace(weight=weight if batch.weight is None else weight * batch.weight)
        return Ranked(buffer, tree, highest, jnp.where(found > 0, drawn, -1)), batch
