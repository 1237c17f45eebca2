"""A paper's experiment in one call: what each part of a learner is worth, on three systems and ten seeds.

python examples/whole_experiment.py [--steps N] [--seeds N] [--out DIR] [--workers N]

Kill it at any time, and the same command goes on to the same numbers. --workers runs it on a local Dask cluster.
"""

import argparse
from contextlib import ExitStack

import rl
import systems

SYSTEMS = ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"]


def learner(system):
    """Optimistic Q-learning on replayed returns of three steps, against a delayed target."""
    target = rl.bellman(rl.SampledStep(0.98), rl.Max())
    model = rl.Model(rl.Table(initial=0.5), rl.EpsilonGreedy(0.1), target, lag=rl.TargetNetwork(100))
    return rl.StepSize(0.5) >> model >> rl.Replay(5000, 4) >> rl.Window(3) >> system.environment()(rl.Agent())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", default="whole-experiment")
    parser.add_argument("--workers", type=int, default=0)
    given = parser.parse_args()

    with ExitStack() as stack:
        executor = None
        if given.workers:
            from distributed import Client

            cluster = {"n_workers": given.workers, "threads_per_worker": 1, "host": "127.0.0.1"}
            executor = stack.enter_context(Client(**cluster, dashboard_address=None)).get_executor()
        study = rl.ablate(
            learner,
            rl.without_each(learner(systems.make(SYSTEMS[0]))),
            systems=SYSTEMS,
            references={"CliffWalking-v1": (-10_000, -13)},  # from walking in circles to the optimum
            steps=given.steps,
            seeds=given.seeds,
            evaluate_every=max(1, given.steps // 10),
            evaluation_episodes=5,
            executor=executor,
            out=given.out,
            title="What each part of a tabular learner is worth",
        )
    study.save(f"{given.out}/figures.pdf")
    print(study, f"The report is {given.out}/report.html", sep="\n\n")
