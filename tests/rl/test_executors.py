"""Wherever the jobs run, the results are the same, and a folder keeps what has finished."""

import json
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import optics
import rl
from optics.interpreter.program import Compiled
from rl.ablation import jobs
from rl.ablation.folder import Folder


@pytest.fixture(scope="module")
def ablate(lake):
    return partial(rl.ablate, rl.q_learning(lake), grid={"epsilon": [0.3, 1]}, steps=20_000, seeds=4)


@pytest.fixture(scope="module")
def local(ablate):
    return everything(ablate())


@pytest.fixture(autouse=True)
def without_the_page(monkeypatch):
    monkeypatch.setattr(rl.Ablation, "as_html", lambda _: "")


def everything(study):
    return study.as_json(), study.as_csv("curves")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Watched(Executor):
    """Counts the jobs, and tells `ended` of each that ends."""

    def __init__(self, inner, ended=lambda _: None):
        self.inner, self.ended, self.futures = inner, ended, []

    def submit(self, *job):
        self.futures.append(self.inner.submit(*job))
        self.futures[-1].add_done_callback(self.ended)
        return self.futures[-1]


@pytest.mark.slow
def test_spawned_processes_give_the_local_results(ablate, local):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert everything(ablate(executor=pool)) == local
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, pytest.raises(ValueError, match="spawn"):
        ablate(executor=pool)


def test_variants_with_closures_still_share_a_compilation_in_a_worker(reactor):
    diagrams = {str(x): rl.value_gradient(reactor, exploration=x) for x in (1.0, 2.0)}
    sent = pickle.dumps(jobs.Work(diagrams, 1, None, False))
    first, second = (pickle.loads(sent).diagrams[name] for name in diagrams)
    assert Compiled(first)._skeleton == Compiled(second)._skeleton


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(ablate, local, tmp_path):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=str(tmp_path), **options) as cluster,
        Client(cluster) as client,
    ):
        workers, unfinished = client.run(os.getpid), []

        def kill_a_busy_worker(_):
            busy = [address for address in workers if cluster.scheduler.workers[address].processing]
            if busy and not unfinished:
                unfinished.append(sum(not future.done() for future in executor.futures))
                os.kill(workers[busy[0]], signal.SIGKILL)

        executor = Watched(client.get_executor(), lambda future: unfinished or kill_a_busy_worker(future))
        assert everything(ablate(executor=executor, out=tmp_path / "out")) == local
        assert unfinished[0] > 0 and len(set(workers) - set(cluster.scheduler.workers)) == 1
        assert len(executor.futures) == len(list(tmp_path.glob("out/jobs/*"))) == 12
    assert everything(ablate(executor=Executor(), out=tmp_path / "out")) == local, "nothing is run again"


def test_after_a_crash_the_same_call_does_only_what_is_missing(ablate, local, tmp_path, monkeypatch):
    real, calls = jobs.outcomes, []

    def five_jobs(*job):
        calls.append(job)
        if len(calls) > 5:
            raise OSError("the machine is gone")
        return real(*job)

    with ThreadPoolExecutor(1) as pool:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="gone"):
            patch.setattr(jobs, "outcomes", five_jobs)
            ablate(executor=pool, out=tmp_path)
        kept, executor = files(tmp_path), Watched(pool)
        assert everything(ablate(executor=executor, out=tmp_path)) == local
    assert len(kept) == 1 + 5 and len(executor.futures) == 7 and kept.items() <= files(tmp_path).items()
    assert json.loads((tmp_path / "results.json").read_text()) == local[0]


def test_a_folder_with_anything_else_is_left_alone(ablate, lake, tmp_path):
    ablate(out=tmp_path)
    before = files(tmp_path)
    for other, message in [
        (partial(ablate, seeds=5), "seeds is"),
        (partial(ablate, steps=5), "budgets base"),
        (partial(ablate, grid={"epsilon": [0.3]}), "another study"),
        (partial(rl.ablate, rl.q_learning(lake, 0.9), **ablate.keywords), "discount is 0.99 there and 0.9 here"),
    ]:
        with pytest.raises(ValueError, match=message):
            other(out=tmp_path)
    for path in tmp_path / "jobs", tmp_path / "seeds.csv":
        with pytest.raises(ValueError, match="has other data"):
            ablate(out=path)
    assert files(tmp_path) == before
    for text, message in ('{"study": ', "is damaged"), ("[]", "no job of this study"):
        (tmp_path / "jobs" / "0-0.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            ablate(out=tmp_path)


class Halved(rl.Choice):
    def choose(self, values, policy, situation):
        return values.max(-1) / 2


def shifted(by):
    return optics.Lens(lambda x: x + by)


def rewritten():
    class Halved(rl.Choice):
        def choose(self, values, policy, situation):
            return values.min(-1) / 2

    return Halved()


@pytest.mark.parametrize(
    "first, second",
    [
        (rl.Table(np.zeros(4)), rl.Table(np.arange(4))),
        (shifted(1), shifted(2)),
        (Halved(), rewritten()),
    ],
    ids=["array", "function", "method"],
)
def test_a_changed_array_or_function_makes_another_study(tmp_path, first, second):
    for _ in range(2):
        Folder(tmp_path, {"base": first}, {})
    with pytest.raises(ValueError, match="another study"):
        Folder(tmp_path, {"base": second}, {})
