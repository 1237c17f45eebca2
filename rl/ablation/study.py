"""An ablation, from its arguments to its result."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from threading import Lock

import jax
import numpy as np

from optics.counts import seed_list
from rl.ablation.ablation import Ablation
from rl.ablation.comparison import Comparison, compared, scales
from rl.ablation.folder import Folder, as_stored
from rl.ablation.jobs import Work, check_executor, run_jobs
from rl.ablation.outcomes import Outcome
from rl.ablation.variants import BASE, Grid, Recipe, Variants, blaming, expand, expand_on, firsts_on_system
from rl.running.budget import Watch, budget
from rl.running.chunks import check
from rl.running.probes import probe
from rl.running.progress import progress_bar
from rl.running.setup import Setup
from rl.running.watching import Log
from systems.arguments import real

MOST_RUNS = 10**6
"""Variants times systems times seeds."""


def ablate(
    diagram: Recipe,
    variants: Variants | None = None,
    *,
    systems: Iterable[object] | None = None,
    references: Mapping[str, tuple[float, float]] | None = None,
    grid: Grid | None = None,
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
            run's.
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
    plans = {"": expand(diagram, variants, grid)} if systems is None else expand_on(systems, diagram, variants, grid)
    keys = {(system, name): f"{system}: {name}" if system else name for system in plans for name in plans[system].cells}
    diagrams = {key: plans[system].diagrams[name] for (system, name), key in keys.items()}
    if len(diagrams) < len(keys):
        raise ValueError('two runs are both named "SYSTEM: VARIANT"; rename the systems or the variants')
    if len(diagrams) * len(listed) > MOST_RUNS:
        raise ValueError(f"variants × seeds must be at most {MOST_RUNS:,}, found {len(diagrams) * len(listed):,}")
    diagrams = diagrams if out is None else as_stored(out, diagrams)

    probed, budgets, simulators = {}, {}, {}
    for key, variant in diagrams.items():
        with blaming(key):
            check(setup := Setup(variant))
            budgets[key], simulators[key] = [*budget(setup, steps, episodes)], setup.simulator
            probed[key] = probe(variant, *wires) if wires else variant
    units = {} if systems is None else scales({x: simulators[keys[x, BASE]] for x in plans}, references)

    settings = {"seeds": [*listed], "record": [*wires], "budgets": budgets} | ({"watch": [*watch]} if watch else {})
    folder = None if out is None else Folder(out, diagrams, settings)
    done: dict[str, dict[int, Outcome]] = {key: {} for key in diagrams}
    for key, stored in folder.finished() if folder else ():
        done[key] |= {outcome.seed: outcome for outcome in stored}
    missing = {key: [seed for seed in listed if seed not in done[key]] for key in diagrams}
    total, telling = sum(map(len, missing.values())), Lock()
    with progress_bar("Ablating", progress) as report:

        def keep(key: str, outcomes: list[Outcome]) -> None:
            if folder:
                folder.store(key, outcomes)
            done[key].update((outcome.seed, outcome) for outcome in outcomes)
            report(len(outcomes) / total)
            if log is not None:
                with telling:
                    for outcome in outcomes:
                        _tell(log, key, outcome, simulators[key].costs)

        run_jobs(Work(probed, steps, episodes, jax.enable_x64.value, watch), missing, executor, keep)

    def study(system: str) -> Ablation:
        own = {name: keys[system, name] for name in plans[system].cells}
        return Ablation(
            title=f"{title}: {system}" if system else str(title),
            seeds=listed,
            diagrams={name: diagrams[key] for name, key in own.items()},
            cells=plans[system].cells,
            firsts=firsts_on_system({name: simulators[key] for name, key in own.items()}),
            unit="cost" if all(simulators[key].costs for key in own.values()) else "return",
            outcomes={name: tuple(done[key][seed] for seed in listed) for name, key in own.items()},
            wires=wires,
            yardsticks=known,
        )

    result = study("") if systems is None else compared(str(title), {x: study(x) for x in plans}, units)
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
