import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import signax

import optics
import rl
import systems
from rl.features.derivatives import Slide
from rl.features.lenses import HistoryWindow
from rl.features.view import View


def test_the_signature_of_a_corner():
    assert rl.signature([[0, 0], [1, 0], [1, 1]], depth=2).tolist() == [1, 1, 0.5, 1, 0, 0.5]


def test_the_signature_of_a_line_and_of_a_point():
    np.testing.assert_allclose(rl.signature([[0], [2]], depth=3), [2, 2, 4 / 3], rtol=1e-6)
    assert rl.signature([[5, 7]], depth=3).tolist() == [0] * 14


@pytest.mark.slow
@pytest.mark.parametrize(("points", "letters", "depth"), [(12, 5, 2), (3, 2, 1), (7, 3, 4), (40, 2, 3)])
def test_the_signature_is_that_of_signax(points, letters, depth):
    path = np.random.default_rng(0).uniform(-1, 1, (points, letters))
    ours, theirs = (jax.jit(f, static_argnums=1)(path, depth) for f in (rl.signature, signax.signature))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def without_leading_time(path, depth):
    """By signax, for a path whose last channel is time."""
    return jnp.concatenate([level[:-1].ravel() for level in signax.signature(path, depth, flatten=False)])


def test_too_many_features_are_refused_with_a_depth_that_fits():
    with pytest.raises(ValueError, match="20 channels at depth 6 give 67,368,420 features.*depth 2 fits"):
        rl.signature(np.zeros((3, 20)), depth=6)
    wide = systems.DelaySystem(
        drift=lambda t, x, past: -past[0], input_gain=np.eye(19), delays=[1], history=np.ones(19), dt=0.5, horizon=5
    )
    with pytest.raises(ValueError, match="63,999,999 features.*depth 2 fits"):
        rl.value_gradient(wide, depth=6)


def curve(t):
    return jnp.stack([jnp.sin(2 * t) + 0.5, jnp.cos(3 * t)], -1)


def window(end, knots):
    """A smooth path over [end − 1, end], with every step a knot."""
    times = np.linspace(0, 1, knots)
    return HistoryWindow(curve(end - 1 + times), times, 1 / (knots - 1), curve(jnp.array([end - 1])))


def test_only_the_base_point_tells_where_the_path_is():
    here = window(0.3, 6)
    there = here._replace(knots=here.knots + 1)
    blind, based = rl.Signature(3, base_point=False), rl.Signature(3)
    np.testing.assert_allclose(blind.get(here), blind.get(there), atol=1e-5)
    np.testing.assert_allclose(based.get(there)[1:3], there.knots[-1], atol=1e-6)


def test_the_words_that_start_with_time_add_nothing():
    lens, knots = rl.Signature(3), np.random.default_rng(0).normal(size=(100, 5, 2))

    def both(knots):
        here = window(0, 5)._replace(knots=knots)
        return lens.get(here), signax.signature(jnp.vstack([jnp.zeros(3), lens.path(here)]), 3)

    kept, whole = (np.array(x, float) for x in jax.jit(jax.vmap(both))(knots))
    assert (kept.shape[1], whole.shape[1]) == (1 + 2 * (1 + 3 + 9), 3 + 9 + 27)
    np.testing.assert_allclose(kept @ np.linalg.lstsq(kept, whole)[0], whole, atol=1e-4)


def test_four_states_and_time_at_depth_4_give_780_coefficients():
    assert jax.eval_shape(lambda path: rl.signature(path, 4), np.ones((3, 5))).shape == (780,)


def derivatives(lens, here, weights):
    view = View(lens.get(here), 0, here.knots[-1], here.delayed, 0, np.ones(2), lens, here.shape)
    return view.derivatives(weights)


def random_weights(lens, here):
    return np.random.default_rng(0).normal(size=len(lens.degrees(here.shape)))


@pytest.mark.slow
@pytest.mark.parametrize("lens", [rl.Signature(3), rl.Signature(3, base_point=False), rl.Signature(1)], ids=str)
def test_the_endpoint_derivatives_are_those_along_appended_segments(lens):
    here = window(0.3, 6)
    weights, path, still = random_weights(lens, here), lens.path(here), jnp.zeros(2)
    path = jnp.vstack([jnp.zeros(3), path]) if lens.base_point else path

    def appended(first, second):
        ends = path[-1] + jnp.pad(jnp.stack([first, first + second]), [(0, 0), (0, 1)])
        return weights[1:] @ without_leading_time(jnp.vstack([path, ends]), lens.depth)

    def last_sample_moved(move):
        return weights[1:] @ without_leading_time(path.at[-1, :2].add(move), lens.depth)

    gradient, hessian = jax.jit(lambda: derivatives(lens, here, weights))()
    np.testing.assert_allclose(gradient, jax.jit(jax.grad(appended))(still, still), rtol=1e-4)
    np.testing.assert_allclose(hessian, jax.jit(jax.jacfwd(jax.jacfwd(appended, 1)))(still, still), atol=1e-5)
    assert lens.depth == 1 or not np.allclose(gradient, jax.jit(jax.grad(last_sample_moved))(still), rtol=1e-2)


@pytest.mark.parametrize("lens", [rl.Current(1), rl.Current(3), rl.CurrentAndDelayed(), rl.RawWindow()])
def test_a_baselines_endpoint_derivatives_are_the_ordinary_ones(lens):
    here = window(0.3, 4)
    weights = random_weights(lens, here)

    def value(move):
        return weights @ lens.get(here._replace(knots=here.knots.at[-1].add(move)))

    found, expected = jax.jit(
        lambda x: (derivatives(lens, here, weights), (jax.grad(value)(x), jax.hessian(value)(x)))
    )(jnp.zeros(2))
    chex.assert_trees_all_close(found, expected, atol=1e-5)


@pytest.mark.parametrize("lens", [rl.Signature(3, duration=2), rl.Signature(3, base_point=False)], ids=str)
def test_the_two_estimates_of_ds_dt_converge_to_each_other(lens):
    def gap(steps):
        now, then = window(0.3, steps + 1), window(0.3 + 1 / steps, steps + 1)
        slide = Slide(lens, now, lens.get(now), then, lens.get(then))
        chen, difference = (part.get(slide) - slide.features for part in (rl.ChenFormula(), rl.FiniteDifference()))
        return jnp.linalg.norm(chen - difference) / jnp.linalg.norm(difference)

    with jax.enable_x64():
        gaps = np.array(jax.jit(lambda: [gap(steps) for steps in (50, 100, 200)])())
    assert gaps[0] / gaps[1] == pytest.approx(2, rel=0.05) == gaps[1] / gaps[2]
    assert gaps[2] < 0.02


def views(taps):
    return taps.forward["history/look"]["observation"], taps.forward["agent"]["observation"].features


def watched(plant, before, steps):
    """The window's own history, the observations and the features, under exploration alone."""
    diagram = rl.ctac(plant, depth=3, spread=0).swap(update=rl.GradientStep(0, 0))
    program = optics.compile(diagram)
    return diagram.parts["history"], *program.record(program.run(program.init(), before), steps, views)[1]


def signature_of(history, observations):
    knots = observations[len(observations) - 1 - np.array(history.lags)] / history.unit
    path = np.column_stack([knots, 1 - np.array(history.lags) / history.lags[0]])
    return without_leading_time(jnp.vstack([jnp.zeros(path.shape[1]), path]), 3)


@pytest.mark.slow
def test_the_signature_has_not_drifted_after_100_000_steps():
    history, observations, features = watched(systems.make("mackey-glass", horizon=20_000), 100_000, 200)
    assert (history.lags[0], len(history.lags)) == (170, 11)
    np.testing.assert_allclose(features[-1, 1:], signature_of(history, observations), atol=1e-5)


@pytest.mark.slow
def test_each_episode_starts_from_the_history_and_not_from_the_last_episode():
    plant = systems.make("hutchinson", history=lambda t: 0.5 + 0.4 * t, horizon=2)
    history, observations, features = watched(plant, 40, 40)
    whole = np.vstack([0.5 + 0.4 * np.arange(-20, 0)[:, None] * 0.05, observations])
    for step in 0, 1, 7, 25:
        np.testing.assert_allclose(features[step, 1:], signature_of(history, whole[: 21 + step]), atol=1e-5)
