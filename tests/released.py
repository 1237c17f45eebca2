"""What the first release saved: a small run of every algorithm, and an ablation folder.

`data/format-1.tar.xz` was written by this file, run as a script on the code of commit b3aa9cf. Beside each run
it holds what that code made of it: its values, its returns, its controller's actions, and its values after more steps.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import jax
import numpy as np

import rl
import systems

ARCHIVE = Path(__file__).parent / "data" / "format-1.tar.xz"

RUNS = {
    "q-learning": ("q_learning", "CliffWalking-v1", 3000),
    "sarsa": ("sarsa", "CliffWalking-v1", 3000),
    "expected-sarsa": ("expected_sarsa", "FrozenLake-v1", 3000),
    "double-q-learning": ("double_q_learning", "maximisation-bias", 3000),
    "td": ("td", "random-walk", 3000),
    "n-step-sarsa": ("n_step_sarsa", "windy-gridworld", 3001),
    "sarsa-lambda": ("sarsa_lambda", "windy-gridworld", 3001),
    "monte-carlo": ("monte_carlo", "FrozenLake-v1", 3001),
    "value-iteration": ("value_iteration", "FrozenLake-v1", 10),
    "q-value-iteration": ("q_value_iteration", "windy-gridworld", 10),
    "policy-evaluation": ("policy_evaluation", "random-walk", 10),
    "policy-iteration": ("policy_iteration", "FrozenLake-v1", 2),
    "modified-policy-iteration": ("modified_policy_iteration", "FrozenLake-v1", 2),
    "backward-induction": ("backward_induction", "FrozenLake-v1", 1),
    "lqr": ("lqr", "double-integrator", 10),
    "epsilon-greedy": ("epsilon_greedy", "ten-armed-testbed", 300),
    "epsilon-greedy-linear": ("epsilon_greedy", "linear-bandit", 300),
    "ucb": ("ucb", "ten-armed-testbed", 300),
    "thompson": ("thompson", "contextual-bandit", 300),
    "linucb": ("linucb", "linear-bandit", 300),
    "memory-q-learning": ("memory_q_learning", "t-maze", 3000),
    "independent-q-learning": ("independent_q_learning", "prisoners-dilemma", 3000),
    "fitted-q": ("fitted_q", "FrozenLake-v1", 5),
    "fitted-q-linear": ("fitted_q", "CartPole-v1", 3),
    "dqn": ("dqn", "CartPole-v1", 800),
    "dqn-finite": ("dqn", "FrozenLake-v1", 320),
    "actor-critic": ("actor_critic", "CartPole-v1", 640),
    "ppo": ("ppo", "CartPole-v1", 2048),
    "ppo-real": ("ppo", "Pendulum-v1", 2048),
    "ppo-plant": ("ppo", "hutchinson", 1024),
    "value-gradient": ("value_gradient", "hutchinson", 12_000),
    "ctac": ("ctac", "oscillator", 12_000),
    "ctac-hidden": ("ctac", "linear-delay", 12_000),
    "value-gradient-bounded": ("value_gradient", "hutchinson", 12_000),
    "ctac-bounded": ("ctac", "hutchinson", 12_000),
    "value-gradient-late": ("value_gradient", "late actuator", 1600),
    "python-environment": ("q_learning", "Blackjack-v1", 301),
    "recorded": ("q_learning", "FrozenLake-v1", 3000),
}
SETTINGS = {"ctac-hidden": {"observe": [0]}}
SETTINGS |= dict.fromkeys(["value-gradient-bounded", "ctac-bounded"], {"control_bounds": (0, 1)})


def late_actuator(dead_time=3.0, lag=4.0):
    """2 exp(−dead_time s) / (lag s + 1), behind a quick actuator whose state is what comes late."""
    return systems.DelaySystem(
        drift=lambda t, x, past: [(2 * past[0][1] - x[0]) / lag, -10 * x[1]],
        input_gain=[[0.0], [10.0]],
        state_cost=[1.0, 0.0],
        control_cost=0.1,
        delays=[dead_time],
        history=[0.0, 0.0],
        set_point=[1.0, 0.5],
        dt=0.1,
        horizon=20.0,
    )


def diagram(name):
    algorithm, system, _ = RUNS[name]
    made = late_actuator() if system == "late actuator" else systems.make(system, **SETTINGS.get(name, {}))
    return getattr(rl, algorithm)(made)


def learnt(run):
    values = run.memory("row/update") if "row/update" in run.snapshot(None).memory else run.values
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(values)])


def conduct(name, run):
    """What a run has learnt and does, and what it has learnt after a tenth as much again."""
    evaluation = rl.evaluate(run, episodes=3, max_steps=50)
    found = {"values": learnt(run), "returns": evaluation.returns}
    if RUNS[name][1] in ("CartPole-v1", "Pendulum-v1", "hutchinson", "oscillator", "linear-delay"):
        control, size = run.controller(), systems.to_gymnasium(systems.make(RUNS[name][1], **SETTINGS.get(name, {})))
        seen = np.random.default_rng(0).uniform(-0.1, 0.1, (8, *size.observation_space.shape))
        found["actions"] = np.array([control(x) for x in seen])
    return found | {"later": learnt(run.resume(steps=1 + RUNS[name][2] // 10))}


def study(out):
    base = rl.q_learning(systems.make("FrozenLake-v1"))
    variants = {"expected": {"choice": rl.Expectation()}, "deep": rl.dqn(systems.make("FrozenLake-v1"))}
    return rl.ablate(base, variants, grid={"epsilon": [0.3]}, steps=2000, seeds=2, out=out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        for name, (*_, steps) in RUNS.items():
            run = rl.train(diagram(name), steps=steps, seeds=[3], record=["error"] * (name == "recorded"))
            run.save(Path(scratch, name))
            np.savez(Path(scratch, name, "conduct.npz"), **conduct(name, run))
        study(Path(scratch, "study"))
        for folder in sorted(Path(scratch).iterdir()):
            archive.add(folder, folder.name)
