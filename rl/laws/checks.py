"""The checks, on the Bellman optics found in whatever is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np

from optics import Diagram
from optics.laws import LawError, passes
from optics.laws.search import Options, Trial
from optics.part import rewrite, walk
from rl.laws.operator import AVAILABILITY, CONTRACTION, MONOTONICITY, NON_EXPANSION, Operator, Settings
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
    subject, policy = passes.as_diagram(subject, "subject"), settings.get("policy")
    spaces = [part.simulator.spaces.action for _, part in walk(subject) if isinstance(part, Environment)]
    finite = [space for space in spaces if isinstance(space, Discrete)]
    if passes.holds(subject, QuadraticMax, Attainable) or (finite != spaces and passes.holds(subject, Choice)):
        raise TypeError(f"subject must have finitely many actions, found {subject}; check its step alone")
    if policy is not None and (not isinstance(policy, Diagram) or (len(policy.dom), len(policy.cod)) != (1, 1)):
        raise TypeError(f"policy must be a box from values to a policy, such as rl.EpsilonGreedy, found {policy!r}")
    if finite:
        settings = {"actions": finite[0].size, "masked": finite[0].masked, **settings}
    own = Settings.__optional_keys__ - Options.__optional_keys__
    options = {"examples": EXAMPLES} | {name: value for name, value in settings.items() if name not in own}

    for operator in list(_operators(subject, settings)) or [
        Operator(_unchained(subject), policy, None, False, settings)
    ]:
        name = type(subject).__name__ if isinstance(subject, Choice) else str(operator.optic)
        name = f"{type(operator.backup).__name__}({name})" if operator.backup else name
        trial = Trial(name, operator, Operator.claims, options)  # type: ignore[arg-type]
        for names in laws:
            try:
                trial.search(operator.cases(ordered=MONOTONICITY in names), names, operator.shown)
            except LawError as error:
                if not np.all(error.counterexample.get("available", True)):
                    error.add_note(f"Unavailable actions are worth {UNAVAILABLE:g}; masked=False leaves them out.")
                raise


def _operators(subject: Diagram, settings: Settings) -> Iterator[Operator]:
    """One for each backup, under the policy of its model."""
    models: list[Diagram] = [part for _, part in walk(subject) if isinstance(part, Model)]
    for model in models or [subject]:
        parts = [part for _, part in walk(model) if isinstance(part, Diagram)]
        own = next((part for part in parts if "policy" in (part.name, part.role)), None)
        for backup in (part for part in parts if isinstance(part, Backup)):
            # A fixed policy is sized to its own system, and an optimistic one needs evidence as well as values.
            derived = len(backup.bellman.dom) == 2 and not isinstance(own, Fixed | Optimism)
            policy = settings.get("policy") or (own if derived else None)
            special = None if type(backup) is Backup else backup
            yield Operator(_unchained(backup.bellman), policy, special, passes.holds(model, Argmax), settings)


def _unchained(optic: Diagram) -> Diagram:
    """A λ-return mixes powers of its step, so it has the laws that the step has."""
    return rewrite(optic, lambda part: part.step if isinstance(part, GAE) else part)
