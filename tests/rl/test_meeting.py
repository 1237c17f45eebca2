"""Parts from different families meet rightly."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import optics
import rl
import systems
from optics import Copies, LinearSchedule, Unroll
from rl.laws import check_bellman
from rl.policies.distributions import Categorical
from tests.rl.test_deep import recorded
from tests.systems.test_mdp import random_arrays

slow = pytest.mark.slow
MDP = systems.MDP.from_arrays(*random_arrays(4, 6, 3, 4), start=0, terminal=[5], time_limit=7)
Q = np.random.default_rng(0).normal(size=(6, 3))


def still(diagram, **swaps):
    """A learner whose table stays at Q."""
    return diagram.swap(values=rl.Table(Q), update=rl.StepSize(0), **swaps)


def steps_and_examples(taps):
    return taps.backward["raw"]["x"], taps.backward["update"]["parameters"].examples.stacked()


RAW = optics.Lens(lambda x: x, lambda x, y: y, name="raw")


def n_step_targets(steps, n, trace_decay=1.0):
    """(s, a, the truncated λ-return) for each step of one environment whose return is complete."""
    s, a, (reward, following, terminated, truncated, _), *_ = steps

    def target(t, left):
        value = 0 if terminated[t] else Q[following[t]].max()
        if left > 1 and not (terminated[t] or truncated[t]):
            value += trace_decay * (target(t + 1, left - 1) - value)
        return reward[t] + 0.9 * value

    return [(s[t], a[t], target(t, n)) for t in range(len(s)) if t + n <= len(s) or (terminated | truncated)[t:].any()]


@pytest.mark.slow
@slow
@pytest.mark.parametrize("trace_decay", [None, 0.6])
@pytest.mark.parametrize("batch", [(1, 1), (1, 2), (5, 2)], ids=str)
def test_a_window_gives_each_step_its_return_once_in_any_batch(batch, trace_decay):
    step = rl.SampledStep(0.9) if trace_decay is None else rl.GAE(rl.SampledStep(0.9), trace_decay)
    diagram = rl.batched(still(rl.q_learning(MDP, epsilon=1), step=step), *batch).insert(model=rl.Window(3) >> RAW)
    steps, examples = recorded(diagram, 20, steps_and_examples)
    paths = [jax.tree.map(lambda x, i=i: np.reshape(x, (-1, batch[1]))[:, i], steps) for i in range(batch[1])]
    expected = sorted(row for path in paths for row in n_step_targets(path, 3, trace_decay or 1))
    found = sorted(zip(*(x[examples.weight > 0] for x in examples[:3]), strict=True))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
@slow
def test_replay_behind_a_window_draws_whole_returns_evenly():
    diagram = still(rl.q_learning(MDP, 0.9, epsilon=1)).insert(model=rl.Replay(100, 4000) >> rl.Window(3) >> RAW)
    steps, examples = recorded(diagram, 30, steps_and_examples)
    expected = np.array(n_step_targets(steps, 3))
    kinds, shares = np.unique(expected.round(4), axis=0, return_counts=True)
    found, counts = np.unique(np.transpose([x[-1] for x in examples[:3]]).round(4), axis=0, return_counts=True)
    np.testing.assert_allclose(found, kinds, atol=2e-4)
    assert stats.chisquare(counts, 4000 * shares / shares.sum()).pvalue > 1e-4


@pytest.mark.slow
@slow
def test_advantages_run_along_time_however_the_batches_are_nested():
    ppo = rl.ppo(MDP, minibatches=1).swap(values=rl.Table(Q[:, :1]), actor=rl.Table(), units=optics.identity())
    learner, world = ppo.parts["update"] >> ppo.parts["model"], MDP.environment()(rl.Agent())
    usual, turned, nested, alone, one = (
        recorded(learner >> batch, 1, lambda taps: taps.backward["update"]["parameters"].examples.advantage)[0]
        for batch in (
            Unroll(Copies(world, 3), 6),
            Copies(Unroll(world, 6), 3),
            Unroll(Copies(Unroll(world, 2), 3), 3),
            Copies(world, 3),
            Unroll(Copies(world, 3), 1),
        )
    )
    np.testing.assert_allclose([turned, nested], [usual, usual], atol=1e-6)
    np.testing.assert_allclose(alone, one, atol=1e-6)
    with pytest.raises(TypeError, match="cannot stand behind rl.Replay"):
        optics.compile(ppo.insert(model=rl.Replay(100, 8)))


class Lost(rl.Agent):
    """Reports every `every`th step as not valid, with a reward that is no number."""

    every: float = 1.0
    step: float = eqx.field(default=LinearSchedule(0, 2**20, 2**20))

    def backward(self, residual, feedback):
        valid = jnp.round(self.step) % self.every != 0
        return super().backward(
            residual, feedback._replace(valid=valid, reward=jnp.where(valid, feedback.reward, jnp.nan))
        )


@pytest.mark.slow
@slow
@pytest.mark.parametrize(
    "learner",
    [rl.q_learning, rl.double_q_learning, rl.td, rl.monte_carlo, rl.n_step_sarsa, rl.sarsa_lambda, rl.dqn, rl.ppo],
)
def test_nothing_is_learnt_from_steps_that_are_not_valid(learner):
    diagram = learner(MDP)
    diagram = diagram.swap(choice=rl.Max()) if "choice" in diagram.parts else diagram
    before, after = (rl.train(diagram.swap(agent=Lost()), steps=steps) for steps in (0, 2000))
    chex.assert_trees_all_equal(before.values, after.values)
    some = rl.train(diagram.swap(agent=Lost(every=3.0)), steps=2000)
    assert not some.failures and not eqx.tree_equal(some.values, before.values)


class Noisy(rl.Choice):
    noise: optics.Noise = eqx.field(default_factory=optics.Normal)

    def choose(self, values, policy, situation):
        return self.noise


@pytest.mark.slow
@slow
@pytest.mark.parametrize("step", [rl.SampledStep(1), rl.GAE(rl.SampledStep(1), 0)], ids=["step", "chain"])
def test_a_noisy_choice_has_a_sample_for_each_row(step):
    diagram = rl.q_learning(systems.MDP.from_arrays([[[1.0]]], [[1.0]])).swap(choice=Noisy(), step=step)
    noise = recorded(rl.batched(diagram, 20, 20), 3, lambda t: t.backward["update"]["parameters"].examples.target - 1)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3


class Centred(optics.Stateful):
    """Shows the agent each observation less the mean of all so far."""

    dom = cod = ("observation",)

    def initial(self, *_):
        return jnp.zeros(()), jnp.zeros(1)

    def forward(self, memory, observation):
        seen, mean = memory
        return (seen + 1, mean + (observation - mean) / (seen + 1)), observation - mean

    def backward(self, memory, _):
        return memory, None


class Counting(optics.Stateful):
    """Adds 2 to the action for each step of the episode so far, modulo 4."""

    dom = cod = ("action",)

    def initial(self, *_):
        return jnp.int32(0)

    def forward(self, steps, action):
        return steps, action + 2 * (steps % 2)

    def backward(self, steps, feedback):
        return jnp.where(feedback.over, 0, steps + 1), feedback


class Sign(rl.Policy):
    def __call__(self, observation):
        return Categorical(jax.nn.one_hot((observation[0] > 0) * 1, 2))

    def greedy(self):
        return self


@pytest.mark.slow
@slow
@pytest.mark.parametrize("copies", [1, 3])
def test_what_is_learnt_beside_the_agent_is_kept_and_frozen_and_an_episodes_memory_is_not(copies):
    system = systems.from_functions(
        lambda key: 50 + jax.random.normal(key, (1,)),
        lambda x, a: (x, 1.0 * (a % 2 == (x[0] > 50)), False),
        actions=4,
        time_limit=2,
    )
    agent = optics.identity() @ Centred() >> rl.Agent() >> Counting()
    run = rl.train(rl.batched(optics.State(Sign()) >> system.environment()(agent), 1, copies), steps=3001 * copies)
    assert rl.evaluate(run).returns.mean() > 1.85
    control = run.controller()
    assert [control([x]) for x in [49.0, 51.0, 1e6, 1e6, 51.0, 49.0]] == [0, 3, 1, 3, 1, 2]


@slow
def test_the_error_of_dqn_is_its_td_error():
    diagram = rl.dqn(systems.MDP.from_arrays([[[1.0]]], [[3.0]]), discount=0, learning_rate=0.5, optimiser="sgd")
    run = rl.train(diagram.swap(values=rl.Table(), units=optics.identity()), steps=64, record="error")
    np.testing.assert_allclose(run.recorded["error"].mean[0], [3, 1.5, 0.75, 0.375])


class Old(optics.Stateful):
    dom = cod = ("parameters",)

    def initial(self, key, parameters):
        return parameters(key)

    def forward(self, old, parameters):
        return old, parameters

    def backward(self, old, objective):
        return old, objective


@slow
def test_a_box_that_asks_for_the_parameters_gets_the_updates_own():
    run = rl.train(rl.dqn(MDP, capacity=10).insert(update=Old()), steps=0)
    chex.assert_trees_all_equal(run.values, run.memory("old"))


def test_indicator_features_report_an_unavailable_action_as_a_table_does():
    mdp = systems.MDP.from_arrays([[[1.0], [1.0]]], [[-1.0, -np.inf]])
    values = rl.train(rl.q_learning(mdp, 0, 1).swap(values=rl.LinearValues()), steps=3).values
    assert values.tolist() == [[[-1, -np.inf]]]


@pytest.mark.slow
@slow
def test_a_schedule_stands_in_a_deviation_and_in_a_penalty():
    system = systems.from_functions(lambda _: jnp.zeros(1), lambda x, a: (x, 0.0, True), actions=systems.Continuous(1))
    diagram = rl.ppo(system, learning_rate=0).swap(policy=rl.Gaussian(LinearSchedule(2, 1, 1024)))
    draws = recorded(diagram, 2, lambda taps: taps.backward["model"]["policy"].action)
    np.testing.assert_allclose(draws.reshape(2, -1).std(1), [2, 1], rtol=0.08)
    run = rl.train(rl.linucb(systems.make("linear-bandit"), penalty=LinearSchedule(4, 1, 10)), steps=0)
    np.testing.assert_array_equal(run.memory("update").covariances[0, 0], np.eye(4) / 4)


@pytest.mark.slow
@slow
@pytest.mark.parametrize("other", [rl.q_learning, rl.ppo])
def test_deep_learners_play_a_game(other):
    game = systems.make("prisoners-dilemma")
    assert rl.evaluate(rl.train(rl.versus(game, rl.dqn, other), steps=100_000), episodes=3).returns.mean() == 1


@slow
def test_the_bellman_laws_are_checked_in_an_actor_critic():
    for system in "CartPole-v1", "Pendulum-v1":
        check_bellman(rl.ppo(systems.make(system)), examples=10)
    with pytest.raises(rl.laws.LawError, match="contraction"):
        check_bellman(rl.ppo(systems.make("CartPole-v1")), discount=0.5, examples=50)


@pytest.mark.slow
@slow
def test_a_memory_lengthens_the_window_of_a_signature_learner():
    plant = systems.make("hutchinson")
    diagram = rl.with_memory(rl.value_gradient(plant), 3)
    assert diagram.parts["history"].lags[-4:] == (3, 2, 1, 0)
    assert rl.evaluate(rl.train(diagram)).costs.item() < 1.02 * rl.optimal_control(plant).cost


@pytest.mark.slow
@slow
@pytest.mark.parametrize("learner", [rl.dqn, rl.ppo])
def test_signature_features_show_a_deep_learner_the_area_of_a_path(learner):
    """Only the way round, clockwise or not, says which action pays at the last step."""

    def reset(key):
        return jnp.int32(0), jax.random.rademacher(key, ())

    def observe(state):
        return jnp.where(state[1] > 0, jnp.array([1.0, 0]), jnp.array([0.0, 1])) * (state[0] == 1) + (state[0] >= 2)

    def step(state, action):
        return (state[0] + 1, state[1]), 1.0 * (state[0] == 3) * (action == (state[1] > 0)), state[0] == 3

    diagram = rl.with_memory(
        learner(systems.from_functions(reset, step, observe=observe, actions=2)), 3, rl.Signature(2)
    )
    assert rl.evaluate(rl.train(diagram, steps=20_000)).returns.mean() == 1


def corridor(**options):
    """Three cells as a plain context. Going right twice earns 1."""

    def respond(cell, action):
        later = jnp.maximum(cell + 2 * action - 1, 0)
        return later, systems.Feedback(1.0 * (later == 2), later, later == 2, jnp.bool(False))

    return optics.Context((0, 0), respond, lambda cell, _: (cell % 2, cell % 2), **options)


@pytest.mark.slow
@slow
@pytest.mark.parametrize("plain_update", [False, True])
def test_an_iteration_and_a_context_serve_as_the_update_and_the_environment(plain_update):
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(0.3), rl.bellman(rl.SampledStep(0.5), rl.Max()))
    iteration = optics.Iteration(jnp.zeros((3, 2)), absorb=lambda q, x: rl.moved(q, 0.5 * x.error, x.direction))
    spaces = systems.Spaces(systems.Discrete(3), systems.Discrete(2))
    update, context = (iteration, corridor()) if plain_update else (rl.StepSize(0.5), corridor(request=spaces))
    run = rl.train(update >> model >> context(rl.Agent()), episodes=300, seeds=2)
    np.testing.assert_allclose(run.values, [[[0.25, 0.5], [0.25, 1], [0, 0]]] * 2, atol=1e-3)
    assert run.curve.returns.tolist() == [[1] * 300] * 2
    result = rl.evaluate(run, episodes=2)
    assert result.returns.tolist() == [[1, 1]] * 2 and result.states[0, 0].tolist() == [0, 1, 2]
    assert run.controller()(0) == 1


@slow
def test_the_gradient_of_a_few_steps_by_the_discount_and_the_step_size():
    """Two steps from zero give Q = α + α(1 + γα − α)."""
    mdp = systems.MDP.from_arrays([[[1.0]]], [[1.0]])

    def value(discount, step_size):
        program = optics.compile(rl.q_learning(mdp, discount, step_size))
        return program.run(program.init(0), 2).memory["update"][0, 0]

    np.testing.assert_allclose(jax.jit(jax.grad(value, (0, 1)))(0.5, 0.2), [0.04, 1.8], rtol=1e-5)


@pytest.mark.slow
@slow
def test_the_value_gradient_learner_from_its_public_parts():
    plant = systems.make("hutchinson")
    unit = systems.scales(plant)
    controls = rl.Controls(
        plant.control_bounds, np.outer([-9, 9], unit.control), unit.noise, plant.dt, unit.noise, unit.value
    )
    policy = rl.ValueGradient(controls, plant.field, plant.state_cost, plant.control_cost)
    model = rl.Model(rl.Linear(), policy, rl.Attainable(100.0) >> rl.Unexplored() >> rl.SampledStep(0.998))
    history = rl.History.of(plant, plant.sensor.exact, rl.Signature(4), 1.0, unit.observation)
    world = plant.environment(systems.Aids(0.1 * unit.state, 6 * unit.state))
    agent = history(rl.ExploringAgent(optics.Normal((1,)), 0.8))
    run = rl.train(rl.LeastSquares(1200, lookahead=3)(model >> rl.NaturalUnits(unit.value) >> world(agent)))
    assert rl.evaluate(run).costs.item() < 1.03 * rl.optimal_control(plant).cost
