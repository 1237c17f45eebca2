"""A probe sees what is on its wire, and changes nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
import systems
from optics import Continuation, Copies, Iteration, Lens, Unroll
from optics.interpreter.resolution import remembered
from rl.running.probes import probe, recorded
from rl.running.sites import Sites

NAMES = "error", "reward", "action", "step.experience.back"


@pytest.fixture(scope="module")
def probed(cliff):
    return probe(probe(rl.q_learning(cliff, 0.9, 0.5, 0.3), *NAMES[2:]), *NAMES[:2])


def test_the_recorded_wires_are_those_of_q_learning_replayed_by_hand(probed):
    import gymnasium

    run, table = rl.train(probed, steps=1000, seeds=[7]), gymnasium.make("CliffWalking-v1").unwrapped.P
    wires, q, state, expected = recorded(run), np.zeros((48, 4)), 36, []
    for action in wires["action"].mean[0].astype(int):
        ((_, following, reward, over),) = table[state][action]
        target = reward + 0.9 * q[following].max() * (not over)
        expected.append([target - q[state, action], reward, action, target])
        q[state, action] += 0.5 * expected[-1][0]
        state = 36 if over else following
    np.testing.assert_allclose(np.transpose([wires[name].mean[0] for name in NAMES]), expected, atol=1e-4)
    np.testing.assert_allclose(wires["error"].magnitude[0], np.abs(expected)[:, 0], atol=1e-4)
    np.testing.assert_allclose(run.values[0], q, atol=1e-4)
    np.testing.assert_array_equal(wires["error"].steps, np.arange(1000))


def test_probes_change_no_result_resume_exactly_and_take_fixed_memory(cliff, probed):
    short = rl.train(probed, steps=1500, seeds=2)
    resumed, whole = short.resume(steps=98_500), rl.train(probed, steps=100_000, seeds=2)
    np.testing.assert_array_equal(whole.values, rl.train(rl.q_learning(cliff, 0.9, 0.5, 0.3), 100_000, seeds=2).values)
    jax.tree.map(np.testing.assert_array_equal, recorded(resumed), recorded(whole))
    assert jax.tree.map(np.shape, short.memory("probe error")) == jax.tree.map(np.shape, whole.memory("probe error"))


class Doubling(optics.Box):
    """Runs what it holds on x and on 3x at once, and once more in a loop."""

    held: optics.Diagram
    looped: optics.Diagram

    dom = cod = ("x",)

    def forward(self, x):
        jax.lax.map(self.looped.get, jnp.ones(2))
        return None, jax.vmap(self.held.get)(jnp.stack([x, 3 * x]))[0]

    def backward(self, _, y):
        return y


def batched():
    count = Iteration(0.0, absorb=lambda n, _: n + 1, name="count", cod="n")
    doubling = Doubling(Lens(lambda x: 2 * x, name="twice"), Lens(abs, name="inner"))
    ends = Continuation(lambda x: jnp.array([-x, 1 / (x % 4)]), name="end")
    return Iteration(0.0, absorb=lambda n, _: n + 1, name="tick", cod="t") >> Unroll(
        Copies(optics.Discard("t") @ (count >> doubling >> ends), 3), 5
    )


def test_wires_in_batches_count_every_step_and_what_is_not_finite_fails_no_seed():
    run = rl.train(probe(batched(), "n", "t", "twice.x", "end.back"), steps=60)
    wires, n = recorded(run), np.arange(20.0)
    assert not run.failures
    np.testing.assert_array_equal([wires["t"].steps, wires["t"].mean[0]], [[0, 15, 30, 45], [0, 1, 2, 3]])
    np.testing.assert_allclose([wires["n"].steps, wires["n"].mean[0]], [3 * n, n])
    np.testing.assert_allclose(wires["twice.x"].mean[0], (2 * n + 6 * n) / 2)
    np.testing.assert_allclose(wires["end.back"].finite[0], np.where(n % 2, 1, 0.5))
    np.testing.assert_allclose(wires["end.back"].mean[0], np.where(n % 2, (0.5 - 2 * n) / 2, -2 * n), rtol=1e-6)


def test_a_wire_in_a_loop_of_its_holder_is_refused():
    with pytest.raises(ValueError, match="no wire is named 'inner.x'"):
        probe(batched(), "inner.x")


def test_a_probe_inside_a_box_leaves_the_paths_of_its_noise(cliff):
    def labels(diagram):
        leaves = jax.tree.leaves(optics.compile(diagram).diagram, is_leaf=lambda x: isinstance(x, optics.Noise))
        return [leaf.label for leaf in leaves if isinstance(leaf, optics.Noise)]

    diagram = rl.double_q_learning(cliff)
    assert labels(probe(diagram, "step.experience.back")) == labels(diagram) and "model/coin#0" in labels(diagram)


@pytest.mark.slow
def test_wires_inside_combs_and_gradients_can_be_recorded(reactor):
    for diagram, names in [
        (rl.value_gradient(reactor), ["error", "action", "step.experience.back"]),
        (rl.dqn(systems.make("CartPole-v1"), capacity=1000), ["agent.reward", "step.experience.back", "value"]),
    ]:
        program = optics.compile(probe(diagram, *names))
        assert {f"probe {name}" for name in names} <= {x.rpartition("/")[2] for x in remembered(program.diagram)}


def test_unknown_and_ambiguous_names_are_refused_with_names_that_work(cliff):
    with pytest.raises(ValueError, match="no wire is named 'eror'.* error, .*reward"):
        probe(rl.q_learning(cliff), "eror")
    with pytest.raises(ValueError, match="could be any of: coin.error, first.error"):
        probe(rl.double_q_learning(cliff), "error")
    with pytest.raises(TypeError, match="must be a string"):
        probe(rl.q_learning(cliff), ["error"])
    sites = Sites(rl.double_q_learning(cliff))
    assert {sites.numbers[sites.find(name)] for name in sites.names()} == set(sites.numbers.values())
