"""Watching a run shows what stopping it there would, and changes nothing."""

import json
import struct

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rl
import systems
from rl.cli import main
from rl.policies.bounded import TanhNormal
from rl.policies.distributions import DiagonalNormal
from rl.running.diagnostics import divergence, entropy


def same(one, other):
    jax.tree.map(np.testing.assert_array_equal, one, other)


def test_each_evaluation_is_that_of_a_run_that_ends_there(lake):
    diagram, calls = rl.q_learning(lake), []
    run = rl.train(diagram, 25_000, seeds=2, evaluate_every=10_000, log=lambda *call: calls.append(call))
    same(run.values, rl.train(diagram, 25_000, seeds=2).values)
    first, second = (rl.train(diagram, steps, seeds=2) for steps in (10_000, 20_000))
    same(run.history.evaluation, np.transpose([rl.evaluate(x).returns.mean(1) for x in (first, second)]))
    assert run.history.steps.tolist() == [10_000, 20_000]
    assert [step for step, _ in calls] == [10_000, 20_000, 25_000] and "evaluation/return" not in calls[2][1]
    assert calls[1][1]["evaluation/return"] == pytest.approx(run.history.evaluation[:, 1].mean())
    frame = run.as_frame().query("curve == 'evaluation' and seed == 1")
    assert frame["value"].tolist() == run.history.evaluation[1].tolist()


def test_the_curves_by_step_are_those_of_the_rewards(cliff):
    calls, diagram = [], rl.q_learning(cliff, step_size=1.0)
    run = rl.train(diagram, 1000, record="reward", evaluate_every=500, log=lambda _, x: calls.append(x))
    halves = run.recorded["reward"].mean[0].reshape(2, 500).mean(1)
    for found in run.history.reward[0], [x["learning/reward"] for x in calls], [x["reward"] for x in calls]:
        np.testing.assert_allclose(found, halves, rtol=1e-6)
    run = rl.train(diagram, 6000, record="reward", evaluate_every=3000, log=lambda _, x: calls.append(x))
    ended, returns = int(calls[2]["episodes"]), run.curve.returns[0]
    np.testing.assert_allclose(run.history.learning[0], [returns[:ended].mean(), returns[ended:].mean()], rtol=1e-6)


@pytest.mark.parametrize("budget", [{"steps": 9000}, {"episodes": 900}])
def test_an_interrupted_run_goes_on_to_the_same_history(lake, tmp_path, budget):
    def interrupt(step, _):
        if step > 3000:
            raise KeyboardInterrupt

    diagram = rl.q_learning(lake)
    with pytest.raises(KeyboardInterrupt):
        rl.train(diagram, **budget, seeds=3, evaluate_every=2000, log=interrupt, out=tmp_path)
    resumed, whole = rl.load(tmp_path, diagram).resume(), rl.train(diagram, **budget, seeds=3, evaluate_every=2000)
    same((resumed.history, resumed.values), (whole.history, rl.train(diagram, **budget, seeds=3).values))
    assert len(whole.history.steps) == whole.steps.max() // 2000


def test_a_task_without_episodes_has_a_curve(tmp_path):
    class Endless(systems.Simulator):
        spaces = systems.Spaces(systems.Discrete(1), systems.Discrete(2))
        time_limit, terminates = None, False

        def blank(self):
            return jnp.int32(0)

        def reset(self, state, noise):
            return state

        def step(self, state, action, noise):
            return state, 1.0 * action, jnp.bool(False)

    run = rl.train(rl.q_learning(Endless(), 0.5, epsilon=0.2), 20_000, evaluate_every=10_000, evaluation_episodes=1)
    assert run.history.reward[0, 1] == pytest.approx(0.9, abs=0.01) and np.isnan(run.history.learning).all()
    assert rl.plot(run, tmp_path / "curve.pdf").axes[0].lines[0].get_xydata().tolist() == [[1e4, 1e4], [2e4, 1e4]]


def test_a_log_alone_is_called_a_hundred_times_and_shows_a_failure(lake):
    calls = {}
    rl.train(rl.q_learning(lake), 1000, log=calls.__setitem__)
    assert list(calls) == list(range(10, 1001, 10))
    run = rl.train(rl.q_learning(lake, step_size=1e6), 10**5, evaluate_every=5 * 10**4, log=calls.__setitem__)
    assert calls[run.failures[0]]["failed"] == 1 and np.isnan(calls[run.failures[0]]["learning/reward"])


@pytest.mark.parametrize(
    "arguments, message",
    [({"evaluate_every": 0}, "evaluate_every"), ({"log": "a"}, "log must"), ({"evaluation_episodes": 3}, "too")],
)
def test_a_mistake_is_refused(lake, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rl.train(rl.q_learning(lake), 10, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 4])
def test_a_python_environment_is_not_disturbed(seeds):
    diagram = rl.q_learning(systems.from_gymnasium(gymnasium.make("Blackjack-v1")))
    run = rl.train(diagram, 300, seeds=seeds, evaluate_every=101, evaluation_episodes=3)
    same(run.values, rl.train(diagram, 300, seeds=seeds).values)
    assert run.history.evaluation.shape == (seeds, 2)


@pytest.mark.slow
def test_the_loss_and_entropy_of_q_learning_are_those_of_the_textbook(cliff):
    diagram = rl.q_learning(cliff, epsilon=0.2)
    run = rl.train(diagram, 1000, record=["loss", "error", "entropy", "kl"])
    loss, error, entropy, kl = (x.mean[0] for x in map(run.recorded.get, ["loss", "error", "entropy", "kl"]))
    np.testing.assert_allclose(loss, error**2 / 2, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose([entropy[0], entropy.min()], [np.log(4), stats.entropy([17, 1, 1, 1])], rtol=1e-5)
    # The first step makes one of four tied actions the worst.
    assert np.isnan(kl[0]) and kl[1] == pytest.approx(stats.entropy([1] * 4, [0.05] + [0.05 + 0.8 / 3] * 3), rel=1e-4)
    same(run.values, rl.train(diagram, 1000).values)


def test_the_divergence_of_normals_is_the_closed_form():
    (m, s), (n, t) = np.random.default_rng(0).uniform(0.5, 2, (2, 2, 3))
    found = divergence(DiagonalNormal(jnp.array(m), jnp.log(s)), DiagonalNormal(jnp.array(n), jnp.log(t)))
    assert found == pytest.approx(np.sum(np.log(t / s) + (s**2 + (m - n) ** 2) / (2 * t**2) - 0.5), rel=1e-5)


def test_the_entropy_of_a_squashed_normal_is_its_integral():
    means, deviations = np.array([0.3, -1.0]), np.array([0.5, 1.2])
    normals = map(stats.norm, means, deviations)
    expected = sum(x.entropy() + x.expect(lambda z: -2 * np.log(np.cosh(z)), lb=-20, ub=20) for x in normals)
    found = entropy(TanhNormal(DiagonalNormal(jnp.array(means), jnp.log(deviations)), jnp.ones(())))
    assert found == pytest.approx(expected, abs=1e-3)
    assert entropy(DiagonalNormal(jnp.array(means), jnp.log(0.5))) == pytest.approx(
        2 * stats.norm(0, 0.5).entropy(), abs=1e-5
    )


@pytest.mark.slow
def test_ppo_records_its_losses_and_saves_what_its_kl_keeps(tmp_path):
    diagram, names = rl.ppo(systems.make("Pendulum-v1"), rollout_steps=8), ["loss", "value_loss", "policy_loss"]
    rl.train(diagram, 128, record=[*names, "entropy", "kl"], out=tmp_path)
    wires = {name: x.mean[0] for name, x in rl.load(tmp_path, diagram).resume(128).recorded.items()}
    np.testing.assert_allclose(wires["loss"], wires["value_loss"] + wires["policy_loss"], rtol=1e-4, atol=1e-5)
    assert (wires["kl"][1:] > 0).all() and np.isfinite(wires["entropy"]).all()


@pytest.mark.slow
def test_the_command_writes_tensorboards_records(tmp_path, capsys):
    from tensorboardX.proto.event_pb2 import Event

    with pytest.raises(SystemExit):
        main(
            f"run q-learning FrozenLake-v1 --steps 20000 --evaluate-every 10000 --json --tensorboard {tmp_path}".split()
        )
    data, found = next(tmp_path.iterdir()).read_bytes(), {}
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found.update((event.step, x.simple_value) for x in event.summary.value if x.tag == "evaluation/return")
    history = json.loads(capsys.readouterr().out)["history"]
    assert found == pytest.approx(dict(zip(history["steps"], history["evaluation"][0], strict=True)))
