"""Training: running a closed diagram on several seeds."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from threading import Event

from optics import Diagram
from optics.counts import seed_list
from rl.running.budget import Goal, Seed, Watch, budget, extended, ticks_left
from rl.running.checkpoints import checkpoints
from rl.running.chunks import check, made, spend, unmade
from rl.running.evaluation import prepare_evaluation
from rl.running.progress import Pace, progress_bar
from rl.running.run import Location, Run
from rl.running.seeds import check_room, in_parallel
from rl.running.settling import unsettled
from rl.running.setup import Setup
from rl.running.sharding import batched, march
from rl.running.watching import Log, Watcher


def train(
    diagram: Diagram,
    steps: int | None = None,
    episodes: int | None = None,
    seeds: int | Iterable[int] = 1,
    progress: bool | None = None,
    *,
    record: str | Iterable[str] = (),
    out: Location | None = None,
    evaluate_every: int | None = None,
    evaluation_episodes: int | None = None,
    log: Log | None = None,
) -> Run:
    """Run a closed diagram on each seed.

    >>> import rl, systems
    >>> train(rl.q_learning(systems.make("CliffWalking-v1")), episodes=50, seeds=3).values.shape
    (3, 48, 4)

    Args:
        steps, episodes: the budget of each seed. A diagram that works in batches finishes the
            last one. The default is 1,000 episodes of a delay system, sweeps of known dynamics
            or of a dataset until the values settle, 200,000 steps of a Python environment, and otherwise
            1,000,000 steps. A part may set its own `default_steps`, as the deep learners do.
        seeds: a count, or a list.
        progress: whether to show a bar on long work. By default, in a terminal or a notebook.
        record: the names of wires to keep summaries of, in `run.recorded`.
        out: a folder for checkpoints, which `rl.load` opens. It must not hold a run already.
        evaluate_every, evaluation_episodes: the steps between evaluations on the way, which `run.history`
            keeps, and the `episodes` of each, as for `evaluate`.
        log: called as `log(step, {name: value})` at each of those, or else about 100 times, and at the end.
    """
    watch = Watch.of(evaluate_every, evaluation_episodes)
    return complete(start(diagram, steps, episodes, seeds, record, out, watch), progress, out, log)


def start(
    diagram: Diagram,
    steps: int | None,
    episodes: int | None,
    seeds: int | Iterable[int],
    record: str | Iterable[str] = (),
    out: Location | None = None,
    watch: Watch | None = None,
) -> Run:
    """A run that has its budget, and has not taken a step. Its snapshots take no memory until `complete`."""
    if out is not None:
        from rl.running.storage import check_vacant

        check_vacant(out)
    names = (record,) if isinstance(record, str) else tuple(record)
    began, listed, setup = time.perf_counter(), seed_list(seeds), Setup(diagram, names)
    more = budget(setup, steps, episodes)
    check_room(setup.program.shapes, len(listed))
    check(setup, compile_ahead=not batched(setup, len(listed), Goal(*more)))
    if any(setup.offers("must_hold")):
        from rl.running.holding import prepare_judgement

        prepare_judgement(setup)
    if watch is not None:
        prepare_evaluation(setup, watch.episodes)
    states = tuple(extended(setup, Seed(unmade(setup, seed)), steps, episodes) for seed in listed)
    return Run(setup, listed, states, time.perf_counter() - began, watch=watch)


def complete(run: Run, progress: bool | None, out: Location | None, log: Log | None = None) -> Run:
    """Take every seed to its goal. With `out`, the run is saved at the start, as it goes, and however it ends."""
    while True:
        run = _reached(run, progress, out, Watcher(run, log))
        run = (
            replace(run, states=tuple(unsettled(run.setup, state) for state in run.states)) if run.setup.plans else run
        )
        if run.finished:
            if out is not None and run.setup.plans:
                run.save(out)
            return run


def _reached(run: Run, progress: bool | None, out: Location | None, watcher: Watcher) -> Run:
    setup, states, began, stop = run.setup, list(run.states), time.perf_counter(), Event()
    pace = Pace(max(1, 4096 // setup.steps_per_tick) if setup.environments and not setup.hosted else 1)

    def current() -> Run:
        whole = tuple(state._replace(snapshot=made(setup, state.snapshot), pause=None) for state in states)
        return replace(run, states=whole, seconds=run.seconds + time.perf_counter() - began)

    def done(first: Seed, state: Seed) -> float:
        if first.goal.episodes is None:
            return (state.ticks - first.ticks) / ticks_left(setup, first)
        return (state.episodes - first.episodes) / (first.goal.episodes - first.episodes)

    def publish(number: int, state: Seed, lasting: bool) -> None:
        share = done(run.states[number], state)
        report((share - shown[number]) / len(waiting))
        shown[number] = share
        if lasting:
            states[number] = state._replace(pause=None)
            checkpoint()

    def work(pause: int | None, number: int) -> None:
        for state, lasting in spend(setup, states[number]._replace(pause=pause), pace, stop, out is not None):
            publish(number, state, lasting)

    shown = [0.0] * len(states)
    waiting = [number for number, state in enumerate(states) if ticks_left(setup, state)]
    save = None if out is None else lambda: current().save(out)
    with progress_bar("Training", progress) as report, checkpoints(save) as checkpoint:
        try:
            while going := watcher.going(states):
                pause = watcher.pause(going)
                if batched(setup, len(states), states[0].goal):
                    paused = [state._replace(pause=pause) for state in states]
                    for number, state, lasting in march(setup, paused, out is not None):
                        publish(number, state, lasting)
                in_parallel(partial(work, pause), waiting, threads=not setup.hosted)
                states[:], scores = watcher.seen(states)
                watcher.tell(states, scores)
        finally:
            stop.set()
    return current()
