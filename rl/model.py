"""The model: the one composite between every update and its agent."""

from typing import TypeVar

import equinox as eqx

from optics import Diagram, Discard, identity
from optics.counts import whole
from optics.diagram import Group
from optics.part import walk
from rl.heads.actor import Actor, Split
from rl.heads.ascent import Ascent
from rl.heads.critics import Critics, Maximiser
from rl.heads.head import Coin, Head
from rl.losses import Loss, PolicyGradient, Squared
from rl.policies.greedy import Argmax, Behave
from rl.targets.backup import Backup
from rl.wires import FUTURE, PARAMETERS, POLICY, PREDICTION, VALUES

P = TypeVar("P", bound=Diagram)


class Model(Group):
    """The lens (parameters, objective) → (policy, experience), as a composite of small ones.

        head >> policy @ prediction @ lag >> backup

    Forward, the policy that the values imply. Backward, how wrong they were on the experience:
    δ = (bellman >> future)(policy, experience) − values(s, a).

    >>> import rl
    >>> Model(rl.Table(), rl.EpsilonGreedy(0.1), rl.bellman(rl.SampledStep(0.9), rl.Max())).inner
    head >> policy @ identity(prediction) @ target[identity(future)] >> backup

    Args:
        bellman, evaluation: see `Backup`.
        lag: older values to bootstrap from, such as `TargetNetwork`. Its slot is named "target".
        loss: by default `Squared`. With an actor it is the actor's, by default `PolicyGradient`.
        actor: a second head, of whose outputs `policy` is made. The `values` are then its critic's: by state, or
            if `bellman` has a choice by state and real action, with several joined by `@`. See `Critics`.
        updates: with 2, there is a wire for each head's own update: the actor's and the critic's, or without an
            actor those of two sets of values that learn by turns. See `Coin`.
        default_steps: the budget of a run that is given none.
    """

    default_steps: int | None = eqx.field(static=True, default=None)
    role = "model"

    def __init__(
        self,
        values: Diagram,
        policy: Diagram,
        bellman: Diagram,
        *,
        lag: Diagram | None = None,
        loss: Loss | None = None,
        evaluation: Diagram | None = None,
        actor: Diagram | None = None,
        updates: int = 1,
        default_steps: int | None = None,
    ) -> None:
        self.default_steps = None if default_steps is None else whole(default_steps, "default_steps")
        rest = identity(PREDICTION) @ (identity(FUTURE) if lag is None else lag).named("target")
        backup, alone = Backup(bellman, evaluation), whole(updates, "updates", most=2) == 1
        if actor is not None:
            named, fit = actor.named("actor") if actor.name == "values" else actor, Squared(label="value-loss")
            if len(bellman.dom) == 1:
                critic = Head(values, fit) >> Discard((VALUES,)) @ rest
                heads = Actor(named, policy, loss or PolicyGradient()) @ critic
            elif isinstance(loss, Ascent):
                critic = identity(PARAMETERS) @ Critics(values, fit)
                heads = critic >> Maximiser(named, policy, loss) >> identity(POLICY) @ rest
            else:
                raise TypeError(
                    "an actor's critic values states, so give it a step such as rl.GAE, without rl.bellman; "
                    "to value real actions, the loss must be rl.SoftGradient or rl.DeterministicGradient"
                )
            self.inner = (Split() >> heads if alone else heads) >> backup
        elif alone:
            self.inner = Head(values, loss or Squared()) >> policy @ rest >> backup
        else:
            head = Head(values, loss or Squared())
            self.inner = head @ head >> Coin() >> policy @ Argmax() @ rest >> identity(POLICY) @ backup >> Behave()

    def __init_subclass__(cls) -> None:
        if {"forward", "backward"} & set(vars(cls)):
            raise TypeError(
                f"rl.Model is a composite, so the passes of {cls.__name__} would never run; to change the error, "
                "subclass rl.Shaping or rl.Backup, and swap that in for the part 'backup'"
            )

    @property
    def values(self) -> Diagram:
        return self._part(Head).values

    @property
    def policy(self) -> Diagram:
        return self.parts["policy"]  # type: ignore[return-value]

    @property
    def bellman(self) -> Diagram:
        return self._part(Backup).bellman

    def _part(self, kind: type[P]) -> P:
        return next(part for _, part in walk(self) if isinstance(part, kind))

    def __repr__(self) -> str:
        return self.name
