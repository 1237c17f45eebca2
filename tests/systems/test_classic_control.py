import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
from systems.builtin.classic_control import CartPole, Pendulum


def push(observation, noise):
    return (noise < 0.5).astype(jnp.int32)


def pump(observation, noise):
    """Torques past the bounds, mostly along the swing, so that the pendulum reaches its top speed."""
    return (3 * jnp.sign(observation[2]) + 4 * noise - 2)[None]


def step_taken(taps):
    given = taps.forward["environment/respond"]
    return given["episode"].state, given["action"], taps.backward["agent"]["x"]


def played(system, act, steps):
    program = optics.compile(system.environment()(optics.Lens(act, name="agent", noise=optics.Uniform())))
    return jax.device_get(program.record(program.init(0), steps, step_taken)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "system", "settings", "act"),
    [
        ("CartPole-v1", CartPole, {}, push),
        ("CartPole-v1", CartPole, {"max_episode_steps": 15}, push),
        ("Pendulum-v1", Pendulum, {}, pump),
        ("Pendulum-v1", Pendulum, {"g": 3.7}, pump),
    ],
)
def test_each_step_is_gymnasiums(name, system, settings, act):
    states, actions, feedback = played(system(**settings), act, 1500)
    theirs, over = gymnasium.make(name, **settings), True
    assert system(**settings).time_limit == theirs.spec.max_episode_steps
    for t, (state, action) in enumerate(zip(states, actions, strict=True)):
        if over:
            theirs.reset()
        theirs.unwrapped.state = state.astype(float)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        np.testing.assert_allclose(feedback.observation[t], observation, atol=3e-6)
        np.testing.assert_allclose(feedback.reward[t], reward, atol=1e-5)
        assert (feedback.terminated[t], feedback.truncated[t]) == (terminated, truncated)
        over = terminated or truncated
    assert feedback.over.sum() >= 7
    assert system is CartPole or abs(feedback.observation[:, 2]).max() == 8


@pytest.mark.parametrize(("position", "ends"), [(2.37, False), (2.39, True), (-2.43, True)])
def test_the_cart_ends_its_episode_at_the_end_of_the_track(position, ends):
    state, theirs = np.array([position, 1, 0, 0]), gymnasium.make("CartPole-v1")
    theirs.reset()
    theirs.unwrapped.state = state
    assert CartPole().step(jnp.array(state), jnp.int32(1), None)[2] == theirs.step(1)[2] == ends


@pytest.mark.parametrize(("system", "act", "reach"), [(CartPole, push, [0.05] * 4), (Pendulum, pump, [np.pi, 1])])
def test_starts_are_uniform_in_gymnasiums_box(system, act, reach):
    starts = played(system(max_episode_steps=1), act, 4000)[0] / reach
    assert abs(starts).max() <= 1
    np.testing.assert_allclose(np.quantile(starts, [0, 0.25, 0.5, 1], axis=0).T - [-1, -0.5, 0, 1], 0, atol=0.06)


def test_the_pendulums_bounds_are_gymnasiums():
    theirs = gymnasium.make("Pendulum-v1")
    for ours, box in zip(Pendulum().spaces, (theirs.observation_space, theirs.action_space), strict=True):
        np.testing.assert_array_equal([ours.low, ours.high], [box.low, box.high])


@pytest.mark.parametrize(
    "setting", [{"g": np.nan}, {"g": "strong"}, {"max_episode_steps": 0}, {"max_episode_steps": 2.5}]
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(setting))} must"):
        Pendulum(**setting)
