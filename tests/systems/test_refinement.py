"""The integrator knows its error, its breaks in time, and the limits of single precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import optics
import systems
from systems import DelaySystem, simulate

slow = pytest.mark.slow


def scalar(drift, **changes):
    return DelaySystem(**{"drift": drift, "input_gain": 1, "history": [0.0], "dt": 0.1, "horizon": 4} | changes)


def paths(plant, control=0.0):
    """The states from `simulate`, and in the environment in single precision."""
    exported = systems.to_gymnasium(plant)
    trained = [exported.reset()[0], *(exported.step([control])[0] for _ in range(plant.steps))]
    return simulate(plant, control).states, np.array(trained)


def by_scipy(plant, drift):
    """The method of steps, for one delay of 1 and a constant history."""
    pieces, state = [lambda t: plant.start], plant.start
    for start in range(round(plant.horizon)):
        piece = solve_ivp(
            lambda t, x, last=pieces[-1]: drift(t, x, [last(t - 1)]),
            (start, start + 1),
            state,
            "LSODA",
            dense_output=True,
            rtol=1e-9,
            atol=1e-11,
        )
        pieces, state = [*pieces, piece.sol], piece.y[:, -1]
    return np.array([pieces[int(np.ceil(t - 1e-9))](t) for t in np.arange(plant.steps + 1) * plant.dt])


def relaxation(t, x, past):
    return [x[1], 10 * (1 - x[0] ** 2) * x[1] - x[0] + 0.5 * (past[0][0] - x[0])]


def neuron(t, x, past):
    return [30 * (x[0] - x[0] ** 3 / 3 - x[1]), x[0] + 0.7 - 0.3 * past[0][0]]


@pytest.mark.slow
@slow
@pytest.mark.parametrize(("drift", "start"), [(relaxation, [0.1, 0]), (neuron, [1, 0])])
def test_a_plant_that_is_faster_on_its_cycle_than_at_its_start(drift, start):
    plant = scalar(drift, input_gain=[0, 1], delays=[1], history=start, dt=0.05, horizon=30)
    exact = by_scipy(plant, drift)[:, 0]
    for run in simulate(plant), simulate(plant, feedback=lambda x: 0):
        np.testing.assert_allclose(run.states[:, 0], exact, atol=1e-3)
    as_trained = simulate(plant.replace(substeps=plant.integrator.substeps))
    np.testing.assert_allclose(as_trained.states[:, 0], exact, atol=1e-3 * np.ptp(exact))


@slow
def test_a_delay_of_zero_counts_towards_the_stiffness():
    plant = scalar(lambda t, x, past: -60 * past[0], delays=[0], history=[1.0], dt=0.05, horizon=1)
    for run in simulate(plant), simulate(plant, feedback=lambda x: 0):
        assert run.cost == pytest.approx(1 / 120, rel=1e-3)


@pytest.mark.slow
@slow
def test_a_plant_that_is_stiff_only_under_its_controls():
    """ẋ = 1 − u x and ẋ = u − x³ come to rest at 1 / u and at ∛u."""
    valve = scalar(lambda t, x, past: 1.0, input_gain=lambda t, x, past: -x, history=[1.0], control_bounds=(0, 500))
    for states in paths(valve, 500.0):
        np.testing.assert_allclose(states[1:], 1 / 500, rtol=1e-3)
    assert simulate(scalar(lambda t, x, past: -(x**3)), 8000.0).states[-1, 0] == pytest.approx(20)


@pytest.mark.slow
@slow
def test_forcing_that_is_faster_than_the_step():
    for states in paths(scalar(lambda t, x, past: 120 * jnp.cos(120 * t))):
        np.testing.assert_allclose(states[:, 0], np.sin(12 * np.arange(41)), atol=2e-3)


@pytest.mark.slow
@slow
@pytest.mark.parametrize(("speed", "stop"), [(1.0, 0.625), (0.0, 0.0)])
def test_dry_friction_stops_a_mass_and_holds_it(speed, stop):
    plant = scalar(lambda t, x, past: [x[1], -jnp.sign(x[1])], input_gain=[0, 1], history=[0, speed])
    run = simulate(plant, 0.2) if speed else simulate(plant, feedback=lambda x: 0.2)
    np.testing.assert_allclose(run.states[-1], [stop, 0], atol=2e-3)


@pytest.mark.slow
@slow
@pytest.mark.parametrize(
    ("drift", "loop"),
    [
        (lambda t, x, past: -(x**3), {"controls": 1e12}),
        (lambda t, x, past: jnp.where(x > 1.03, -1e9, 0), {"feedback": lambda x: 1.0}),
    ],
)
def test_what_no_substeps_can_resolve_is_refused(drift, loop):
    with pytest.raises(ValueError, match="too stiff or too fast"):
        simulate(scalar(drift), **loop)


@slow
@pytest.mark.parametrize(
    ("drift", "end"),
    [
        (lambda t, x, past: -jnp.sqrt(x) / 1.03, 2.06),
        (lambda t, x, past: 3 * x, 118.2),
    ],
)
def test_a_blow_up_is_still_a_blow_up_and_on_time(drift, end):
    """The first leaves its domain, and the second overflows, once its cost passes 10³⁰⁸."""
    plant = scalar(drift, history=[1.0], horizon=150)
    assert simulate(plant).failed_at * plant.dt == pytest.approx(end, abs=0.1, rel=0.003)
    assert plant.integrator.substeps <= 8


@slow
def test_feedback_is_asked_once_for_each_step_while_the_substeps_grow():
    seen = []
    plant = scalar(lambda t, x, past: -(x**3) - past[0], delays=[0.3])
    run = simulate(plant, feedback=lambda x: seen.append(x[0]) or 30.0 * (len(seen) > 10))
    np.testing.assert_array_equal(seen, run.states[:-1, 0])
    assert run.states[-1, 0] == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("name", ["reactor", "linear-delay", "oscillator", "hutchinson", "mackey-glass"])
def test_the_built_in_plants_need_one_substep(name):
    assert systems.make(name).integrator.substeps == 1


def test_an_integrator_can_be_had_at_other_substeps():
    """sin t solves ẋ = −x(t − π/2)."""
    plant = scalar(lambda t, x, past: -past[0], delays=[np.pi / 2], history=np.sin, substeps=12)
    fewer, wanted = plant.integrator.with_substeps(3), plant.replace(substeps=3).integrator
    assert (fewer.substeps, fewer.lags) == (3, pytest.approx(wanted.lags))
    np.testing.assert_allclose(fewer.history, wanted.history, atol=1e-7)


def box(t, start, end):
    return jnp.where((t >= start) & (t < end), 1 / (end - start), 0)


@pytest.mark.slow
@slow
@pytest.mark.parametrize(
    ("dose", "middle"),
    [
        (lambda t: box(t, 2.0, 2.1), 2.05),
        (lambda t: box(t, 2.01, 2.04), 2.025),
        (lambda t: box(t, 2.0137, 2.01371), 2.013705),
        (lambda t: 500 * ((t - 2.033) ** 2 < 1e-6), 2.033),
        (lambda t: jnp.exp(-(((t - 2.033) / 0.001) ** 2)) / 0.001 / np.sqrt(np.pi), 2.033),
    ],
)
def test_a_dose_arrives_whole_and_on_time(dose, middle):
    """ẋ = dose − x(t − 1) / 2 from rest gives 1, until the delay takes it away at a rate of ½."""
    for states in paths(scalar(lambda t, x, past: dose(t) - past[0] / 2, delays=[1.0])):
        np.testing.assert_allclose(states[[20, 21, 29, 39], 0], [0, 1, 1, 1 - (2.9 - middle) / 2], atol=1e-3)


@pytest.mark.slow
@slow
@pytest.mark.parametrize(
    "doses",
    [lambda t: (t - 0.013) % 0.37 < 0.002, lambda t: jnp.sin(2 * np.pi * (t + 0.06) / 0.37) > np.cos(np.pi / 185)],
)
def test_repeated_doses_all_arrive(doses):
    for states in paths(scalar(lambda t, x, past: 500.0 * doses(t), dead_time=0.123)):
        assert states[-1, 0] == pytest.approx(11, rel=1e-3)


@slow
def test_a_pulse_too_short_for_single_precision_is_refused_there():
    plant = scalar(lambda t, x, past: box(t, 2.01, 2.01 + 1e-8))
    assert simulate(plant).states[-1, 0] == pytest.approx(1, rel=1e-5)
    with pytest.raises(ValueError, match="too short for single precision"):
        paths(plant)


@slow
def test_a_table_that_is_far_finer_than_the_step_is_integrated():
    times = np.linspace(0, 4, 40_001)
    plant = scalar(lambda t, x, past: jnp.interp(t, times, np.cos(times)))
    assert simulate(plant).states[-1, 0] == pytest.approx(np.sin(4), abs=1e-6)
    assert plant.clock.crowd <= 3


def test_smooth_forcing_cuts_no_substep():
    table = np.sin(np.linspace(0, 4, 333))
    plant = scalar(lambda t, x, past: jnp.cos(t - 1.234) + jnp.interp(t, np.linspace(0, 4, 333), table))
    assert plant.integrator.clock.crowd == 0


@slow
def test_increments_below_single_precision_add_up():
    """Each step takes 2 × 10⁻⁸ from x = 1."""
    plant = scalar(lambda t, x, past: -2e-5 * x, history=[1.0], dt=1e-3, horizon=1000)
    program = optics.compile(plant.environment()(optics.Lens(jnp.zeros_like)))
    position = program.run(program.init(), 10**6).memory["environment/observe"].state.motion.position
    assert (position.dtype, position[0]) == (jnp.float32, pytest.approx(np.exp(-0.02), rel=1e-6))


@pytest.mark.slow
@slow
def test_single_precision_keeps_the_time_and_the_past_after_many_steps():
    """With 32 substeps, their count has passed 2³¹."""
    table = np.linspace(0, 1, 7)

    def drift(t, x, past):
        return [jnp.cos(t) * jnp.interp(t, table, table), past[0][0]]

    plant = scalar(drift, input_gain=[1, 0], history=[5, 0], delays=[0.1], horizon=1e7, substeps=32)
    integrator, first = plant.integrator, 10**8 - 20
    start = integrator.at_rest()._replace(step=jnp.int32(first), position=jnp.zeros(2))

    def end(controls):
        return jax.lax.scan(lambda *given: integrator.step(*given), start, controls)[0].position

    t, controls = first * 0.1, jnp.zeros((20, 1))
    exact = np.sin(t + 2) - np.sin(t), np.cos(t) - np.cos(t + 1.9) - 1.9 * np.sin(t)
    np.testing.assert_allclose(jax.jit(end)(controls), exact, atol=1e-4)
    np.testing.assert_allclose(jax.jit(jax.jacrev(end))(controls)[0], 0.1, rtol=1e-4)


@pytest.mark.slow
@slow
def test_a_long_forced_plant_runs_in_a_compiled_diagram():
    table = np.linspace(0, 2e4, 7)
    plant = scalar(lambda t, x, past: jnp.cos(t) * jnp.interp(t, table, 1 + 0 * table), horizon=2e4)
    program = optics.compile(plant.environment()(optics.Lens(jnp.zeros_like)))
    position = program.run(program.init(), plant.steps).memory["environment/observe"].state.motion.position
    assert position[0] == pytest.approx(np.sin(2e4), abs=1e-4)
