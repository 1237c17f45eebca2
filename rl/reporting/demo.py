"""The demo: every kind of algorithm, beside the known optimum."""

from pathlib import Path

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

import rl
import systems
from rl.algorithms.catalogue import algorithm
from rl.reporting.plots import closed_loop, learning_curves
from rl.reporting.tables import number

SEEDS = 10


def demo(picture: Path) -> None:
    console, status = Console(), Console(stderr=True).status
    figure = Figure((13, 4), layout="constrained")
    cliff_axes, norm_axes, cost_axes = figure.subplots(1, 3)

    cliff, runs = systems.make("CliffWalking-v1"), {}
    table = _table(f"CliffWalking-v1: 500 episodes, {SEEDS} seeds", "while learning", "final return", "worst seed")
    for name in "q-learning", "sarsa", "expected-sarsa":
        with status(f"{name} on CliffWalking-v1"):
            runs[name] = run = rl.train(
                algorithm(name)(cliff, discount=1, step_size=0.25), episodes=500, seeds=SEEDS, progress=False
            )
            returns = rl.evaluate(run, episodes=1, max_steps=1000, progress=False).returns
        table.add_row(name, *map(number, (run.curve.returns[:, 250:].mean(), returns.mean(), returns.min())))
    with status("value-iteration on CliffWalking-v1"):
        planned = rl.evaluate(rl.train(rl.value_iteration(cliff, discount=1), steps=50), episodes=1).returns
        optimum = rl.solve(cliff, discount=1).values @ cliff.start
    table.add_row("value-iteration", "", number(planned.mean()), "", end_section=True)
    table.add_row("optimum", "", number(optimum), "")
    table.caption = (
        "Q-learning finds the shortest path. SARSA keeps away from the edge, and earns more while it explores."
    )
    console.print(table)
    learning_curves(cliff_axes, runs, points=50)
    cliff_axes.set(title="CliffWalking-v1", ylim=(-150, 0))

    reactor, results = systems.make("reactor"), {}
    table = _table(f"reactor: 1,000 episodes, {SEEDS} seeds, depth 2", "mean cost", "worst seed")
    for name in "value-gradient", "ctac":
        with status(f"{name} on the reactor"):
            run = rl.train(algorithm(name)(reactor, depth=2), episodes=1000, seeds=SEEDS, progress=False)
            results[name] = evaluation = rl.evaluate(run, progress=False)
        table.add_row(name, number(evaluation.costs.mean()), number(evaluation.costs.max()))
    with status("optimal control of the reactor"):
        yardsticks = {"optimum": rl.optimal_control(reactor), "uncontrolled": systems.simulate(reactor)}
    table.add_section()
    for name, trajectory in yardsticks.items():
        table.add_row(name, number(trajectory.cost), "")
    console.print(table)
    closed_loop({"state norm": norm_axes, "cumulative cost": cost_axes}, {**results, **yardsticks})
    norm_axes.set_title("reactor")
    cost_axes.set_title("reactor")
    figure.savefig(picture, dpi=120)
    console.print(f"The plot is in {picture}", markup=False, highlight=False)


def _table(title: str, *headings: str) -> Table:
    table = Table("algorithm", title=title, min_width=62)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table
