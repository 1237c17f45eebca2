import numpy as np
import pytest

import optics
import rl
from rl.algorithms.bandits import ucb
from rl.algorithms.games import independent_q_learning, versus
from systems.builtin.games import MatrixGame, prisoners_dilemma

THREE_ROUNDS = MatrixGame([[1, 1, 0], [0, 0, 5]], [[0, 2, 1], [4, 1, 0]])
"""Against a random opponent, each player's best action is one that the equilibrium does not use."""


def undominated(game):
    """What is left by eliminating strictly dominated actions again and again."""
    rows, columns = (np.arange(size) for size in game.payoffs.shape[1:])
    for _ in range(game.payoffs.size):
        own = game.payoffs[0][np.ix_(rows, columns)]
        rows = rows[~(own[:, None] > own).all(2).any(0)]
        own = game.payoffs[1][np.ix_(rows, columns)].T
        columns = columns[~(own[:, None] > own).all(2).any(0)]
    return rows.item(), columns.item()


@pytest.mark.slow
@pytest.mark.parametrize("game", [prisoners_dilemma(), THREE_ROUNDS])
def test_two_learners_reach_the_equilibrium_of_a_dominance_solvable_game(game):
    row, column = undominated(game)
    result = rl.evaluate(rl.train(independent_q_learning(game), steps=100_000, seeds=10), episodes=3)
    rows, columns = game.profile(result.actions)
    assert (set(rows.ravel()), set(columns.ravel())) == ({row}, {column})
    assert (result.returns == game.payoffs[:, row, column].mean()).all()


def test_two_different_algorithms_reach_it_too():
    run = rl.train(versus(THREE_ROUNDS, rl.sarsa, ucb), steps=100_000, seeds=5)
    assert (run.memory("row/update").argmax(2) == 0).all()
    assert (run.memory("column/update").means.argmax(2) == 1).all()


def both_players(taps):
    return [taps.backward[f"{player}/model"]["policy"] for player in ("row", "column")]


def test_each_player_hears_its_own_payoff_and_explores_by_itself():
    program = optics.compile(independent_q_learning(THREE_ROUNDS, epsilon=1))
    row, column = program.record(program.init(), 6000, both_players)[1]
    played = THREE_ROUNDS.payoffs[:, row.action, column.action]
    np.testing.assert_array_equal([row.feedback.reward, column.feedback.reward], played)
    np.testing.assert_allclose(np.bincount(3 * row.action + column.action) / 6000, 1 / 6, atol=0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda cliff: rl.q_learning(THREE_ROUNDS), "independent_q_learning"),
        (lambda cliff: independent_q_learning(cliff), "needs a systems.MatrixGame.*q_learning"),
        (lambda cliff: versus(THREE_ROUNDS, rl.q_learning(cliff), ucb), "row must be an algorithm"),
        (lambda cliff: MatrixGame([[1, 2]], [[1], [2]]), r"column must be shaped \(1, 2\)"),
    ],
)
def test_a_mistake_is_refused_with_what_would_work(cliff, build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(cliff)
