import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import optics
import systems
from systems import DelaySystem, simulate


def decay(t, x, past):
    return -past[0]


def plant(**changes):
    settings = {"drift": decay, "input_gain": [[1.0]], "delays": [1.0], "history": [1.0], "dt": 0.1, "horizon": 3.0}
    return DelaySystem(**settings | changes)


def exact(t, delay):
    """ẋ = −x(t − delay) from the history 1, by the method of steps."""
    return sum((-1) ** k * (t - (k - 1) * delay) ** k / math.factorial(k) for k in range(40) if t >= (k - 1) * delay)


@pytest.mark.parametrize(
    ("delay", "time", "value"),
    [
        (1, 1, 0),
        (1, 2, -1 / 2),
        (1, 3, -1 / 6),
        (0.3, 0.5, 0.52),
        (0.25, 0.5, 0.53125),
        (0.03, 1, 0.356672),
        (0, 1, 0.367879),
    ],
)
def test_known_values(delay, time, value):
    assert simulate(plant(delays=[delay])).states[round(time * 10), 0] == pytest.approx(value, abs=2e-6)


@pytest.mark.parametrize("delay", [1e-5, 0.0123, 0.1234, 0.7071, 5])
def test_any_delay_is_within_1e_4_of_the_exact_solution(delay):
    run = simulate(plant(delays=[delay]))
    np.testing.assert_allclose(run.states[:, 0], [exact(t, delay) for t in run.times], atol=1e-4)


def test_linear_interpolation_is_of_second_order():
    errors = [abs(simulate(plant(interpolation="linear", dt=dt)).states[-1, 0] + 1 / 6) for dt in (0.1, 0.05)]
    assert errors[0] > 1e-4
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize(
    "jump", [{"history": lambda t: 1.0 if t >= 0 else 0.0}, {"history": [0], "initial_state": [1]}]
)
def test_a_jump_at_zero_is_not_smeared(jump):
    np.testing.assert_allclose(simulate(plant(**jump)).states[[0, 10, 20], 0], [1, 1, 0], atol=1e-9)


def test_a_history_function_is_only_asked_within_the_delay():
    """sin t solves ẋ = −x(t − π/2)."""

    def history(t):
        assert -math.pi / 2 <= t <= 0
        return math.sin(t)

    run = simulate(plant(delays=[math.pi / 2], history=history, horizon=10))
    np.testing.assert_allclose(run.states[:, 0], np.sin(run.times), atol=1e-6)


def test_a_stiff_plant_gets_the_substeps_that_it_needs():
    run = simulate(plant(drift=lambda t, x, past: -300 * (x - past[0] / 2), horizon=1))
    assert run.states[-1, 0] == pytest.approx(0.5, abs=1e-6)


def test_everything_at_once_agrees_with_scipy():
    """Two delays, time, a gain that depends on the state, cost matrices, a set point and bounds."""
    cost, target, delays = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([0.3, -0.2]), [0.35, 1.0]

    def drift(t, x, past, m=jnp):
        return m.array([x[1] - m.sin(t) * past[0][0], -m.tanh(past[1][0]) - 0.3 * past[0][1]])

    def gain(t, x, past, m=jnp):
        return m.array([[0.0], [1 + x[0] ** 2]])

    def history(t):
        return np.array([1 + t, np.cos(3 * t)])

    costs = {"state_cost": cost, "control_cost": 0.4, "set_point": target, "control_bounds": (-0.5, 0.7)}
    controls = np.sin(np.arange(30))
    run = simulate(plant(drift=drift, input_gain=gain, delays=delays, history=history, **costs), controls)

    pieces, state = [], np.append(history(0), 0)

    def field(t, y, u):
        past = [history(s) if s <= 0 else pieces[int(s / 0.05)](s) for s in t - np.array(delays)]
        error = y[:2] - target
        return [*(drift(t, y, past, np) + gain(t, y, past, np)[:, 0] * u), error @ cost @ error + 0.4 * u**2]

    for i, u in enumerate(np.repeat(np.clip(controls, -0.5, 0.7), 2)):
        piece = solve_ivp(
            field, (i * 0.05, (i + 1) * 0.05), state, args=(u,), dense_output=True, rtol=1e-10, atol=1e-12
        )
        pieces.append(piece.sol)
        state = piece.y[:, -1]
    np.testing.assert_allclose([*run.states[-1], run.cost], state, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "cost"),
    [
        ("reactor", {}, 0.1442),
        ("linear-delay", {}, 3.407),
        ("hutchinson", {}, 4.46),
        ("mackey-glass", {"delay": 8}, 95.6),
        ("mackey-glass", {"delay": 17}, 93.9),
        ("mackey-glass", {"delay": 30}, 82.6),
    ],
)
def test_uncontrolled_costs_match_an_independent_simulation(name, settings, cost):
    assert simulate(systems.make(name, **settings)).cost == pytest.approx(cost, rel=2e-3)


def test_a_burn_in_continues_the_free_motion():
    whole = simulate(systems.make("mackey-glass", horizon=300))
    np.testing.assert_allclose(
        simulate(systems.make("mackey-glass", burn_in=200)).states, whole.states[2000:], atol=1e-5
    )


@pytest.mark.slow
def test_time_stays_exact_over_a_million_steps_in_single_precision():
    """ẋ = 1 for the last 0.13 alone, which only a time that has not drifted can hit."""
    long = plant(drift=lambda t, x, past: jnp.where(t > 99_999.87, 1.0, 0.0), history=[0.0], horizon=1e5)
    program = optics.compile(long.environment()(optics.Lens(jnp.zeros_like)))
    episode = program.run(program.init(), 10**6).memory["environment/observe"]
    assert episode.state.motion.position.dtype == jnp.float32
    assert (episode.state.motion.step, episode.elapsed, episode.ledger.episodes) == (10**6, 10**6, 1)
    assert episode.state.motion.position[0] == pytest.approx(0.13, rel=1e-4)
    assert simulate(long).times[-1] == 1e5


def test_a_blow_up_is_reported_with_its_step():
    """ẋ = x² from 1 ends at t = 1, and the integrator overflows a few steps later."""
    run = simulate(plant(drift=lambda t, x, past: x**2))
    assert 10 <= run.failed_at <= 15
    assert run.cost == math.inf


def test_the_sensor_hides_states_and_adds_noise():
    noisy = plant(drift=lambda t, x, past: 0 * x, input_gain=[1, 0], history=[1, 2], observe=[1], measurement_noise=0.5)
    program = optics.compile(noisy.environment()(optics.Lens(jnp.zeros_like, name="agent")))
    _, (seen, following) = program.record(
        program.init(), 6000, lambda taps: (taps.forward["agent"]["x"], taps.backward["agent"]["x"].observation)
    )
    assert (seen.shape, seen.mean(), seen.std()) == (
        (6000, 1),
        pytest.approx(2, abs=0.03),
        pytest.approx(0.5, abs=0.02),
    )
    np.testing.assert_array_equal(seen[1:30], following[:29])


@pytest.mark.parametrize("box", [float, np.atleast_1d])
def test_a_new_plant_sees_a_changed_variable_in_the_same_function(box):
    def drift(t, x, past):
        return -rate * x

    for value in 1.0, 2.0:
        rate = box(value)
        assert simulate(plant(drift=drift)).states[10, 0] == pytest.approx(math.exp(-value), abs=1e-5)


def test_double_precision_stays_local():
    simulate(plant())
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": 0}, "dt must be positive"),
        ({"horizon": 3.05}, "whole number of steps"),
        ({"horizon": 1e9}, "at most 100,000,000 steps"),
        ({"delays": [-1]}, "delays must not be negative"),
        ({"delays": [1e9]}, "at most 1,000,000 substeps"),
        ({"history": [math.nan]}, "history must be finite"),
        ({"history": lambda t: [1] if t == 0 else [1, 2]}, r"history\(-"),
        ({"history": [1, 2]}, r"input_gain must be shaped \(2, controls\)"),
        ({"drift": lambda t, x, past: [x[0], x[0]]}, "drift must return 1 numbers"),
        ({"drift": lambda t, x, past: -past[1]}, "1 delays"),
        ({"drift": lambda t, x, past: -x[1]}, r"x of shape \(1,\)"),
        ({"drift": lambda t, x, past: math.exp(x[0])}, "jax.numpy"),
        ({"drift": lambda t, x, past: np.exp(x)}, "jax.numpy"),
        ({"drift": lambda t, x: x}, r"drift\(t, x, past\)"),
        ({"control_cost": 0}, "control_cost must be positive definite"),
        ({"state_cost": -1}, "state_cost must be positive semi-definite"),
        ({"control_bounds": (1, -1)}, "low below high"),
        ({"observe": [3]}, "observe must be indices"),
        ({"interpolation": "cubic"}, "'hermite' or 'linear'"),
    ],
)
def test_a_bad_plant_is_refused_by_name(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate(plant(**changes))


def test_controls_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"shaped \(30, 1\)"):
        simulate(plant(), np.zeros(29))


def test_feedback_is_sampled_held_and_clipped():
    """On ẋ = u, the gain 2 multiplies x by 1 − 2 dt at each step, once the bound lets go."""
    plant = DelaySystem(
        drift=lambda t, x, past: 0 * x,
        input_gain=1,
        delays=[],
        history=1,
        dt=0.1,
        horizon=2,
        control_bounds=(-1, 1),
        observe=[[4.0]],
    )
    path = simulate(plant, feedback=lambda y: -y / 2)
    np.testing.assert_allclose(path.states[:, 0], [*(1 - 0.1 * np.arange(5)), *(0.5 * 0.8 ** np.arange(16))])
    assert path.cost == pytest.approx(simulate(plant, path.actions).cost)
    with pytest.raises(ValueError, match="must give a control shaped"):
        simulate(plant, feedback=lambda y: [1, 2])


@pytest.mark.slow
def test_a_blow_up_under_feedback_is_reported_with_its_step():
    plant = DelaySystem(drift=lambda t, x, past: x**2, input_gain=1, delays=[], history=1, dt=0.1, horizon=3)
    assert simulate(plant, feedback=lambda x: 0).failed_at == simulate(plant).failed_at > 10


def test_a_velocity_may_mix_numbers_and_arrays_and_a_bound_may_be_none():
    plant = systems.DelaySystem(
        dynamics=lambda t, x, past, u: [x[1], u], history=[0.0, 0.0], control_bounds=(None, 2), dt=0.5, horizon=1.0
    )
    assert plant.control_bounds.ravel().tolist() == [-np.inf, 2]
    np.testing.assert_allclose(systems.simulate(plant, 5.0).states[-1], [1, 2])
