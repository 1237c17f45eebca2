"""Two learners side by side in a matrix game."""

from collections.abc import Callable
from functools import partial, reduce
from operator import rshift

from optics import Diagram, LinearSchedule, Para
from optics.context import Filled
from optics.diagram import Sequential
from optics.numbers import Number
from rl.algorithms.temporal_difference import q_learning
from systems.builtin.games import MatrixGame, game
from systems.environment import System

Algorithm = Callable[..., Diagram]

FADING = LinearSchedule(1.0, 0.05, steps=20_000)
"""Each player tries everything first. Otherwise, values that are out of date can hold both away from equilibrium."""


def _seated(algorithm: Algorithm, seat: System, name: str) -> tuple[Diagram, Para]:
    """An algorithm's learner and its agent, without their environment."""
    diagram = algorithm(seat) if callable(algorithm) and not isinstance(algorithm, Diagram) else None
    if not (isinstance(diagram, Sequential) and isinstance(diagram.factors[-1], Filled)):
        raise TypeError(f"{name} must be an algorithm such as rl.q_learning, found {algorithm!r}")
    return reduce(rshift, diagram.factors[:-1]).named(name), Para(diagram.factors[-1].inner.named(f"{name}-agent"))


def versus(system: MatrixGame, row: Algorithm, column: Algorithm) -> Diagram:
    """Any two algorithms, each learning from its own payoffs alone.

    >>> from systems.builtin.games import prisoners_dilemma
    >>> versus(prisoners_dilemma(), q_learning, q_learning).factors[0]
    row[update >> model] @ column[update >> model]
    """
    seats = game(system, "versus").seats
    (first, first_agent), (second, second_agent) = _seated(row, seats[0], "row"), _seated(column, seats[1], "column")
    return first @ second >> system.around((first_agent @ second_agent).optic)


def independent_q_learning(system: MatrixGame, step_size: Number = 0.01, epsilon: Number = FADING) -> Diagram:
    """Two Q-learners in a matrix game, each of which takes the other as part of its environment."""
    player = partial(q_learning, step_size=step_size, epsilon=epsilon)
    return versus(game(system, "independent_q_learning"), player, player)
