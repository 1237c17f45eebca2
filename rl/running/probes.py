"""Probes: boxes that record what crosses a wire, in fixed memory, and change nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from optics import Blank, Box, Diagram, Part, Stateful, compile
from optics.batching import Batch, span
from optics.diagram import Group, Sequential
from optics.interpreter import fold
from optics.part import children, rewrite, walk
from optics.wires import PyTree, Wires, pack
from rl.running.diagnostics import DIAGNOSTICS
from rl.running.sites import Site, Sites, arrays, tapped
from systems.returns import Ledger, curve

if TYPE_CHECKING:
    from rl.running.run import Run

LARGEST = 1e30
"""A number beyond this counts as not finite, so that no sum of readings overflows."""


class Recording(NamedTuple):
    """A wire over time. The bins widen as those of `Run.curve` do, and `steps` has the first step of each.

    The others are shaped (seeds, bins), with NaN where a seed has not come so far. They average over
    a bin's steps, an array's entries and an environment's copies.

    Attributes:
        mean, magnitude: of x and of |x|, where x is finite.
        finite: the share of the numbers that were.
    """

    steps: np.ndarray
    mean: np.ndarray
    magnitude: np.ndarray
    finite: np.ndarray


def _reading(array: ArrayLike) -> list[Array]:
    """Means over the entries: of x and of |x| with 0 where x is not finite, and of whether it is."""
    numbers = jax.lax.stop_gradient(jnp.asarray(array, float))
    finite = jnp.abs(numbers) <= LARGEST
    shares = jnp.where(finite, numbers, 0) / numbers.size
    return [shares.sum(), jnp.abs(shares).sum(), finite.mean(dtype=float)]


@jax.custom_batching.custom_vmap
def _pooled(reading: list[Array]) -> list[Array]:
    """Averaged over any `vmap` that it is inside. It can then be used outside."""
    return reading


@_pooled.def_vmap
def _pool(_size: int, _mapped: object, reading: list[Array]) -> tuple[list[Array], list[bool]]:
    return _pooled([x.mean() for x in reading]), [False] * len(reading)


class Probe(Stateful):
    """The identity on the wires at one side of a box. It records a site on those, or within the box that follows.

    Its memory is a ledger, in which each step is an episode, for each mean of a reading. For one of the
    `DIAGNOSTICS`, what that keeps for the next step comes after.
    """

    title: str = eqx.field(static=True)
    site: Site = eqx.field(static=True)
    derived: bool = eqx.field(static=True, default=False)
    dom: Wires = eqx.field(static=True, default=())

    @property
    def name(self) -> str:
        return self.label or f"probe {self.title}".replace("/", ".")

    @property
    def cod(self) -> Wires:
        return self.dom

    def initial(self, *_: object) -> tuple[Ledger | Blank, ...]:
        return Ledger.empty(), Ledger.empty(), Ledger.empty(), *[Blank()] * self.derived

    def forward(self, memory: PyTree, *values: PyTree) -> tuple[PyTree, PyTree]:
        readings: list[list[Array]] = []

        def read(tap: fold.Tap) -> None:
            if (tap.holder, tap.box.label) == (self.site.holder, self.site.box):
                readings.extend(_pooled(_reading(array)) for site, array in tapped(tap) if site == self.site)

        if self.site.holder:
            fold.listen(read)
        return (memory, values, readings), pack(values)

    def backward(self, residual: PyTree, *feedback: PyTree) -> tuple[PyTree, PyTree]:
        (memory, values, readings), site, kept = residual, self.site, []
        if site.holder:
            now = jax.tree.map(lambda *each: sum(each) / len(each), *(readings or [_reading(jnp.nan)]))
        elif self.derived:
            try:
                keep, numbers = DIAGNOSTICS[site.field].measure(
                    memory[3], values[site.position], feedback[site.position]
                )
            except (NotImplementedError, AttributeError, TypeError) as error:
                why = f"{type(error).__name__}: {error}"
                raise ValueError(f"this diagram has no {self.title!r} to record ({why})") from error
            now, kept = _reading(numbers), [keep]
        else:
            now = _reading(arrays((feedback if site.back else values)[site.position])[site.field])
        return (*(ledger.add(x, jnp.bool(True)) for ledger, x in zip(memory, now, strict=False)), *kept), pack(feedback)


class Probed(Group):
    """A box beside a probe. It has no name, so every path, and with it the noise, stays as it was."""

    inner: Sequential

    @property
    def box(self) -> Diagram:
        return next(factor for factor in self.inner.factors if not isinstance(factor, Probe))

    def __repr__(self) -> str:
        return repr(self.box)


def probe(diagram: Diagram, *names: str) -> Diagram:
    """The same closed diagram, which also records these wires. `run.recorded` has them.

    >>> import rl, systems
    >>> probe(rl.q_learning(systems.make("CliffWalking-v1")), "error", "agent.reward")
    update >> model >> environment(agent)

    A full name is BOX[.in].WIRE[.back][.FIELD], such as `update.parameters.back.error`. Any of its
    words but the last may be left out, as long as only one array is meant. There are also `loss`,
    `value_loss`, `policy_loss`, `entropy` and `kl`.
    """
    compile(diagram)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"the name of a wire must be a string, found {name!r}")
    if not names:
        return diagram
    earlier = [part.title for _, part in walk(diagram) if isinstance(part, Probe)]
    diagram = rewrite(diagram, lambda part: part.box if isinstance(part, Probed) else part)
    sites = Sites(diagram)

    def beside(box: Diagram, name: str) -> Diagram:
        if not isinstance(box, Box):  # A composite may have the same path.
            return box
        before = bool(site.holder) or site.is_input
        new = Probe(name, site, site not in sites.numbers, box.dom if before else box.cod)
        return Probed(Sequential((new, box) if before else (box, new)))

    for name in dict.fromkeys([*earlier, *names]):
        site = sites.find(name)
        diagram = diagram.edit({site.holder or site.box: name}, beside)
    return diagram


def _probes(part: Part, steps: int) -> Iterator[tuple[Probe, int]]:
    """Each probe, with the steps of the run for each of its own."""
    if isinstance(part, Probe):
        yield part, steps
    for child in children(part):
        yield from _probes(child, steps // part.size if isinstance(part, Batch) else steps)


def recorded(run: Run) -> dict[str, Recording]:
    """What the probes of a run have seen, by the names that they were given."""
    resolved, found = run.setup.program.diagram, {}
    for box, steps in _probes(resolved, span(resolved)):
        (firsts, total), (_, size), (_, finite) = (
            curve([Ledger(*seed) for seed in zip(*ledger, strict=True)]) for ledger in run.memory(box.name)[:3]
        )
        share = np.where(finite > 0, finite, np.nan)
        found[box.title] = Recording(firsts * steps, total / share, size / share, finite)
    return found
