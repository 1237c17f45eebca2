"""Two estimates of dS/dt. Each gives the features one step on, S + dt · dS/dt, to the TD error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics import Box
from rl.features.lenses import Features, HistoryWindow, Signature
from rl.features.signatures import levels, outer, prepend


class Slide(NamedTuple):
    """One step of the window, and the features on both sides of it."""

    lens: Features
    window: HistoryWindow
    features: Array
    next_window: HistoryWindow
    next_features: Array


class Derivative(Box):
    role = "derivative"
    dom, cod = ("slide",), ("features",)

    def backward(self, *_: object) -> None:
        return None


class FiniteDifference(Derivative):
    """dS/dt ≈ (S(t + dt) − S(t)) / dt

    >>> import rl, systems
    >>> rl.ctac(systems.make("hutchinson")).swap(derivative=FiniteDifference())
    update(model >> units >> environment(history(agent)))
    """

    def forward(self, slide: Slide) -> tuple[None, Array]:
        return None, slide.next_features


class ChenFormula(Derivative):
    """dW/dt = W ⊗ ẋ(t) − ẋ(t − h) ⊗ W, for the window's own signature W.

    With a base point, S = exp(x(t − h)) ⊗ W, and the product rule gives dS/dt. Both velocities are
    differences over one step.

    >>> import rl, systems
    >>> rl.ctac(systems.make("hutchinson")).swap(derivative=ChenFormula())
    update(model >> units >> environment(history(agent)))
    """

    def forward(self, slide: Slide) -> tuple[None, Array]:
        lens = slide.lens
        if not isinstance(lens, Signature):
            raise TypeError(f"Chen's formula is for signatures, and the features are {type(lens).__name__}")
        path, moved = lens.path(slide.window), lens.path(slide.next_window) - lens.path(slide.window)
        tick = lens.duration * slide.window.tick * (jnp.arange(path.shape[1]) >= slide.window.shape.channels)
        own = levels(path, lens.depth)
        change = [outer(w, moved[-1] + tick) - outer(moved[0] + tick, w) for w in [jnp.ones(()), *own[:-1]]]
        if lens.base_point:
            change = jax.jvp(prepend, (path[0], own), (moved[0], change))[1]
        kept = [level[: slide.window.shape.channels].ravel() for level in change]
        return None, slide.features + jnp.concatenate([jnp.zeros(1), *kept])
