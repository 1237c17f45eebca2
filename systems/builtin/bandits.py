"""Bandits. Each pull is an episode of one step, so a return is one reward."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics import Normal, Uniform
from optics.counts import whole
from optics.wording import counted
from optics.xla.indexing import read
from systems import arguments
from systems.arguments import reals
from systems.environment import Simulator, System, advice, environment
from systems.finite.mdp import MDP
from systems.spaces import Continuous, Discrete, Spaces


class Arms(Simulator[Array]):
    """A bandit, whose state is its context."""

    time_limit = 1
    terminates = True


class Bandit(Arms):
    """Arms with a mean reward each, or with one in each of several equally likely contexts.

    >>> Bandit([0.2, 0.8], bernoulli=True)
    Bandit(2 arms)

    Args:
        means: shaped (arms,) or (contexts, arms).
        deviation: the standard deviation of the normal noise on a reward.
        bernoulli: whether rewards are instead 0 or 1.
    """

    means: np.ndarray
    deviation: float
    bernoulli: bool = eqx.field(static=True)
    advice = "for a bandit, use epsilon_greedy, ucb or thompson"

    def __init__(self, means: ArrayLike, deviation: float = 1.0, bernoulli: bool = False) -> None:
        self.means = np.atleast_2d(reals(means, "means", "shaped (arms,) or (contexts, arms)", 1, 2))
        self.deviation, self.bernoulli = arguments.deviation(deviation, "deviation"), bool(bernoulli)
        wrong = (self.means < 0) | (self.means > 1)
        if bernoulli and wrong.any():
            raise ValueError(f"means must be from 0 to 1 for Bernoulli rewards, found {self.means[wrong][0]:g}")

    @property
    def spaces(self) -> Spaces:
        return Spaces(*map(Discrete, self.means.shape))

    @property
    def noises(self) -> tuple[Uniform | None, Uniform]:
        return Uniform() if len(self.means) > 1 else None, Uniform() if self.bernoulli else Normal()

    def blank(self) -> Array:
        return jnp.int32(0)

    def reset(self, state: Array, noise: Array) -> Array:
        contexts = len(self.means)
        return jnp.minimum((noise * contexts).astype(jnp.int32), contexts - 1) if contexts > 1 else state

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array, Array]:
        mean = read(read(self.means, state), action)
        return state, (noise < mean).astype(float) if self.bernoulli else mean + self.deviation * noise, jnp.bool(True)

    def __repr__(self) -> str:
        contexts, arms = self.means.shape
        return f"Bandit({counted(arms, 'arm')}{f', {contexts:,} contexts' * (contexts > 1)})"


class LinearBandit(Arms):
    """The context x is a standard normal vector, and the mean reward of arm a is weights[a] · x.

    >>> LinearBandit([[1, 0, 0], [0, 1, 1]])
    LinearBandit(2 arms, 3 features)

    Args:
        weights: shaped (arms, features).
        deviation: the standard deviation of the normal noise on a reward.
    """

    weights: np.ndarray
    deviation: float
    advice = "for a bandit whose contexts are vectors, use linucb, thompson or epsilon_greedy"

    def __init__(self, weights: ArrayLike, deviation: float = 1.0) -> None:
        self.weights = reals(weights, "weights", "shaped (arms, features)", 2)
        self.deviation = arguments.deviation(deviation, "deviation")

    @property
    def spaces(self) -> Spaces:
        return Spaces(Continuous(self.weights.shape[1]), Discrete(len(self.weights)))

    @property
    def noises(self) -> tuple[Uniform | None, Uniform]:
        return Normal(self.weights.shape[1:]), Normal()

    def blank(self) -> Array:
        return jnp.zeros(self.weights.shape[1])

    def reset(self, state: Array, noise: Array) -> Array:
        return noise

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array, Array]:
        return state, (read(self.weights, action) * state).sum() + self.deviation * noise, jnp.bool(True)

    def __repr__(self) -> str:
        return "LinearBandit({:,} arms, {:,} features)".format(*self.weights.shape)


def bandit(system: System, user: str) -> Spaces:
    """The spaces of `system`, if it has finitely many actions and each one ends its episode."""
    simulator = environment(system).simulator
    one_step = simulator.time_limit == 1 or (isinstance(system, MDP) and system.terminated.all())
    if not (one_step and isinstance(simulator.spaces.action, Discrete)):
        raise TypeError(f"{user} needs a bandit, where no action has a future, found {system!r}; {advice(system)}")
    return simulator.spaces


def _normal(problem: int, rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(whole(problem, "problem", least=0)).normal(size=(rows, columns))


def ten_armed_testbed(arms: int = 10, deviation: float = 1.0, problem: int = 0) -> Bandit:
    """A bandit whose arms have standard normal means. `problem` picks them."""
    return Bandit(_normal(problem, 1, whole(arms, "arms", most=10**6)), deviation)


def contextual_bandit(arms: int = 10, contexts: int = 5, deviation: float = 1.0, problem: int = 0) -> Bandit:
    """A bandit with other standard normal means in each of a few contexts."""
    return Bandit(_normal(problem, whole(contexts, "contexts"), whole(arms, "arms", most=10**6)), deviation)


def linear_bandit(arms: int = 5, features: int = 4, deviation: float = 1.0, problem: int = 0) -> LinearBandit:
    """A bandit whose mean rewards are linear in a random vector."""
    weights = _normal(problem, whole(arms, "arms", most=10**6), whole(features, "features"))
    return LinearBandit(weights / weights.shape[1] ** 0.5, deviation)
