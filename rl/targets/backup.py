"""The backup, which turns experience into examples by the Bellman optic."""

from abc import abstractmethod
from functools import partial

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
from rl.heads.values import Values
from rl.policies.policy import Policy
from rl.targets.bellman import ExpectedStep
from rl.targets.corrections import OffPolicy, Onward
from rl.targets.returns import GAE, Backed
from rl.wires import FUTURE, POLICY, PREDICTION, SITUATION
from systems.environment import select
from systems.experience import Recent, Transition
from systems.masks import UNAVAILABLE, Masked, beneath
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, Situation

Given = tuple[Policy, Values, Values]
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
    To change the target of each step, see `Shaping`.

    >>> import rl, systems
    >>> cliff = systems.make("CliffWalking-v1")
    >>> by_state = dict(values=rl.Table(per_action=False), policy=rl.Fixed(cliff), backup=Backup(rl.SampledStep(0.9)))
    >>> td = rl.q_learning(cliff).swap(**by_state)

    Args:
        evaluation: for a sweep, a box that applies the optic many times, such as `Sweeps`.
    """

    bellman: Diagram
    evaluation: Diagram | None = None
    dom, cod = (POLICY, PREDICTION, FUTURE), (POLICY,)
    accepts_back = (Transition,)
    scopes, rowwise = False, True

    def request(self, spaces: Spaces | None) -> tuple[Spaces | None, ...]:
        by_state = len(self.bellman.dom) == 1
        return spaces, spaces._replace(action=Discrete(1)) if spaces and by_state else spaces, None

    def forward(self, policy: Policy, prediction: Values, future: Values) -> tuple[Given, Policy]:
        return (policy, prediction, future), policy

    def backward(self, given: Given, experience: Transition) -> tuple[Examples, Examples, None]:
        axes, earlier, chained = experience.batch_axes(), experience.earlier, _holds(self.bellman, GAE)
        if chained and earlier is not None and earlier.decay is not None:
            raise TypeError("rl.Traces and rl.GAE both chain the steps; keep one, or use rl.Window with rl.GAE")
        if chained:
            examples = self._along_time(given, experience)
        elif not axes:
            examples = self._one(given, experience, None)
        else:
            rows, count = experience.flattened(), experience.feedback.reward.size
            examples = jax.vmap(lambda row, n: self._one(given, row, n))(rows, jnp.arange(count))
            examples = examples if earlier is None else jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), examples)
        if axes or chained:
            examples = examples._replace(
                axes=Axes(tuple(name for name in axes if name in ("replay", "dataset")) or ("batch",))
            )
        if chained or earlier is not None:
            examples = examples._replace(spans=Axes(("time",)))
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
        ahead: Onward | Array
        if _holds(self.bellman, OffPolicy):
            ahead = jax.vmap(onward)(following, jnp.roll(paths.action, -1, 0).ravel(), rows)
        else:
            ahead = jax.vmap(value)(following, rows)
        chain = jax.vmap(lambda path, later, copy: step(copy).split(path)[1](later), (1, 1, 0), 1)
        targets = chain(paths, jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), ahead), rows[: shape[1]])
        examples = jax.vmap(lambda *x: _example(values, *x))(paths.flattened(), jax.lax.collapse(targets, 0, 2))
        return examples if due is None else examples._replace(weight=examples.weight * due.ravel())


class Shaping(Backup):
    """A backup that first adds a bonus to each reward. A subclass defines `bonus`, for one step.

    So one definition serves a table, a batch, a window and a λ-return. This is advantage learning (Baird, 1999):

    >>> import rl, systems
    >>> class Advantage(Shaping):
    ...     def bonus(self, step, policy, prediction, future):
    ...         values = future.of(step.observation)
    ...         return 0.5 * (values[step.action] - values.max())
    >>> dqn = rl.dqn(systems.make("CartPole-v1"))
    >>> advantage_learning = dqn.swap(backup=Advantage(dqn.parts["backup"].bellman))
    """

    @abstractmethod
    def bonus(self, step: Transition, policy: Policy, prediction: Values, future: Values) -> Array:
        """What to add to this step's reward. The `future` values are those behind any lag."""

    def backward(self, given: Given, experience: Transition) -> tuple[Examples, Examples, None]:
        if _holds(self.bellman, ExpectedStep):
            raise TypeError("a bonus goes to the reward of a step that was taken, so it needs rl.SampledStep")
        shaped = partial(self._shaped, given)
        if axes := experience.batch_axes():
            rows = jax.vmap(shaped)(experience.flattened())
            return super().backward(given, rows.reshaped(*experience.feedback.reward.shape)._replace(axes=Axes(axes)))
        return super().backward(given, shaped(experience))

    def _shaped(self, given: Given, latest: Transition) -> Transition:
        def reward(step: Transition) -> Array:
            if jnp.ndim(bonus := self.bonus(step, *given)):
                raise TypeError(f"{type(self).__name__}.bonus must give one number, found the shape {bonus.shape}")
            return step.feedback.reward + bonus

        if (earlier := latest.earlier) is not None and earlier.decay is None:
            recent = earlier.recent
            ages = recent.slot(jnp.arange(len(recent.rewards)))  # The age in each slot, as well as the reverse.
            rewards = jax.vmap(lambda age: reward(_before(latest, recent, age)))(ages)
            earlier = earlier._replace(recent=recent._replace(rewards=rewards))
        return latest._replace(feedback=latest.feedback._replace(reward=reward(latest)), earlier=earlier)


def _holds(bellman: Diagram, kind: type) -> bool:
    return any(isinstance(part, kind) for _, part in walk(bellman))


def _before(latest: Transition, recent: Recent, age: Array) -> Transition:
    """The step this many before the latest, with where it led. One that the window does not reach is not valid."""
    latest = latest._replace(earlier=None, log_probability=None)
    now, after = recent.at(jnp.maximum(age, 0)), recent.at(jnp.maximum(age - 1, 0))
    feedback = now.feedback._replace(observation=after.observation, valid=age > 0)
    onward = None if latest.next_action is None else after.action
    before = latest._replace(observation=now.observation, action=now.action, feedback=feedback, next_action=onward)
    return select(age == 0, latest, before)


def _window(latest: Transition) -> tuple[Transition, Array]:
    """A window as a trajectory, oldest first, and the weight of each step as an example."""
    assert latest.earlier is not None
    recent, due, _ = latest.earlier
    places = jnp.arange(len(recent.rewards))
    steps = jax.vmap(partial(_before, latest, recent))(recent.length - 1 - places)
    return steps, len(places) * (places < (1 if due is None else due))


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
