"""The live copies of one Gymnasium environment, in this process and, if it is slow, in workers."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from zlib import crc32

from systems.adapters.worker import Remote, Worker
from systems.loading import own_code

if TYPE_CHECKING:
    from gymnasium import Env

    from systems.adapters.factory import Factory

TIMED = 0.2
"""The seconds of steps from which an environment's speed is judged."""

SHARE = 100e-6
"""The least seconds of each step of the batch that a process must have, to pay for its messages."""

MOST_PROCESSES = 8


@dataclass(slots=True)
class Live:
    """An episode, with the latest of its answers and a checksum of all of them."""

    source: Factory
    env: Env | Remote
    seed: int
    answer: bytes = b""
    checksum: int = 0
    actions: bytearray = field(default_factory=bytearray)

    @property
    def over(self) -> bool:
        return self.answer[4] > 0

    def step(self, action: bytes) -> bytes:
        self.actions += action
        self.answer = answer = self.env.answer() if type(self.env) is Remote else self.source.step(self.env, action)
        self.checksum = crc32(answer, self.checksum)
        return answer

    def replay(self, actions: bytes) -> None:
        width = self.source.request.size - 12
        for start in range(0, len(actions), width):
            if not self.over:
                _send("step", [(self, actions[start : start + width])])
                self.step(actions[start : start + width])


def _send(method: str, calls: list[tuple[Live, int]] | list[tuple[Live, bytes]]) -> None:
    """Set each worker to its share of the calls."""
    shares = defaultdict(list)
    for episode, argument in calls:
        if type(episode.env) is Remote:
            shares[episode.env.worker].append((episode.env.number, argument))
    for worker, share in shares.items():
        worker.send(method, share)


def _worker(episode: Live) -> Worker | None:
    return episode.env.worker if type(episode.env) is Remote else None


class Pool:
    """An episode depends only on its seed and actions, so no result depends on where it is played.

    A worker gets episodes once it has repeated a whole one exactly, and with no side effect. See `Factory.footprint`.
    """

    def __init__(self, source: Factory, closing: ExitStack) -> None:
        self._source, self._closing = source, closing
        self._made: list[Env] = []
        self._spare: dict[Worker | None, list[Env | Remote]] = {None: []}
        self._busy = Counter[Worker | None]()
        self._starting: list[Worker] = []
        self._finished: Live | None = None
        self._seconds, self._batches = 0.0, 0

    def begin(self, seeds: list[int]) -> list[Live]:
        if self._starting and self._finished and all(worker.started for worker in self._starting):
            self._try_workers(self._finished)
        episodes = [Live(self._source, self._take(), seed) for seed in seeds]
        if len(self._spare) > 1:
            _send("reset", [(episode, episode.seed) for episode in episodes])
        for x in episodes:
            x.answer = x.env.answer() if type(x.env) is Remote else self._source.reset(x.env, x.seed)
        return episodes

    def end(self, episode: Live) -> None:
        self._finished, place = episode if episode.over else self._finished, _worker(episode)
        self._spare[place].append(episode.env)
        self._busy[place] -= 1

    def step(self, moves: list[tuple[Live, bytes]]) -> bytes:
        """The answers to an action in each of several episodes."""
        if len(self._spare) > 1:
            _send("step", moves)
            for episode, action in sorted(moves, key=lambda move: type(move[0].env) is Remote):
                episode.step(action)
            return b"".join([episode.answer for episode, _ in moves])
        began = time.perf_counter()
        answers = b"".join([episode.step(action) for episode, action in moves])
        if self._seconds < TIMED:
            self._seconds, self._batches = self._seconds + time.perf_counter() - began, self._batches + 1
            if self._seconds >= TIMED:
                self._start_workers(min(len(moves), int(self._seconds / self._batches / SHARE)))
        return answers

    def _take(self) -> Env | Remote:
        """A copy in the process that has the fewest episodes."""
        place = min(self._spare, key=self._busy.__getitem__)
        self._busy[place] += 1
        if self._spare[place]:
            return self._spare[place].pop()
        if place is not None:
            return place.copy()
        with own_code("the environment"):
            env = self._source.make()
        if any(env.unwrapped is other.unwrapped for other in self._made):
            raise ValueError(
                f"the function for {self._source.name} gave the same environment twice; it must make a new one"
            )
        self._made.append(env)
        self._closing.callback(env.close)
        return env

    def _start_workers(self, useful: int) -> None:
        processes = min(useful, self._source.processes or min(os.cpu_count() or 1, MOST_PROCESSES))
        self._starting = [self._closing.enter_context(Worker()) for _ in range(processes - 1)]

    def _try_workers(self, episode: Live) -> None:
        workers, self._starting = self._starting, []
        for worker in workers:
            worker.propose(self._source, self._made[0], episode.seed, bytes(episode.actions), episode.checksum)
        for worker in workers:
            if worker.agrees():
                self._spare[worker] = []
            else:
                worker.close()
