"""The checks, on the Bellman optics found in whatever is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from optics import Diagram
from optics.counts import whole
from optics.laws import LawError, passes
from optics.laws.search import Options, Trial
from optics.part import rewrite, walk
from rl.laws.operator import AVAILABILITY, CONTRACTION, MONOTONICITY, NON_EXPANSION, Operator
from rl.model import Model
from rl.planning.quadratic import QuadraticMax
from rl.policies.greedy import Argmax, Fixed
from rl.policies.optimism import Optimism
from rl.targets.backup import Backup
from rl.targets.bellman import Choice
from rl.targets.bounds import Attainable
from rl.targets.returns import GAE
from systems.environment import Environment
from systems.masks import UNAVAILABLE
from systems.spaces import Discrete

__tracebackhide__ = True


EXAMPLES = 500
"""The default for each law, which is enough to try each unit in many ways."""


class Settings(Options, total=False):
    """What the checks here take, beside `examples`, `seed` and `tolerance`. See `check_bellman`."""

    discount: float
    policy: Diagram
    states: int
    actions: int
    masked: bool
    quantiles: int
    means: bool


def check_bellman(subject: Diagram, **settings: Unpack[Settings]) -> None:
    """Check monotonicity, contraction and availability, on generated values, MDPs and transitions.

    >>> import rl
    >>> check_bellman(rl.bellman(rl.SampledStep(0.9), rl.Max()), examples=10)

    Args:
        subject: a choice, a step, a Bellman optic, or a whole algorithm. If that has a subclass of `Backup`, T is
            its target, with v as both the prediction and the future.
        discount: the modulus. By default, the product of the steps' discounts, and 1 for a choice.
        policy: a box that derives the policy from the values. By default, an algorithm's own;
            otherwise, a generated policy that is the same for v and w.
        states, actions: the sizes generated. By default, 3 states, and an algorithm's actions or else 3.
        masked: whether some actions are unavailable. By default they are, except in an algorithm
            whose system has no masks.
        quantiles: each value is then a distribution with so many. Two are compared quantile by quantile, which is
            stochastic dominance and the maximal W∞ metric; or with `means`, by their means alone.
    """
    _check(subject, [(AVAILABILITY, MONOTONICITY), (CONTRACTION, NON_EXPANSION)], settings)


def check_monotone(subject: Diagram, **settings: Unpack[Settings]) -> None:
    """Check that v ≤ w implies T(v) ≤ T(w). The arguments are those of `check_bellman`.

    >>> import rl
    >>> check_monotone(rl.Max(), examples=5)
    """
    _check(subject, [(MONOTONICITY,)], settings)


def check_contraction(subject: Diagram, **settings: Unpack[Settings]) -> None:
    """Check that max|T(v) − T(w)| ≤ discount × max|v − w|. The arguments are those of `check_bellman`.

    >>> import rl
    >>> check_contraction(rl.SampledStep(0.9), examples=5)
    """
    _check(subject, [(CONTRACTION, NON_EXPANSION)], settings)


def _check(subject: Diagram, laws: Sequence[tuple[str, ...]], settings: Settings) -> None:
    subject, options = passes.as_diagram(subject, "subject"), dict[str, Any]({"examples": EXAMPLES} | settings)
    spaces = [part.simulator.spaces.action for _, part in walk(subject) if isinstance(part, Environment)]
    found = list(_models(subject)) or [(_unchained(subject), None, False, None)]
    real = any(not isinstance(space, Discrete) for space in spaces)
    if passes.holds(subject, QuadraticMax, Attainable) or (real and passes.holds(subject, Choice)):
        raise TypeError(f"subject must have finitely many actions, found {subject}; check its step alone")
    spaces = [] if real else spaces
    states = whole(options.pop("states", 3), "states")
    actions = whole(options.pop("actions", spaces[0].size if spaces else 3), "actions")
    masked = bool(options.pop("masked", spaces[0].masked if spaces else True))
    quantiles, means = options.pop("quantiles", None), bool(options.pop("means", False))
    discount, policy = options.pop("discount", None), options.pop("policy", None)
    if policy is not None and (not isinstance(policy, Diagram) or (len(policy.dom), len(policy.cod)) != (1, 1)):
        raise TypeError(f"policy must be a box from values to a policy, such as rl.EpsilonGreedy, found {policy!r}")

    for optic, own, greedy, backup in found:
        # A fixed policy is sized to its own system, and an optimistic one needs evidence as well as values.
        deriving = policy or (None if isinstance(own, Fixed | Optimism) else own)
        operator = Operator.of(optic, deriving, greedy, discount, states, actions, masked)
        operator = operator if backup is None else operator.through(backup)
        if quantiles is not None:
            operator = operator.on_quantiles(whole(quantiles, "quantiles", least=2), means)
        name = type(subject).__name__ if isinstance(subject, Choice) else str(optic)
        name = name if backup is None else f"{type(backup).__name__}({name})"
        trial = Trial(name, operator, Operator.claims, options)  # type: ignore[arg-type]
        for names in laws:
            try:
                trial.search(operator.cases(ordered=MONOTONICITY in names), names, operator.shown)
            except LawError as error:
                if not np.all(error.counterexample.get("available", True)):
                    error.add_note(f"Unavailable actions are worth {UNAVAILABLE:g}; masked=False leaves them out.")
                raise


def _models(subject: Diagram) -> Iterator[tuple[Diagram, Diagram | None, bool, Backup | None]]:
    """For each model: its Bellman optic, its policy box, whether that policy is made greedy, and a special backup."""
    models: list[Diagram] = [part for _, part in walk(subject) if isinstance(part, Model)]
    for model in models or [subject]:
        parts = [part for _, part in walk(model)]
        policies = [part for part in parts if isinstance(part, Diagram) and "policy" in (part.name, part.role)]
        for backup in (part for part in parts if isinstance(part, Backup)):
            policy = policies[0] if policies and len(backup.bellman.dom) == 2 else None
            special = None if type(backup) is Backup else backup
            yield _unchained(backup.bellman), policy, passes.holds(model, Argmax), special


def _unchained(optic: Diagram) -> Diagram:
    """A λ-return mixes powers of its step, so it has the laws that the step has."""
    return rewrite(optic, lambda part: part.step if isinstance(part, GAE) else part)
