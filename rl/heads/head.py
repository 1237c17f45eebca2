"""The head, which makes values of parameters and an objective of examples; and the coin between two heads."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Diagram, Uniform
from optics.interpreter.initialisation import request
from optics.wires import PyTree
from optics.xla.kernel import settled
from rl.examples import Examples
from rl.heads.values import NO_ACTION_VALUES, Values
from rl.losses import Loss, PolicyLoss, Squared
from rl.objective import Objective
from rl.wires import FUTURE, PARAMETERS, PREDICTION, VALUES, Sample
from systems.environment import Simulator
from systems.spaces import Spaces

Start = Callable[[Array], PyTree]
"""What a head requests of its update: the first parameters, given a random key."""


def once(start: Start) -> Start:
    """Every box that asks gets the parameters that the first to ask, which is the update, has drawn."""
    drawn: list[PyTree] = []

    def parameters(key: Array) -> PyTree:
        if not drawn:
            drawn.append(start(key))
        return drawn[0]

    return parameters


def known(spaces: Spaces | None) -> Spaces:
    if spaces is None:
        raise TypeError(
            "the environment has not said what its spaces are, so the parameters cannot be sized; "
            "give the context request=systems.Spaces(observation, action)"
        )
    return spaces


class Head(Box):
    """θ ↦ values(θ, ·), on three wires: to act by, to be corrected, and to bootstrap from.

    Backward, it makes an objective of the examples that come along the second.

    >>> import rl
    >>> values, prediction, future = Head(rl.Table()).get(jnp.array([[1.0, 2.0]]))
    >>> values.of(0).tolist()
    [1.0, 2.0]
    """

    values: Diagram
    loss: Loss = eqx.field(default_factory=Squared)
    dom, cod = (PARAMETERS,), (VALUES, PREDICTION, FUTURE)
    accepts_back = (None, Examples, None)
    scopes = False

    def request(self, acting: Spaces | None, spaces: Spaces | None, _: object) -> Start:
        if isinstance(self.loss, PolicyLoss):
            raise TypeError(f"{type(self.loss).__name__} is an actor's loss; values take rl.Squared or rl.Huber")
        if acting is not None and spaces is not None and acting.action.size != spaces.action.size:
            raise TypeError(NO_ACTION_VALUES)
        return once(lambda key: request(self.values, known(spaces))[0](key))

    def reported(self, values: PyTree, simulator: Simulator) -> PyTree:
        """A run's values, with −inf for an unavailable action if they have an entry for each state and action."""
        available, regressors = simulator.available, getattr(self.values, "regressors", None)
        if available is None or regressors is None or not isinstance(values, np.ndarray) or values.ndim != 3:
            return values
        if jax.eval_shape(regressors, values[0], simulator.spaces.observation.element).ndim:
            return values
        # A memory or a timer numbers its rows with the latest observation last.
        available = np.atleast_2d(available)
        if values.shape[-1] != available.shape[-1]:
            return values
        return np.where(np.tile(available, (values.shape[-2] // len(available), 1)), values, -np.inf)

    def forward(self, parameters: PyTree) -> tuple[PyTree, tuple[Values, ...]]:
        return parameters, (Values(self.values, parameters),) * 3

    def backward(self, parameters: PyTree, _values: None, examples: Examples, _future: None) -> Objective:
        pending = examples.pending and examples.pending.unjudged()
        return Objective(self.values, parameters, examples._replace(pending=pending), self.loss)


class _Either(Box):
    """The first of two approximators if `heads`, and otherwise the second. Without a toss, their mean."""

    first: Diagram
    second: Diagram
    heads: Array | None
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(self, parameters: tuple[PyTree, PyTree], observation: PyTree) -> tuple[None, Array]:
        first, second = self.first.get(parameters[0], observation), self.second.get(parameters[1], observation)
        return None, (first + second) / 2 if self.heads is None else jnp.where(self.heads, first, second)


class Coin(Box):
    """Two heads as one, for double learning (van Hasselt, 2010). A coin picks the one that learns.

    It gives their mean to act by, that head's values and prediction, and the other's future. So the errors that
    make an action look best are not the errors in its value.

    >>> import rl, systems
    >>> rl.double_q_learning(systems.make("maximisation-bias")).parts["model"].inner.factors[:2]
    (head @ head, coin)
    """

    noise: Sample = eqx.field(default_factory=Uniform)
    dom, cod = (VALUES, PREDICTION, FUTURE) * 2, (VALUES, VALUES, PREDICTION, FUTURE)

    def request(self, acting: Spaces | None, _: object, *others: Spaces | None) -> tuple[Spaces | None, ...]:
        return (acting, *others) * 2

    def joined(self, first: PyTree, second: PyTree) -> PyTree:
        """What a run reports as its values."""
        return jax.tree.map(lambda x, y: (x + y) / 2, first, second)

    def forward(self, *wires: Values) -> tuple[Array, tuple[Values, ...]]:
        def either(place: int, heads: Array | None) -> Values:
            first, second = wires[place], wires[place + 3]
            return Values(
                _Either(first.approximator, second.approximator, heads), (first.parameters, second.parameters)
            )

        heads = self.noise < 0.5
        return heads, (either(0, None), either(0, heads), either(1, heads), either(2, ~heads))

    def backward(
        self, heads: Array, _mean: None, _own: None, examples: Examples, _future: None
    ) -> tuple[Examples | None, ...]:
        # Unless it is settled, each table's write reads the other table, which is then copied at each step.
        error = settled(examples.error)
        if examples.pending is None and not examples.axes:
            examples = examples._replace(target=None, error=error)
        weight = jnp.ones(error.shape[: len(examples.axes)]) if examples.weight is None else examples.weight
        first, second = (examples._replace(weight=jnp.where(turn, weight, 0)) for turn in (heads, ~heads))
        return None, first, None, None, second, None
