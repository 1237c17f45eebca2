"""Any part goes with any part that fits, and the rest are refused in words."""

import itertools
import random
import re
import runpy
from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
import pytest

import optics
import rl
import systems

DOCS = Path(__file__).parents[2] / "docs"
FITS = runpy.run_path(str(DOCS / "fits.py"))
REPLAYS = "Replay", "Prioritised", "Rollouts", "Dyna", "Replay >> Window"


def sensible(names):
    """What a textbook allows, written without a look at the types."""
    head, target, _, memory, _, policy, loss, update = names
    actor, belief, chained = "actor" in target, head == "Averages", "GAE" in target or target == "Retrace"
    replayed, earlier = memory in REPLAYS, "Window" in memory or memory == "Traces"
    return (
        belief == (update == "Revise")
        and (belief or policy != "UpperConfidence")
        and not (belief and (actor or memory == "Traces"))
        and actor == (loss in ("PolicyGradient", "Clipped"))
        and not (actor and (policy != "Softmax" or replayed or update == "Newton"))
        and (target != "a step alone" or policy == "Fixed")
        and not (target == "Taken" and replayed)
        and not (chained and memory == "Traces")
        and not (target == "Retrace" and earlier)
        and not (head == "Quantiles" and (actor or target in ("a step alone", "Retrace") or update == "Newton"))
        and (head, memory, loss) != ("Quantiles", "Traces", "QuantileHuber")
        and not ("RewardRate" in update and (earlier or chained))
    )


def pairs(names):
    return set(itertools.combinations(names, 2))


def covering(combinations):
    """Some of them, in which every pair of parts that any of them has occurs."""
    rng, having, chosen = random.Random(0), defaultdict(list), []
    for names in combinations:
        for pair in pairs(names):
            having[pair].append(names)
    left = set(having)
    for pair in sorted(having, key=lambda pair: (len(having[pair]), pair)):
        if pair in left:
            chosen.append(max(rng.choices(having[pair], k=40), key=lambda x: len(pairs(x) & left)))
            left -= pairs(chosen[-1])
    return chosen


def combinations():
    """Every one, but with a lag and a batch drawn at random, since no rule mentions those."""
    rng, roles = random.Random(0), FITS["PARTS"]
    for head, target, memory, *others in itertools.product(*(roles[x] for x in roles if x not in ("lag", "batch"))):
        yield head, target, rng.choice(list(roles["lag"])), memory, rng.choice(list(roles["batch"])), *others


ACCEPTED = covering(filter(sensible, combinations()))
ONE_SWAP_AWAY = sorted(
    {
        (*names[:i], part, *names[i + 1 :])
        for names in ACCEPTED
        for i, role in enumerate(FITS["PARTS"].values())
        for part in role
    }
)
REFUSED = random.Random(0).sample([names for names in ONE_SWAP_AWAY if not sensible(names)], 50)


@pytest.mark.slow
@pytest.mark.parametrize("names", ACCEPTED, ids=" + ".join)
def test_what_makes_sense_traces(names):
    assert FITS["refusal"](names) is None


@pytest.mark.slow
@pytest.mark.parametrize("names", REFUSED, ids=" + ".join)
def test_the_rest_is_refused_with_the_name_of_a_part_that_would_fit(names):
    assert re.search(r"(use|must be|needs?|take|give it|is|swap|keep one).* rl\.[A-Za-z]", FITS["refusal"](names))


@pytest.mark.slow
@pytest.mark.parametrize("names", [x for x in ACCEPTED if "Fixed" not in x][::8], ids=" + ".join)
def test_a_sample_learns_to_go_right(names):
    control = rl.train(FITS["learner"](names), steps=20_000).controller()
    assert [control(0), control(1)] == [1, 1]


def test_the_manuals_table_has_the_pairs_that_make_sense():
    together = set().union(*map(pairs, ACCEPTED))
    assert FITS["table"](together.__contains__) in (DOCS / "fits.md").read_text(), "run python docs/fits.py"


def test_wires_of_two_types_do_not_join(cliff):
    with pytest.raises(optics.WireError, match="the wire 'values' comes from rl.Head"):
        rl.Max() >> rl.EpsilonGreedy(0.1)
    with pytest.raises(optics.WireError, match="as lag=, or swap it in for the part 'target'"):
        rl.StepSize(0.1) >> rl.TargetNetwork(10)
    with pytest.raises(optics.WireError, match="the slot 'policy' maps"):
        rl.q_learning(cliff).swap(policy=rl.Replay(10, 2))
    with pytest.raises(ValueError, match="rl.Polyak"):
        rl.TargetNetwork(0.005)


@pytest.mark.slow
def test_solve_can_be_rebuilt_from_public_names(lake):
    step, accuracy = rl.ExpectedStep(lake.dynamics, 0.99), rl.Accuracy(1.0, 100.0, 1e-9, 0.0, 4.0, 1.0)
    policy, evaluation = rl.Lookahead(step) >> rl.EpsilonGreedy(0), rl.Settling(accuracy, 2, 24)
    model = rl.Model(rl.Table(per_action=False), policy, rl.Followed() >> step, evaluation=evaluation)
    with jax.enable_x64():
        values = rl.train(rl.StepSize(1) >> model >> systems.Sweep(lake.sampler)(rl.Agent()), steps=100).values[0]
    np.testing.assert_allclose(values, rl.solve(lake).values, atol=2e-6)
