"""`optics-rl run`"""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rl
from rl.cli.options import (
    Algorithm,
    Episodes,
    EvaluateEvery,
    Json,
    Record,
    Settings,
    Steps,
    System,
    Tensorboard,
    build,
    check_picture,
    console,
)

if TYPE_CHECKING:
    from rl.running.run import Run


def run(
    algorithm: Algorithm,
    system: System,
    seeds: Annotated[int | None, typer.Option(help="How many seeds, from 0.  [default: 1]")] = None,
    steps: Steps = None,
    episodes: Episodes = None,
    settings: Settings = None,
    record: Record = None,
    evaluate_every: EvaluateEvery = None,
    tensorboard: Tensorboard = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the run here as it goes.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, up to its budget.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Save a plot, as .png, .svg or .pdf.")] = None,
    as_json: Json = False,
) -> None:
    """Train an algorithm on a system, and evaluate its final policy. The exit status is 1 if any seed fails."""
    from rl.reporting.numerals import plain
    from rl.reporting.results import Unevaluated, evaluations, prepare, recordings, result
    from rl.reporting.tensorboard import writing
    from rl.running import storage, training
    from rl.running.budget import Watch

    check_picture(plot)
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run")
    saved = out is not None and (out / storage.ARCHIVE).exists()
    if resume and not saved:
        raise ValueError(f"there is no saved run in {str(out)!r}; correct --out, or leave out --resume to start one")
    if saved and not resume:
        raise ValueError(f"{str(out)!r} already holds a run; add --resume to go on with it, or choose another --out")
    problem, diagram = build(algorithm, system, settings)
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
    prepare(problem, begun)
    try:
        with writing(tensorboard) as log:
            trained = training.complete(begun, None, out, log)
    except KeyboardInterrupt:
        if out:
            print(f"optics-rl: saved in {out}; add --resume to the same command to go on", file=sys.stderr)
        raise
    found: Any = result(f"{algorithm} on {system}", problem, trained)
    policies = None
    if (
        getattr(problem, "state_names", None)
        or getattr(problem, "action_names", None)
        or isinstance(found, Unevaluated)
    ):
        from rl.reporting.policies import Policies

        policies = Policies(problem, trained)
    if as_json:
        chosen = {"policies": policies.by_seed} if policies else {}
        wires = {"recorded": plain(trained.recorded)} if trained.anatomy.record else {}
        wires |= {"history": plain(trained.history)} if trained.watch else {}
        print(json.dumps({"algorithm": algorithm, "system": system} | found.as_json() | chosen | wires))
    else:
        console().print(found.table(), *([policies.table()] if policies and any(policies.by_seed) else []))
        if trained.watch:
            console().print(evaluations(trained))
        if trained.anatomy.record:
            console().print(recordings(trained))
    if plot:
        rl.plot({algorithm: found.evaluation, **found.yardsticks} if found.is_cost else {algorithm: trained}, plot)
    if trained.failures if isinstance(found, Unevaluated) else found.evaluation.failures:
        raise typer.Exit(1)


def _reopened(saved: Run, seeds: int | None, steps: int | None, episodes: int | None, record: list[str] | None) -> Run:
    """On the command line a budget is a total, so the same command with --resume ends where it would have."""
    from rl.running.budget import Goal, budget

    if seeds not in (None, len(saved.seeds)):
        raise ValueError(f"the saved run has {len(saved.seeds)} seeds, found --seeds {seeds}")
    if record and set(record) != set(saved.anatomy.record):
        raise ValueError(f"the saved run records {list(saved.anatomy.record)}, found --record {record}")
    if steps is None and episodes is None:
        return saved
    goal, old = Goal(*budget(saved.anatomy, steps, episodes)), saved.states[0].goal
    if any(
        (new is None) != (was is None) or (new or 0) < (was or 0) for new, was in zip(goal[:2], old[:2], strict=True)
    ):
        had = f"--steps {old.steps}" if old.episodes is None else f"--episodes {old.episodes}"
        raise ValueError(f"the saved run has the budget {had}, which --resume can only keep or raise")
    return dataclasses.replace(saved, states=tuple(state._replace(goal=goal) for state in saved.states))
