"""Training uses up its own snapshots and nobody else's, under any of JAX's settings."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
from rl.running import checkpoints, chunks, progress, sharding, training

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Any state can pass for one that is too large to copy."""
    for module in (chunks, sharding) if request.param == "large" else ():
        monkeypatch.setattr(module, "SMALL", 0)
    return request.param


@pytest.fixture(params=[False, True], ids=["alone", "batched"])
def path(request, monkeypatch):
    monkeypatch.setattr(training, "batched", lambda *_: request.param)


def count_until(last, n):
    return jnp.where(n + 1 < last, n + 1, jnp.inf)


def counting(last=np.inf):
    step = jax.tree_util.Partial(count_until, float(last))
    return optics.Iteration(jnp.zeros(3), name="n") >> optics.Continuation(step)


def test_resuming_leaves_the_earlier_run_and_the_diagram_as_they_were(size, path):
    diagram = counting()
    unstarted = rl.train(diagram, steps=0, seeds=2)
    first = unstarted.resume(steps=500)
    runs = unstarted, first, first.resume(steps=700), first.resume(steps=1), rl.train(diagram, steps=9, seeds=2)
    assert [np.unique(run.memory("n")).item() for run in runs] == [0, 500, 1200, 501, 9]


@pytest.mark.parametrize("last", [1, 2, 777, 300_001])
def test_a_failure_is_found_at_its_very_step(size, path, last):
    first = rl.train(counting(last), steps=last // 2, seeds=2)
    for run in rl.train(counting(last), steps=10**6, seeds=2), first.resume(steps=10**6):
        assert run.failures == {0: last, 1: last} and np.isinf(run.memory("n")).all()
    assert (first.memory("n") == last // 2).all()


def test_every_checkpoint_is_whole_while_other_seeds_go_on(size, path, monkeypatch):
    seen = []
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "SPACING", 0)
    monkeypatch.setattr(rl.Run, "save", lambda run, _: seen.append(run))
    rl.train(counting(), steps=100_000, seeds=3, out="unused")
    assert any(0 < steps < 100_000 for run in seen for steps in run.steps)
    for run in seen:
        np.testing.assert_array_equal(run.memory("n")[:, 0], run.steps)


def test_a_memory_may_hold_a_key(size, path):
    def folded(key):
        return jax.random.fold_in(key, 1)

    run = rl.train(optics.Iteration(jax.random.key(3), name="key") >> optics.Continuation(folded), steps=40, seeds=2)
    expected = jax.lax.fori_loop(0, 80, lambda _, key: folded(key), jax.random.key(3))
    assert run.resume(steps=40).snapshot(1).memory["key"] == expected


def test_an_interruption_just_after_a_chunk_leaves_a_checkpoint_to_resume(size, tmp_path, monkeypatch):
    moved_on = chunks.moved_on
    monkeypatch.setattr(training, "batched", lambda *_: False)

    def interrupted(setup, state, *rest):
        if state.ticks > 20:
            raise KeyboardInterrupt
        return moved_on(setup, state, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(chunks, "moved_on", interrupted)
        rl.train(counting(), steps=10**6, out=tmp_path)
    saved = rl.load(tmp_path, counting())
    assert 0 < saved.steps < 10**6 and (saved.resume().memory("n") == 10**6).all()


def test_a_large_state_stays_where_it_is(monkeypatch):
    places, moved_on = set(), chunks.moved_on

    def noting(setup, state, snapshot, *rest):
        places.add(snapshot.memory["table"].unsafe_buffer_pointer())
        return moved_on(setup, state, snapshot, *rest)

    monkeypatch.setattr(chunks, "moved_on", noting)
    monkeypatch.setattr(training, "batched", lambda *_: False)
    table = optics.Iteration(lambda _: jnp.zeros(10**7), name="table")
    run = rl.train(table >> optics.Continuation(lambda x: optics.write(x, 5, optics.read(x, 5) + 1)), steps=3000)
    assert run.snapshot(0).memory["table"][5] == 3000 and len(places) == 1


def test_chunks_outgrow_their_overhead(monkeypatch):
    now, pace = [0.0], progress.Pace(1)
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    for chunk in range(12):
        with pace.timing(ticks := pace.size * (chunk != 1)):
            now[0] += 0.5 + ticks * 1e-4
    assert pace.size == pytest.approx(45_000, rel=0.01), "a chunk takes ten times its overhead"


def test_seeds_on_other_threads_keep_double_precision(lake):
    with jax.enable_x64():
        diagram = rl.q_learning(lake)
        both, alone = rl.train(diagram, steps=3000, seeds=2), rl.train(diagram, steps=3000, seeds=[1])
        assert both.values.dtype == np.float64
        chex.assert_trees_all_equal(both.snapshot(1), alone.snapshot(1))


def test_strict_promotion_and_other_keys_change_nothing(lake):
    def results():
        run = rl.train(rl.sarsa(lake, epsilon=optics.LinearSchedule(1, 0, 3000)), steps=3000, seeds=2)
        return run.values, rl.evaluate(run, episodes=3).returns

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.default_prng_impl("rbg"):
        strict = results()
    chex.assert_trees_all_equal(strict, results())


def command(*arguments, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    line = [sys.executable, "-m", "rl", *arguments]
    return subprocess.run(line, cwd=ROOT, env=inherited | settings, capture_output=True, check=True).stdout.decode()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "encoding"), [(["list"], "cp1252"), (["draw", "sarsa", "FrozenLake-v1"], "ascii")]
)
def test_the_command_prints_whatever_the_encoding(arguments, encoding, tmp_path):
    assert "─" in command(*arguments, PYTHONIOENCODING=encoding, XDG_CACHE_HOME=str(tmp_path))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there does XDG_CACHE_HOME move the cache")
@pytest.mark.parametrize("switch", ["true", "false"])
def test_the_commands_cache_follows_the_switch_of_jax(switch, tmp_path):
    arguments = "run", "sarsa", "FrozenLake-v1", "--steps", "10"
    command(*arguments, JAX_ENABLE_COMPILATION_CACHE=switch, XDG_CACHE_HOME=str(tmp_path))
    assert any(tmp_path.rglob("*-cache")) == (switch == "true")
