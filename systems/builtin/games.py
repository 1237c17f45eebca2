"""Matrix games: an environment with a hole for each of two players."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics import Box, Comb, Diagram, Lens
from optics.xla.indexing import read
from systems.arguments import reals
from systems.builtin.bandits import Bandit
from systems.environment import Environment, Feedback, advice
from systems.spaces import Discrete, Spaces


class MatrixGame:
    """Two players choose at once, and each is paid from a matrix of its own. Each play is an episode.

    What is recorded of a play is the mean of the two payoffs, and the joint action, which is
    row × columns + column.

    >>> MatrixGame([[1, -1], [-1, 1]], [[-1, 1], [1, -1]])
    MatrixGame(2 × 2)

    Args:
        row, column: the payoffs of each player, both shaped (rows, columns).
    """

    advice = "for a game, use independent_q_learning, or rl.versus with two algorithms"

    def __init__(self, row: ArrayLike, column: ArrayLike) -> None:
        first, second = reals(row, "row", "a matrix", 2), reals(column, "column", "a matrix", 2)
        if first.shape != second.shape:
            raise ValueError(f"column must be shaped {first.shape} as row is, found {second.shape}")
        self.payoffs = np.stack([first, second])

    @property
    def seats(self) -> tuple[Bandit, Bandit]:
        """The game as each player sees it, against an opponent that plays at random."""
        return Bandit(self.payoffs[0].mean(1), deviation=0), Bandit(self.payoffs[1].mean(0), deviation=0)

    def around(self, agents: Diagram) -> Diagram:
        """The game, played by two agents side by side."""
        return Environment(Bandit(self.payoffs.mean(0).ravel(), deviation=0))(Players(self.payoffs)(agents))

    def profile(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of joint actions."""
        return divmod(actions, self.payoffs.shape[2])

    def environment(self) -> Environment:
        raise TypeError(f"{self!r} needs two learners, found one; {self.advice}")

    def __repr__(self) -> str:
        return "MatrixGame({} × {})".format(*self.payoffs.shape[1:])


class Players(Comb):
    """Makes one agent of two: both see the observation, and each hears only of its own payoff."""

    payoffs: np.ndarray
    role = "players"

    def sides(self) -> tuple[Diagram, Diagram, int]:
        return Lens(_twice, dom="observation", cod=["observation"] * 2, name="announce"), Pay(self.payoffs), 0


def _twice(observation: Array) -> tuple[Array, Array]:
    return observation, observation


class Pay(Box):
    payoffs: np.ndarray
    dom, cod = ("row", "column"), ("action",)

    def request(self, spaces: Spaces) -> tuple[Spaces, ...]:
        return tuple(spaces._replace(action=Discrete(size)) for size in self.payoffs.shape[1:])

    def forward(self, row: Array, column: Array) -> tuple[tuple[Array, Array], Array]:
        return (row, column), row * self.payoffs.shape[2] + column

    def backward(self, played: tuple[Array, Array], feedback: Feedback) -> tuple[Feedback, ...]:
        row, column = played
        return tuple(feedback._replace(reward=read(read(own, row), column)) for own in jnp.asarray(self.payoffs))


def game(system: object, user: str) -> MatrixGame:
    """`system`, if it is a matrix game."""
    if not isinstance(system, MatrixGame):
        raise TypeError(f"{user} needs a systems.MatrixGame, found {system!r}; {advice(system)}")
    return system


def prisoners_dilemma() -> MatrixGame:
    """Two players each gain by defecting, and both do worse for it.

    Action 0 cooperates and action 1 defects. In the equilibrium, both defect and get 1.
    """
    own = np.array([[3, 0], [5, 1]])
    return MatrixGame(own, own.T)
