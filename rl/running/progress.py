"""A progress bar that appears only when work turns out to be long."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 1.0
"""Seconds before the bar appears."""


@contextmanager
def progress_bar(description: str, show: bool | None) -> Iterator[Callable[[float], None]]:
    """Gives a function that adds a share of the whole. By default, only terminals and notebooks get a bar."""
    if not (show or (show is None and (sys.stderr.isatty() or "ipykernel" in sys.modules))):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=show is None, redirect_stdout=False)
    task, timer = bar.add_task(description, total=1.0), threading.Timer(PATIENCE, bar.start)
    timer.start()
    try:
        yield lambda share: bar.advance(task, share)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()


def closing_in(advance: Callable[[float], None]) -> Callable[[float, float], None]:
    """For work that shrinks an error toward a goal: a function of the two, which counts the digits gained."""
    first = shown = 0.0

    def remaining(error: float, goal: float) -> None:
        nonlocal first, shown
        first = max(first, error)
        if first > goal > 0:
            done = max(shown, math.log(first / error) / math.log(first / goal))
            advance(done - shown)
            shown = done

    return remaining


class Pace:
    """Sizes the chunks of a long loop so that each takes about `seconds`.

    That keeps the progress bar and Ctrl-C alive. No result may depend on the size. The time of a chunk of
    size 0 is the `overhead` of every chunk, and they grow until it is at most a tenth of their time.
    """

    def __init__(self, first: int, seconds: float = 0.2) -> None:
        self.size, self._seconds, self.overhead = first, seconds, 0.0

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        if not size:
            self.overhead = seconds
        elif size >= self.size:
            growth = min(32.0, max(0.5, max(self._seconds, 10 * self.overhead) / seconds))
            self.size = min(2**30, max(1, round(size * growth)))
