import numpy as np
import pytest

import optics
import rl
import systems
from systems import MDP
from tests.systems.test_mdp import random_arrays

LEARNERS = [rl.q_learning, rl.sarsa, rl.expected_sarsa]


def experience_and_tables(taps):
    return taps.backward["model"]["policy"], taps.forward["model"]["parameters"]


def recorded(diagram, steps):
    program = optics.compile(diagram)
    return program.record(program.init(3), steps, experience_and_tables)[1]


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("ending", [{"terminal": [5]}, {"terminal": [5], "time_limit": 4}], ids=["ends", "times out"])
def test_each_update_is_the_textbooks(learner, ending):
    """Sutton and Barto, sections 6.4 to 6.6."""
    gamma, alpha, epsilon = 0.9, 0.3, 0.2
    mdp = MDP.from_arrays(*random_arrays(4, 6, 3, 4), start=0, **ending)
    experience, tables = recorded(learner(mdp, gamma, alpha, epsilon), 1500)
    reward, following, terminated = (np.asarray(x) for x in experience.feedback[:3])
    assert terminated.sum() > 20

    q = np.zeros((6, 3))
    for t, (s, a) in enumerate(zip(np.asarray(experience.observation), np.asarray(experience.action), strict=True)):
        np.testing.assert_allclose(tables[t], q, atol=2e-5)
        row = q[following[t]]
        if learner is rl.q_learning:
            future = row.max()
        elif learner is rl.sarsa:
            future = row[experience.next_action[t]]
        else:
            future = (1 - epsilon) * row.max() + epsilon * row.mean()
        q[s, a] += alpha * (reward[t] + gamma * future * (not terminated[t]) - q[s, a])


@pytest.mark.parametrize("states", [1, 50])
def test_an_annealed_step_size_falls_by_the_size_of_the_table_and_never_stops(states):
    """With one reward of 1 at each step, 1 − Q is the product of each 1 − α."""
    stay = MDP.from_arrays(np.eye(states)[:, None], np.ones((states, 1)), start=0)
    run = rl.train(rl.q_learning(stay, discount=0).swap(update=rl.StepSize(0.01, annealing=20)), steps=200)
    sizes = 0.01 * np.interp(np.arange(200), [0, 20 * states], [1, 1 / 20])
    assert run.values[0, 0, 0] == pytest.approx(1 - np.prod(1 - sizes), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [*LEARNERS, rl.double_q_learning, rl.n_step_sarsa, rl.sarsa_lambda])
def test_the_defaults_come_near_the_best_return_on_the_lake(learner, lake):
    returns = rl.evaluate(rl.train(learner(lake), seeds=range(200, 210)), episodes=1000).returns.mean(1)
    assert (returns >= 0.65).sum() >= 9


@pytest.mark.slow
@pytest.mark.parametrize("memory", [optics.identity(), rl.Replay(100, 8), rl.Traces(0)], ids=str)
def test_advantage_learning_widens_the_gap(memory):
    """Q(a) = r(a) − ¾·(max Q − Q(a)), so a gap of 1 becomes 4 (Bellemare and others, 2016)."""

    class Advantage(rl.Shaping):
        def bonus(self, step, policy, prediction, future):
            values = future.of(step.observation)
            return 0.75 * (values[step.action] - values.max())

    plain = rl.q_learning(MDP.from_arrays([[[1.0], [1.0]]], [[1.0, 2.0]]), 0, 0.5, epsilon=1).insert(model=memory)
    run = rl.train(plain.swap(backup=Advantage(plain.parts["backup"].bellman)), steps=2000)
    np.testing.assert_allclose(run.values[0, 0], [-2, 2], atol=1e-3)


class Potential(rl.Shaping):
    def bonus(self, step, policy, prediction, future):
        return 0.5 * step.feedback.observation**2 - step.observation**2


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.insert(model=rl.Window(3, stride=2)),
        lambda x: x.insert(model=rl.Replay(100, 8) >> rl.Window(3)),
        lambda x: rl.batched(x.swap(step=rl.GAE(rl.SampledStep(0.5), 0.7)), 4, 2),
    ],
)
def test_shaping_by_a_potential_takes_it_from_every_value(change):
    """Ng and others (1999). Round a ring that pays 1, each value is 2."""
    plain = change(rl.q_learning(MDP.from_arrays(np.roll(np.eye(4), 1, 1)[:, None], np.ones((4, 1))), 0.5, 0.5))
    run = rl.train(plain.swap(backup=Potential(plain.parts["backup"].bellman)), steps=4000)
    np.testing.assert_allclose(run.values[0, :, 0], 2 - np.arange(4) ** 2, atol=1e-3)


def test_a_sweep_cannot_be_shaped_and_a_choice_must_reduce_the_actions_alone(lake):
    class Careless(rl.Choice):
        def choose(self, values, policy, situation):
            return values.max()

    sweeps = rl.q_value_iteration(lake)
    with pytest.raises(TypeError, match="needs rl.SampledStep"):
        optics.compile(sweeps.swap(backup=Potential(sweeps.parts["backup"].bellman)))
    with pytest.raises(TypeError, match="Careless.choose must reduce the last axis"):
        optics.compile(sweeps.swap(choice=Careless()))


def test_each_sweep_is_the_textbooks():
    transitions, rewards = random_arrays(5, 30, 4, 5)
    run, v = rl.train(rl.value_iteration(MDP.from_arrays(transitions, rewards), 0.9), steps=0), np.zeros(30)
    for _ in range(15):
        run, v = run.resume(steps=1), (rewards + 0.9 * transitions @ v).max(1)
        np.testing.assert_allclose(run.values[0], v, atol=1e-5)


def test_sarsa_takes_the_action_in_its_target(lake):
    experience, _ = recorded(rl.sarsa(lake, epsilon=0.8), 2000)
    going_on = ~np.asarray(experience.feedback.over[:-1])
    kept = np.asarray(experience.next_action[:-1] == experience.action[1:])
    assert kept[going_on].all()
    assert kept[~going_on].mean() < 0.5, "a new episode draws its own first action"


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_no_transition_joins_two_episodes(learner):
    mdp = systems.make("FrozenLake-v1", max_episode_steps=5)
    experience, _ = recorded(learner(mdp), 2000)
    before, after, over = map(
        np.asarray, (experience.observation, experience.feedback.observation, experience.feedback.over)
    )
    possible = set(zip(mdp.rows.tolist(), mdp.successors.tolist(), strict=True))
    assert set(zip((4 * before + np.asarray(experience.action)).tolist(), after.tolist(), strict=True)) <= possible
    np.testing.assert_array_equal(before[1:], np.where(over, 0, after)[:-1])


def test_swapping_the_choice_turns_q_learning_into_expected_sarsa_bit_for_bit(cliff):
    q_learning, expected_sarsa = rl.q_learning(cliff, discount=0.9), rl.expected_sarsa(cliff, discount=0.9)
    swapped = q_learning.swap(choice=expected_sarsa.parts["choice"])
    before, after, wanted = (rl.train(d, steps=20_000, seeds=3).values for d in (q_learning, swapped, expected_sarsa))
    assert after.tobytes() == wanted.tobytes() != before.tobytes()


def test_swapping_the_environment_resizes_the_table(cliff, lake):
    moved = rl.q_learning(cliff).swap(environment=lake.environment())
    np.testing.assert_array_equal(rl.train(moved, steps=5000).values, rl.train(rl.q_learning(lake), steps=5000).values)


def test_q_learning_finds_the_shortest_path_and_sarsa_a_safer_one(cliff):
    """Sutton and Barto, example 6.6."""
    bold, careful = (rl.train(f(cliff, discount=1), episodes=2000, seeds=10) for f in (rl.q_learning, rl.sarsa))
    short, safe = rl.evaluate(bold, episodes=1), rl.evaluate(careful, episodes=1)
    assert (short.returns == -13).all()
    assert (short.states.min(2) // 12 == 2).all(), "along the edge"
    assert np.isin(safe.returns, [-15, -17]).all()
    assert (safe.states.min(2) // 12 < 2).all()
    assert careful.curve.returns[:, 500:].mean(1).min() > bold.curve.returns[:, 500:].mean(1).max() + 10


def test_two_environments_side_by_side_learn_as_each_does_alone(cliff, lake):
    left, right = rl.q_learning(cliff), rl.sarsa(lake)
    (*learner_1, world_1), (*learner_2, world_2) = left.factors, right.factors
    worlds = world_1.comb.named("cliff"), world_2.comb.named("lake")
    agents = world_1.inner.named("walker"), world_2.inner.named("skater")
    learners = (learner_1[0] >> learner_1[1]).named("a"), (learner_2[0] >> learner_2[1]).named("b")

    product = learners[0] @ learners[1] >> (worlds[0] @ worlds[1])(optics.Para(agents[0]) @ optics.Para(agents[1]))
    together = rl.train(product, steps=5000)
    for path, learner, world, agent in zip(["a/update", "b/update"], learners, worlds, agents, strict=True):
        alone = rl.train(learner >> world(agent), steps=5000).values
        assert alone.any()
        np.testing.assert_array_equal(together.memory(path), alone)


def test_a_part_in_the_wrong_place_says_what_would_work(cliff, reactor):
    with pytest.raises(TypeError, match="CommittedAgent"):
        rl.train(rl.q_learning(cliff).swap(choice=rl.Taken()))
    for algorithm in rl.q_learning, rl.value_iteration:
        with pytest.raises(TypeError, match="value_gradient or ctac"):
            rl.train(algorithm(reactor))
    with pytest.raises(TypeError, match="q_learning"):
        rl.ctac(cliff)


@pytest.mark.parametrize("setting", [{"discount": 1.1}, {"epsilon": -0.1}, {"step_size": np.nan}, {"discount": "high"}])
def test_a_bad_number_is_refused_by_name(cliff, setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        rl.q_learning(cliff, **setting)
