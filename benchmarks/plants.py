"""Plants for checking the defaults. Each is a `DelaySystem` by name."""

import jax.numpy as jnp

from systems import DelaySystem, make

BUILT_IN = {name: make(name) for name in ("reactor", "linear-delay", "oscillator", "hutchinson")}
BUILT_IN |= {f"mackey-glass, delay {delay}": make("mackey-glass", delay=delay) for delay in (8, 17, 30)}

UNSEEN = {
    # Machining chatter in SI units: micrometres, milliseconds, and a delay of one revolution.
    "lathe": DelaySystem(
        drift=lambda t, x, past: [x[1], -24 * x[1] - 1.6e5 * x[0] + 9e4 * (past[0, 0] - x[0])],
        input_gain=[0, 0.2],
        delays=[0.0105],
        history=[4e-5, 0],
        state_cost=[1e9, 0],
        control_cost=2e-3,
        dt=2.5e-4,
        horizon=0.12,
    ),
    # Nicholson's blowflies, held at their unstable equilibrium of thousands.
    "blowflies": DelaySystem(
        drift=lambda t, x, past: 8 * past[0] * jnp.exp(-past[0] / 600) - 0.2 * x,
        input_gain=[[1.0]],
        delays=[15.0],
        history=[1500.0],
        set_point=[2213.3],
        state_cost=1e-6,
        control_cost=5e-5,
        dt=0.5,
        horizon=150,
    ),
    # Unstable in one mode, with two delays off the grid and a gain that depends on the state.
    "runaway": DelaySystem(
        drift=lambda t, x, past: [1.5 * x[0] + 0.02 * past[0, 1] + 0.5 * x[0] ** 2, -x[1] + 40 * past[1, 0]],
        input_gain=lambda t, x, past: jnp.array([[2 + jnp.tanh(x[0])], [0.0]]),
        delays=[0.33, 0.81],
        history=lambda t: [0.5 * jnp.cos(2 * t), 10.0],
        state_cost=[1, 1e-3],
        control_cost=0.5,
        dt=0.025,
        horizon=8,
    ),
    # Two cars that react late, with speeds that carry no cost and a gap that starts at rest.
    "platoon": DelaySystem(
        drift=lambda t, x, past: [-x[1], 0.6 * past[0, 0] - 0.5 * past[0, 1], x[1] - x[3], 0.6 * past[0, 2]],
        input_gain=[[0, 0], [1e-3, 0], [0, 0], [0, 1e-3]],
        delays=[0.9],
        history=[5.0, 0, 0, 0],
        state_cost=[1, 0, 1, 0],
        control_cost=2e-6,
        dt=0.1,
        horizon=25,
    ),
}

HARD = {
    "forced": DelaySystem(
        drift=lambda t, x, past: 0.5 * jnp.sin(t) - 0.5 * past[0],
        input_gain=[[1.0]],
        delays=[1.0],
        history=[1.0],
        dt=0.05,
        horizon=15,
    ),
    "hutchinson, noisy": make("hutchinson", measurement_noise=0.01),
    "hutchinson, |u| <= 0.2": make("hutchinson", control_bounds=(-0.2, 0.2)),
    "hutchinson, u >= 0": make("hutchinson", control_bounds=(0, 1)),
    "oscillator, u >= 0": make("oscillator", control_bounds=(0, jnp.inf)),
    "reactor, u <= 0": make("reactor", control_bounds=(-jnp.inf, 0)),
    "oscillator, |u| <= 4": make("oscillator", control_bounds=(-4, 4)),
    "oscillator, |u| <= 3": make("oscillator", control_bounds=(-3, 3)),
    "reactor, |u| <= 0.2": make("reactor", control_bounds=(-0.2, 0.2)),
    "oscillator, position only": make("oscillator", observe=[0]),
    "reactor, temperatures only": make("reactor", observe=[1, 3]),
    "linear-delay, x1 only": make("linear-delay", observe=[0]),
}


def lag(dead_time, time_constant):
    return DelaySystem(
        drift=lambda t, x, past: -x / time_constant,
        input_gain=[[1.0]],
        dead_time=dead_time,
        history=[1.0],
        set_point=[0.5],
        control_cost=0.1,
        dt=time_constant / 10,
        horizon=20 * time_constant,
    )


LATE = {f"lag {time:g}, dead time {wait:g}": lag(wait, time) for wait, time in [(0.55, 1), (4, 2), (4, 1), (20, 5)]}
LATE |= {f"reactor, delay {delay:g}": make("reactor", delay=delay) for delay in (0.8, 1.0)}
