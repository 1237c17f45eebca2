"""Two estimates of dS/dt. Each gives the features one step on, S + dt · dS/dt, to the TD error."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import signax
from jax import Array
from signax.tensor_ops import restricted_exp

from optics import Box
from rl.control.features import Features, Signature, Window


class Slide(NamedTuple):
    """One step of the window, and the features on both sides of it."""

    lens: Features
    window: Window
    features: Array
    next_window: Window
    next_features: Array


class Derivative(Box):
    role = "derivative"
    dom, cod = ("slide",), ("features",)

    def backward(self, *_: Any) -> None:
        return None


class FiniteDifference(Derivative):
    """dS/dt ≈ (S(t + dt) − S(t)) / dt"""

    def forward(self, slide: Slide) -> tuple[None, Array]:
        return None, slide.next_features


class ChenFormula(Derivative):
    """dW/dt = W ⊗ ẋ(t) − ẋ(t − h) ⊗ W, for the window's own signature W.

    With a base point, S = exp(x(t − h)) ⊗ W, and the product rule gives dS/dt. Both velocities are
    differences over one step.
    """

    def forward(self, slide: Slide) -> tuple[None, Array]:
        lens = slide.lens
        if not isinstance(lens, Signature):
            raise TypeError(f"Chen's formula is for signatures, and the features are {type(lens).__name__}")
        path, moved = lens.path(slide.window), lens.path(slide.next_window) - lens.path(slide.window)
        tick = jnp.zeros(path.shape[1]).at[slide.window.knots.shape[1] :].set(slide.window.tick)
        own = signax.signature(path if len(path) > 1 else jnp.vstack([path, path]), lens.depth, flatten=False)
        lower = [jnp.ones(()), *own[:-1]]
        change = [jnp.tensordot(w, moved[-1] + tick, 0) - jnp.tensordot(moved[0] + tick, w, 0) for w in lower]
        if lens.base_point:

            def based(first: Array, own: list[Array]) -> list[Array]:
                return signax.signature_combine(restricted_exp(first, lens.depth), own)

            change = jax.jvp(based, (path[0], own), (moved[0], change))[1]
        return None, slide.features + jnp.concatenate([jnp.zeros(1), *(level.ravel() for level in change)])
