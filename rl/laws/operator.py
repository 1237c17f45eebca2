"""A Bellman optic as a function on values, with what each law claims of it."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy
from jax import Array

from optics import Diagram, Noise, Part, Schedule, identity
from optics.counts import whole
from optics.diagram import Group, Parallel
from optics.interpreter import fold
from optics.interpreter.clock import Clock
from optics.laws import arrays, passes
from optics.laws.claims import SENTINEL, Claim
from optics.laws.search import Case, Options
from optics.numbers import constant, fraction
from optics.part import children, replace, walk
from rl.heads.values import Table, Values
from rl.laws.strategies import mdp_arrays, normalised, rarely, transitions, value_pairs
from rl.policies.greedy import GivenPolicy
from rl.policies.policy import Policy
from rl.targets.backup import Backup
from systems.environment import Feedback
from systems.experience import Transition
from systems.finite.dynamics import Dynamics, FiniteDynamics
from systems.masks import UNAVAILABLE, offered
from systems.sweep import EVERY, Situation

__tracebackhide__ = True

MONOTONICITY, CONTRACTION, NON_EXPANSION, AVAILABILITY = "monotonicity", "contraction", "non-expansion", "availability"


class Settings(Options, total=False):
    """What the checks here take, beside `examples`, `seed` and `tolerance`. See `check_bellman`."""

    discount: float
    policy: Diagram
    states: int
    actions: int
    masked: bool
    quantiles: int
    means: bool


def _is_step(part: Part) -> bool:
    return "step" in (part.role, part.name) or hasattr(part, "discount")


def _is_choice(part: Part) -> bool:
    return "choice" in (part.role, part.name)


def _steps(optic: Part) -> list[Any]:
    return [optic] if _is_step(optic) else [step for child in children(optic) for step in _steps(child)]


class Operator(eqx.Module):
    """An optic as a function on values, in a generated setting.

    Under known dynamics, the values are those of every state. Otherwise they are those of the one
    state that the optic asks about, which makes the bound as tight as it can be. A `backup` of the
    user's own may look at any state, and then T is the target that it makes with the optic.
    """

    optic: Diagram
    policy: Diagram | None
    backup: Backup | None
    greedy: bool
    discount: float | None
    states: int
    actions: int
    known: bool
    stepping: bool
    per_action: bool
    masked: bool
    quantiles: tuple[int, ...]
    means: bool

    def __init__(
        self, optic: Diagram, policy: Diagram | None, backup: Backup | None, greedy: bool, given: Settings
    ) -> None:
        if len(optic.dom) not in (1, 2) or len(optic.cod) != 1:
            raise ValueError(f"nothing to test: {optic} is no choice, step or Bellman optic, nor an algorithm with one")
        factors = [part for _, part in walk(optic) if _is_step(part) or _is_choice(part)]
        steps, choosing, discount = _steps(optic), any(map(_is_choice, factors)), given.get("discount")
        if discount is None and not (factors and all(hasattr(step, "discount") for step in steps)):
            raise ValueError(f"discount must be given, because no step of {optic} has a field of that name")
        self.optic, self.policy, self.greedy = optic, policy, greedy
        self.backup = backup and replace(backup, bellman=identity(), evaluation=None)
        self.discount = None if discount is None else constant(fraction("discount")(discount), "discount")
        self.states, self.actions = whole(given.get("states", 3), "states"), whole(given.get("actions", 3), "actions")
        self.known, self.stepping = passes.holds(optic, FiniteDynamics), bool(steps or backup) or not choosing
        self.per_action = choosing and _is_choice(factors[-1])
        self.masked = bool(given.get("masked", True)) and choosing and self.actions > 1
        self.quantiles = (whole(count, "quantiles", least=2),) if (count := given.get("quantiles")) is not None else ()
        self.means = bool(given.get("means"))
        if self.quantiles and (self.known or not self.per_action):
            raise TypeError("quantiles are carried by a choice, alone or after rl.SampledStep")

    def compared(self, values: Array) -> Array:
        """What the laws speak of: the values, or of quantiles their mean or their order statistics."""
        return values if not self.quantiles else values.mean(0) if self.means else jnp.sort(values, 0)

    def cases(self, ordered: bool) -> SearchStrategy[Case]:
        rows = (self.states,) if self.known or self.backup else ()
        pairs = (self.states, self.actions) if self.known else (self.actions,)
        shape = (*self.quantiles, *rows, self.actions) if self.per_action else rows
        drawn: dict[str, SearchStrategy[object]] = {"values": value_pairs(shape, ordered)}
        if self.known:
            drawn["mdp"] = mdp_arrays(self.states, self.actions)
        elif self.stepping:
            drawn["transition"] = transitions(math.prod(rows), self.actions)
        else:
            drawn["action"] = arrays((), np.int32, 0, self.actions - 1)
        if self.policy is None and (len(self.optic.dom) == 2 or self.backup):
            drawn["policy"] = arrays(pairs, int, 0, 3)
        if self.masked:
            drawn["available"] = rarely(pairs)
        if passes.holds(self, Noise, Schedule):
            step = st.builds(lambda digit, zeros: np.uint32(digit * 10**zeros), st.integers(0, 9), st.integers(0, 7))
            drawn |= {"seed": passes.SEEDS, "step": step}
        return passes.cases(drawn).map(_consistent)

    def shown(self, case: Case, law: str) -> Case:
        hidden = {"w"} if law == AVAILABILITY else set() if not np.all(case.get("available", 0)) else {"available"}
        return {name: value for name, value in case.items() if name not in hidden}

    def bound(self, case: Case) -> Operator:
        """In the case's MDP, and with the noise and the schedules filled in."""
        parts = {name: part for name in ("optic", "policy", "backup") if (part := getattr(self, name)) is not None}
        if self.known:
            weights = jnp.where(case["terminal"], 0, case["transitions"]).reshape(-1, self.states)
            dynamics = Dynamics(jnp.where(case.get("available", True), case["rewards"], UNAVAILABLE), weights)  # type: ignore[arg-type]
            parts = jax.tree.map(lambda x: dynamics if _is_dynamics(x) else x, parts, is_leaf=_is_dynamics)
        if "seed" in case:
            together, snapshot = passes.start(Parallel(tuple(map(Group, parts.values()))), case)
            snapshot = snapshot._replace(clock=Clock(jnp.uint32(0), case["step"]))
            filled = fold.bind(together, snapshot.clock, fold.samples_now(together, snapshot))
            parts = {name: children(group)[0] for name, group in zip(parts, children(filled), strict=True)}
        return replace(self, **parts)

    def apply(self, case: Case, values: Array) -> Array:
        """T(values). An unavailable action's own entry is left out, as zero."""
        optic, available = self.optic, case.get("available")
        here: Situation | Transition
        policy: Policy | None
        if self.known:
            table = jnp.where(available, values, UNAVAILABLE) if self.per_action and available is not None else values
            here = Situation(EVERY)
            step = Transition(EVERY, None, Feedback(jnp.zeros(()), None, jnp.bool(False), jnp.bool(False)))
        elif self.stepping:
            table = jnp.moveaxis(values, len(self.quantiles), 0) if self.backup else values[None]
            here = step = case["transition"].mapped(partial(offered, available), lambda reward: reward)
        else:
            table, here = values[None], Situation(offered(available, jnp.int32(0)), case["action"])
        future = Values(Table(per_action=self.per_action), table)
        if self.policy is None:
            policy = GivenPolicy(case["policy"]) if "policy" in case else None
        elif self.known and not self.per_action:
            policy = self.policy.get(Values(Table(), (_steps(optic)[-1] >> future)(here)))
        else:
            policy = self.policy.get(future)
        policy = policy.greedy() if policy and self.greedy else policy
        if self.backup:
            example = replace(self.backup, bellman=optic).split(policy, future, future)[1](step)[1]
            result = example.value + example.error if example.target is None else example.target
        else:
            result = (optic >> future)(here) if len(optic.dom) == 1 else (optic >> future)(policy, here)[1]
        return jnp.where(available, result, 0) if available is not None and jnp.ndim(result) == 2 else result

    def claims(self, case: Case) -> list[Claim]:
        operator, v, w = self.bound(case), case["v"], case["w"]
        at_v, at_w = (self.compared(jnp.asarray(operator.apply(case, x), v.dtype)) for x in (v, w))
        apart = jnp.abs(self.compared(v) - self.compared(w))
        distance = apart.max(initial=0, where=case.get("available") if self.per_action else None)
        modulus = (
            math.prod(step.discount for step in _steps(operator.optic)) if self.discount is None else self.discount
        )
        if isinstance(modulus, Array):
            law, bound = CONTRACTION, "discount × max|v − w|"
        else:
            law, bound = (NON_EXPANSION, "max|v − w|") if modulus == 1 else (CONTRACTION, f"{modulus:g} × max|v − w|")
        # A value that overflows is no more a value than NaN is, and would pass for its own upper bound.
        at_v, at_w = (jnp.where(jnp.isinf(x), jnp.nan, x) for x in (at_v, at_w))
        scale, gap = (v, w, at_v, at_w), jnp.abs(at_v - at_w).max()
        return [
            Claim(MONOTONICITY, ("T(v)", "T(w)"), at_v, at_w, scale, at_most=True),
            Claim(law, ("max|T(v) − T(w)|", bound), gap, modulus * distance, scale, at_most=True),
            Claim(AVAILABILITY, ("max|T(v)|", "any real value"), jnp.abs(at_v).max(), SENTINEL, at_most=True),
        ]


def _is_dynamics(node: object) -> bool:
    return isinstance(node, FiniteDynamics)


def _consistent(drawn: Case) -> Case:
    """A case in which every state has an action, and the policy and the agent keep to those available."""
    case = dict(zip("vw", drawn["values"], strict=True)) | drawn.get("mdp", {})
    case |= {name: value for name, value in drawn.items() if name not in ("values", "mdp")}
    available = case.get("available", True)
    if "available" in case:
        available = case["available"] = ~available | available.all(-1, keepdims=True)  # It was drawn as its opposite.

        def allowed(action: np.ndarray) -> np.ndarray:
            return action if available[action] else np.asarray(available.argmax(), np.int32)

        if "action" in case:
            case["action"] = allowed(case["action"])
        if (step := case.get("transition")) is not None:
            case["transition"] = step._replace(action=allowed(step.action), next_action=allowed(step.next_action))
    if "policy" in case:
        case["policy"] = normalised(case["policy"], available)
    return case
