"""The demo: an algorithm from the parts of three, a controller in one call, and the signature learners."""

from collections.abc import Iterable
from pathlib import Path

import jax.numpy as jnp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import rl
import systems
from optics import Diagram
from rl.reporting.plots import closed_loop, learning_curves
from rl.reporting.tables import Table, number

SEEDS = 5


def hybrid(q_learning: Diagram) -> Diagram:
    return q_learning.swap(policy=rl.Softmax(0.1), choice=rl.Soft()).insert(model=rl.Dyna(10))


def pendulum() -> systems.DelaySystem:
    return systems.DelaySystem(
        dynamics=lambda t, x, past, u: [x[1], 9.81 * jnp.sin(x[0]) - 0.1 * x[1] + u[0]],
        dead_time=0.13,
        control_bounds=(-8, 8),
        control_cost=0.01,
        history=[0.5, 0.0],
        dt=0.05,
        horizon=5.0,
    )


def pendulum_panels(panels: Iterable[Axes], design: rl.Design) -> None:
    angle, torque, cost = panels
    closed_loop({"x1": angle, "u1": torque, "cumulative cost": cost}, design.verdict.trajectories)
    angle.set(ylabel="angle")
    torque.set(ylabel="torque")


def demo(picture: Path) -> None:
    """Prints each part as it ends. The plots go to `picture`, and the string diagrams beside it."""
    diagrams = picture.with_name(f"{picture.stem}-diagrams.svg")
    figure = Figure((12, 7), layout="constrained")
    rows = figure.add_gridspec(2)
    learners, controller = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    taxi_axes, reactor_axes = learners.subplots(1, 2)
    controller.suptitle("An upright pendulum on a bounded, late motor")

    print("1. Q-learning, with SAC's soft values and Dyna's learnt dynamics")
    print("   hybrid = q_learning.swap(policy=Softmax(0.1), choice=Soft()).insert(model=Dyna(10))\n", flush=True)
    print(_swap_parts(taxi_axes, diagrams))

    print("\n2. A controller for an upright pendulum, whose motor saturates and acts 0.13 s late")
    print("   rl.design(pendulum)\n", flush=True)
    design = rl.design(pendulum())
    print(design.verdict)
    pendulum_panels(controller.subplots(1, 3), design)

    print("\n3. Two learners on the path signature of a chemical reactor's recent history\n", flush=True)
    print(_learn_from_signatures(reactor_axes))

    figure.savefig(picture, dpi=120)
    print(f"\nThe plots are in {picture}, and the string diagrams in {diagrams}")


def _swap_parts(axes: Axes, diagrams: Path) -> Table:
    taxi = systems.make("Taxi-v4")
    q_learning = rl.q_learning(taxi, step_size=0.5)
    learners = {"Q-learning": q_learning, "hybrid": hybrid(q_learning)}
    q_learning.draw(diagrams, against=learners["hybrid"], captions=list(learners))

    runs = {name: rl.train(learner, steps=30_000, seeds=SEEDS) for name, learner in learners.items()}
    learning_curves(axes, runs, points=200)
    axes.set(title="Taxi-v4", xlim=(0, 500))

    returns = {name: rl.evaluate(run, episodes=2000).returns.mean(1) for name, run in runs.items()}
    rows = [[name, f"{seeds.mean():.1f}", f"{seeds.min():.1f}"] for name, seeds in returns.items()]
    rows += [[], ["optimum", f"{rl.solve(taxi, discount=1).values @ taxi.start:.1f}"]]
    return Table(f"Taxi-v4: 30,000 steps, {SEEDS} seeds", ["algorithm", "mean return", "worst seed"], rows)


def _learn_from_signatures(axes: Axes) -> Table:
    reactor = systems.make("reactor")
    learners = {"value-gradient": rl.value_gradient(reactor, depth=2), "ctac": rl.ctac(reactor, depth=2)}
    results = {name: rl.evaluate(rl.train(learner, episodes=1000, seeds=SEEDS)) for name, learner in learners.items()}
    yardsticks = {"optimum": rl.optimal_control(reactor), "uncontrolled": systems.simulate(reactor)}
    closed_loop({"state norm": axes}, {**results, **yardsticks})
    axes.set(title="The reactor")

    rows = [[name, number(result.costs.mean()), number(result.costs.max())] for name, result in results.items()]
    rows += [[], *([name, number(trajectory.cost)] for name, trajectory in yardsticks.items())]
    return Table(f"1,000 episodes, {SEEDS} seeds, depth 2", ["algorithm", "mean cost", "worst seed"], rows)
