"""Checks that a Bellman optic is monotone and a contraction, which is why its iteration converges.

With T the operator K(optic), and v and w any values:

- monotonicity: v ≤ w implies T(v) ≤ T(w);
- contraction: max|T(v) − T(w)| ≤ discount × max|v − w|, which at discount 1 is non-expansion;
- availability: the value of an action that cannot be taken does not reach T(v).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Noise, Part, Schedule, interpreter
from optics.clock import Clock
from optics.diagram import Group
from optics.extras import require
from optics.laws import LawError, arrays, passes
from optics.laws.claims import SENTINEL, Claim
from optics.laws.search import Case, Options, Trial, count
from optics.part import children, walk
from rl.parts.bellman import Choice, bellman
from rl.parts.experience import Transition
from rl.parts.exploration import Optimism
from rl.parts.models import DoubleModel, StateModel
from rl.parts.numbers import fraction
from rl.parts.planning import ChainModel
from rl.parts.policies import Fixed, GivenPolicy
from rl.parts.quadratic import QuadraticMax
from rl.parts.values import Table, Values
from systems.dynamics import Dynamics
from systems.environment import Environment, Feedback
from systems.masks import UNAVAILABLE, offered
from systems.mdp import MDP
from systems.spaces import Discrete
from systems.sweep import EVERY, Situation

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

st = require("hypothesis.strategies", "laws")

__all__ = ["LawError", "check_bellman", "check_contraction", "check_monotone", "mdps", "transitions", "value_pairs"]
__tracebackhide__ = True

MONOTONICITY, CONTRACTION, NON_EXPANSION, AVAILABILITY = "monotonicity", "contraction", "non-expansion", "availability"

UNITS = (1, 0.1, 10, 0.01, 100, 0.001)
"""Values are up to 40 of one of these. A soft choice misbehaves only near its temperature."""

EXAMPLES = 500
"""The default for each law, which is enough to try each unit in many ways."""

MOST_ENTRIES = 10**6
"""The most probabilities in a generated MDP."""


def value_pairs(shape: int | tuple[int, ...], ordered: bool = False) -> SearchStrategy[tuple[np.ndarray, np.ndarray]]:
    """Values (v, w) that differ in one entry, by a constant, or anywhere. If `ordered`, v ≤ w."""
    shape, least = np.broadcast_shapes(shape), 0 if ordered else -10
    size, amount = math.prod(shape), st.integers(1, 10)
    in_one = st.builds(lambda i, x: x * (np.arange(size) == i).reshape(shape), st.integers(0, size - 1), amount)
    dtype = jax.dtypes.canonicalize_dtype(float)

    def pair(unit: float, v: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(unit * v, dtype), np.asarray(unit * (v + change), dtype)

    changes = in_one | amount | arrays(shape, int, least, 10)
    return st.builds(pair, st.sampled_from(UNITS), arrays(shape, int, -30, 30), changes)


def transitions(states: int, actions: int) -> SearchStrategy[Transition]:
    """Transitions with a next action, which may terminate, be truncated, or both."""
    state, action = (
        arrays((), np.int32, 0, count(n, name) - 1) for n, name in ((states, "states"), (actions, "actions"))
    )
    feedback = st.builds(Feedback, arrays(), state, _rarely(()), _rarely(()), st.just(np.True_))
    return st.builds(Transition, state, action, feedback, action, st.none())


def mdps(states: int = 3, actions: int = 2) -> SearchStrategy[MDP]:
    """Finite MDPs, deterministic or not, in which some states may be terminal."""
    return _mdp_arrays(states, actions).map(lambda drawn: MDP.from_arrays(**drawn))


def _rarely(shape: tuple[int, ...]) -> SearchStrategy[np.ndarray]:
    return st.one_of(st.just(np.zeros(shape, bool)), arrays(shape, bool))


def _normalised(weights: np.ndarray, allowed: Any = True) -> np.ndarray:
    """Rows of probabilities. One without any weight gives it all to its first allowed entry."""
    allowed = np.broadcast_to(allowed, weights.shape)
    weights, first = weights * allowed, allowed & (allowed.cumsum(-1) == 1)
    weights = np.where(weights.any(-1, keepdims=True), weights, first)
    return (weights / weights.sum(-1, keepdims=True)).astype(jax.dtypes.canonicalize_dtype(float))


def _mdp_arrays(states: int, actions: int) -> SearchStrategy[Case]:
    shape = count(states, "states"), count(actions, "actions"), states
    if math.prod(shape) > MOST_ENTRIES:
        raise ValueError(f"states × actions × states must be at most {MOST_ENTRIES:,}, found {math.prod(shape):,}")

    def mixed(usual: np.ndarray, other: np.ndarray, tenths: np.ndarray, anywhere: int) -> np.ndarray:
        """Each pair has two successors of its own, and perhaps a chance of any. This shrinks to one."""
        usual, other = (successor[..., None] == np.arange(states) for successor in (usual, other))
        return _normalised((10 - tenths[..., None]) * usual + tenths[..., None] * other + anywhere)

    successors = arrays(shape[:2], int, 0, states - 1)
    moves = st.builds(mixed, successors, successors, arrays(shape[:2], int, 0, 5), st.sampled_from([0, 0, 1]))
    return passes.cases({"transitions": moves, "rewards": arrays(shape[:2]), "terminal": _rarely(shape[:1])})


class Settings(Options, total=False):
    """What the checks here take, beside `examples`, `seed` and `tolerance`. See `check_bellman`."""

    discount: float
    policy: Diagram
    states: int
    actions: int
    masked: bool


def check_bellman(subject: Diagram, **settings: Unpack[Settings]) -> None:
    """Check monotonicity, contraction and availability, on generated values, MDPs and transitions.

    >>> import rl
    >>> check_bellman(rl.bellman(rl.SampledStep(0.9), rl.Max()), examples=10)

    Args:
        subject: a choice, a step, a Bellman optic, or a whole algorithm.
        discount: the modulus. By default, the product of the steps' discounts, and 1 for a choice.
        policy: a box that derives the policy from the values. By default, an algorithm's own;
            otherwise, a generated policy that is the same for v and w.
        states, actions: the sizes generated. By default, 3 states, and an algorithm's actions or else 3.
        masked: whether some actions are unavailable. By default they are, except in an algorithm
            whose system has no masks.
    """
    _check(subject, [(AVAILABILITY, MONOTONICITY), (CONTRACTION, NON_EXPANSION)], settings)


def check_monotone(subject: Diagram, **settings: Unpack[Settings]) -> None:
    """Check that v ≤ w implies T(v) ≤ T(w). The arguments are those of `check_bellman`."""
    _check(subject, [(MONOTONICITY,)], settings)


def check_contraction(subject: Diagram, **settings: Unpack[Settings]) -> None:
    """Check that max|T(v) − T(w)| ≤ discount × max|v − w|. The arguments are those of `check_bellman`."""
    _check(subject, [(CONTRACTION, NON_EXPANSION)], settings)


def _check(subject: Diagram, laws: Sequence[tuple[str, ...]], settings: Settings) -> None:
    subject, options = passes.as_diagram(subject, "subject"), dict[str, Any]({"examples": EXAMPLES} | settings)
    spaces = [part.simulator.spaces.action for _, part in walk(subject) if isinstance(part, Environment)]
    if any(not isinstance(space, Discrete) for space in spaces) or passes.holds(subject, QuadraticMax):
        raise TypeError(f"subject must have finitely many actions, found {subject}; check its step alone")
    states = count(options.pop("states", 3), "states")
    actions = count(options.pop("actions", spaces[0].size if spaces else 3), "actions")
    masked = bool(options.pop("masked", spaces[0].masked if spaces else True))
    discount, policy = options.pop("discount", None), options.pop("policy", None)
    if policy is not None and (not isinstance(policy, Diagram) or (len(policy.dom), len(policy.cod)) != (1, 1)):
        raise TypeError(f"policy must be a box from values to a policy, such as rl.EpsilonGreedy, found {policy!r}")

    found = list(_models(subject)) or [(subject, None, False)]
    for optic, own, greedy in found:
        # A fixed policy is sized to its own system, and an optimistic one needs evidence as well as values.
        deriving = policy or (None if isinstance(own, Fixed | Optimism) else own)
        operator = Operator.of(optic, deriving, greedy, discount, states, actions, masked)
        name = type(subject).__name__ if isinstance(subject, Choice) else str(optic)
        trial = Trial(name, operator, Operator.claims, options)  # type: ignore[arg-type]
        for names in laws:
            try:
                trial.search(operator.cases(ordered=MONOTONICITY in names), names, operator.shown)
            except LawError as error:
                if not np.all(error.counterexample.get("available", True)):
                    error.add_note(f"Unavailable actions are worth {UNAVAILABLE:g}; masked=False leaves them out.")
                raise


def _models(part: Any) -> Iterator[tuple[Diagram, Diagram | None, bool]]:
    """For each model: its Bellman optic, its policy box, and whether the optic gets that policy made greedy."""
    if hasattr(part, "policy") and hasattr(part, "bellman"):
        yield part.bellman, part.policy, isinstance(part, DoubleModel)
    elif all(hasattr(part, field) for field in ("policy", "step", "choice")):
        of_states = isinstance(part, StateModel | ChainModel)
        yield part.choice >> part.step if of_states else bellman(part.step, part.choice), part.policy, False
    else:
        for child in children(part):
            yield from _models(child)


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
        if isinstance(discount, Schedule):
            raise TypeError(f"discount must be a number, found {discount!r}")
        discount = None if discount is None else fraction("discount")(discount)
        per_action = _is_choice(factors[-1]) if choosing else False
        stepping, known = bool(steps) or not choosing, passes.holds(optic, Dynamics)
        masked = masked and choosing and actions > 1
        return Operator(optic, policy, greedy, discount, states, actions, known, stepping, per_action, masked)

    def cases(self, ordered: bool) -> SearchStrategy[Case]:
        rows = (self.states,) if self.known else ()
        pairs = (*rows, self.actions)
        drawn: dict[str, SearchStrategy[Any]] = {"values": value_pairs(pairs if self.per_action else rows, ordered)}
        if self.known:
            drawn["mdp"] = _mdp_arrays(self.states, self.actions)
        elif self.stepping:
            drawn["transition"] = transitions(1, self.actions)
        else:
            drawn["action"] = arrays((), np.int32, 0, self.actions - 1)
        if self.policy is None and len(self.optic.dom) == 2:
            drawn["policy"] = arrays(pairs, int, 0, 3)
        if self.masked:
            drawn["available"] = _rarely(pairs)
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
        filled: Any = interpreter.bind(both, snapshot.clock, interpreter.samples_now(both, snapshot))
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
        at_v, at_w = (jnp.asarray(self.apply(optic, box, case, x), v.dtype) for x in (v, w))
        distance = jnp.abs(v - w).max(initial=0, where=case.get("available") if self.per_action else None)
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
        case["policy"] = _normalised(case["policy"], available)
    return case
