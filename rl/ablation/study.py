"""An ablation, from its arguments to its result."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

from optics import Diagram
from optics.counts import seed_list
from rl.ablation.folder import Folder, as_stored
from rl.ablation.jobs import check_executor, run_jobs
from rl.ablation.outcomes import Outcome
from rl.ablation.results import Ablation
from rl.ablation.variants import Recipe, baselines, blaming, expand
from rl.running.anatomy import Anatomy
from rl.running.budget import budget
from rl.running.chunks import check
from rl.running.probes import probe
from rl.running.progress import progress_bar
from systems.arguments import real

MOST_RUNS = 10**6
"""Variants times seeds."""


def ablate(
    diagram: Recipe,
    variants: Mapping[str, Mapping[str, Any] | Recipe] | None = None,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    seeds: int | Iterable[int] = 10,
    record: str | Iterable[str] = (),
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    title: str = "Ablation",
    yardsticks: Mapping[str, float] | None = None,
) -> Ablation:
    """Train and evaluate a diagram and its variants on the same seeds, and so with the same noise.

    >>> import rl, systems
    >>> study = ablate(rl.q_learning(systems.make("CliffWalking-v1")), grid={"epsilon": [0.3]}, steps=100_000, seeds=2)
    >>> study.scores()
    {'base': array([-13., -13.]), 'epsilon=0.3': array([-13., -13.])}

    Args:
        diagram: the base. It may be a function that makes the diagram from keywords, such as
            `partial(rl.ctac, plant)`; a change that names a keyword then goes through the function.
        variants: for each name, a dict of changes, or another diagram or function. A change is a
            part to swap in, or a number, named as `epsilon` or as `policy.epsilon`.
        grid: values for each name. The base and every variant are run at each combination.
        steps, episodes, seeds, progress: as for `train`.
        record: names of wires, as for `probe`.
        executor: any `concurrent.futures` executor. By default, the cores of this machine.
        out: a folder for each finished job and for the reports. The same call then runs only what is missing.
        title, yardsticks: for the reports: a heading, and known scores by name, such as the optimum's.
    """
    listed, wires = seed_list(seeds), tuple(dict.fromkeys([record] if isinstance(record, str) else record))
    known = {str(k): real(x, f"yardsticks[{k!r}]") for k, x in dict(yardsticks or {}).items()}
    check_executor(executor)
    diagrams = expand(diagram, variants, grid)
    diagrams = diagrams if out is None else as_stored(out, diagrams)
    if len(diagrams) * len(listed) > MOST_RUNS:
        raise ValueError(f"variants × seeds must be at most {MOST_RUNS:,}, found {len(diagrams) * len(listed):,}")
    checked = {name: _checked(name, variant, steps, episodes, wires) for name, variant in diagrams.items()}
    budgets = {name: list(spent) for name, (_, spent, _) in checked.items()}
    bases = baselines({name: Anatomy(variant).simulator for name, variant in diagrams.items()})
    folder = (
        None if out is None else Folder(out, diagrams, {"seeds": [*listed], "record": [*wires], "budgets": budgets})
    )
    done: dict[str, dict[int, Outcome]] = {name: {} for name in diagrams}
    for name, stored in folder.finished() if folder else ():
        done[name] |= {outcome.seed: outcome for outcome in stored}
    missing = {name: [seed for seed in listed if seed not in done[name]] for name in diagrams}
    total = sum(map(len, missing.values()))
    with progress_bar("Ablating", progress) as report:

        def keep(name: str, outcomes: list[Outcome]) -> None:
            if folder:
                folder.store(name, outcomes)
            done[name].update((outcome.seed, outcome) for outcome in outcomes)
            report(len(outcomes) / total)

        run_jobs({name: probed for name, (probed, *_) in checked.items()}, missing, steps, episodes, executor, keep)
    ordered = {name: tuple(done[name][seed] for seed in listed) for name in diagrams}
    result = Ablation(diagrams, ordered, all(cost for *_, cost in checked.values()), wires, str(title), known, bases)
    if folder:
        result.save(folder.path)
    return result


def _checked(
    name: str, diagram: Diagram, steps: int | None, episodes: int | None, wires: tuple[str, ...]
) -> tuple[Diagram, tuple[int | None, int | None], bool]:
    """The variant with its probes, its budget, and whether its score is a cost. Nothing is trained."""
    with blaming(name):
        anatomy = Anatomy(diagram)
        check(anatomy)
        spent, is_cost = budget(anatomy, steps, episodes), anatomy.simulator.costs
        return probe(diagram, *wires) if wires else diagram, spent, is_cost
