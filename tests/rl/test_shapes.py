"""Images get convolutions, and sequences a GRU."""

import chex
import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
import systems
from rl.running.migration import as_saved
from systems.adapters.images import image_of
from systems.spaces import Frames, Image

slow = pytest.mark.slow
RNG = np.random.default_rng(0)


def first_layers(space):
    return jax.jit(lambda key: rl.Perceptron().parameters(systems.Spaces(space, systems.Discrete(2)), key)[0])(
        jax.random.key(0)
    )


@pytest.mark.slow
@slow
@pytest.mark.parametrize(("shape", "strides"), [((10, 10, 4), [1]), ((41, 36, 3), [2, 2, 1])])
def test_the_convolutions_are_jaxs_own(shape, strides):
    convolutions, image = first_layers(Image(shape, "float32")), jnp.asarray(RNG.normal(size=shape), float)
    x = image[None]
    for (kernel, biases), stride in zip(convolutions.layers, strides, strict=True):
        x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = jax.nn.relu(x + biases)
    np.testing.assert_allclose(jax.jit(lambda: convolutions(image))(), x.ravel(), atol=1e-5)


@pytest.mark.slow
def test_the_gru_is_equinoxs_and_starts_with_the_episode():
    gru, seen = first_layers(Frames(5, 3)), RNG.normal(size=(5, 3))
    cell = eqx.tree_at(
        lambda x: (x.weight_ih, x.weight_hh, x.bias, x.bias_n),
        eqx.nn.GRUCell(3, 32, key=jax.random.key(0)),
        (gru.inputs.T, gru.recurrent.T, gru.biases, jnp.zeros(32)),
    )
    expected = cell(seen[4], cell(seen[3], cell(seen[2], jnp.zeros(32))))
    np.testing.assert_allclose(gru(jnp.column_stack([seen, np.arange(5) > 1]))[:32], expected, atol=1e-5)


class Screen(gymnasium.Env):
    """A bar lies somewhere, and the reward is for saying whether it is upright. Its channels come first."""

    observation_space = gymnasium.spaces.Box(0, 255, (2, 8, 9), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (row, column), self.upright = self.np_random.integers(6, size=2), self.np_random.integers(2)
        self.image = np.full((2, 8, 9), 100, np.uint8)
        self.image[1, row : row + 1 + 2 * self.upright, column : column + 3 - 2 * self.upright] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.upright), True, False, {}


@pytest.mark.slow
@slow
def test_dqn_keeps_bytes_in_its_buffer_and_learns_from_them(tmp_path):
    diagram, screen = rl.dqn(systems.from_gymnasium(Screen), capacity=1600, batch_size=32), Screen()
    rl.train(diagram, steps=3200, out=tmp_path)
    run = rl.load(tmp_path, diagram)
    kept = run.memory("replay").transitions.observation[0]
    assert (kept.dtype, kept.shape) == (np.uint8, (1600, 8, 9, 2))
    assert (kept[..., 0] == 100).all() and ((kept[..., 1] == 255).sum((1, 2)) == 3).all()
    assert run.values[0].layers[0][0].shape == (1, 3, 3, 2, 16)
    control = run.controller()
    assert all(control(screen.reset(seed=seed)[0]) == screen.upright for seed in range(20))


def still(shape, dtype=float):
    return systems.from_functions(lambda _: jnp.ones(shape, dtype), lambda x, a: (x, a, True), actions=2)


def test_what_counts_as_an_image():
    images = [((10, 10, 4), float), ((3, 16, 16), bool), ((9, 12), "uint8")]
    others = [((100,), "uint8"), ((9, 12), float), ((3, 3, 2), float), ((4, 30), "uint8")]
    assert [image_of(still(*kind)).shape for kind in images] == [shape for shape, _ in images]
    assert [image_of(still(*kind)) for kind in others] == [None] * 4
    assert image_of(rl.record(still((9, 12), "uint8"), 3).playback()).dtype == np.uint8


@slow
def test_frames_stack_as_channels_and_other_heads_get_a_vector():
    ppo = rl.ppo(still((8, 8, 3), bool), rollout_steps=2)
    stacked = optics.compile(rl.with_memory(ppo, 1)).shapes.memory["units"]
    assert stacked.observation.moments.mean.shape == (6,)
    network = rl.Network(lambda inputs, outputs, key: eqx.nn.Linear(inputs, outputs, key=key))
    optics.compile(ppo.swap(values=rl.LinearValues(lambda vector: vector[:192]), actor=network))
    with pytest.raises(TypeError, match=r"makes no image shaped \(8, 9\)"):
        optics.compile(ppo.swap(pixels=rl.Pixels((8, 9))))


@pytest.mark.slow
@slow
@pytest.mark.parametrize("algorithm", [rl.qr_dqn, rl.rainbow, rl.pqn, rl.retrace])
def test_dqns_relatives_get_convolutions_too(algorithm):
    parameters = optics.compile(algorithm(still((8, 8), "uint8"))).shapes.memory["update"].parameters
    assert parameters.layout[0][2] == (3, 3, 1, 16)


def test_a_run_of_the_first_format_still_sees_a_vector():
    assert repr(as_saved(rl.dqn(still((8, 8, 3))), {})).endswith("Copies(environment(agent), 16)")


@pytest.mark.slow
def test_a_sequence_has_its_own_episode_alone():
    clock = systems.from_functions(lambda _: jnp.ones(1), lambda x, a: (x + 1, 0.0, x[0] == 3), actions=2)
    diagram = rl.with_memory(rl.dqn(clock, capacity=4, batch_size=1, environments=1)).swap(memory=rl.Recurrent(1))
    steps = rl.train(diagram.swap(values=rl.LinearValues()), steps=4).memory("replay").transitions
    expected = [[[0, 0], [1, 1]], [[1, 1], [2, 1]], [[2, 1], [3, 1]], [[0, 0], [1, 1]]]
    chex.assert_trees_all_equal(steps.observation[0], np.float32(expected))
    assert steps.feedback.observation[0, 2].tolist() == [[3, 1], [4, 1]]


@pytest.mark.slow
@slow
def test_a_recurrent_value_learner_follows_the_sign_in_a_maze():
    dqn = rl.dqn(systems.make("t-maze", corridor=2), 0.9, capacity=8000, batch_size=32, target_period=160)
    run = rl.train(rl.with_memory(dqn).swap(memory=rl.Recurrent(4)), steps=12_000)
    assert rl.evaluate(run, episodes=20).returns.mean() == 1
