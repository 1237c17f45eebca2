import copy
import json
import os
import pickle
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest

import optics
import rl
import systems
from optics.interpreter.fingerprint import fingerprint
from optics.interpreter.hashing import stable_repr
from rl.cli import main

ROOT = Path(__file__).parents[2]

DIAGRAMS = {
    "traces and a schedule": lambda: rl.sarsa_lambda(
        systems.make("FrozenLake-v1"), epsilon=optics.LinearSchedule(1, 0, 100)
    ).swap(values=rl.Table(1.0)),
    "an optimiser, a buffer and a target": lambda: rl.dqn(
        systems.make("CartPole-v1"), capacity=64, batch_size=8, environments=2, target_period=30
    ),
}


def same(first, second):
    assert first.seeds == second.seeds
    for seed in first.seeds:
        jax.tree.map(np.testing.assert_array_equal, first.snapshot(seed), second.snapshot(seed))
    assert (first.steps.tolist(), first.episodes.tolist()) == (second.steps.tolist(), second.episodes.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("name", DIAGRAMS)
def test_fifty_steps_saved_and_loaded_and_fifty_more_are_a_hundred(name, tmp_path):
    rl.train(DIAGRAMS[name](), steps=50, seeds=[7, 2]).save(tmp_path / "runs" / "a")
    loaded = rl.load(tmp_path / "runs" / "a", DIAGRAMS[name]())
    same(loaded.resume(steps=50), rl.train(DIAGRAMS[name](), steps=100, seeds=[7, 2]))


@pytest.fixture
def saved(cliff, tmp_path):
    run = rl.train(rl.q_learning(cliff), steps=500, seeds=2)
    run.save(tmp_path)
    return run


def test_numpy_reads_the_archive_without_pickle(saved, tmp_path):
    with np.load(tmp_path / "run.npz", allow_pickle=False) as archive:
        np.testing.assert_array_equal(archive["memory/update"], saved.values)
        assert all(archive[name] is not None for name in archive)
    about = json.loads((tmp_path / "run.json").read_text())
    assert about["versions"]["jax"] == jax.__version__ and about["diagram"]["model/step.discount"] == "0.99"


def test_a_checkpoint_of_another_diagram_is_refused(saved, cliff, lake, tmp_path):
    with pytest.raises(ValueError, match=r"'update' was float32\[48, 4\], and here is float32\[16, 4\]$"):
        rl.load(tmp_path, rl.q_learning(lake))
    with pytest.raises(ValueError, match="'model/choice' was Max, and here is Expectation"):
        rl.load(tmp_path, rl.expected_sarsa(cliff))
    with pytest.raises(ValueError, match=r"'update.step_size' was 0.1, and here is 0.5; .* strict=False"):
        rl.load(tmp_path, rl.q_learning(cliff, step_size=0.5))
    with pytest.warns(UserWarning, match="'update.step_size' was 0.1"):
        same(rl.load(tmp_path, rl.q_learning(cliff, step_size=0.5), strict=False), saved)
    with pytest.raises(ValueError, match="'environment.simulator.time_limit' was None, and here is 9"):
        rl.load(tmp_path, rl.q_learning(systems.make("CliffWalking-v1", max_episode_steps=9), step_size=0.5))


def test_a_damaged_file_is_refused(saved, tmp_path):
    whole = (tmp_path / "run.npz").read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for damaged in b"", whole[: len(whole) // 2], whole[:-5], flipped:
        (tmp_path / "run.npz").write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged, cut short or not a saved run"):
            rl.load(tmp_path, saved.diagram)


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda table: np.array([{}, {}]), "allow_pickle=False"), (lambda table: table.view(np.int32), "is int32")],
)
def test_a_pickle_or_a_table_of_another_type_is_never_loaded(saved, tmp_path, change, message):
    with np.load(tmp_path / "run.npz") as archive:
        arrays = dict(archive)
    text = arrays.pop("manifest.json")
    np.savez(tmp_path / "run.npz", **arrays | {"memory/update": change(arrays["memory/update"])})
    with zipfile.ZipFile(tmp_path / "run.npz", "a") as archive:
        archive.writestr("manifest.json", text)
    with pytest.raises(ValueError, match=message):
        rl.load(tmp_path, saved.diagram)


def test_a_save_that_is_cut_off_leaves_the_previous_checkpoint(saved, tmp_path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(os, "fsync", full)
        saved.resume(steps=500).save(tmp_path)
    same(rl.load(tmp_path, saved.diagram), saved)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.json", "run.npz"]


def test_only_an_earlier_state_of_the_same_run_is_replaced(saved, cliff, tmp_path):
    saved.resume(steps=1).save(tmp_path)
    other = rl.train(rl.q_learning(cliff, epsilon=0.2), steps=900, seeds=2)
    for attempt, message in (saved.save, "a later state"), (other.save, "another run"):
        with pytest.raises(ValueError, match=message):
            attempt(tmp_path)
    with pytest.raises(ValueError, match="already holds a run"):
        rl.train(saved.diagram, out=tmp_path)
    assert rl.load(tmp_path, saved.diagram).steps.tolist() == [501, 501]
    other.save(tmp_path, overwrite=True)
    same(rl.load(tmp_path, other.diagram), other)


def test_a_run_saved_in_the_first_format_still_opens(cliff):
    run = rl.load(ROOT / "tests" / "data" / "run-version-1", rl.sarsa(cliff, step_size=0.5))
    assert run.steps.tolist() == [300]
    np.testing.assert_allclose(run.resume(steps=200).values, rl.train(run.diagram, steps=500).values, rtol=1e-5)


def test_a_fingerprint_follows_what_a_function_reads():
    def scaling(factor):
        return fingerprint(optics.Lens(lambda x: factor * x))

    assert fingerprint(optics.Lens(lambda x: x + 1)) != fingerprint(optics.Lens(lambda x: x - 1))
    assert fingerprint(optics.Lens(lambda x: x + 1)) == fingerprint(optics.Lens(lambda y: y + 1))
    assert scaling(2.0) == scaling(2.0) != scaling(3.0)
    assert scaling(np.ones(3)) == scaling(np.ones(3) + 1e-12) != scaling(np.array([1, 1, 1.001]))


def command(*arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, capsys.readouterr()


# The command signals itself at its first checkpoint with progress, however fast the machine is. That seed then waits.
STOPPING = """
import os, signal, threading, rl.cli, rl.running.checkpoints as checkpoints, rl.running.storage as storage
signal.signal(signal.SIGINT, signal.default_int_handler)  # A process in the background inherits an ignored one.
checkpoints.INTERVAL = checkpoints.SPACING = 0
save = storage.save
def save_and_stop(run, *rest):
    save(run, *rest)
    if run.steps.any():
        storage.save = save
        os.kill(os.getpid(), {})
        threading.Event().wait(1)
storage.save = save_and_stop
rl.cli.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_resumes_to_the_result_of_an_unbroken_run(blow, cliff, tmp_path, capsys):
    arguments = ["run", "q-learning", "CliffWalking-v1", "--seeds", "3", "--steps", "8000000", "--out", str(tmp_path)]
    ended = subprocess.run(
        [sys.executable, "-c", STOPPING.format(int(blow)), *arguments], cwd=ROOT, capture_output=True
    )
    assert ended.returncode != 0 and b"Traceback" not in ended.stderr
    assert 0 < rl.load(tmp_path, rl.q_learning(cliff)).steps.sum() < 3 * 8_000_000

    status, printed = command(*arguments, capsys=capsys)
    assert status == 2 and "add --resume" in printed.err
    status, printed = command(*arguments, "--resume", "--set", "epsilon=0.5", capsys=capsys)
    assert status == 2 and "epsilon' was 0.1, and here is 0.5" in printed.err
    assert command(*arguments, "--resume", capsys=capsys)[0] == 0
    same(rl.load(tmp_path, rl.q_learning(cliff)), rl.train(rl.q_learning(cliff), steps=8_000_000, seeds=3))


@pytest.mark.slow
def test_seeds_sharded_over_devices_give_the_same_results(cliff, tmp_path):
    script = f"""
import rl, systems
from rl.running import sharding as cohorts
from rl.running import training
cohorts.ROOM = 500_000
cliff, alone, spend = systems.make("CliffWalking-v1"), [], training.spend
training.spend = lambda setup, state, *rest: alone.append(state.ticks) or spend(setup, state, *rest)
rl.train(rl.q_learning(cliff, step_size=0.5, discount=1), episodes=20, seeds=3, out={str(tmp_path / "a")!r})
assert min(alone) > 0
rl.train(rl.q_learning(cliff, step_size=50.0), episodes=900, seeds=3, out={str(tmp_path / "b")!r})
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, check=True)
    calm, wild = rl.q_learning(cliff, step_size=0.5, discount=1), rl.q_learning(cliff, step_size=50.0)
    same(rl.load(tmp_path / "a", calm), rl.train(calm, episodes=20, seeds=3))
    assert rl.load(tmp_path / "b", wild).failures == rl.train(wild, episodes=900, seeds=3).failures != {}


def test_more_seeds_than_fit_in_memory_are_refused_at_once():
    with pytest.raises(ValueError, match="each seed holds .* MB"):
        rl.train(rl.dqn(systems.make("CartPole-v1")), seeds=100_000)


class Pay(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, prize):
        self.prizes = SimpleNamespace(first=prize, owner=self)

    def reset(self, *, seed=None, options=None):
        self.began = time.perf_counter_ns()
        return 0, {}

    def step(self, action):
        return 0, self.prizes.first, True, False, {}


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def test_a_changed_python_environment_is_another_diagram(tmp_path):
    def diagram(prize=1.0, factor=1.0):
        return rl.q_learning(systems.from_gymnasium(Scaled(Pay(prize), factor)))

    rl.train(diagram(), steps=5, out=tmp_path)
    assert rl.load(tmp_path, diagram()).steps == 5
    for changed, name in (diagram(prize=50.0), "prizes.first"), (diagram(factor=2.0), "factor"):
        with pytest.raises(ValueError, match=f"{name}' was"):
            rl.load(tmp_path, changed)


def test_a_run_and_its_controller_can_be_copied(cliff):
    run = rl.train(rl.sarsa(cliff, step_size=0.5), steps=300)
    for copied in lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy:
        same(copied(run).resume(steps=200), run.resume(steps=200))
        assert copied(run.controller())(36) == run.controller()(36)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.array([(x, "a")], [("price", float), ("name", "U1")]),
        lambda x: pd.DataFrame(
            {"day": pd.date_range("2020-01-01", periods=2), "name": ["a", "b"], "price": [x, np.nan]}
        ),
        lambda x: np.array([x, np.inf], np.float16),
        lambda x: {1j * x, "a"},
    ],
)
def test_any_data_that_an_environment_holds_has_a_stable_repr(make):
    assert stable_repr(make(1.0)) == stable_repr(make(1.0)) != stable_repr(make(2.0))
