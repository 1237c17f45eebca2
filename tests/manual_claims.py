"""What each page of the manual says of its code. A function has the name of its page.

`after(text)` has the names as the block that contains `text` left them, and what that block `printed`.
"""

import re
from pathlib import Path

import numpy as np
import scipy.linalg
from pytest import approx

import rl


def score(run):
    return rl.evaluate(run).returns.mean()


def numbers(block):
    """The mean return of each evaluation that the block printed."""
    return [float(found) for found in re.findall(r"return (-?[\d.]+)", block.printed)]


def readme(after):
    scores = after("rl.ablate").study.scores()
    assert scores["hybrid"].mean() == approx(7.93, abs=0.3) and scores["base"].mean() < 0
    verdict = after("rl.design").design.verdict
    assert verdict.stable and verdict.cost < 1.01 * verdict.optimum
    assert "pendulum_step" in Path("pendulum.c").read_text()


def tutorial(after):
    assert after("step.split(3)").printed == "4 4.0\n"
    assert after("step @ step").printed == "5 1.0\n(1, 8)\n"
    assert after("(step >> values)(3)").printed == "3.0\n"
    assert after("learnt =").learnt == approx(-2, abs=1e-4)
    assert after("_, target =").target == approx(5.5)
    assert numbers(after("q-learning.svg")) == [-13]
    late = {name: run.curve.returns[:, 200:400].mean() for name, run in after("curves.png").runs.items()}
    assert late["Q-learning"] < late["Expected SARSA"]
    assert numbers(after("print(rl.evaluate(rl.train(both"))[-1] == -13


def architecture(after):
    assert after("class Coin").run.memory("centre")[0] == approx(0.95 * 0.8 + 0.05 * 0.2, abs=0.05)


def classical(after):
    block = after("rl.lqr")
    assert numbers(block) == [-15]
    assert -block.run.values[0] == approx(scipy.linalg.solve_discrete_are(block.a, block.b, np.eye(2), 1), rel=1e-4)
    block = after("rl.td(")
    assert block.values[1:6] == approx(np.arange(1, 6) / 6, abs=0.03)
    assert -17 <= numbers(block)[0] <= -15
    assert score(after("rl.dyna_q").run) == 1
    assert 2.5 < after("reward-rate").run.memory("reward-rate")[0] < 3
    block = after("unsampled =")
    assert np.array_equal(block.swept, rl.train(rl.q_value_iteration(block.windy), steps=10).values)
    assert after("rl.thompson").run.memory("update").counts[0, 0, 2] > 1500
    assert score(after("rl.with_memory").run) == 1
    block = after("rl.versus")
    assert (block.rows == 0).all() and (block.columns == 1).all()


def design(after):
    assert after("rl.design(plant, seed=0)").design.verdict.stable
    assert after("rate_limits=0.5").step.states[[32, -1], 0] == approx([0, 4], abs=1e-6)


def control(after):
    block = after("control.png")
    assert block.result.costs.max() < 1.03 * block.best.cost


def process(after):
    fit = after("systems.identify").fit
    assert [fit.gains.item(), fit.lags.item(), fit.dead_times.item()] == approx([0.6, 150, 25], rel=0.1)
    assert after("without a bump").printed == "[30.]\n"


def mdps(after):
    good = (10 + 0.95 / 4 * -8) / (1 - 0.95 * 3 / 4 - 0.95**2 / 4)
    assert after("machine.csv").solution.values == approx([good, -8 + 0.95 * good, 0], abs=1e-5)
    assert rl.solve(after("from_pairs").pairs, 0.95).values == approx([-60 / 7, -20], abs=1e-6)


def environments(after):
    assert after("Dataset.from_arrays").printed == "[-2. -5.] 1\n"
    assert after("Dataset.from_csv").printed == "call\n"
    assert numbers(after("from_minari")) == [-13]


def approximation(after):
    assert after("np.allclose(*tables").printed == "True\n"


def continuous(after):
    assert numbers(after("steps=8000"))[0] > -200
    assert [float(x) for x in re.findall(r"[\d.]+", after("rl.td3_bc").printed)] == approx([10, 11], abs=0.5)


def fits(after):
    assert numbers(after("with_traces")) == [-13]


def memory(after):
    assert after("four_frames").printed == "(1600, 8, 8, 3) uint8\n"
