"""The search for a counterexample. Hypothesis proposes and shrinks, and one compiled function gives the claims."""

import math
from collections.abc import Callable, Collection
from numbers import Real
from random import Random
from typing import TypedDict
from unittest import mock

import equinox as eqx
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import Phase, errors
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.strategies import SearchStrategy

from optics.counts import LAST_SEED, whole
from optics.laws.claims import TOLERANCE, Claim, LawError, inexact
from optics.wires import PyTree

__tracebackhide__ = True

Case = dict[str, PyTree]
"""One example: each generated value, under the name that a failure shows."""

Shown = Callable[[Case, str], Case]
"""(case, the law that it breaks) → what the failure shows of it."""

UNCONFIRMED = 32
"""How much wider the tolerance is for a diagram that cannot run in double precision."""


class Options(TypedDict, total=False):
    """What every check takes: how many `examples` to try, the `seed` that picks them, and a relative `tolerance`."""

    examples: int
    seed: int
    tolerance: float


def relative(tolerance: object) -> float:
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < 1:
        raise ValueError(f"tolerance must be a number from 0 to under 1, found {tolerance!r}")
    return float(tolerance)


def find(strategy: SearchStrategy[PyTree], condition: Callable[[PyTree], bool], examples: int, seed: int = 0) -> None:
    """Call `condition` on examples until it holds, and then on ever simpler ones, ending with the simplest."""
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        verbosity=hypothesis.Verbosity.quiet,
    )
    # Hypothesis mixes in constants from whichever modules are loaded, and caches them in .hypothesis.
    # No setting turns that off, and with it the examples would depend on the order of the tests.
    with mock.patch.object(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None, create=True):
        try:
            hypothesis.find(strategy, condition, settings=settings, random=Random(seed))
        except (errors.NoSuchExample, errors.Flaky):
            return
        except errors.Unsatisfiable:
            raise ValueError("nothing to test: the strategies gave no example") from None


def simplest(strategy: SearchStrategy[PyTree]) -> PyTree:
    """One value of a strategy."""
    drawn: list[PyTree] = []

    def keep(value: PyTree) -> bool:
        drawn.append(value)
        return False

    find(strategy, keep, examples=1)
    return drawn[0]


def textual(tree: PyTree) -> bool:
    """Whether a pytree holds text, which cannot be compiled."""
    return any(isinstance(leaf, str | bytes) for leaf in jax.tree.leaves(tree))


def numeric(tree: PyTree) -> PyTree:
    """Python's numbers as arrays, which a compiled function takes without compiling again."""
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, int | float | complex) else x, tree)


def _doubled(leaf: PyTree) -> PyTree:
    return np.asarray(leaf, np.promote_types(leaf.dtype, np.float64)) if inexact(leaf) else leaf


class Trial:
    """Tries `claims(subject, case)` on generated cases.

    A claim that fails in the diagram's own precision is tried again in double precision, and counts
    only if it fails there too. With `nearby`, it must also fail on the case next to it. A NaN always counts.
    """

    def __init__(
        self,
        name: str,
        subject: PyTree,
        claims: Callable[[PyTree, Case], list[Claim]],
        options: Options,
        nearby: Callable[[Case], Case] | None = None,
    ) -> None:
        for option in options.keys() - Options.__optional_keys__:
            raise TypeError(f"no option is named {option!r}; every check takes examples, seed and tolerance")
        self.examples = whole(options.get("examples", 100), "examples")
        self.seed = whole(options.get("seed", 0), "seed", 0, LAST_SEED)
        self.tolerance = relative(options.get("tolerance", TOLERANCE))
        self.name, self.subject, self.claims, self.nearby = name, subject, claims, nearby
        arrays, rest = eqx.partition(subject, eqx.is_array)
        self.arrays, self.doubles = arrays, True
        self.compiled = eqx.filter_jit(lambda arrays, case: claims(eqx.combine(arrays, rest), case))

    def evaluate(self, case: Case) -> list[Claim]:
        return self.claims(self.subject, case) if textual(case) else self.compiled(self.arrays, numeric(case))

    def persists(self, number: int, claim: Claim, case: Case) -> bool:
        """Whether a false claim is false for a better reason than rounding."""
        if not self.tolerance or textual(case):
            return True
        if self.doubles:
            try:
                with jax.enable_x64(True):
                    precise = self.compiled(*jax.tree.map(_doubled, (self.arrays, numeric(case))))[number]
                    eps = max((jnp.finfo(x.dtype).eps for x in jax.tree.leaves(precise) if inexact(x)), default=0)
                    return precise.fault(self.tolerance * (UNCONFIRMED if eps > 1e-10 else 1)) is not None
            except (TypeError, ValueError):  # The diagram insists on its dtypes.
                self.doubles = False
        return claim.fault(self.tolerance * UNCONFIRMED) is not None

    def failure(self, case: Case, laws: Collection[str] | None, shown: Shown) -> LawError | None:
        claims = [(i, claim) for i, claim in enumerate(self.evaluate(case)) if laws is None or claim.law in laws]
        self.compared |= any(math.prod(np.shape(x)) for _, c in claims for x in jax.tree.leaves((c.left, c.right)))
        for number, claim in claims:
            fault = claim.fault(self.tolerance)
            if fault is None:
                continue
            if not claim.undefined:
                if not self.persists(number, claim, case):
                    continue
                if self.nearby is not None:
                    moved = self.nearby(case)
                    beside = self.evaluate(moved)[number]
                    if beside.fault(self.tolerance) is None or not self.persists(number, beside, moved):
                        continue
            return claim.error(self.name, fault, shown(case, claim.law))
        return None

    def search(
        self, cases: SearchStrategy[Case], laws: Collection[str] | None = None, shown: Shown = lambda case, _: case
    ) -> None:
        """Raise on the simplest case that breaks one of `laws`, by default any."""
        found: list[Exception] = []
        self.compared = False

        def fails(case: Case) -> bool:
            try:
                error: Exception | None = self.failure(case, laws, shown)
            except errors.HypothesisException:
                raise
            except Exception as raised:
                error = raised
            found[:] = found if error is None else [error]
            return error is not None

        find(cases, fails, self.examples, self.seed)
        if found:
            raise found[0]
        if not self.compared:
            raise ValueError(f"nothing to test: {self.name} gives no value to compare")
