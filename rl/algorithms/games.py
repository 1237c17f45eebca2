"""Two learners side by side in a matrix game."""

from collections.abc import Callable
from functools import partial, reduce
from operator import rshift

import rl
from optics import Diagram, LinearSchedule, Para, identity
from optics.batching import Batch, span
from optics.context import Filled
from optics.diagram import Sequential
from optics.numbers import Number
from optics.part import rewrite
from systems.builtin.games import MatrixGame, game
from systems.contexts import is_interaction
from systems.environment import System

Algorithm = Callable[..., Diagram]

FADING = LinearSchedule(1.0, 0.05, steps=20_000)
"""Each player tries everything first. Otherwise, values that are out of date can hold both away from equilibrium."""


def _seated(algorithm: Algorithm, seat: System, name: str) -> tuple[Diagram, Para, Diagram]:
    """An algorithm's learner and its agent, without their environment; and that with any batches around it."""
    diagram = algorithm(seat) if callable(algorithm) and not isinstance(algorithm, Diagram) else None
    *learner, last = diagram.factors if isinstance(diagram, Sequential) else (identity(),)
    world = rewrite(last, lambda part: part.inner if isinstance(part, Batch) else part)
    if not isinstance(world, Filled):
        raise TypeError(f"{name} must be an algorithm such as rl.q_learning, found {algorithm!r}")
    return reduce(rshift, learner).named(name), Para(world.inner.named(f"{name}-agent")), last


def versus(system: MatrixGame, row: Algorithm, column: Algorithm) -> Diagram:
    """Any two algorithms, each learning from its own payoffs alone. Both take the larger of their batches.

    >>> from systems.builtin.games import prisoners_dilemma
    >>> versus(prisoners_dilemma(), rl.q_learning, rl.q_learning).factors[0]
    row[update >> model] @ column[update >> model]
    """
    seats = game(system, "versus").seats
    first, second = _seated(row, seats[0], "row"), _seated(column, seats[1], "column")
    play = system.around((first[1] @ second[1]).optic)
    batches = max(first[2], second[2], key=span)
    return first[0] @ second[0] >> rewrite(batches, lambda part: play if is_interaction(part) else part)


def independent_q_learning(system: MatrixGame, step_size: Number = 0.01, epsilon: Number = FADING) -> Diagram:
    """Two Q-learners in a matrix game, each of which takes the other as part of its environment (Tan, 1993).

    >>> import systems
    >>> independent_q_learning(systems.make("prisoners-dilemma")).factors[0]
    row[update >> model] @ column[update >> model]
    """
    player = partial(rl.q_learning, step_size=step_size, epsilon=epsilon)
    return versus(game(system, "independent_q_learning"), player, player)
