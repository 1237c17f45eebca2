"""An environment written in JAX, as a pair of pure functions."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike

from optics import Key
from optics.counts import whole
from optics.interpreter.fingerprint import Traced
from optics.optic import Map
from optics.wires import PyTree, describe
from systems.arguments import keywords
from systems.environment import Simulator
from systems.masks import Masked, Observation
from systems.spaces import Continuous, Discrete, Spaces


class Inner(NamedTuple):
    """The user's state, and whether its own time has run out."""

    state: PyTree
    truncated: Array


class Functions(eqx.Module):
    reset: Map
    step: Map
    observe: Map | None
    available: Map | None
    traced: tuple[Traced, ...] = eqx.field(static=True, default=())


def _shown(observe: Map | None, state: PyTree, finite: bool) -> Array:
    seen = state if observe is None else observe(state)
    vector = jnp.concatenate([jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(seen)])
    return vector[0].astype(jnp.int32) if finite else vector.astype(float)


class Functional(Simulator[Inner]):
    """The reward is NaN at an observation outside a finite space, or with no action available.

    JAX would clamp the first in silence.
    """

    functions: Functions
    structure: PyTreeDef = eqx.field(static=True)
    types: tuple[jax.ShapeDtypeStruct, ...] = eqx.field(static=True)
    random: bool = eqx.field(static=True)
    spaces: Spaces = eqx.field(static=True, default=None)
    time_limit: int | None = eqx.field(static=True, default=None)

    @property
    def noises(self) -> tuple[Key, Key | None]:
        return Key(), Key() if self.random else None

    def _typed(self, state: PyTree, truncated: ArrayLike = False) -> Inner:
        leaves = (jnp.asarray(x, kind.dtype) for x, kind in zip(jax.tree.leaves(state), self.types, strict=True))
        return Inner(self.structure.unflatten(leaves), jnp.asarray(truncated, bool).reshape(()))

    def blank(self) -> Inner:
        return self._typed([jnp.zeros(kind.shape, kind.dtype) for kind in self.types])

    def reset(self, state: Inner, noise: Array) -> Inner:
        return self._typed(self.functions.reset(noise))

    def step(self, state: Inner, action: Array, noise: Array | None) -> tuple[Inner, Array, Array]:
        following, reward, terminated, *truncated = self.functions.step(state.state, action, *[noise] * self.random)
        after, reward = self._typed(following, *truncated), jnp.asarray(reward, float).reshape(())
        terminated = jnp.asarray(terminated, bool).reshape(())
        if isinstance(space := self.spaces.observation, Discrete):
            seen = jnp.stack([self.true_state(state), jnp.where(terminated, 0, self.true_state(after))])
            reward = jnp.where(((seen >= 0) & (seen < space.size)).all(), reward, jnp.nan)
        if self.functions.available is not None:
            reward = jnp.where(self._flags(state).any(), reward, jnp.nan)
        return after, reward, terminated

    def _flags(self, state: Inner) -> Array:
        return jnp.asarray(self.functions.available(state.state), bool)  # type: ignore[misc]

    def truncated(self, state: Inner, elapsed: Array) -> Array:
        return state.truncated | super().truncated(state, elapsed)

    def true_state(self, state: Inner) -> Array:
        return _shown(self.functions.observe, state.state, isinstance(self.spaces.observation, Discrete))

    def observe(self, state: Inner) -> Observation:
        if self.functions.available is None:
            return self.true_state(state)
        flags = self._flags(state)
        return Masked(self.true_state(state), flags | ~flags.any())

    def __repr__(self) -> str:
        return f"Functional(an observation is {self.spaces.observation}, and an action is {self.spaces.action})"


def _result(argument: str, function: object, *arguments: PyTree) -> PyTree:
    if not callable(function):
        raise TypeError(f"{argument} must be a function, found {function!r}")
    try:
        return jax.eval_shape(lambda *given: function(*given), *arguments)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"{argument} must be written with jax.numpy: jnp.where for an `if`, and jnp.array for a table. "
            "For plain Python, write a gymnasium.Env instead"
        ) from error


def from_functions(
    reset: Map,
    step: Map,
    *,
    actions: int | Continuous,
    observations: int | None = None,
    observe: Map | None = None,
    available: Map | None = None,
    time_limit: int | None = None,
) -> Functional:
    """A system from pure JAX functions. The state may be any pytree of arrays.

    >>> from_functions(lambda key: 0, lambda s, a: (s + a, -1.0, s + a == 4), actions=2, observations=5)
    Functional(an observation is one of 5, and an action is one of 2)

    Args:
        reset: key → state.
        step: (state, action) or (state, action, key) → (state, reward, terminated), and
            optionally truncated. It does not reset.
        actions: a count, or `Continuous(size, low, high)`.
        observations: a count, if an observation is one integer. Otherwise it becomes a vector.
        observe: state → observation. By default, the state itself.
        available: state → a flag for each action.
    """
    space = actions if isinstance(actions, Continuous) else Discrete(whole(actions, "actions"), bool(available))
    key = jax.eval_shape(jax.random.key, 0)
    start = _result("reset", reset, key)
    given = (start, space.element, key)[: max(2, len(keywords(step, required=True)))] if callable(step) else ()
    outcome = _result("step", step, *given)
    if (
        not isinstance(outcome, tuple)
        or len(outcome) not in (3, 4)
        or any(np.prod(np.shape(x)) != 1 for x in outcome[1:])
    ):
        raise TypeError(f"step must return (state, reward, terminated), found {describe(outcome)}")
    structure: PyTreeDef = jax.tree.structure(start)
    before, after = jax.tree.leaves(start), jax.tree.leaves(outcome[0])
    if structure != jax.tree.structure(outcome[0]) or [x.shape for x in before] != [x.shape for x in after]:
        raise TypeError(f"reset returns the state {describe(start)}, but step returns {describe(outcome[0])}")
    types = [jax.ShapeDtypeStruct(x.shape, jnp.result_type(x, y)) for x, y in zip(before, after, strict=True)]
    seen = jax.tree.leaves(_result("observe", observe or (lambda state: state), structure.unflatten(types)))
    size = sum(x.size for x in seen)
    if observations is not None and (size != 1 or not jnp.issubdtype(seen[0].dtype, jnp.integer)):
        raise TypeError(f"with observations={observations}, an observation must be one integer, found {describe(seen)}")
    if observations is None and size == 1 and jnp.issubdtype(seen[0].dtype, jnp.integer):
        raise TypeError("an observation is one integer, so say how many there are with observations=")
    if available is not None:
        flags = _result("available", lambda state: jnp.asarray(available(state)), start)
        if not isinstance(space, Discrete) or flags.shape != (space.size,):
            raise TypeError(f"available must give a flag for each of finitely many actions, found {describe(flags)}")
    traced = Traced.of(reset, key), Traced.of(step, *given), Traced.of(observe, start), Traced.of(available, start)
    spaces = Spaces(Continuous(size) if observations is None else Discrete(whole(observations, "observations")), space)
    functions = Functions(reset, step, observe, available, traced)
    limit = None if time_limit is None else whole(time_limit, "time_limit")
    return Functional(functions, structure, tuple(types), len(given) == 3, spaces, limit)
