"""Evaluation: the final policy, without exploration, on fresh episodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Diagram, Snapshot, Taps, Uniform
from optics.counts import whole
from optics.interpreter import fold
from optics.interpreter.fold import Memories
from optics.interpreter.initialisation import init
from optics.interpreter.program import BLOCK_WORDS, Compiled, advance
from optics.interpreter.resolution import resolve
from optics.part import walk
from rl.running.budget import Seed
from rl.running.freezing import Learnt, frozen
from rl.running.progress import progress_bar
from rl.running.run import Run
from rl.running.seeds import in_parallel
from rl.running.setup import Setup, final_policy
from rl.wires import Sample
from systems.adapters.host import hosted, serving
from systems.environment import Environment, Episode, Observe, Respond, Simulator
from systems.masks import Observation, restricted
from systems.spaces import Continuous, Discrete

MOST_RECORDED = 10**9
"""The most steps, over all seeds and episodes, whose states are kept."""

Parts = tuple[Diagram, tuple[Diagram, Simulator]]
"""The learner, and its agent with the system as that is evaluated."""

Arrays = tuple[Array, ...]
Play = Callable[[Diagram, Snapshot], Arrays]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Each array starts with the axes (seeds, episodes).

    >>> import rl, systems
    >>> result = evaluate(rl.train(rl.value_iteration(systems.make("CliffWalking-v1")), steps=20))
    >>> result.returns.shape, int(result.lengths[0, 0])
    ((1, 100), 13)

    Attributes:
        returns: the undiscounted sum of rewards, or NaN for a seed that failed.
        lengths: in steps.
        cut: whether the episode was still going at `max_steps`.
    """

    returns: np.ndarray
    lengths: np.ndarray
    cut: np.ndarray
    max_steps: int
    run: Run

    @property
    def costs(self) -> np.ndarray:
        """Minus the returns."""
        return -self.returns

    @property
    def failures(self) -> dict[int, str]:
        """For each seed that failed, in training or here, the step at which it did."""
        broken = np.where(np.isnan(self.returns), self.lengths, np.inf).min(1)
        steps = zip(self.run.seeds, broken, strict=True)
        found = {seed: f"at step {step:,.0f} of evaluation" for seed, step in steps if step < np.inf}
        return found | {seed: f"at step {step:,} of training" for seed, step in self.run.failures.items()}

    @cached_property
    def _recorded(self) -> list[np.ndarray]:
        """The same episodes again, step by step."""
        steps = int(self.lengths.max())
        if self.lengths.size * steps > MOST_RECORDED:
            raise ValueError(f"{self.lengths.size * steps:,} steps are too many to keep; evaluate fewer episodes")
        before, actions, rewards, after = _each_seed(self.run, None, _record, self.returns.shape[1], steps=steps)
        last = np.minimum(np.arange(steps), self.lengths[..., None] - 1)
        after, actions = (
            np.take_along_axis(x, last.reshape(last.shape + (1,) * (x.ndim - 3)), 2) for x in (after, actions)
        )
        rewards = np.where(last < np.arange(steps), 0, rewards)
        apart = abs(rewards.sum(2, dtype=float) - self.returns) > 1e-4 * abs(rewards).sum(2)
        if self.run.setup.hosted and apart.any():
            raise ValueError(
                "the steps are found by playing the episodes again, and the environment did not repeat itself; "
                "draw all of its randomness from self.np_random"
            )
        return [np.concatenate([before[:, :, :1], after], 2), actions, rewards]

    @property
    def states(self) -> np.ndarray:
        """Shaped (seeds, episodes, steps + 1, ...). A shorter episode repeats its last state."""
        return self._recorded[0]

    @property
    def actions(self) -> np.ndarray:
        """Shaped (seeds, episodes, steps, ...). A shorter episode repeats its last action."""
        return self._recorded[1]

    @property
    def rewards(self) -> np.ndarray:
        """Shaped (seeds, episodes, steps), and zero after an episode's end."""
        return self._recorded[2]

    def __repr__(self) -> str:
        mean, is_cost = self.returns.mean(), self.run.setup.simulator.costs
        notes = [f"mean cost {-mean:.6g}" if is_cost else f"mean return {mean:.6g}"]
        if self.cut.any():
            notes.append(f"{self.cut.sum()} of {self.cut.size} episodes cut at {self.max_steps:,} steps")
        notes += [f"seed {seed} failed {where}" for seed, where in self.failures.items()]
        notes += filter(None, [self.run.remark if self.run.failures or self.run.error_bound is None else ""])
        return f"Evaluation({'; '.join(notes)})"


def evaluate(
    run: Run, episodes: int | None = None, max_steps: int | None = None, progress: bool | None = None
) -> Evaluation:
    """Run each seed's final policy without exploration.

    >>> import rl, systems
    >>> run = rl.train(rl.value_iteration(systems.make("CliffWalking-v1")), steps=20)
    >>> evaluate(run)
    Evaluation(mean return -13)

    Args:
        episodes: for each seed. By default 100, or 1 for a delay system without measurement noise.
        max_steps: where to cut an episode. By default the system's time limit, or else 10,000.
        progress: as for `train`.
    """
    if not isinstance(run, Run):
        raise TypeError(f"evaluate takes the result of rl.train, found {type(run).__name__}")
    usual_episodes, usual_steps = _usual(run.setup.simulator)
    episodes = whole(usual_episodes if episodes is None else episodes, "episodes", most=10**7)
    max_steps = whole(usual_steps if max_steps is None else max_steps, "max_steps", most=2**30)
    returns, lengths, over = _each_seed(run, progress, _play, episodes, np.int32(max_steps))
    failed = ~np.isfinite(returns) | np.isin(run.seeds, list(run.failures))[:, None]
    return Evaluation(np.where(failed, np.nan, returns.astype(float)), lengths, ~over & ~failed, max_steps, run)


def _usual(simulator: Simulator) -> tuple[int, int]:
    """The default `episodes` and `max_steps`."""
    return 1 if simulator.repeats else 100, simulator.nominal().time_limit or 10_000


def prepare_evaluation(setup: Setup, episodes: int | None = None) -> None:
    """Compile what `evaluate` runs by default, on another core."""
    episodes = episodes or _usual(setup.simulator)[0]
    compiled = setup.with_policy((setup.agent, setup.simulator.nominal()))
    compiled.prepare(_play, setup.program.shapes, {}, np.int32(0), episodes=episodes)


def _each_seed(
    run: Run, progress: bool | None, function: Callable[..., Arrays], episodes: int, *arguments: np.int32, **static: Any
) -> list[np.ndarray]:
    nominal = run.setup.agent, run.setup.simulator.nominal()
    call = partial(run.setup.with_policy(nominal).call, function, episodes=episodes, **static)

    def work(state: Seed) -> tuple[np.ndarray, ...]:
        play = partial(call, state.snapshot, run.setup.learnt(state.snapshot), *arguments)
        with serving(nominal) as host:
            found = jax.device_get(host.call(play))
        report(1 / len(run.states))
        return found

    with progress_bar("Evaluating", progress) as report:
        return [np.stack(arrays) for arrays in zip(*in_parallel(work, run.states, not hosted(nominal)), strict=True)]


def _episodes(parts: Parts, trained: Snapshot, learnt: Learnt, episodes: int, play: Play) -> Arrays:
    """`play(diagram, start)` for each episode. Their streams differ from each other and from training's."""
    learner, (agent, simulator) = parts
    diagram = resolve(final_policy(learner, trained) >> Environment(simulator)(agent))
    return _apart(frozen(diagram, learnt), trained.stream[0], episodes, play)


def _apart(diagram: Diagram, seed: Array | int, episodes: int, play: Play) -> Arrays:
    start = init(diagram, seed)
    numbers = jnp.arange(1, episodes + 1, dtype=jnp.uint32)
    return jax.lax.map(lambda n: play(diagram, start._replace(stream=start.stream.at[1].set(n))), numbers)


def _episode(memory: Memories) -> Episode:
    return next(x for x in memory.values() if isinstance(x, Episode))


def _ended(memory: Memories) -> Array:
    ledger = _episode(memory).ledger
    return (ledger.episodes > 0) | ~jnp.isfinite(ledger.running)


def _play(parts: Parts, trained: Snapshot, learnt: Learnt, max_steps: Array, episodes: int) -> Arrays:
    return _episodes(parts, trained, learnt, episodes, partial(_played, max_steps))


def _played(max_steps: Array, diagram: Diagram, start: Snapshot) -> tuple[Array, Array, Array]:
    episode = _episode(advance(diagram, start, max_steps, _ended, BLOCK_WORDS).memory)
    return episode.ledger.totals[0] + episode.ledger.running, episode.elapsed, episode.over


class Dice(Box):
    """Any available action, uniformly. A real one without bounds has no such draw, and is as near 0 as it may be."""

    space: Discrete | Continuous = eqx.field(static=True)
    noise: Sample
    dom, cod = ("observation",), ("action",)

    def forward(self, observation: Observation) -> tuple[None, Array]:
        if isinstance(self.space, Discrete):
            return None, restricted(self.noise, observation).argmax().astype(jnp.int32)
        bounds = self.space.bounds
        low, high = np.where(np.isfinite(bounds).all(0), bounds, np.clip(0, *bounds))
        return None, (low + (high - low) * self.noise).astype(self.space.element.dtype)

    def backward(self, *_: object) -> None:
        return None


def _by_chance(diagram: Diagram, max_steps: Array, episodes: int) -> Array:
    return _apart(diagram, 0, episodes, partial(_played, max_steps))[0]


def random_return(simulator: Simulator) -> float:
    """The mean return of a random policy, over 1,000 episodes as `evaluate` plays them, or 100 in Python."""
    space = simulator.spaces.action
    diagram = resolve(Environment(simulator.nominal())(Dice(space, Uniform((space.size,)))))
    steps, episodes = np.int32(_usual(simulator)[1]), 100 if hosted(diagram) else 1000
    with serving(diagram) as host:
        returns = host.call(partial(Compiled(diagram).call, _by_chance, steps, episodes=episodes))
    with np.errstate(invalid="ignore"):
        return float(np.mean(np.asarray(returns), dtype=float))


def _record(parts: Parts, trained: Snapshot, learnt: Learnt, episodes: int, steps: int) -> Arrays:
    return _episodes(parts, trained, learnt, episodes, partial(_recorded, steps))


def _recorded(steps: int, diagram: Diagram, start: Snapshot) -> Arrays:
    observe, respond = (box for _, box in walk(diagram) if isinstance(box, Observe | Respond))
    show = observe.simulator.true_state

    def pick(_: object, taps: Taps) -> Arrays:
        given, returned = taps.forward[respond.name], taps.backward[observe.name]["episode"]
        return show(given["episode"].state), given["action"], returned.reward, show(returned.state)

    return fold.scan(diagram, start, steps, pick)[1]
