"""Budgets, and how far a seed has come toward one."""

from __future__ import annotations

import warnings
from typing import NamedTuple

from optics import Snapshot
from optics.counts import whole
from rl.running.setup import Setup
from systems.adapters.host import OpenEpisode
from systems.returns import MOST_EPISODES

LONGEST_EPISODE = 10**8
"""A budget in episodes gives up on one that has not ended after this many steps."""

LONG_EPISODE = 10**6
"""It warns after this many."""


class Goal(NamedTuple):
    """The total of steps, or else of episodes, that a seed is to reach. A batch may run past it.

    If it is to `settle`, the steps are doubled for as long as its values still change.
    """

    steps: int | None = None
    episodes: int | None = None
    settle: bool = False


class Watch(NamedTuple):
    """The steps between evaluations, and the episodes of each, or None for the usual number."""

    every: int
    episodes: int | None = None

    @staticmethod
    def of(every: int | None, episodes: int | None) -> Watch | None:
        if every is None and episodes is not None:
            raise ValueError("evaluation_episodes is for the evaluations on the way, so give evaluate_every too")
        episodes = None if episodes is None else whole(episodes, "evaluation_episodes", most=10**7)
        return None if every is None else Watch(whole(every, "evaluate_every", most=2**43), episodes)


class Mark(NamedTuple):
    """An evaluation on the way, with the episodes of training by then, and the sums of their returns and rewards."""

    step: int
    score: float
    episodes: int
    returns: float
    rewards: float


class Seed(NamedTuple):
    """How far one seed has come. `idle` counts roughly the steps since an episode ended. It waits at `pause` steps."""

    snapshot: Snapshot
    ticks: int = 0
    episodes: int = 0
    goal: Goal = Goal()
    failed_at: int | None = None
    open: tuple[OpenEpisode, ...] = ()
    idle: int = 0
    marks: tuple[Mark, ...] = ()
    pause: int | None = None


def budget(setup: Setup, steps: int | None, episodes: int | None) -> tuple[int | None, int | None]:
    """The steps or the episodes to train for. A part may set the default by having `default_steps`."""
    simulators = setup.environments.values()
    if steps is not None and episodes is not None:
        raise ValueError(f"give steps or episodes, not both; found steps={steps} and episodes={episodes}")
    if steps is not None:
        return whole(steps, "steps", least=0, most=2**43), None
    if episodes is None:
        if wishes := setup.offers("default_steps"):
            return max(wishes), None
        return min(
            (simulator.default_budget for simulator in simulators), key=lambda x: x[0] or 0, default=(1000, None)
        )
    if not simulators or not all(simulator.terminates or simulator.time_limit for simulator in simulators):
        raise ValueError("this diagram has no episodes that end, so its budget must be in steps")
    return None, whole(episodes, "episodes", least=0, most=MOST_EPISODES)


def extended(setup: Setup, state: Seed, steps: int | None, episodes: int | None) -> Seed:
    """The seed with its goal moved on by a budget. With none, a planner is to settle."""
    settle, (steps, episodes) = steps is None and setup.plans, budget(setup, steps, episodes)
    if steps is not None:
        total = steps + (state.goal.steps or state.ticks * setup.steps_per_tick)
        return state._replace(goal=Goal(total, None, settle))
    return state._replace(
        goal=Goal(episodes=min((episodes or 0) + (state.goal.episodes or state.episodes), MOST_EPISODES))
    )


def ticks_left(setup: Setup, state: Seed) -> int:
    """At most how many ticks it will take to reach the goal, or the pause."""
    if state.failed_at is not None or (state.goal.episodes is not None and state.episodes >= state.goal.episodes):
        return 0
    ends = [steps for steps in (state.goal.steps, state.pause) if steps is not None]
    if not ends:
        return 2**43 * (state.goal.episodes is not None)
    return max(0, -(-min(ends) // setup.steps_per_tick) - state.ticks)


def moved_on(setup: Setup, state: Seed, snapshot: Snapshot, taken: int, finished: int, finite: int) -> Seed:
    idle = state.idle + taken * setup.steps_per_tick if finite and finished == state.episodes else 0
    if state.goal.episodes is not None and idle > LONGEST_EPISODE:
        raise ValueError(f"an episode has not ended in {idle:,} steps; give a budget in steps, or a time limit")
    if state.goal.episodes is not None and idle > LONG_EPISODE >= state.idle:
        warnings.warn(
            f"an episode has not ended in {LONG_EPISODE:,} steps, so the policy may be stuck; a budget in steps, or a "
            "time limit, would end the run",
            stacklevel=1,
        )
    return state._replace(snapshot=snapshot, ticks=state.ticks + taken, episodes=finished, idle=idle)
