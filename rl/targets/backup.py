"""The backup, which turns experience into examples by the Bellman optic."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, Discard, State, identity
from optics.batching import Axes
from optics.diagram import Group, Sequential
from optics.interpreter.rows import in_row
from optics.part import replace, walk
from optics.wires import Wire
from rl.examples import Examples, taken
from rl.policies.policy import Policy
from rl.targets.corrections import OffPolicy, Onward
from rl.targets.returns import GAE, Backed
from rl.wires import FUTURE, POLICY, PREDICTION, SITUATION
from systems.environment import select
from systems.experience import Transition
from systems.masks import UNAVAILABLE, Masked, beneath
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, Situation

Given = tuple[Policy, Diagram, Diagram]
"""The policy, the prediction and the future."""


def factors(bellman: Diagram, policy: Policy) -> tuple[Diagram, Diagram]:
    """A Bellman optic under a policy, as its step and its choice, each on one wire."""
    while isinstance(bellman, Group):
        bellman = bellman.inner
    if len(bellman.dom) == 1:
        return bellman, identity()
    under = State(policy) @ identity()
    if not isinstance(bellman, Sequential) or len(bellman.factors[-1].dom) != 2:
        return under >> bellman, identity()
    stepping = replace(bellman, factors=bellman.factors[:-1])
    return under >> stepping >> Discard() @ identity(), under >> bellman.factors[-1]


class Backup(Box):
    """Forward, the policy goes through. Backward, experience becomes examples, for a head and for any actor.

    target = (bellman >> future)(policy, experience), and error = target − prediction(s, a)

    The optic is a step and a choice, for action values; a step alone, for state values; or under known dynamics a
    choice and then a step. It is applied to each step of a batch, unless the step is chained by `GAE` or by a window.

    Args:
        evaluation: for a sweep, a box that applies the optic many times, such as `Sweeps`.
    """

    bellman: Diagram
    evaluation: Diagram | None = None
    dom, cod = (POLICY, PREDICTION, FUTURE), (POLICY,)
    accepts_back = (Transition,)
    scopes, rowwise = False, True

    @property
    def chained(self) -> bool:
        return any(isinstance(part, GAE) for _, part in walk(self.bellman))

    def request(self, spaces: Spaces | None) -> tuple[Spaces | None, ...]:
        by_state = spaces is not None and len(self.bellman.dom) == 1
        return spaces, spaces._replace(action=Discrete(1)) if by_state else spaces, None  # type: ignore[union-attr]

    def forward(self, *given: Any) -> tuple[Any, Policy]:
        return given, given[0]

    def backward(self, given: Given, experience: Transition) -> tuple[Examples, Examples, None]:
        axes, earlier = experience.batch_axes(), experience.earlier
        if self.chained and earlier is not None and earlier.decay is not None:
            raise TypeError("rl.Traces and rl.GAE both chain the steps; keep one, or use rl.Window with rl.GAE")
        if self.chained:
            examples = self._along_time(given, experience)
        elif not axes:
            examples = self._one(given, experience, None)
        else:
            rows, count = experience.flattened(), experience.feedback.reward.size
            examples = jax.vmap(lambda row, n: self._one(given, row, n))(rows, jnp.arange(count))
            examples = examples if earlier is None else jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), examples)
        if axes or self.chained:
            examples = examples._replace(
                axes=Axes(tuple(name for name in axes if name in ("replay", "dataset")) or ("batch",))
            )
        return examples, examples, None

    def _future(self, future: Diagram, situation: Situation, choice: Diagram) -> Array:
        value = (choice >> future)(situation)
        return value.reshape(()) if len(self.bellman.dom) == 1 and value.size == 1 else value

    def _one(self, given: Given, step: Transition, row: Array | None) -> Examples:
        """One step of experience. In a batch, the examples of its window come stacked."""
        (policy, values, future), bellman = given, in_row(self.bellman, row)
        first = bellman.dom[-1]
        here = Situation(step.observation) if isinstance(first, Wire) and first == SITUATION else step
        if self.evaluation is not None:
            target = in_row(self.evaluation, row).get(bellman, policy, future)
        elif len(bellman.dom) == 2:
            target = (bellman >> future)(policy, here)[1]
        else:
            situation, pull_back = bellman.split(here)
            target = pull_back(self._future(future, situation, identity()))
        example = _example(values, step, target)
        if step.earlier is None:
            return example
        stepping = factors(bellman, policy)[0]
        if stepping.get(here).observation is EVERY:
            raise TypeError("a window chains the steps that were taken, so it needs rl.SampledStep")
        example = example._replace(pending=Backed(step.earlier, stepping, values))
        return example if row is None else example.stacked()

    def _along_time(self, given: Given, experience: Transition) -> Examples:
        """Without a window or an axis of time, each step is a trajectory of its own."""
        (policy, values, future), due = given, None
        if experience.earlier is None:
            paths = experience.trajectories()
        else:
            paths, due = jax.vmap(_window, out_axes=1)(experience.flattened())
        shape, rows = paths.feedback.reward.shape, jnp.arange(paths.feedback.reward.size)

        def step(copy: Array) -> Diagram:
            return factors(in_row(self.bellman, copy), policy)[0]

        def value(situation: Situation, row: Array) -> Array:
            return self._future(future, situation, factors(in_row(self.bellman, row), policy)[1])

        def onward(situation: Situation, action: Array, row: Array) -> Onward:
            asked, choose = factors(in_row(self.bellman, row), policy)[1].split(situation)
            if len(self.bellman.dom) == 1 or (found := future(asked)).ndim != 1:
                raise TypeError("rl.OffPolicy needs one value for each action and rl.bellman(step, choice); use rl.GAE")
            chosen, probability = jax.jvp(choose, (found,), (jax.nn.one_hot(action, len(found)),))
            return Onward(chosen, taken(found, action, chosen), probability)

        following = jax.vmap(lambda path, copy: step(copy).get(path), (1, 0), 1)(paths, rows[: shape[1]])
        following = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), following)
        if any(isinstance(part, OffPolicy) for _, part in walk(self.bellman)):
            ahead: Any = jax.vmap(onward)(following, jnp.roll(paths.action, -1, 0).ravel(), rows)
        else:
            ahead = jax.vmap(value)(following, rows)
        chain = jax.vmap(lambda path, later, copy: step(copy).split(path)[1](later), (1, 1, 0), 1)
        targets = chain(paths, jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), ahead), rows[: shape[1]])
        examples = jax.vmap(lambda *x: _example(values, *x))(paths.flattened(), jax.lax.collapse(targets, 0, 2))
        return examples if due is None else examples._replace(weight=examples.weight * due.ravel())


def _window(latest: Transition) -> tuple[Transition, Array]:
    """A window as a trajectory, oldest first, and the weight of each step as an example."""
    assert latest.earlier is not None
    (recent, due, _), latest = latest.earlier, latest._replace(earlier=None, log_probability=None)
    places = jnp.arange(len(recent.rewards))

    def step(age: Array) -> Transition:
        now, after = recent.at(jnp.maximum(age, 0)), recent.at(jnp.maximum(age - 1, 0))
        feedback = now.feedback._replace(observation=after.observation, valid=age > 0)
        onward = None if latest.next_action is None else after.action
        before = latest._replace(observation=now.observation, action=now.action, feedback=feedback, next_action=onward)
        return select(age == 0, latest, before)

    return jax.vmap(step)(recent.length - 1 - places), len(places) * (places < (1 if due is None else due))


def _example(values: Diagram, step: Transition, target: Array) -> Examples:
    observation, weight = step.observation, step.weights()
    if isinstance(observation, Masked):
        # A choice has let the value of an unavailable action into the target. This fails the seed.
        target = jnp.where(target < 1e-6 * UNAVAILABLE, jnp.nan, target)
    if weight is not None:  # What does not count may be NaN, which multiplying by zero would keep.
        target = jnp.where(weight > 0, target, 0)
        observation = beneath(lambda x: jnp.where(weight > 0, x, 0) if isinstance(x, Array) else x, observation)
    predictions = values(Situation(observation))
    if observation is not EVERY and target.size > 1 and target.shape == predictions.shape:
        raise TypeError(
            "the head has a value for each action, so the step needs a choice after it: rl.bellman(step, rl.Max())"
        )
    value, over = taken(predictions, step.action, target), step.feedback.over
    return Examples(observation, step.action, target, target - value, weight, over, step.exploration, value=value)
