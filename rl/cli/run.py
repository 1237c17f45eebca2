"""`optics-rl run`"""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rl
import systems
from rl.cli import options

if TYPE_CHECKING:
    from rl.running.run import Run


def run(
    algorithm: options.Algorithm,
    system: options.System,
    seeds: Annotated[int | None, typer.Option(help="How many seeds, from 0.  [default: 1]")] = None,
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    settings: options.Settings = None,
    record: options.Record = None,
    evaluate_every: options.EvaluateEvery = None,
    tensorboard: options.Tensorboard = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the run here as it goes.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, up to its budget.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Save a plot, as .png, .svg or .pdf.")] = None,
    as_json: options.Json = False,
) -> None:
    """Train an algorithm on a system, and evaluate its final policy. The exit status is 1 if any seed fails."""
    from rl.reporting.results import Result, evaluable
    from rl.running import storage, training
    from rl.running.budget import Watch
    from rl.running.evaluation import prepare_evaluation

    options.check_picture(plot)
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run")
    saved = out is not None and (out / storage.ARCHIVE).exists()
    if resume and not saved:
        raise ValueError(f"there is no saved run in {str(out)!r}; correct --out, or leave out --resume to start one")
    if saved and not resume:
        raise ValueError(f"{str(out)!r} already holds a run; add --resume to go on with it, or choose another --out")
    problem, diagram = options.build(algorithm, system, settings)
    if out and saved:
        begun = _reopened(
            storage.restored(out, diagram, True, "repeat the settings in its run.json"), seeds, steps, episodes, record
        )
        if sorted(was := begun.settings.get("set", settings or [])) != sorted(settings or []):
            raise ValueError(f"the saved run has --set {was}, and --resume must repeat that; found {settings or []}")
        if evaluate_every not in (None, every := begun.watch and begun.watch.every):
            raise ValueError(f"the saved run has --evaluate-every {every}, found {evaluate_every}")
    else:
        watch = Watch.of(evaluate_every, None)
        begun = training.start(diagram, steps, episodes, 1 if seeds is None else seeds, record or (), out, watch)
        begun = dataclasses.replace(begun, settings={"algorithm": algorithm, "system": system, "set": settings or []})
    if evaluable(problem):  # A run that cannot be evaluated is refused here, before it trains.
        prepare_evaluation(begun.setup)
    try:
        with options.tensorboard_log(tensorboard) as log:
            trained = training.complete(begun, None, out, log)
    except KeyboardInterrupt:
        if out:
            print(f"optics-rl: saved in {out}; add --resume to the same command to go on", file=sys.stderr)
        raise
    result = Result(f"{algorithm} on {system}", problem, trained)
    print(json.dumps({"algorithm": algorithm, "system": system} | result.as_json()) if as_json else result)
    if plot:
        closed_loop = isinstance(problem, systems.DelaySystem) and result.evaluation
        rl.plot({algorithm: closed_loop or trained, **result.yardsticks}, plot)
    if result.failures:
        raise typer.Exit(1)


def _reopened(saved: Run, seeds: int | None, steps: int | None, episodes: int | None, record: list[str] | None) -> Run:
    """On the command line a budget is a total, so the same command with --resume ends where it would have."""
    from rl.running.budget import Goal, budget

    if seeds not in (None, len(saved.seeds)):
        raise ValueError(f"the saved run has {len(saved.seeds)} seeds, found --seeds {seeds}")
    if record and set(record) != set(saved.setup.record):
        raise ValueError(f"the saved run records {list(saved.setup.record)}, found --record {record}")
    if steps is None and episodes is None:
        return saved
    goal, old = Goal(*budget(saved.setup, steps, episodes)), saved.states[0].goal
    if any(
        (new is None) != (was is None) or (new or 0) < (was or 0) for new, was in zip(goal[:2], old[:2], strict=True)
    ):
        had = f"--steps {old.steps}" if old.episodes is None else f"--episodes {old.episodes}"
        raise ValueError(f"the saved run has the budget {had}, which --resume can only keep or raise")
    return dataclasses.replace(saved, states=tuple(state._replace(goal=goal) for state in saved.states))
