"""Writes the table in fits.md by tracing diagrams: python docs/fits.py"""

import itertools
from functools import cache
from pathlib import Path

import numpy as np

import optics
import rl
import systems

MOVES = np.eye(3)[[[0, 1], [0, 2], [2, 2]]]
CORRIDOR = systems.MDP.from_arrays(MOVES, [[-0.1, 0], [-0.1, 1], [0, 0]], terminal=[2], time_limit=20)
"""Going right twice earns 1."""

STEP = rl.SampledStep(0.7)
PARTS = {
    "head": {
        "Table": rl.Table(),
        "LinearValues": rl.LinearValues(),
        "Perceptron": rl.Perceptron(8, 1),
        "Duelling": rl.Table() >> rl.Duelling(),
        "Quantiles": rl.Table() >> rl.Quantiles(3),
        "Averages": rl.Averages(),
    },
    "target": {
        "Max": rl.bellman(STEP, rl.Max()),
        "Expectation": rl.bellman(STEP, rl.Expectation()),
        "Taken": rl.bellman(STEP, rl.Taken()),
        "Greedy": rl.bellman(STEP, rl.Greedy()),
        "Soft": rl.bellman(STEP, rl.Soft(0.05)),
        "GAE, Max": rl.bellman(rl.GAE(STEP, 0.5), rl.Max()),
        "Retrace": rl.bellman(rl.OffPolicy(STEP, 0.5, rl.Retrace()), rl.Expectation()),
        "a step alone": STEP,
        "a step, with an actor": STEP,
        "GAE, with an actor": rl.GAE(STEP, 0.5),
    },
    "lag": {"no lag": None, "TargetNetwork": rl.TargetNetwork(20), "Polyak": rl.Polyak(0.1)},
    "memory": {
        "no memory": optics.identity(),
        "Replay": rl.Replay(500, 8),
        "Prioritised": rl.Prioritised(500, 8),
        "Rollouts": rl.Rollouts(500, 4),
        "Dyna": rl.Dyna(3, outcomes=4),
        "Window": rl.Window(3),
        "Traces": rl.Traces(0.5, 10),
        "Replay >> Window": rl.Replay(500, 8) >> rl.Window(3),
        "Standardise": rl.Standardise(1),
    },
    "batch": {"single steps": (1, 1), "Copies": (1, 2), "Unroll": (4, 2)},
    "policy": {
        "EpsilonGreedy": rl.EpsilonGreedy(0.3),
        "Softmax": rl.Softmax(),
        "Fixed": rl.Fixed(CORRIDOR),
        "UpperConfidence": rl.UpperConfidence(1),
    },
    "loss": {
        "Squared": rl.Squared(),
        "Huber": rl.Huber(),
        "QuantileHuber": rl.QuantileHuber(),
        "PolicyGradient": rl.PolicyGradient(),
        "Clipped": rl.Clipped(),
    },
    "update": {
        "StepSize": rl.StepSize(0.05),
        "Optimiser": rl.Optimiser("adam", 0.005),
        "Epochs of StepSize": rl.Epochs(rl.StepSize(0.02), epochs=2),
        "Delayed StepSize": rl.Delayed(rl.StepSize(0.1), 2),
        "StepSize >> RewardRate": rl.StepSize(0.05) >> rl.RewardRate(0.001),
        "Newton": rl.Newton(trust=0.02),
        "Revise": rl.Revise(),
    },
}
AGENTS = {"Taken": rl.CommittedAgent(), "Retrace": rl.CandidAgent()}
ROLES = {name: role for role, parts in PARTS.items() for name in parts}


def learner(names):
    """The diagram with one part of each role, in the order of `PARTS`."""
    head, target, lag, memory, batch, policy, loss, update = (PARTS[ROLES[name]][name] for name in names)
    model = rl.Model(head, policy, target, lag=lag, loss=loss, actor=head if "actor" in names[1] else None)
    if "Prioritised" in names:
        model = model.insert(**{"actor-head" if "actor" in names[1] else "policy": rl.Errors()})
    agent = AGENTS.get(names[1], rl.Agent())
    return rl.batched(update >> model >> memory >> CORRIDOR.environment()(agent), *batch)


@cache
def refusal(names):
    """Why the combination does not trace, or None if it does."""
    try:
        optics.compile(learner(names))
    except TypeError as error:
        return str(error)
    return None


def fit(pair):
    """Whether two parts trace together, in place of those of a value learner, an actor-critic, TD or a bandit."""
    plain = {role: next(iter(parts)) for role, parts in PARTS.items()}
    actor = {"target": "a step, with an actor", "policy": "Softmax", "loss": "PolicyGradient"}
    td, belief = {"target": "a step alone", "policy": "Fixed"}, {"head": "Averages", "update": "Revise"}
    homes = {}, actor, td, belief, td | belief
    return any(refusal(tuple((plain | home | {ROLES[x]: x for x in pair}).values())) is None for home in homes)


def table(fits):
    """Each part, with the parts that it never goes with."""
    pairs = [pair for pair in itertools.combinations(ROLES, 2) if ROLES[pair[0]] != ROLES[pair[1]] and not fits(pair)]
    rows = ["| Role | Part | Goes with every part but |", "|---|---|---|"]
    for name, role in ROLES.items():
        others = [x for pair in pairs if name in pair for x in pair if x != name]
        rows.append(f"| {role} | {name} | {'; '.join(others)} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    page = Path(__file__).with_name("fits.md")
    page.write_text(page.read_text().partition("| Role |")[0] + table(fit))
