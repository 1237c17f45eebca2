"""A Bellman optic as a function on values, with what each law claims of it."""

from __future__ import annotations

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy
from jax import Array

from optics import Diagram, Noise, Part, Schedule
from optics.diagram import Group
from optics.interpreter import fold
from optics.interpreter.clock import Clock
from optics.laws import arrays, passes
from optics.laws.claims import SENTINEL, Claim
from optics.laws.search import Case
from optics.numbers import constant, fraction
from optics.part import children, replace, walk
from rl.heads.values import Table, Values
from rl.laws.strategies import mdp_arrays, normalised, rarely, transitions, value_pairs
from rl.policies.greedy import GivenPolicy
from systems.finite.dynamics import Dynamics
from systems.masks import UNAVAILABLE, offered
from systems.sweep import EVERY, Situation

__tracebackhide__ = True

MONOTONICITY, CONTRACTION, NON_EXPANSION, AVAILABILITY = "monotonicity", "contraction", "non-expansion", "availability"


def _is_step(part: Part) -> bool:
    return "step" in (part.role, part.name) or hasattr(part, "discount")


def _is_choice(part: Part) -> bool:
    return "choice" in (part.role, part.name)


def _steps(optic: Part) -> list[Any]:
    return [optic] if _is_step(optic) else [step for child in children(optic) for step in _steps(child)]


class Operator(eqx.Module):
    """An optic as a function on values, in a generated setting.

    Under known dynamics, the values are those of every state. Otherwise they are those of the one
    state that the optic asks about, which makes the bound as tight as it can be.
    """

    optic: Diagram
    policy: Diagram | None
    greedy: bool
    discount: float | None
    states: int
    actions: int
    known: bool
    stepping: bool
    per_action: bool
    masked: bool
    quantiles: tuple[int, ...] = ()
    means: bool = False

    @staticmethod
    def of(
        optic: Diagram, policy: Diagram | None, greedy: bool, discount: Any, states: int, actions: int, masked: bool
    ) -> Operator:
        if len(optic.dom) not in (1, 2) or len(optic.cod) != 1:
            raise ValueError(f"nothing to test: {optic} is no choice, step or Bellman optic, nor an algorithm with one")
        factors = [part for _, part in walk(optic) if _is_step(part) or _is_choice(part)]
        steps, choosing = _steps(optic), any(map(_is_choice, factors))
        if discount is None and not (factors and all(hasattr(step, "discount") for step in steps)):
            raise ValueError(f"discount must be given, because no step of {optic} has a field of that name")
        discount = None if discount is None else constant(fraction("discount")(discount), "discount")
        per_action = _is_choice(factors[-1]) if choosing else False
        stepping, known = bool(steps) or not choosing, passes.holds(optic, Dynamics)
        masked = masked and choosing and actions > 1
        return Operator(optic, policy, greedy, discount, states, actions, known, stepping, per_action, masked)

    def on_quantiles(self, count: int, means: bool) -> Operator:
        if self.known or not self.per_action:
            raise TypeError("quantiles are carried by a choice, alone or after rl.SampledStep")
        return replace(self, quantiles=(count,), means=means)

    def compared(self, values: Array) -> Array:
        """What the laws speak of: the values, or of quantiles their mean or their order statistics."""
        return values if not self.quantiles else values.mean(0) if self.means else jnp.sort(values, 0)

    def cases(self, ordered: bool) -> SearchStrategy[Case]:
        rows = (self.states,) if self.known else ()
        pairs = (*rows, self.actions)
        shape = (*self.quantiles, *pairs) if self.per_action else rows
        drawn: dict[str, SearchStrategy[Any]] = {"values": value_pairs(shape, ordered)}
        if self.known:
            drawn["mdp"] = mdp_arrays(self.states, self.actions)
        elif self.stepping:
            drawn["transition"] = transitions(1, self.actions)
        else:
            drawn["action"] = arrays((), np.int32, 0, self.actions - 1)
        if self.policy is None and len(self.optic.dom) == 2:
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

    def bound(self, case: Case) -> tuple[Diagram, Diagram | None]:
        """The optic and the policy box, in the case's MDP, and with their noise and schedules filled in."""
        optic, policy = self.optic, self.policy
        if self.known:
            weights = jnp.where(case["terminal"], 0, case["transitions"]).reshape(-1, self.states)
            dynamics = Dynamics(jnp.where(case.get("available", True), case["rewards"], UNAVAILABLE), weights)  # type: ignore[arg-type]
            optic = jax.tree.map(lambda x: dynamics if _is_dynamics(x) else x, optic, is_leaf=_is_dynamics)
        if "seed" not in case:
            return optic, policy
        both, snapshot = passes.start(Group(optic) @ Group(policy) if policy else Group(optic), case)
        snapshot = snapshot._replace(clock=Clock(jnp.uint32(0), case["step"]))
        filled: Any = fold.bind(both, snapshot.clock, fold.samples_now(both, snapshot))
        return (filled.factors[0].inner, filled.factors[1].inner) if policy else (filled.inner, None)

    def apply(self, optic: Diagram, box: Diagram | None, case: Case, values: Array) -> Array:
        """T(values). An unavailable action's own entry is left out, as zero."""
        available = case.get("available")
        if self.known:
            if self.per_action and available is not None:
                values = jnp.where(available, values, UNAVAILABLE)
            future, here = Values(Table(per_action=self.per_action), values), Situation(EVERY)
        else:
            future, state = Values(Table(per_action=self.per_action), values[None]), offered(available, jnp.int32(0))
            here = Situation(state, case.get("action"))
            if self.stepping:
                step = case["transition"]
                here = step._replace(observation=state, feedback=step.feedback._replace(observation=state))
        if len(optic.dom) == 1:
            result = (optic >> future)(here)
        else:
            if box is None:
                policy = GivenPolicy(case["policy"])
            elif self.known and not self.per_action:
                policy = box.get(Values(Table(), (_steps(optic)[-1] >> future)(here)))
            else:
                policy = box.get(future)
            result = (optic >> future)(policy.greedy() if self.greedy else policy, here)[1]
        return jnp.where(available, result, 0) if available is not None and jnp.ndim(result) == 2 else result

    def claims(self, case: Case) -> list[Claim]:
        optic, box = self.bound(case)
        v, w = case["v"], case["w"]
        at_v, at_w = (self.compared(jnp.asarray(self.apply(optic, box, case, x), v.dtype)) for x in (v, w))
        apart = jnp.abs(self.compared(v) - self.compared(w))
        distance = apart.max(initial=0, where=case.get("available") if self.per_action else None)
        modulus = math.prod(step.discount for step in _steps(optic)) if self.discount is None else self.discount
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


def _is_dynamics(node: Any) -> bool:
    return isinstance(node, Dynamics)


def _consistent(drawn: Case) -> Case:
    """A case in which every state has an action, and the policy and the agent keep to those available."""
    case = dict(zip("vw", drawn["values"], strict=True)) | drawn.get("mdp", {})
    case |= {name: value for name, value in drawn.items() if name not in ("values", "mdp")}
    available: Any = True
    if "available" in case:
        ruled_out = case["available"]
        available = case["available"] = ~ruled_out | ruled_out.all(-1, keepdims=True)

        def allowed(action: np.ndarray) -> np.ndarray:
            return action if available[action] else np.asarray(available.argmax(), np.int32)

        if "action" in case:
            case["action"] = allowed(case["action"])
        if (step := case.get("transition")) is not None:
            case["transition"] = step._replace(action=allowed(step.action), next_action=allowed(step.next_action))
    if "policy" in case:
        case["policy"] = normalised(case["policy"], available)
    return case
