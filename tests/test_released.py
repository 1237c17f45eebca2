"""What the first release saved still opens with the same call, acts the same and trains on."""

import json
import tarfile

import numpy as np
import pytest

import rl
import systems
from tests.released import ARCHIVE, RUNS, conduct, diagram, learnt, study

QUICK = "q-learning", "n-step-sarsa", "linucb"


@pytest.fixture
def saved(tmp_path):
    def unpacked(name):
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(tmp_path, [x for x in archive if x.name.split("/")[0] == name], filter="data")
        return tmp_path / name

    return unpacked


@pytest.mark.parametrize("name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in RUNS])
def test_a_run_acts_the_same_and_trains_on(name, saved):
    folder = saved(name)
    run, then = rl.load(folder, diagram(name)), np.load(folder / "conduct.npz")
    now = conduct(name, run)
    np.testing.assert_array_equal(now["values"], then["values"])
    for key in {"returns", "actions"} & set(then):
        np.testing.assert_allclose(now[key], then[key], rtol=1e-4, atol=1e-5)
    moved = abs(then["later"] - then["values"]).max()
    if name == "double-q-learning":  # Its coin has another path, and so other tosses.
        assert 0 < abs(now["later"] - now["values"]).max() < 3 * moved
    else:
        np.testing.assert_allclose(now["later"], then["later"], atol=1e-5 + 0.02 * moved)


@pytest.mark.parametrize("name", ["linucb", pytest.param("dqn", marks=pytest.mark.slow)])
def test_it_keeps_its_settings_when_it_is_saved_again(name, saved):
    folder = saved(name)
    later = rl.load(folder, diagram(name)).resume(steps=32, out=folder)
    assert json.loads((folder / "run.json").read_text())["version"] == 2
    again = rl.load(folder, diagram(name))
    np.testing.assert_array_equal(learnt(again), learnt(later))
    assert again.steps == later.steps and repr(again.diagram) == repr(later.diagram)
    assert again.setup.fingerprint == later.setup.fingerprint != rl.train(diagram(name), 0).setup.fingerprint


def test_another_diagram_is_still_refused(saved, cliff):
    folder = saved("q-learning")
    for other in rl.q_learning(cliff, step_size=0.2), rl.expected_sarsa(cliff), rl.q_learning(cliff, discount=0.5):
        with pytest.raises(ValueError, match="of another diagram"):
            rl.load(folder, other)
    with pytest.raises(ValueError, match="of another diagram"):
        rl.load(saved("ucb"), rl.ucb(systems.make("ten-armed-testbed", problem=1)))


@pytest.mark.slow
def test_an_ablation_folder_opens_and_runs_what_is_missing(saved):
    folder = saved("study")
    manifest, results = (
        json.loads((folder / "study.json").read_text()),
        json.loads((folder / "results.json").read_text()),
    )
    (folder / "jobs" / "0-0.json").unlink()
    scores = study(folder).scores()
    assert list(scores) == manifest["names"]
    for name, variant in results["variants"].items():
        np.testing.assert_allclose(scores[name], variant["final"]["scores"])
