"""Jobs, each some seeds of one variant, on this machine's cores or on any executor."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import jax
from threadpoolctl import threadpool_limits

from optics import Diagram, Program
from optics.interpreter.settings import inheriting
from rl.ablation.outcomes import Outcome, outcomes
from rl.ablation.variants import blaming
from rl.running.budget import Watch
from rl.running.seeds import in_parallel, size_of
from systems.adapters.host import hosted

SEEDS_PER_CORE = 4
JOB_BYTES = 2**30
"""A local job's runs are in memory together. It has so many seeds for each core, or fewer to fit in so many bytes."""

LARGEST_REMOTE = 16
"""The most seeds in one job of an executor."""


Job = tuple[str, tuple[int, ...]]
"""A variant, and some seeds."""

Keep = Callable[[str, list[Outcome]], None]


@dataclass(frozen=True, eq=False)
class Work:
    """Every variant and the budget, called with a job.

    It goes to another process whole, and is unpacked there once. JAX knows a function by its
    identity, so only then do the jobs and the variants in that process share their compilations.
    """

    diagrams: dict[str, Diagram]
    steps: int | None
    episodes: int | None
    double: bool
    watch: Watch | None = None

    def __call__(self, variant: str, seeds: tuple[int, ...]) -> list[Outcome]:
        if self.double != jax.enable_x64.value:
            raise ValueError(f"the workers must have jax_enable_x64={self.double}, as the caller has")
        with blaming(variant):
            return outcomes(self.diagrams[variant], seeds, self.steps, self.episodes, self.watch)

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps((self.diagrams, self.steps, self.episodes, self.double, self.watch))

    def __reduce__(self) -> tuple[Callable[[bytes], Work], tuple[bytes]]:
        return _unpacked, (self._packed,)


@lru_cache(maxsize=2)
def _unpacked(packed: bytes) -> Work:
    return Work(*pickle.loads(packed))


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        hint = "; pass client.get_executor()" * hasattr(executor, "get_executor")
        raise TypeError(f"executor must be a concurrent.futures.Executor, found {type(executor).__name__}{hint}")
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "executor forks its processes, in which JAX hangs; make it with "
            'mp_context=multiprocessing.get_context("spawn")'
        )


def _jobs(missing: Mapping[str, Sequence[int]], size: int) -> list[Job]:
    return [(name, tuple(seeds[i : i + size])) for name, seeds in missing.items() for i in range(0, len(seeds), size)]


def run_jobs(work: Work, missing: Mapping[str, Sequence[int]], executor: Executor | None, keep: Keep) -> None:
    """Run the `missing` seeds of each variant, and hand each job's outcomes to `keep` as soon as it ends."""
    cores, most, rest = os.cpu_count() or 1, max(map(len, missing.values())), {}
    spread = max(cores, jax.local_device_count())
    for name, seeds in missing.items():
        # `train` fills the machine by itself when it has the seeds for that, and Ctrl-C then stops it at once.
        if seeds and (hosted(work.diagrams[name]) or (executor is None and len(seeds) >= cores)):
            fitting = max(spread, JOB_BYTES // size_of(Program(work.diagrams[name]).shapes))
            for job in _jobs({name: seeds}, min(SEEDS_PER_CORE * spread, fitting)):
                keep(name, work(*job))
        elif seeds:
            rest[name] = seeds
    if executor is not None:
        sent = replace(work, diagrams={name: work.diagrams[name] for name in rest})
        _submit(executor, sent, _jobs(rest, min(LARGEST_REMOTE, 1 + most // 32)), keep)
    elif rest:
        in_parallel(lambda job: keep(job[0], work(*job)), _jobs(rest, jax.local_device_count()))


def _submit(executor: Executor, work: Work, jobs: list[Job], keep: Keep) -> None:
    """If a job fails, the others are cancelled, but for those that have already finished."""
    pending: dict[Future[list[Outcome]], str] = {}
    call = inheriting(work) if isinstance(executor, ThreadPoolExecutor) else work
    try:
        with threadpool_limits(1, "blas"):
            for name, seeds in jobs:
                pending[executor.submit(call, name, seeds)] = name
            for future in as_completed(list(pending)):
                keep(pending.pop(future), future.result())
    finally:
        for future, variant in [item for item in pending.items() if not item[0].cancel()]:
            if future.done() and future.exception() is None:
                keep(variant, future.result())
