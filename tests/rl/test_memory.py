import itertools

import numpy as np
import pytest

import optics
import rl
import systems
from rl.algorithms.partial_observation import memory_q_learning, with_memory
from rl.algorithms.tabular import sarsa_lambda
from rl.features.stacking import Memory
from systems import MDP
from systems.builtin.linear import LinearQuadratic
from systems.finite.pomdp import POMDP, t_maze
from tests.systems.test_mdp import continuing


def success(maze, policy):
    """The exact return of a memoryless policy, shaped (observations, actions), within the time limit."""
    mdp, acting = maze.mdp, policy[maze.sampler.observations]
    moves = np.einsum("sa,sat->st", acting, continuing(mdp).toarray().reshape(mdp.states, 4, -1))
    v = np.zeros(mdp.states)
    for _ in range(mdp.time_limit):
        v = (acting * mdp.dynamics.rewards).sum(1) + moves @ v
    return mdp.start @ v


def test_no_memoryless_policy_solves_the_maze():
    """All 256 deterministic policies are tried, and an argument covers the rest.

    The two forks look alike, so any memoryless policy that turns there goes up with one probability
    p. Only turns are rewarded, so it earns at most p/2 + (1 − p)/2.
    """
    maze = t_maze()
    assert max(success(maze, np.eye(4)[list(actions)]) for actions in itertools.product(range(4), repeat=4)) == 0.5
    assert np.argwhere(maze.mdp.dynamics.rewards).tolist() == [[2, 0], [5, 2]]
    assert maze.sampler.observations[2] == maze.sampler.observations[5]
    assert maze.mdp.terminated.reshape(6, 4)[[2, 5]][:, [0, 2]].all()
    assert not continuing(maze.mdp)[:12, 3:].nnz + continuing(maze.mdp)[12:, :3].nnz, "the sign never changes"
    assert maze.mdp.start.tolist() == [0.5, 0, 0, 0.5, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("learner", [memory_q_learning, lambda maze: with_memory(sarsa_lambda(maze))])
def test_with_memory_a_learner_solves_the_maze(learner):
    maze = t_maze()
    run = rl.train(learner(maze), steps=50_000, seeds=3)
    assert (rl.evaluate(run).returns == 1).all()
    control = run.controller()
    for state in np.flatnonzero(maze.mdp.start):
        control.reset()
        for _ in range(maze.mdp.time_limit):
            outcome = 4 * state + control(maze.sampler.observations[state])
            state = maze.mdp.successors[outcome]
            if maze.mdp.terminated[outcome]:
                break
        assert maze.mdp.rewards[outcome] == 1


def both_sides(taps):
    inside, outside = taps.backward["model"]["policy"], taps.forward["memory/show"]["observation"]
    return outside, inside.observation, inside.feedback.observation, inside.feedback.over


def test_a_memory_tells_histories_apart_and_starts_each_episode_empty():
    lake = systems.make("FrozenLake-v1", max_episode_steps=6)
    program = optics.compile(memory_q_learning(lake, epsilon=1, length=2))
    seen, shown, next_shown, over = map(np.asarray, program.record(program.init(), 3000, both_sides)[1])
    episode, pairs = [], set()
    for observation, view, ended in zip(seen.tolist(), shown.tolist(), over, strict=True):
        episode.append(observation)
        pairs.add((tuple(episode[-3:]), view))
        episode = [] if ended else episode
    assert len(pairs) == len({history for history, _ in pairs}) == len({view for _, view in pairs}) > 30
    assert shown.max() < 16 * 17**2 == len(program.init().memory["update"])
    np.testing.assert_array_equal(next_shown[:-1][~over[:-1]], shown[1:][~over[:-1]])


def test_a_memory_joins_real_vectors():
    doubling = LinearQuadratic([[2]], [[1]], start=[1], time_limit=4).environment()
    idle = optics.Lens(lambda seen: 0 * seen[:1], name="idle")
    program = optics.compile(doubling(Memory(2)(idle)))
    shown = program.record(program.init(), 5, lambda taps: taps.forward["idle"]["x"])[1]
    assert shown.tolist() == [[1, 0, 0], [2, 1, 0], [4, 2, 1], [8, 4, 2], [1, 0, 0]]


def hidden_and_seen(taps):
    return taps.forward["environment/respond"]["episode"].state.state, taps.forward["agent"]["observation"]


def test_observations_have_their_probabilities():
    chances = np.array([[0.7, 0, 0.3], [0.1, 0.5, 0.4]])
    program = optics.compile(
        rl.q_learning(POMDP(MDP.from_arrays([[[0.5, 0.5]]] * 2, [[1], [3]], time_limit=2), chances))
    )
    states, observations = program.record(program.init(), 40_000, hidden_and_seen)[1]
    np.testing.assert_allclose(np.bincount(3 * states + observations).reshape(2, 3) / 20_000, chances, atol=0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda lake: rl.train(memory_q_learning(lake, length=9)), "length must be at most 4 with 16 observations"),
        (lambda lake: memory_q_learning(lake, length=-1), "length must be from 0"),
        (lambda lake: with_memory(rl.value_iteration(lake)), "as q_learning does"),
        (lambda lake: with_memory(rl.q_learning), "diagram must be a learner"),
        (lambda lake: POMDP(lake, [0, 1]), "observations must be 16 integers"),
        (lambda lake: POMDP(lake, [-1] * 16), "found -1 for state 0"),
        (lambda lake: POMDP(lake, np.ones((16, 2))), "sum to 1"),
    ],
)
def test_a_mistake_is_refused_by_name(lake, build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(lake)
