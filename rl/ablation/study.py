"""An ablation, from its arguments to its result."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from threading import Lock
from typing import Any

import numpy as np

from optics import Diagram
from optics.counts import seed_list
from rl.ablation import suite
from rl.ablation.comparison import Comparison
from rl.ablation.folder import Folder, as_stored
from rl.ablation.jobs import check_executor, run_jobs
from rl.ablation.outcomes import Outcome
from rl.ablation.removal import Without
from rl.ablation.results import Ablation
from rl.ablation.variants import Recipe, blaming, expand, firsts_on_system
from rl.running.anatomy import Anatomy
from rl.running.budget import Watch, budget
from rl.running.chunks import check
from rl.running.probes import probe
from rl.running.progress import progress_bar
from rl.running.watching import Log
from systems.arguments import real

MOST_RUNS = 10**6
"""Variants times systems times seeds."""


def ablate(
    diagram: Recipe,
    variants: Mapping[str, Mapping[str, Any] | Recipe | Without] | None = None,
    *,
    systems: Iterable[Any] | Mapping[str, Any] | None = None,
    references: Mapping[str, tuple[float, float]] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    seeds: int | Iterable[int] = 10,
    record: str | Iterable[str] = (),
    evaluate_every: int | None = None,
    evaluation_episodes: int | None = None,
    log: Log | None = None,
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    title: str = "Ablation",
    yardsticks: Mapping[str, float] | None = None,
) -> Ablation | Comparison:
    """Train and evaluate a diagram and its variants on the same seeds, and so with the same noise.

    >>> import rl, systems
    >>> study = ablate(rl.q_learning(systems.make("CliffWalking-v1")), grid={"epsilon": [0.3]}, steps=100_000, seeds=2)
    >>> study.scores()
    {'base': array([-13., -13.]), 'epsilon=0.3': array([-13., -13.])}

    Args:
        diagram: the base. It may be a function that makes the diagram from keywords, such as
            `partial(rl.ctac, plant)`; a change that names a keyword then goes through the function.
        variants: for each name, a dict of changes, or another diagram or function. A change is a
            part to swap in, or a number, named as `epsilon` or as `policy.epsilon`. See also `without_each`.
        systems: names or systems, or a dict of them by label. The base, and each variant that is a function, is then
            an algorithm such as `rl.dqn`, and the result is a `Comparison`.
        references: for any of those, the scores that count as 0 and as 1. By default, a random policy's and the best
            variant's.
        grid: values for each name. The base and every variant are run at each combination.
        steps, episodes, seeds, progress, evaluate_every, evaluation_episodes: as for `train`.
        record: names of wires, as for `probe`.
        log: called in the caller's process as each job ends, with its curves by step, named "VARIANT/seed N/CURVE".
        executor: any `concurrent.futures` executor. By default, the cores of this machine.
        out: a folder for each finished job and for the reports. The same call then runs only what is missing.
        title, yardsticks: for the reports: a heading, and known scores by name, such as the optimum's.
    """
    listed, wires = seed_list(seeds), tuple(dict.fromkeys([record] if isinstance(record, str) else record))
    known = {str(k): real(x, f"yardsticks[{k!r}]") for k, x in dict(yardsticks or {}).items()}
    watch = Watch.of(evaluate_every, evaluation_episodes)
    check_executor(executor)
    if log is not None and not callable(log):
        raise TypeError(f"log must be a function of (step, values), found {log!r}")
    if (references if systems is None else yardsticks) is not None:
        raise ValueError("references go with systems=, and yardsticks with a study on one system")
    plans = {"": expand(diagram, variants, grid)} if systems is None else suite.plans(diagram, variants, grid, systems)
    keys = {(system, name): f"{system}: {name}" if system else name for system in plans for name in plans[system].cells}
    diagrams = {key: plans[system].diagrams[name] for (system, name), key in keys.items()}
    if len(diagrams) < len(keys):
        raise ValueError('two runs are both named "SYSTEM: VARIANT"; rename the systems or the variants')
    diagrams = diagrams if out is None else as_stored(out, diagrams)
    if len(diagrams) * len(listed) > MOST_RUNS:
        raise ValueError(f"variants × seeds must be at most {MOST_RUNS:,}, found {len(diagrams) * len(listed):,}")
    checked = {name: _checked(name, variant, steps, episodes, wires) for name, variant in diagrams.items()}
    scales = {} if systems is None else suite.scales(plans, references)
    settings: dict[str, Any] = {"seeds": [*listed], "record": [*wires]}
    settings["budgets"] = {name: list(spent) for name, (_, spent, _) in checked.items()}
    folder = None if out is None else Folder(out, diagrams, settings | ({"watch": [*watch]} if watch else {}))
    done: dict[str, dict[int, Outcome]] = {name: {} for name in diagrams}
    for name, stored in folder.finished() if folder else ():
        done[name] |= {outcome.seed: outcome for outcome in stored}
    missing = {name: [seed for seed in listed if seed not in done[name]] for name in diagrams}
    total, telling = sum(map(len, missing.values())), Lock()
    with progress_bar("Ablating", progress) as report:

        def keep(name: str, outcomes: list[Outcome]) -> None:
            if folder:
                folder.store(name, outcomes)
            done[name].update((outcome.seed, outcome) for outcome in outcomes)
            report(len(outcomes) / total)
            if log is not None:
                with telling:
                    for outcome in outcomes:
                        _tell(log, name, outcome, checked[name][2])

        run_jobs({name: x[0] for name, x in checked.items()}, missing, steps, episodes, watch, executor, keep)
    studies = {}
    for system, plan in plans.items():
        own = {name: diagrams[keys[system, name]] for name in plan.cells}
        ordered = {name: tuple(done[keys[system, name]][seed] for seed in listed) for name in own}
        firsts = firsts_on_system({name: Anatomy(variant).simulator for name, variant in own.items()})
        is_cost, heading = (
            all(checked[keys[system, name]][2] for name in own),
            f"{title}: {system}" if system else title,
        )
        studies[system] = Ablation(own, ordered, plan.cells, firsts, is_cost, wires, str(heading), known)
    result: Ablation | Comparison = (first := next(iter(studies.values())))
    if systems is not None:
        scored = suite.references(studies, scales)
        result = Comparison(studies, scored, str(title), first.diagrams, first.cells, first.firsts)
    if folder:
        result.save(folder.path)
    return result


def _tell(log: Log, name: str, outcome: Outcome, is_cost: bool) -> None:
    """One seed's curves in the order of their steps, and its final score."""
    unit, sign = ("cost", -1) if is_cost else ("return", 1)
    scores = {"evaluation": f"evaluation/{unit}", "learning": f"learning/{unit}"}
    by_step = defaultdict(dict, {outcome.steps: {f"final/{unit}": sign * outcome.final}})
    for curve, (steps, means) in outcome.curves.items():
        for i in np.flatnonzero(~np.isnan(means)) if curve != "returns" else ():
            by_step[int(steps[i])][scores.get(curve, curve)] = float(means[i]) * (sign if curve in scores else 1)
    for step, values in sorted(by_step.items()):
        log(step, {f"{name}/seed {outcome.seed}/{curve}": value for curve, value in values.items()})


def _checked(
    name: str, diagram: Diagram, steps: int | None, episodes: int | None, wires: tuple[str, ...]
) -> tuple[Diagram, tuple[int | None, int | None], bool]:
    """The variant with its probes, its budget, and whether its score is a cost. Nothing is trained."""
    with blaming(name):
        anatomy = Anatomy(diagram)
        check(anatomy)
        spent, is_cost = budget(anatomy, steps, episodes), anatomy.simulator.costs
        return probe(diagram, *wires) if wires else diagram, spent, is_cost
