import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rl
import systems


def corridor(length=4, **options):
    def step(at, action):
        return jnp.maximum(at + 2 * action - 1, 0), -1, at + action == length

    return systems.from_functions(lambda key: 0, step, actions=2, observations=5, **options)


def test_a_pair_of_functions_is_learnt_exactly():
    run = rl.train(rl.q_learning(corridor(time_limit=6), discount=1, step_size=1.0, epsilon=1.0), steps=3000)
    assert run.values[0, :4].max(1).tolist() == [-4, -3, -2, -1]


def test_an_observation_out_of_range_fails_the_seed():
    assert rl.train(rl.q_learning(corridor(length=9), epsilon=1.0), steps=3000).failures.keys() == {0}


def test_a_state_may_be_any_pytree_with_noise_and_masks():
    def step(state, action, key):
        return {"x": state["x"] + jax.random.normal(key, (2,)), "n": state["n"] + 1}, action, False, state["n"] >= 2

    start = {"x": np.zeros(2), "n": 0}
    system = systems.from_functions(lambda key: start, step, actions=3, available=lambda s: jnp.arange(3) == s["n"])
    result = rl.evaluate(rl.train(rl.q_learning(system).swap(values=rl.LinearValues()), steps=10))
    assert (result.actions == [0, 1, 2]).all() and (result.returns == 3).all()
    assert result.states[0, :, -1, 1:].var() == pytest.approx(3, rel=0.3)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda s, a: (s + 1 if a else s, 0, False), {}, "step must be written with jax.numpy"),
        (lambda s, a: (s, 0), {}, r"step must return \(state, reward, terminated\)"),
        (
            lambda s, a: (jnp.zeros(2), 0, False),
            {},
            r"reset returns the state int32\[\], but step returns float32\[2\]",
        ),
        (lambda s, a: (s, 0, False), {}, "say how many there are with observations="),
        (lambda s, a: (s / 2, 0, False), {"observations": 3}, "must be one integer"),
    ],
)
def test_functions_that_do_not_fit_are_refused(step, options, message):
    with pytest.raises(TypeError, match=message):
        systems.from_functions(lambda key: 0, step, actions=2, **options)


def test_gymnax_keeps_the_last_observation_and_tells_truncation_from_termination():
    gymnax = pytest.importorskip("gymnax")
    env, params = gymnax.make("CartPole-v1")
    log = rl.record(systems.from_gymnax(env, params.replace(max_steps_in_episode=20)), samples=2000).log
    position, _, angle, _ = np.abs(log.feedback.observation).T
    np.testing.assert_array_equal(log.feedback.terminated, (angle > np.radians(12)) | (position > 2.4))
    assert np.diff(np.flatnonzero(log.feedback.over)).max() == 20
    np.testing.assert_allclose(log.feedback.observation[:, 0], log.observation @ [1, 0.02, 0, 0], atol=1e-6)
