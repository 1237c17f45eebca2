"""Python environments are answered in the caller's thread, or in worker processes where that changes nothing."""

import logging
import os
import threading
from collections import deque
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils import EzPickle

import rl
import systems
from systems.adapters import pool, relay, worker
from systems.adapters.host import serving


def corridor(on_step=lambda env: None):
    """Classes made in a function are sent whole, as those of a script are."""

    class Corridor(gymnasium.Env, EzPickle):
        observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2)

        def __init__(self):
            EzPickle.__init__(self)
            self.prize = 1.0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.at = 0
            return self.at, {}

        def step(self, action):
            on_step(self)
            self.at = min(5, self.at + action + int(self.np_random.integers(2)))
            return self.at, self.prize * (self.at == 5), self.at == 5, False, {}

    return Corridor


@pytest.fixture
def eager(monkeypatch):
    """Any environment counts as slow, and a worker is waited for. Gives the verdict of each."""
    verdicts, agrees = [], worker.Worker.agrees
    monkeypatch.setattr(pool, "TIMED", 1e-9)
    monkeypatch.setattr(pool, "SHARE", 1e-12)
    monkeypatch.setattr(worker.Worker, "started", property(lambda self: self._greeting.join() is None))
    monkeypatch.setattr(worker.Worker, "agrees", lambda self: verdicts.append(agrees(self)) or verdicts[-1])
    return verdicts


def trained(env, processes):
    return rl.train(rl.q_learning(systems.from_gymnasium(env, processes=processes)), steps=60, seeds=4)


@pytest.mark.slow
def test_workers_change_no_result_and_keep_a_changed_setting(eager):
    env = corridor()()
    env.prize = 7.0
    shared, alone = trained(env, 2), trained(env, 1)
    assert eager == [True] and set(np.unique(shared.curve.returns[:, :5])) == {7.0}
    for seed in range(4):
        jax.tree.map(np.testing.assert_array_equal, shared.snapshot(seed), alone.snapshot(seed))
    np.testing.assert_array_equal(shared.resume(steps=20).values, alone.resume(steps=20).values)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [list, deque])
def test_an_environment_that_keeps_a_log_outside_itself_stays_in_the_process(eager, kind):
    log = kind()
    trained(corridor(lambda env: log.append(env.at)), 2)
    assert eager == [False] and len(log) == 4 * 60


@pytest.mark.slow
@pytest.mark.parametrize("way", ["file", "logging", "print"])
def test_an_environment_that_writes_stays_in_the_process_and_no_line_is_lost_or_added(
    eager, way, tmp_path, caplog, capsys
):
    path = tmp_path / "steps"
    path.touch()

    def append():
        with open(path, "a") as file:
            file.write("step\n")

    write = {
        "file": append,
        "logging": lambda: logging.getLogger("corridor").info("step"),
        "print": lambda: print("step"),
    }[way]
    caplog.set_level(logging.INFO, "corridor")
    trained(corridor(lambda env: write()), 2)
    assert (
        eager == [False]
        and [*path.read_text().split(), *caplog.messages, *capsys.readouterr().out.split()] == ["step"] * 240
    )


@pytest.mark.slow
def test_an_environment_that_cannot_be_sent_stays_in_the_process(eager):
    lock = threading.Lock()
    assert trained(corridor(lambda env: lock.locked()), 2).steps.tolist() == [60] * 4 and eager == [False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind", "text"),
    [(lambda: 1 / 0, ZeroDivisionError, "In a worker process"), (partial(os._exit, 3), RuntimeError, "status 3")],
)
def test_a_fault_in_a_worker_is_raised_in_the_caller(eager, fault, kind, text):
    home = os.getpid()

    def on_step(env):
        env.steps = getattr(env, "steps", 0) + 1
        if env.steps > 20 and os.getpid() != home:
            fault()

    with pytest.raises(kind, match=text):
        trained(corridor(on_step), 2)


def test_a_loop_that_moves_has_each_step_taken_once_and_in_the_callers_thread(monkeypatch):
    threads = []
    diagram = rl.q_learning(systems.from_gymnasium(corridor(lambda env: threads.append(threading.get_ident()))))
    direct = rl.train(diagram, steps=200)
    monkeypatch.setattr(relay, "MOST_LOGGED", 500)
    relayed = rl.train(diagram, steps=200)
    jax.tree.map(np.testing.assert_array_equal, direct.snapshot(0), relayed.snapshot(0))
    assert threads == [threading.get_ident()] * 400


@pytest.mark.slow
def test_a_copy_in_a_worker_can_be_stepped_alone(eager):
    """As when one diagram has an environment both in a batch and outside it. Five steps right end any episode."""
    system, seeds = systems.from_gymnasium(corridor(), processes=2), [bytes([n]) * 8 for n in range(4)]

    def right(seed):
        return seed + bytes(4) + (1).to_bytes(4, "little")

    with serving(system) as host:
        host._begin(system.source, seeds[:2])
        host.step(system.source, right(seeds[0]) + right(seeds[1]))
        while not host._live[seeds[0]].over:
            host.step(system.source, right(seeds[0]))
        host._end(seeds[0])
        (episode,) = host._begin(system.source, seeds[2:3])
        assert eager == [True] and isinstance(episode.env, worker.Remote)
        assert host.step(system.source, right(seeds[2]))[8] in (1, 2)
