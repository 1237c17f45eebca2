"""`rl.ablate` gives what training each variant by hand gives, and reports all of it."""

import csv
import dataclasses
import io
import json
from functools import partial
from html.parser import HTMLParser
from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest

import optics
import rl
import systems
from rl.ablation import jobs
from rl.ablation.outcomes import Outcome
from rl.ablation.variants import expand as expansion
from rl.cli import main

ODD = "=1+1, <script>$x$ 日本"


def expand(*given):
    return expansion(*given).diagrams


@pytest.fixture(scope="module")
def study(lake):
    variants = {ODD: {"choice": rl.Expectation(), "epsilon": 0.5}, "same": {}, "wild": {"step_size": 1e6}}
    return rl.ablate(rl.q_learning(lake), variants, episodes=1500, seeds=[4, 2, 9], record="error", title="<b>")


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr(jobs, "outcomes", lambda *_: pytest.fail("training began"))


@pytest.mark.slow
def test_each_variant_scores_as_it_does_when_trained_alone(study, lake):
    run = rl.train(rl.expected_sarsa(lake, epsilon=0.5), episodes=1500, seeds=[4, 2, 9])
    np.testing.assert_array_equal(study.scores()[ODD], rl.evaluate(run).returns.mean(1))
    by_episode = np.repeat(run.curve.returns, np.diff(run.curve.episodes, append=1500), axis=1)
    np.testing.assert_allclose(study.scores("learning")[ODD], by_episode.mean(1), rtol=1e-6)
    starts, means = study.curves()[ODD]
    np.testing.assert_allclose(means, np.transpose([x.mean(1) for x in np.split(by_episode, starts[1:], 1)]), rtol=1e-6)
    paired = study.scores()[ODD] - study.scores()["base"]
    assert study.summary()[ODD].difference.value == pytest.approx(paired.mean())


def test_variants_share_their_noise(study):
    assert np.ptp(study.scores("learning")["base"]) > 0
    np.testing.assert_array_equal(study.summary("learning")["same"].difference, [0, np.nan, np.nan])
    assert "agree exactly" in repr(study)


def test_no_mean_hides_a_failed_seed(study):
    assert list(study.failures["wild"]) == [4, 2, 9] and study.summary()["wild"].failed == 3
    row = study.outcomes["base"][:2] + study.outcomes["wild"][2:]
    mixed = dataclasses.replace(study, outcomes=study.outcomes | {"wild": row})
    for measure in "final", "learning":
        assert np.isnan([*mixed.summary(measure)["wild"].mean, *mixed.summary(measure)["wild"].difference]).all()
    assert "wild: seed 9 failed at step" in repr(mixed)
    stored = json.loads(json.dumps(mixed.as_json(), allow_nan=False))["variants"]["wild"]
    assert stored["returns"] == [*study.scores()["base"][:2], None] and stored["final"]["mean"]["value"] is None


def test_a_delay_systems_scores_are_costs(study):
    costs = dataclasses.replace(study, unit="cost")
    np.testing.assert_array_equal(costs.scores()[ODD], -study.scores()[ODD])
    assert "Final cost (lower is better)" in repr(costs)


def test_the_csv_tables_hold_every_number_and_no_formula(study):
    rows = list(csv.DictReader(io.StringIO(study.as_csv("seeds"))))
    assert [float(row["final"]) for row in rows if row["variant"] == "'" + ODD] == list(study.scores()[ODD])
    assert [row["final"] for row in rows if row["failure"]] == [""] * 3
    first = next(csv.DictReader(io.StringIO(study.as_csv())))
    assert tuple(float(first[key]) for key in ("mean", "mean_low", "mean_high")) == study.summary()["base"].mean
    curves = {row["curve"] for row in csv.DictReader(io.StringIO(study.as_csv("curves")))}
    assert curves == {"return", "mean error", "magnitude error"}


def test_the_report_stands_alone_and_keeps_names_as_text(study, tmp_path):
    tags, links, texts = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name.endswith(("href", "src")))

        def handle_data(self, data):
            texts.append(data)

    study.save(tmp_path / "page.html")
    Reader().feed((tmp_path / "page.html").read_text())
    assert not {"script", "b", "link", "img"} & set(tags) and all(link.startswith("#") for link in links)
    assert {ODD, "<b>", "error: mean magnitude", "failed"} <= set(texts)
    assert tags.count("svg") == 4 + 4, "four charts, and a diagram for each variant"
    with pytest.raises(ValueError, match="end in .html"):
        study.save(tmp_path / "page.doc")


def test_numbers_share_one_trace_and_so_one_compilation(lake):
    class Counted(rl.Choice):
        scale: float

        def choose(self, values, policy, situation):
            return traced(self.scale * values.max(-1))

    base, traced = rl.q_learning(lake).swap(choice=Counted(1.0)), Mock(side_effect=lambda x: x)
    rl.ablate(base, steps=10, seeds=1)
    first = traced.call_count
    study = rl.ablate(base, grid={"scale": [0, 0.5], "policy.epsilon": np.array([0.2, 1])}, steps=500, seeds=[5])
    assert traced.call_count == first > 0
    assert len(study.outcomes) == 5 and "One seed gives no interval" in repr(study) and "[" not in repr(study)


def test_a_grid_crosses_with_the_variants_and_a_function_derives_its_numbers(lake):
    variants = {"sarsa": partial(rl.sarsa, lake), "zero": {"choice": rl.Zero(), "initial": 2}}
    found = expand(partial(rl.q_learning, lake), variants, {"discount": [0.5, 1]})
    assert list(found) == ["base", *(f"{v}discount={x}" for v in ("", "sarsa, ", "zero, ") for x in (0.5, 1))]
    assert found["sarsa, discount=0.5"].parts["step"].discount == 0.5
    assert found["zero, discount=1"].parts["values"].initial == 2
    horizons = expand(partial(rl.monte_carlo, lake), None, {"horizon": [3]})
    assert horizons["horizon=3"].parts["window"].stride == 3


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"grid": {"epsilom": [0.1]}}, "no number is named 'epsilom'; the numbers are: step_size, .*epsilon, discount"),
        ({"variants": {"a": {"choise": rl.Max()}}}, "in the variant 'a': no part is named 'choise'.*choice"),
        ({"variants": {"a": {"choice": 1}}}, "'choice' is a part"),
        ({"variants": {"a": {"choice": rl.Max}}}, "found the class Max"),
        ({"variants": {"a": {"choice": rl.Taken()}}}, "in the variant 'a'.*next action is unknown"),
        ({"variants": {"base": {}}}, "two variants are named 'base'"),
        ({"variants": {"a": rl.Max()}}, "only a closed diagram"),
        ({"variants": {"a\n": {}}}, "one line of text"),
        ({"variants": [{}]}, "variants must be a dict"),
        ({"grid": {"epsilon": [0.1, 2]}}, "'epsilon=2': epsilon must be from 0 to 1"),
        ({"grid": {"epsilon": ["high"]}}, "epsilon must be a number"),
        ({"grid": {"epsilon": 0.1}}, "must be a list"),
        ({"grid": {"epsilon": [0.1, 0.1]}}, "values that differ"),
        ({"grid": {"epsilon": range(10**12)}}, "at most 1,000 variants"),
        ({"grid": {"epsilon": [0.1]}, "variants": {"a": {"epsilon": 0.2}}}, "also set by the grid"),
        ({"grid": {"epsilon": [0.1]}, "variants": {"a": {"policy.epsilon": 0.2}}}, "set twice"),
        ({"record": ["eror"]}, "no wire is named"),
        ({"steps": 1, "episodes": 1}, "not both"),
        ({"executor": 4}, "executor must be"),
    ],
)
def test_a_mistake_is_refused_before_any_training_or_writing(lake, untrained, tmp_path, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rl.ablate(rl.q_learning(lake), **arguments, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_number_that_two_parts_have_needs_its_part(lake):
    with pytest.raises(ValueError, match="could be any of: first.step_size, second.step_size"):
        expand(rl.double_q_learning(lake), None, {"step_size": [1]})
    fading = optics.LinearSchedule(1, 0, 10)
    parts = expand(rl.double_q_learning(lake), {"a": {"second.step_size": fading}}, None)["a"].parts
    assert (parts["first"].step_size, parts["second"].step_size) == (0.1, fading)


@pytest.mark.slow
def test_a_python_environment_runs_in_the_calling_thread(tmp_path):
    from concurrent.futures import Executor

    blackjack = systems.from_gymnasium(gymnasium.make("Blackjack-v1"))
    study = rl.ablate(rl.q_learning(blackjack), {"same": {}}, steps=200, seeds=2, executor=Executor())
    np.testing.assert_array_equal(study.scores()["same"], study.scores()["base"])
    assert (np.abs(study.scores()["base"]) < 1).all()


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["ablate", "q-learning", "FrozenLake-v1", "--episodes", "1500", "--seeds", "3", *arguments])
    return stop.value.code, *capsys.readouterr()


def test_the_command_gives_one_variant_in_four_ways(capsys, tmp_path):
    (tmp_path / "mine.py").write_text("import rl\nchoice = rl.Expectation()\n")
    ways = ["--swap", "choice=expected-sarsa", "--swap", f"choice={tmp_path}/mine.py:choice"]
    ways += ["--against", "expected-sarsa", "--variant", "mine:algorithm=expected-sarsa,step-size=0.2,initial=0"]
    code, out, _ = command(capsys, *ways, "--set", "step_size=0.2", "--grid", "epsilon=0.5", "--json")
    base, plain, *others = (x["learning"]["scores"] for x in json.loads(out)["variants"].values())
    assert code == 0 and len(others) == 4 and all(x == others[0] for x in others) and base != plain != others[0]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "nothing to compare"),
        (["--grid", "epsilon"], "--grid takes NAME=V1,V2"),
        (["--grid", "epsilom=1"], "discount, step_size, epsilon, "),
        (["--grid", "map_name=5x5"], "5x5"),
        (["--variant", "epsilon=1"], "--variant takes"),
        (["--swap", "choise=sarsa"], "the parts are: update"),
        (["--swap", "choice=sarsa"], "CommittedAgent"),
        (["--swap", "choice=td"], "td has no part 'choice'"),
        (["--variant", "a:epsilon=1", "--grid", "epsilon=0"], "also set by --grid"),
    ],
)
def test_the_command_refuses_a_mistake_in_one_line(capsys, untrained, arguments, message):
    code, out, error = command(capsys, *arguments)
    assert (code, out, error.count("\n")) == (2, "", 1) and message in error


def test_a_grid_applies_to_the_variants_that_have_its_number(cliff):
    variants = {"traces": rl.sarsa_lambda(cliff), "zero": {"choice": rl.Zero()}}
    assert list(expand(rl.q_learning(cliff), variants, {"decay": [0.5]})) == ["base", "traces, decay=0.5", "zero"]


@pytest.mark.slow
def test_no_difference_is_taken_across_systems(cliff, lake):
    def planner(name="CliffWalking-v1", discount=0.9):
        return rl.value_iteration(systems.make(name), discount)

    variants = {"short": {"discount": 0.5}}
    study = rl.ablate(planner, variants, grid={"name": ["CliffWalking-v1", "FrozenLake-v1"]}, steps=100, seeds=2)
    summary, scores, other = study.summary(), study.scores(), "name=FrozenLake-v1"
    assert summary["name=CliffWalking-v1"].difference.value == 0 and np.isnan(summary[other].difference.value)
    assert summary[f"short, {other}"].difference.value == (scores[f"short, {other}"] - scores[other]).mean()
    assert f"{other}: on another system" in repr(study)


@pytest.mark.slow
def test_learners_on_one_system_share_a_baseline_and_costs_are_not_taken_for_returns(lake, reactor, monkeypatch):
    def scored(diagram, seeds, *_):
        return [Outcome(seed, -1.0, -1.0, 1, 1, 0.0, None, {}) for seed in seeds]

    monkeypatch.setattr(jobs, "outcomes", scored)
    variants = {"ctac": rl.ctac(reactor), "late": rl.ctac(systems.make("reactor", delay=0.5))}
    variants |= {"q": rl.q_learning(lake), "fitted": rl.fitted_q(lake, samples=100), "plan": rl.value_iteration(lake)}
    study = rl.ablate(rl.value_gradient(reactor), variants, seeds=1)
    assert list(map(study.baseline, variants)) == ["base", "late", "q", "q", "q"]
    assert study.unit == "return" and study.scores()["q"] == -1
