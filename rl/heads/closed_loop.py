"""The closed loop as a head: from a policy's parameters and a start to the costs that follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Comb, Diagram, Normal, Part, Snapshot, State, Stateful, Taps, Uniform, Unroll
from optics.batching import Axes
from optics.context import Filled
from optics.interpreter import fold
from optics.interpreter.initialisation import init, request
from optics.interpreter.resolution import resolve
from optics.part import replace, rewrite
from optics.wires import PyTree
from optics.xla.indexing import total
from rl.examples import Examples
from rl.heads.head import known, once
from rl.heads.values import Values
from rl.losses import Loss
from rl.objective import Objective
from rl.wires import PARAMETERS, POLICY, Sample, Supplied
from systems.contexts import simulator_of
from systems.environment import Environment, Episode, Observe, Respond
from systems.experience import Transition
from systems.spaces import Discrete, Spaces

T = TypeVar("T")

STRETCH = 32
"""A loop is followed this many steps at a time."""

FORFEIT = 1.0
"""Once a start has spent its allowance, its step number n costs so many allowances, over n."""


class Start(NamedTuple):
    """The seed of an episode's noise, and the fields of the simulator that are different for it."""

    seed: Array
    changes: dict[str, PyTree]


class Starts(Box):
    """Fresh starts for each round, as examples.

    Without a `spread`, they are the system's own random ones. With one, they lie about a plant's own start
    after a `shift`, which is `error` from the set point, and are moved by normal noise of that spread. Until that start
    is held, all but the first lie anywhere from there to its mirror image, since the nearer ones are easier to save.
    Then only the second does; the first is that start exactly, and counts for more than all the others; and the third
    is shrunk by 10 to 1,000, so that the loop is stable at rest too.

    >>> import rl, systems
    >>> wider = rl.policy_search(systems.make("hutchinson")).swap(starts=Starts.of(8, np.array([0.1]), error=0.5))
    """

    uniform: Sample
    normal: Supplied[Normal | None] = eqx.field(default=None)
    spread: np.ndarray | None = None
    error: np.ndarray | float = 0.0
    shift: np.ndarray | float = 0.0
    dom, cod = ("held",), ("examples",)

    @staticmethod
    def of(
        count: int, spread: np.ndarray | None = None, error: np.ndarray | float = 0.0, shift: np.ndarray | float = 0.0
    ) -> Starts:
        normal = None if spread is None else Normal((count, len(spread)))
        return Starts(Uniform((count,)), normal, spread, error + shift, shift)

    def forward(self, held: Array) -> tuple[None, Examples]:
        number, changes = np.arange(len(self.uniform)), {}
        weight = jnp.ones(len(number))
        if self.spread is not None:
            own, small = held & (number == 0), held & (number == 2)
            along = jnp.where(jnp.where(held, number == 1, number > 0), 2 * self.uniform - 1, 1)
            jitter = jnp.where(own, 0, np.where(number, 1, 0.25))[:, None] * self.spread * self.normal
            away = jnp.where(small, 10 ** (-1 - 2 * self.uniform), 1)[:, None] * (along[:, None] * self.error + jitter)
            changes["shift"] = self.shift + away - self.error
            weight = jnp.where(own, 1.5 * max(1, number.max()), jnp.where(small, 0.5, weight))
        starts = Start((self.uniform * 2**23).astype(jnp.uint32), changes)
        return None, Examples(starts, None, None, 0 * weight, weight / weight.mean(), axes=Axes(("batch",)))


class TotalCost(Loss):
    """The sum of an episode's costs.

    >>> TotalCost().get(np.array([1.0, 0.5]), None).item()
    1.5
    """

    def of(self, output: Array, example: Examples) -> Array:
        return output.sum()


def played(
    diagram: Diagram, snapshot: Snapshot, steps: int, pick: Callable[[Episode, Array, Episode], T]
) -> tuple[Snapshot, T]:
    """Some steps of a resolved loop, stacking `pick(episode before, action, episode after)` for each."""
    observe, respond = (box.name for box in diagram.parts.values() if isinstance(box, Observe | Respond))

    def each(_: object, taps: Taps) -> T:
        given = taps.forward[respond]
        return pick(given["episode"], given["action"], taps.backward[observe]["episode"])

    return fold.scan(diagram, snapshot, steps, each)


class Squares(Protocol):
    """A simulator whose cost is a sum of squares: those of as many `residuals` as its `roots` have rows."""

    roots: tuple[np.ndarray, ...]

    def residuals(self, before: PyTree, control: Array, after: PyTree, cost: Array) -> Array: ...

    def valid(self, state: PyTree) -> Array: ...


class Sealed(eqx.Module):
    """A diagram as its leaves, so that its noise and memory are not taken for those of the box that holds it."""

    leaves: list[object]
    structure: jax.tree_util.PyTreeDef = eqx.field(static=True)

    def opened(self) -> Filled:
        return jax.tree.unflatten(self.structure, self.leaves)


class ClosedLoop(Box):
    """The lens (parameters ⊗ start) → the cost of each step of an episode. Its backward pass is the adjoint.

    With an `allowance`, the output is the simulator's `residuals`, for as long as their squares add up to less than
    that. Each later step pays a forfeit. So a loop that runs away is judged by how long it lasts, and is
    differentiated only as far as its derivative says something.
    """

    actor: Diagram
    policy: Diagram
    interaction: Sealed
    allowance: Array | None
    steps: int = eqx.field(static=True)
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(self, parameters: PyTree, start: Start) -> tuple[tuple[PyTree, Start], Array]:
        def changed(part: Part) -> Part:
            return replace(part, simulator=simulator) if isinstance(part, Environment) else part

        interaction = self.interaction.opened()
        simulator = replace(simulator_of(interaction.comb), **start.changes)
        policy = State(self.policy.get(Values(self.actor, parameters)))
        loop = resolve(policy >> rewrite(interaction, changed))
        follow = self._costs if self.allowance is None else self._residuals
        return (parameters, start), follow(loop, init(loop, start.seed), simulator)

    def backward(self, residual: tuple[PyTree, Start], slope: Array) -> tuple[PyTree, None]:
        return jax.vjp(lambda parameters: self.get(parameters, residual[1]), residual[0])[1](slope)[0], None

    def _costs(self, loop: Diagram, snapshot: Snapshot, _: object) -> Array:
        def cost(before: Episode, action: Array, after: Episode) -> Array:
            return jnp.where(before.ledger.episodes > 0, 0, -after.reward)

        return played(loop, snapshot, self.steps, cost)[1]

    def _residuals(self, loop: Diagram, snapshot: Snapshot, simulator: Squares) -> Array:
        allowance, width = jnp.asarray(self.allowance), sum(map(len, simulator.roots))

        def terms(before: Episode, action: Array, after: Episode) -> tuple[Array, Array]:
            return simulator.residuals(before.state, action, after.state, -after.reward), simulator.valid(after.state)

        def stretch(carry: tuple[Snapshot, Array], first: Array) -> tuple[tuple[Snapshot, Array], Array]:
            counted = (numbers := first + np.arange(1, STRETCH + 1)) <= self.steps
            forfeit = counted * FORFEIT * allowance / numbers
            forfeits = jnp.sqrt(forfeit / width)[:, None] * jnp.ones(width)

            def follow(snapshot: Snapshot, spent: Array) -> tuple[tuple[Snapshot, Array], Array]:
                snapshot, (residuals, valid) = played(loop, snapshot, STRETCH, terms)
                costs = jax.lax.stop_gradient(total(residuals**2))
                valid &= costs < jnp.inf
                left = allowance - spent - _running(jnp.where(valid, costs, allowance))
                share = jnp.where(left > 0, 1, jnp.clip(1 + left / (costs + 1e-30), 0, 1))
                kept = (valid & counted & (share > 0))[:, None]
                factor = jnp.where(kept, jnp.sqrt(share + (1 - share) * forfeit / (costs + 1e-30))[:, None], 0)
                paid = jnp.where(kept, jnp.where(kept, residuals, 0) * factor, forfeits)
                return (snapshot, allowance - left[-1]), paid

            return jax.lax.cond(carry[1] < allowance, follow, lambda *same: (same, forfeits), *carry)

        return jax.lax.scan(stretch, (snapshot, jnp.zeros(())), jnp.arange(0, self.steps, STRETCH))[1]


class Pathwise(Comb):
    """The model of a learner that differentiates through the loop in its hole: an environment with its agent.

    Forward, it gives the policy, which plays one episode of `steps` steps. Backward, it gives the objective whose
    head is that same loop, and whose examples are the `starts`.

    >>> import rl, systems
    >>> default = rl.LoopDefaults(systems.make("hutchinson"))
    >>> law = rl.ControlLaw(np.zeros(1), np.ones(1))
    >>> model = Pathwise(rl.EachControl(rl.Linear()), law, TotalCost(), default.starts, steps=300, default_steps=30_000)
    >>> rl.Optimiser("adam", 0.05) >> model(default.interaction())
    update >> model(environment(history(agent >> limiter)))

    Attributes:
        allowance: how far each start is followed, if the simulator gives residuals.
        valid_steps: for how long the policy is good, if it keeps a clock.
    """

    actor: Diagram
    policy: Diagram
    loss: Loss
    starts: Diagram
    steps: int = eqx.field(static=True)
    default_steps: int = eqx.field(static=True)
    allowance: Allowance | None = None
    valid_steps: int | None = eqx.field(static=True, default=None)
    role = "model"

    def around(self, inner: Diagram) -> Diagram:
        box = Search(self.actor, self.policy, self.loss, self.starts, self.allowance, Sealed(*jax.tree.flatten(inner)))
        return box.named(self.name) >> Unroll(Costs() >> inner, self.steps)


class Costs(Box):
    """Of each step's experience it keeps only the cost, which is infinite once the system is lost."""

    dom = cod = (POLICY,)
    accepts_back = (Transition,)

    def forward(self, policy: T) -> tuple[None, T]:
        return None, policy

    def backward(self, _: None, step: Transition) -> Array:
        return jnp.where(step.feedback.valid, -step.feedback.reward, jnp.inf)


def _running(costs: Array) -> Array:
    """The cumulative sum, in a fifth of the kernels that `jnp.cumsum` compiles to."""
    return jax.lax.scan(lambda spent, cost: (spent + cost,) * 2, jnp.zeros((), costs.dtype), costs)[1]


class Reach(NamedTuple):
    """What a start may spend, in natural units, and for what share of the last episode that was enough."""

    allowance: Array
    share: Array


class Allowance(eqx.Module):
    """Each start may spend 1.6 times what the last episode did, and at `least` so many natural units of `value`.

    While the episodes spend it all and last no longer, it is raised: quickly if no step of theirs costs more than
    three times the natural `peak`, and otherwise slowly, since more would only follow them further astray.
    """

    value: float
    peak: float
    least: float

    def __call__(self, reach: Reach, costs: Array) -> Reach:
        spent = _running(costs / self.value)
        within = spent <= reach.allowance
        share = 1 - (~within).mean()  # XLA's n / n need not be 1
        growth = jnp.where((within & (costs > 3 * self.peak)).any(), 1.06, 1.4)
        raised = reach.allowance * jnp.where((reach.share < 1) & (share < 1.1 * reach.share), growth, 1)
        return Reach(jnp.clip(jnp.where(share == 1, 1.6 * spent[-1], raised), self.least, 1e12), share)


class Search(Stateful):
    """The box inside `Pathwise`."""

    actor: Diagram
    policy: Diagram
    loss: Loss
    starts: Diagram
    allowance: Allowance | None
    interaction: Sealed
    dom, cod = (PARAMETERS,), (POLICY,)

    def initial(self, *_: object) -> Reach:
        return Reach(jnp.asarray(self.allowance.least if self.allowance else 0.0), jnp.zeros(()))

    def request(self, spaces: Spaces | None) -> Callable[[Array], PyTree]:
        def start(key: Array) -> PyTree:
            observations, actions = known(spaces)
            return request(self.actor, Spaces(observations, Discrete(actions.size)))[0](key)

        return once(start)

    def forward(self, reach: Reach, parameters: PyTree) -> tuple[tuple[Reach, PyTree], PyTree]:
        return (reach, parameters), self.policy.get(Values(self.actor, parameters))

    def backward(self, residual: tuple[Reach, PyTree], costs: Array) -> tuple[Reach, Objective]:
        reach, parameters = residual
        reach = self.allowance(reach, costs) if self.allowance else reach
        allowance = reach.allowance if self.allowance else None
        loop = ClosedLoop(self.actor, self.policy, self.interaction, allowance, len(costs))
        return reach, Objective(loop, parameters, self.starts.get(reach.share == 1), self.loss)
