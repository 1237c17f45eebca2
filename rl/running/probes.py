"""Probes: boxes that record what crosses a wire, in fixed memory, and change nothing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import matmul
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from optics import Blank, Box, Diagram, Part, State, Stateful, compile, identity
from optics.batching import Batch, span
from optics.diagram import Group, Sequential
from optics.interpreter.initialisation import request
from optics.part import children, join, rebuild, replace, rewrite, walk
from optics.part import inside as within
from optics.wires import Wires, pack, unpack
from rl.running.diagnostics import DIAGNOSTICS
from rl.running.wiring import Means, Site, Wiring, arrays, audible, listening, pooled, reading
from systems.returns import Ledger, curve

if TYPE_CHECKING:
    from rl.running.run import Run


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


class Probe(Stateful):
    """The identity on one wire. It keeps a ledger, in which each step is an episode, for each part of a reading."""

    title: str = eqx.field(static=True)
    site: Site = eqx.field(static=True)

    @property
    def name(self) -> str:
        return self.label or f"probe {self.title}".replace("/", ".")

    @property
    def dom(self) -> Wires:
        return ("reading" if self.site.holder else self.site.wire,)

    @property
    def cod(self) -> Wires:
        return self.dom

    def initial(self, *_: Any) -> tuple[Ledger, ...]:
        return tuple(Ledger.empty() for _ in Means._fields)

    def forward(self, ledgers: tuple[Ledger, ...], value: Any) -> tuple[Any, Any]:
        return (ledgers, value), value

    def backward(self, residual: Any, feedback: Any) -> tuple[tuple[Ledger, ...], Any]:
        (ledgers, value), site = residual, self.site
        now = feedback if site.holder else reading(arrays(feedback if site.back else value)[site.field])
        return _entered(ledgers, now), feedback


def _entered(ledgers: tuple[Ledger, ...], now: Means) -> tuple[Ledger, ...]:
    return tuple(ledger.add(x, jnp.bool(True)) for ledger, x in zip(ledgers, now, strict=True))


class Gauge(Probe):
    """A probe of one of the `DIAGNOSTICS`. What that keeps for the next step comes after the ledgers."""

    def initial(self, *_: Any) -> tuple[Any, ...]:
        return *super().initial(), Blank()

    def backward(self, residual: Any, feedback: Any) -> tuple[tuple[Any, ...], Any]:
        (*ledgers, kept), value = residual
        try:
            kept, numbers = DIAGNOSTICS[self.site.field].measure(kept, value, feedback)
        except (NotImplementedError, AttributeError, TypeError) as error:
            raise ValueError(
                f"this diagram has no {self.title!r} to record ({type(error).__name__}: {error})"
            ) from error
        return (*_entered(tuple(ledgers), reading(numbers)), () if kept is None else kept), feedback


class Eavesdropper(Box):
    """Runs a box, and sends a reading back along a wire of its own for each site inside that box.

    It has no name, so every path, and with it the noise, stays as it was.
    """

    inner: Box
    sites: tuple[Site, ...] = eqx.field(static=True)

    @property
    def rowwise(self) -> bool:  # type: ignore[override]
        return self.inner.rowwise

    @property
    def name(self) -> str:
        return ""

    @property
    def dom(self) -> Wires:
        return ("reading",) * len(self.sites) + self.inner.dom

    @property
    def cod(self) -> Wires:
        return self.inner.cod

    def request(self, *requests: Any) -> Any:
        return pack([None] * len(self.sites) + request(self.inner, *requests))

    def forward(self, *inputs: Any) -> tuple[Any, Any]:
        heard: dict[Site, list[Means]] = {site._replace(holder=""): [] for site in self.sites}

        def ear(site: Site, array: Any) -> None:
            if site in heard:
                heard[site].append(pooled(reading(array)))

        box = audible(self.inner, {site.box for site in self.sites}.__contains__)
        with listening(ear):
            outputs, pull_back = box.split(*inputs[len(self.sites) :])
        return (ear, heard, pull_back), outputs

    def backward(self, residual: Any, *feedback: Any) -> Any:
        ear, heard, pull_back = residual
        with listening(ear):
            sent = unpack(pull_back(*feedback), self.inner.dom, self.inner.name)
        each = [heard[site._replace(holder="")] or [reading(jnp.nan)] for site in self.sites]
        return pack([jax.tree.map(lambda *xs: sum(xs) / len(xs), *readings) for readings in each] + sent)


class Probed(Group):
    """A box between its probes."""

    @property
    def box(self) -> Diagram:
        middle = self.inner.factors[1]  # type: ignore[attr-defined]
        return middle.inner if isinstance(middle, Eavesdropper) else middle

    def __repr__(self) -> str:
        return repr(self.box)


def _between(box: Box, own: list[Probe], inside: list[Probe]) -> Probed:
    def side(names: Wires, is_input: bool) -> Diagram:
        lanes = [identity(name) for name in names]
        for one in own:
            if one.site.is_input == is_input:
                lanes[one.site.position] >>= one
        return reduce(matmul, lanes, identity(0))

    before = reduce(matmul, [*(State(None) >> one for one in inside), side(box.dom, True)])
    middle = Eavesdropper(box, tuple(one.site for one in inside)) if inside else box
    return Probed(replace(Sequential(), factors=(before, middle, side(box.cod, False))))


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
    bare = rewrite(diagram, lambda part: part.box if isinstance(part, Probed) else part)
    wiring = Wiring(bare)
    sites = {name: wiring.find(name) for name in [*earlier, *names]}
    probes = [(Probe if site in wiring.numbers else Gauge)(name, site) for name, site in sites.items()]

    def visit(part: Part, scope: str) -> Part:
        path = join(scope, part.name)
        if not isinstance(part, Box):
            return rebuild(part, lambda child: visit(child, within(scope, part)))
        own = [one for one in probes if one.site.box == path and not one.site.holder]
        inside = [one for one in probes if one.site.holder == path]
        return _between(part, own, inside) if own or inside else part

    return visit(bare, "")  # type: ignore[return-value]


def _probes(part: Part, steps: int) -> Iterator[tuple[Probe, int]]:
    """Each probe, with the steps of the run for each of its own."""
    if isinstance(part, Probe):
        yield part, steps
    for child in children(part):
        yield from _probes(child, steps // part.size if isinstance(part, Batch) else steps)


def recorded(run: Run) -> dict[str, Recording]:
    """What the probes of a run have seen, by the names that they were given."""
    resolved, found = run.anatomy.program.diagram, {}
    for box, steps in _probes(resolved, span(resolved)):
        (firsts, total), (_, size), (_, finite) = (
            curve([Ledger(*seed) for seed in zip(*ledger, strict=True)]) for ledger in run.memory(box.name)[:3]
        )
        share = np.where(finite > 0, finite, np.nan)
        found[box.title] = Recording(firsts * steps, total / share, size / share, finite)
    return found
