"""Dead times, rate limits, and dynamics that are not affine in the control."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systems
from optics.part import replace
from systems import DelaySystem, simulate
from systems.delay.integrator import alterable
from systems.delay.scales import scales

CONTROLS = np.random.default_rng(0).normal(size=(30, 2))


def lag(**changes):
    settings = {"drift": lambda t, x, past: -x, "input_gain": [[1.0, 2.0]], "history": [0.0], "dt": 0.1, "horizon": 3}
    return DelaySystem(**settings | changes)


def response(times, dead_times, unit=lambda age: 1 - np.exp(-age)):
    """To `CONTROLS`, as a sum of responses to steps."""
    ages = times[:, None, None] - 0.1 * np.arange(30)[:, None] - np.array(dead_times)
    return (unit(np.maximum(ages, 0)) * np.diff(CONTROLS, axis=0, prepend=0) * [1, 2]).sum((1, 2))


@pytest.mark.parametrize(("dead_time", "substeps"), [(0.3, 1), ([0.537, 0.012], 1), ([0.25, 0.777], 2), (5, 1)])
def test_a_control_arrives_at_the_right_instant(dead_time, substeps):
    run = simulate(lag(dead_time=dead_time, substeps=substeps), CONTROLS)
    np.testing.assert_allclose(run.states[:, 0], response(run.times, dead_time), atol=2e-6)
    fine = np.linspace(0, 3, 30_001)
    assert run.cost == pytest.approx(
        np.trapezoid(response(fine, dead_time) ** 2, fine) + 0.1 * (CONTROLS**2).sum(), 1e-5
    )


@pytest.mark.parametrize("delay", [1.5, 1.5371])
def test_a_delay_passes_on_the_corners_that_a_dead_time_leaves(delay):
    """ẋ = −x(t − delay) + u answers a step with t − (t − delay)² / 2, until twice the delay."""
    run = simulate(lag(drift=lambda t, x, past: -past[0], delays=[delay], dead_time=[0.137, 0.06]), CONTROLS)
    exact = response(run.times, [0.137, 0.06], lambda age: age - np.maximum(age - delay, 0) ** 2 / 2)
    np.testing.assert_allclose(run.states[:, 0], exact, atol=2e-4)


def test_before_the_start_a_control_is_the_nearest_to_zero_within_its_bounds():
    run = simulate(lag(input_gain=1, dead_time=1.0, control_bounds=(2, 5)), 5.0)
    assert run.states[10, 0] == pytest.approx(2 * (1 - np.exp(-1)), abs=1e-5)


def test_rate_limits_hold_in_both_loops():
    plant = lag(rate_limits=[2, np.inf], control_bounds=(-1, 3))
    for run in simulate(plant, [-5, 5]), simulate(plant, feedback=lambda y: [-5, 5]):
        np.testing.assert_allclose(run.actions, [[max(-0.2 * step, -1), 3] for step in range(1, 31)])


def test_dynamics_need_not_be_affine():
    """ẋ = −u₀ u₁² x, after the dead time."""
    plant = DelaySystem(
        dynamics=lambda t, x, past, u: -u[0] * u[1] ** 2 * x, controls=2, dead_time=0.25, history=1, dt=0.1, horizon=2
    )
    run = simulate(plant, [0.1, 3])
    np.testing.assert_allclose(run.states[:, 0], np.exp(-0.9 * np.maximum(run.times - 0.25, 0)), atol=1e-6)


def test_the_export_forgets_its_controls_between_episodes():
    exported = systems.to_gymnasium(lag(dead_time=[0.537, 0.012]))
    for _ in range(2):
        exported.reset(seed=0)
        seen = [exported.step(control)[0][0] for control in CONTROLS]
        np.testing.assert_allclose(seen, response(0.1 * np.arange(1, 31), [0.537, 0.012]), atol=1e-5)


@pytest.mark.slow
def test_the_gain_and_dead_time_can_be_mapped_and_differentiated():
    """A unit step leaves x(3) = gain (1 − exp(dead time − 3))."""
    integrator = alterable(lag(input_gain=1), longest=2.0)

    def end(gain, dead_time):
        actuator = replace(integrator.actuator, gain=gain[None], wait=dead_time[None] / integrator.dt)
        altered = replace(integrator, actuator=actuator)
        return jax.lax.scan(lambda *x: altered.step(*x), altered.at_rest(), jnp.ones((30, 1)))[0].position[0]

    gains, waits = np.array([1, 1.5, 0.5]), np.array([0.03, 0.77, 1.99])
    for differentiate in jax.jacfwd, jax.jacrev:
        slopes = jax.jit(jax.vmap(differentiate(end, (0, 1))))(gains, waits)
        np.testing.assert_allclose(slopes, [1 - np.exp(waits - 3), -gains * np.exp(waits - 3)], atol=1e-4)


def test_the_natural_units_know_of_the_dead_time():
    """Nothing can stop ẋ = x from growing by e in a dead time of 1."""
    prompt = lag(drift=lambda t, x, past: x, input_gain=1, history=[1.0], horizon=20)
    assert scales(prompt).state[0] == 1
    assert np.e * 0.8 < scales(prompt.replace(dead_time=1.0)).state[0] < np.e * 1.5


def test_a_plant_with_no_actuator_remembers_no_controls():
    assert len(jax.tree.leaves(lag().integrator.at_rest())) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dead_time": -1}, "dead_time must be from 0"),
        ({"dead_time": [1, 2, 3]}, "dead_time must be a number or a list of 2"),
        ({"rate_limits": 0}, "rate_limits must be positive"),
        ({"controls": 3}, "controls must be 2"),
        ({"input_gain": None}, "either drift and input_gain, or dynamics"),
        ({"dynamics": lambda t, x, past, u: u}, "either drift and input_gain, or dynamics"),
        ({"drift": None, "input_gain": None, "dynamics": lambda t, x, past, u: u[1]}, r"u of shape \(1,\)"),
        ({"drift": None, "input_gain": None, "dynamics": lambda t, x, past, u: u, "controls": 2}, "return 1 numbers"),
    ],
)
def test_bad_settings_are_refused_by_name(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lag(**changes)
