"""A paper's experiment: several systems, grids, leaving out each part, and reports."""

import dataclasses
import json
from functools import partial

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import optics
import rl
import systems
from rl.ablation import jobs, statistics
from rl.ablation.outcomes import Outcome
from rl.cli import main
from rl.running.evaluation import random_return


def test_the_aggregates_are_rliables():
    """The numbers are from rliable 1.2.0 on these scores. Its ends are random too, and the shares are in 30ths."""
    rng = np.random.default_rng(7)
    x, y = rng.exponential(size=(10, 3)).round(1), (0.8 * rng.exponential(size=(10, 3))).round(1)
    for found, expected in [
        (statistics.aggregate_iqm(x), (0.675, 0.481, 0.975)),
        (statistics.aggregate_mean(x), (0.9166667, 0.63, 1.247)),
        (statistics.improvement(x, y), (0.51, 0.367, 0.65)),
    ]:
        assert found.value == pytest.approx(expected[0]) and found == pytest.approx(expected, abs=0.02)
    _, share, *band = statistics.profile(x, np.array([0.3, 0.7, 1.5]))
    np.testing.assert_allclose(30 * share, [21, 13, 5])
    np.testing.assert_allclose(30 * np.array(band), [[16, 8, 1], [25, 18, 9]], atol=1.01)
    assert statistics.improvement(x, y).value == pytest.approx(stats.mannwhitneyu(x, y).statistic.mean() / 100)


def test_the_bootstrap_keeps_to_each_system_pairs_seeds_and_ranks_a_failure_last():
    apart, noise = np.tile([0.0, 1, 5, 9], (10, 1)), np.random.default_rng(0).normal(size=(10, 4))
    np.testing.assert_array_equal(statistics.aggregate_iqm(apart), [3, np.nan, np.nan])
    assert np.nanmax(np.abs(np.array(statistics.iqm_difference(noise + 1, noise)) - 1)) < 1e-9
    failed = np.array([[np.nan], [1], [2], [3]])
    assert statistics.aggregate_iqm(failed).value == 1.5 and np.isnan(statistics.aggregate_mean(failed).value)
    assert statistics.improvement(failed, np.full((4, 1), -1e9)).value == 0.75


@pytest.fixture
def scored(monkeypatch):
    """Replaces training by a function of the diagram and the seed."""

    def use(score):
        def outcomes(diagram, seeds, *_):
            return [Outcome(seed, *[score(diagram, seed)] * 2, 1, 1, 0.0, None, {}) for seed in seeds]

        monkeypatch.setattr(jobs, "outcomes", outcomes)

    return use


def test_a_variant_meets_the_base_in_its_cell_and_its_best_is_scored_on_other_seeds(lake, scored):
    def score(diagram, seed):
        epsilon, slow = diagram.parts["policy"].epsilon, diagram.parts["update"].step_size < 0.1
        return 100 * epsilon + seed + 3 * slow + 1000 * (slow and epsilon == 0.25 and seed < 2)

    scored(score)
    study = rl.ablate(rl.q_learning(lake), {"slow": {"step_size": 0.01}}, grid={"epsilon": [0.25, 0.5]}, seeds=4)
    assert [study.baseline(x) for x in ("slow, epsilon=0.5", "epsilon=0.5")] == ["epsilon=0.5", "base"]
    assert study.summary()["slow, epsilon=0.5"].difference.value == 3
    best = {name: (x.cell, x.score.value) for name, x in study.best().items()}
    assert best == {"base": ("epsilon=0.5", 52.5), "slow": ("slow, epsilon=0.25", 30.5)}
    assert study.best()["slow"].difference.value == -22 and "at its best cell" in repr(study)


@pytest.mark.slow
def test_scores_are_normalised_within_each_system(lake, cliff, scored, tmp_path):
    def score(diagram, seed):
        states = diagram.parts["environment"].simulator.spaces.observation.size
        return (0.25 if states == 16 else -50) + (diagram.parts["policy"].epsilon == 0.5) * (
            0.5 if states == 16 else 30
        )

    scored(score)
    given = {"systems": {"lake": lake, "<cliff>": cliff}, "references": {"<cliff>": (-110, -10)}, "seeds": 3}
    study = rl.ablate(rl.q_learning, {"wide": {"epsilon": 0.5}, "sarsa": rl.sarsa}, **given, out=tmp_path)
    chance = study.references["lake"][0]
    assert chance == pytest.approx(0.0139, abs=0.012), "the chance of reaching the goal at random"
    np.testing.assert_allclose(study.scores()["wide"], [[1, 0.9]] * 3)
    np.testing.assert_allclose(study.scores()["base"], [[(0.25 - chance) / (0.75 - chance), 0.6]] * 3)
    assert [study.summary()[x].improvement.value for x in ("wide", "sarsa")] == [1, 0.5]
    assert study["<cliff>"].summary()["wide"].difference.value == 30
    frame = study.as_frame().query("system == '<cliff>' and variant == 'wide'")
    assert frame["normalised_final"].tolist() == pytest.approx([0.9] * 3) and frame["final"].tolist() == [-20] * 3
    assert "<cliff>" not in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "results.json").read_text())["references"]["<cliff>"] == [-110, -10]
    scored(lambda *_: -1.0)
    assert "lake is left out" in repr(rl.ablate(rl.q_learning, **given))
    assert "lake is left out" in rl.ablate(rl.q_learning, systems={"lake": lake}, seeds=2).as_html()


@pytest.mark.parametrize("scores, kept", [([-15, -15, -10_000, -10_000], True), ([-4990, -10_000] * 2, False)])
def test_the_unit_of_a_normalised_score_is_never_noise(lake, scored, monkeypatch, scores, kept):
    """A greedy policy arrives or walks in circles, so its mean may by chance be that of a random one."""
    monkeypatch.setattr("rl.ablation.comparison.random_return", lambda _: -5050.0)
    scored(lambda _, seed: scores[seed])
    study = rl.ablate(rl.q_learning, systems={"lake": lake}, seeds=4)
    assert study.references == ({"lake": (-5050, -15)} if kept else {}) and (abs(study.scores()["base"]) <= 1).all()


@pytest.mark.slow
def test_a_random_policy_scores_as_it_does_in_gymnasium():
    def by_hand(name):
        env, total = gymnasium.make(name), 0.0
        env.action_space.seed(0)
        for seed in range(100):
            env.reset(seed=seed)
            over = False
            while not over:
                _, reward, *ends, _ = env.step(env.action_space.sample())
                total, over = total + reward, any(ends)
        return total / 100

    for name, room in ("Pendulum-v1", 90), ("Blackjack-v1", 0.4):
        assert random_return(systems.make(name).environment().simulator) == pytest.approx(by_hand(name), abs=room)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"systems": "FrozenLake-v1"}, "must be a list"),
        ({"systems": []}, "at least one"),
        ({"systems": ["FrozenLake-v1"] * 2}, "must differ"),
        ({"references": {"lake": (0, 1)}}, "the systems are: FrozenLake-v1"),
        ({"references": {"FrozenLake-v1": (1, 1)}}, "two scores that differ"),
        ({"references": {"FrozenLake-v1": (1, 0)}}, "lower return first"),
        ({"yardsticks": {"a": 1}}, "on one system"),
        ({"variants": {"a": optics.identity()}}, "give an algorithm"),
        ({"variants": {"a": {"epsilom": 1}}}, "in the system 'FrozenLake-v1': in the variant 'a'"),
    ],
)
def test_a_mistake_is_refused_before_any_training(scored, arguments, message):
    scored(lambda *_: pytest.fail("training began"))
    with pytest.raises((ValueError, TypeError), match=message):
        rl.ablate(rl.q_learning, **{"systems": ["FrozenLake-v1"]} | arguments)


class Bonus(optics.Box):
    """A user's own box, on plainly named wires."""

    size: float
    dom = cod = ("policy",)

    def forward(self, policy):
        return None, policy

    def backward(self, _, step):
        return step._replace(feedback=step.feedback._replace(reward=step.feedback.reward + self.size))


class Soft(rl.Choice):
    simpler = property(lambda self: {"softness": rl.Max()})

    def choose(self, values, policy, situation):
        return jnp.mean(values, -1)


def own(system, bonus=True, choice=None, epsilon=0.1):
    diagram = rl.q_learning(system, step_size=0.1, epsilon=epsilon).swap(choice=choice or Soft())
    return diagram.insert(model=Bonus(-0.5)) if bonus else diagram


@pytest.mark.slow
def test_a_users_parts_are_left_out_ranked_and_marked(lake):
    variants = rl.without_each(own(lake))
    assert set(variants) == {"without bonus", "without softness"}
    by_hand = {"no bonus": own(lake, bonus=False), "hard": own(lake, choice=rl.Max())}
    study = rl.ablate(own(lake), variants | by_hand, steps=20_000, seeds=2)
    scores = study.scores()
    for name, twin in ("without bonus", "no bonus"), ("without softness", "hard"):
        np.testing.assert_array_equal(study.scores("learning")[name], study.scores("learning")[twin])
    worth = {name: x.value for name, x in study.worth().items()}
    assert worth == {name: pytest.approx((scores["base"] - scores[name]).mean()) for name in variants}
    assert list(worth) == ["without softness", "without bonus"] and worth["without bonus"] < 0
    assert "#1 worth of softness" in study.draw().text and "#2 worth = -0." in study.as_html()


def test_a_removal_follows_the_grid_and_lower_costs_are_worth_more(lake, scored):
    scored(lambda diagram, seed: seed + diagram.parts["policy"].epsilon + 2 * isinstance(diagram.parts["bonus"], Bonus))
    study = rl.ablate(partial(own, lake), rl.without_each(own(lake)), grid={"epsilon": [0.25, 0.5]}, seeds=2)
    assert study.diagrams["without bonus, epsilon=0.5"].parts["policy"].epsilon == 0.5
    for each in study, dataclasses.replace(study, unit="cost"):
        assert {name: x.value for name, x in each.worth().items()} == {"without bonus": 2, "without softness": 0}
    with pytest.raises(ValueError, match="no softness to leave out"):
        rl.without_each(own(lake))["without softness"](rl.q_learning(lake))


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, parts",
    [
        (rl.dqn, "target units replay"),
        (rl.rainbow, "quantiles duelling window target units"),
        (rl.ppo, "advantage units epochs minibatches max_norm standardise"),
    ],
)
def test_the_deep_learners_come_apart(algorithm, parts):
    found = rl.without_each(algorithm(systems.make("CartPole-v1")))
    assert {f"without {part}" for part in parts.split()} <= set(found)
    assert not {"without model", "without agent", "without environment", "without policy"} & set(found)


@pytest.mark.slow
def test_a_report_keeps_to_possible_scores_and_whole_labels(cliff, tmp_path):
    name, calls = "a variant whose name goes on for far longer than any axis has room for", []
    given = {"steps": 12_000, "seeds": 5, "evaluate_every": 6000, "evaluation_episodes": 2}
    study = rl.ablate(rl.q_learning(cliff), {name: {"epsilon": 0.5}}, **given, log=lambda *x: calls.append(x))
    assert np.ptp(study.scores()["base"]) > 1000, "some seeds walk in circles"
    for row in (x for measure in ("final", "learning") for x in study.summary(measure).values()):
        assert not row.mean.high > -13 and not row.iqm.high > -13
    alone = rl.train(rl.q_learning(cliff), **given).history
    np.testing.assert_array_equal(study.history()["base"].means, alone.evaluation)
    logged = {step: x[key] for step, x in calls if (key := "base/seed 3/evaluation/return") in x}
    assert logged == dict(zip([6000, 12_000], alone.evaluation[3], strict=True))
    labels = study.figures()["Final return of each seed"].axes[0].get_yticklabels()
    assert labels[1].get_text().split() == name.split()
    study.save(tmp_path / "figures.pdf")
    assert b"/Type3" not in (content := (tmp_path / "figures.pdf").read_bytes()) and content.startswith(b"%PDF")


@pytest.mark.slow
def test_the_command_leaves_out_each_part_on_two_systems(capsys, tmp_path):
    mine = "import rl\ndef hopeful(system):\n    return rl.q_learning(system, 0.99, 0.1).swap(values=rl.Table(1))\n"
    (tmp_path / "mine.py").write_text(mine)
    words = f"{tmp_path}/mine.py:hopeful FrozenLake-v1 --system FrozenLake8x8-v1 --without-each --steps 3000 --seeds 2"
    with pytest.raises(SystemExit) as stop:
        main(["ablate", *words.split(), "--json", "--tensorboard", str(tmp_path / "board")])
    found = json.loads(capsys.readouterr().out)
    plain = rl.evaluate(rl.train(rl.q_learning(systems.make("FrozenLake-v1"), 0.99, 0.1), 3000, seeds=2)).returns.mean(
        1
    )
    assert found["systems"]["FrozenLake-v1"]["variants"]["without initial"]["returns"] == plain.tolist()
    assert stop.value.code == 0 and list(found["worth"]["final"]) == ["without initial"]
    assert b"final/return" in next(tmp_path.glob("board/*")).read_bytes()
