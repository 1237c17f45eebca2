"""Linear systems with quadratic costs, in discrete time."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics import Normal
from optics.counts import whole
from optics.wording import counted
from systems.arguments import cost_matrix, deviation, duration, reals
from systems.environment import Simulator, advice
from systems.spaces import Continuous, Spaces


class LinearDynamics(eqx.Module):
    """Known dynamics for quadratic values. `rewards` is a form on (x, u), and `move` is [A B]."""

    rewards: np.ndarray
    move: np.ndarray

    def expect(self, values: Array) -> Array:
        """E[x'ᵀWx' | x, u] as a form on (x, u). Noise adds only a constant, which is left out."""
        return jnp.einsum("ia,ij,jb->ab", self.move, values, self.move, precision="highest")


class LinearQuadratic(Simulator[Array]):
    """x' = Ax + Bu + noise, with the reward −(xᵀQx + uᵀRu). It serves as known dynamics and as an environment.

    >>> LinearQuadratic([[1.0]], [[1.0]])
    LinearQuadratic(1 state, 1 control)

    Args:
        transition, input_gain: A and B.
        state_cost, control_cost: Q and R, each a number, a diagonal or a matrix.
        noise: the standard deviation of what is added to each state at each step.
        start: the first state. By default, standard normal.
        time_limit: the number of steps in an episode.
    """

    dynamics: LinearDynamics
    noise: float
    start: np.ndarray | None
    time_limit: int = eqx.field(static=True, default=100)
    terminates = False
    advice = "for a linear-quadratic system, use lqr"

    def __init__(
        self,
        transition: ArrayLike,
        input_gain: ArrayLike,
        state_cost: ArrayLike = 1.0,
        control_cost: ArrayLike = 1.0,
        *,
        noise: float = 0.0,
        start: ArrayLike | None = None,
        time_limit: int = 100,
    ) -> None:
        a, b = reals(transition, "transition", "a matrix", 2), reals(input_gain, "input_gain", "a matrix", 2)
        n, m = b.shape
        if a.shape != (n, n):
            raise ValueError(f"transition must be shaped {n, n} to match an input_gain of {n} rows, found {a.shape}")
        costs = np.zeros((n + m, n + m))
        costs[:n, :n] = cost_matrix(state_cost, "state_cost", n, definite=False)
        costs[n:, n:] = cost_matrix(control_cost, "control_cost", m, definite=True)
        self.dynamics, self.noise = LinearDynamics(-costs, np.hstack([a, b])), deviation(noise, "noise")
        self.start = None if start is None else reals(start, "start", f"{n} numbers", 1)
        if self.start is not None and len(self.start) != n:
            raise ValueError(f"start must be {n} numbers, found {len(self.start)}")
        self.time_limit = whole(time_limit, "time_limit")

    @property
    def states(self) -> int:
        return len(self.dynamics.move)

    @property
    def spaces(self) -> Spaces:
        return Spaces(Continuous(self.states), Continuous(len(self.dynamics.rewards) - self.states))

    @property
    def noises(self) -> tuple[Normal | None, Normal]:
        return Normal((self.states,)) if self.start is None else None, Normal((self.states,))

    def blank(self) -> Array:
        return jnp.zeros(self.states)

    def reset(self, state: Array, noise: Array) -> Array:
        return jnp.asarray(noise if self.start is None else self.start)

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array, Array]:
        both = jnp.concatenate([state, action])
        return self.dynamics.move @ both + self.noise * noise, both @ self.dynamics.rewards @ both, jnp.bool(False)

    def __repr__(self) -> str:
        n, m = (space.size for space in self.spaces)
        return f"LinearQuadratic({counted(n, 'state')}, {counted(m, 'control')})"


def linear(system: object, user: str) -> LinearQuadratic:
    """`system`, if it is linear with quadratic costs."""
    if not isinstance(system, LinearQuadratic):
        raise TypeError(f"{user} needs a systems.LinearQuadratic, found {system!r}; {advice(system)}")
    return system


def double_integrator(
    dt: float = 0.1,
    state_cost: ArrayLike = 1.0,
    control_cost: ArrayLike = 1.0,
    noise: float = 0.0,
    time_limit: int = 100,
) -> LinearQuadratic:
    """A mass pushed toward rest at the origin, at a quadratic cost."""
    dt = duration(dt, "dt")
    move, push = np.array([[1, dt], [0, 1]]), [[dt**2 / 2], [dt]]
    return LinearQuadratic(move, push, state_cost, control_cost, noise=noise, time_limit=time_limit)
