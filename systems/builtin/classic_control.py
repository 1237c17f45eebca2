"""The cart-pole and the pendulum, with Gymnasium's constants, as compiled simulators."""

import math
from functools import partial

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Uniform
from optics.numbers import count
from systems.arguments import real
from systems.environment import Simulator
from systems.spaces import Continuous, Discrete, Spaces


class CartPole(Simulator[Array]):
    """Keep a pole upright on a cart by pushing left or right, for a reward of 1 a step.

    The state is (position, velocity, angle, angular velocity). An episode terminates when the cart
    is 2.4 from the centre or the pole leans by 12°.

    >>> CartPole().time_limit
    500
    """

    max_episode_steps: int = eqx.field(static=True, default=500, converter=count("max_episode_steps"))
    spaces = Spaces(Continuous(4), Discrete(2))
    terminates = True

    @property
    def time_limit(self) -> int:
        return self.max_episode_steps

    @property
    def noises(self) -> tuple[Uniform, None]:
        return Uniform((4,)), None

    def blank(self) -> Array:
        return jnp.zeros(4)

    def reset(self, state: Array, noise: Array) -> Array:
        return 0.1 * noise - 0.05

    def step(self, state: Array, action: Array, noise: None) -> tuple[Array, Array, Array]:
        gravity, mass, pole_mass, half_length, force, dt = 9.8, 1.1, 0.1, 0.5, 10.0, 0.02
        _, velocity, angle, spin = state
        sin, cos, share = jnp.sin(angle), jnp.cos(angle), pole_mass / mass
        push = (2 * action - 1) * force / mass + share * half_length * spin**2 * sin
        turning = (gravity * sin - push * cos) / (half_length * (4 / 3 - share * cos**2))
        state = state + dt * jnp.stack([velocity, push - share * half_length * turning * cos, spin, turning])
        return state, jnp.ones(()), (abs(state[0]) > 2.4) | (abs(state[2]) > math.radians(12))


class Pendulum(Simulator[Array]):
    """Swing a pendulum up and hold it there, with a torque too weak to lift it directly.

    The state is (angle from upright, angular velocity), and the observation is (cos, sin, angular
    velocity). The torque is clipped to ±2. A step costs angle² + 0.1 velocity² + 0.001 torque².

    >>> Pendulum().spaces.action
    Continuous(size=1, low=(-2.0,), high=(2.0,))
    """

    g: float = eqx.field(default=10.0, converter=partial(real, argument="g"))
    max_episode_steps: int = eqx.field(static=True, default=200, converter=count("max_episode_steps"))
    spaces = Spaces(Continuous(3, (-1.0, -1.0, -8.0), (1.0, 1.0, 8.0)), Continuous(1, (-2.0,), (2.0,)))
    terminates = False

    @property
    def time_limit(self) -> int:
        return self.max_episode_steps

    @property
    def noises(self) -> tuple[Uniform, None]:
        return Uniform((2,)), None

    def blank(self) -> Array:
        return jnp.zeros(2)

    def reset(self, state: Array, noise: Array) -> Array:
        return (2 * noise - 1) * jnp.array([math.pi, 1.0])

    def step(self, state: Array, action: Array, noise: None) -> tuple[Array, Array, Array]:
        (angle, spin), torque, dt = state, jnp.clip(action[0], -2, 2), 0.05
        angle = angle - math.tau * jnp.round(angle / math.tau)
        cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + dt * (1.5 * self.g * jnp.sin(angle) + 3 * torque), -8, 8)
        return jnp.stack([angle + dt * spin, spin]), -cost, jnp.bool(False)

    def observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
