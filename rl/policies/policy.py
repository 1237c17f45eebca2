"""A policy, and the kind of box that makes one of values."""

from __future__ import annotations

from typing import Any

import equinox as eqx

from optics import Box
from rl.wires import POLICY, VALUES


class Policy(eqx.Module):
    """A function from an observation to a distribution over actions. It travels on a wire."""

    def __call__(self, observation: Any) -> Any:
        """It has `sample`, `log_probability`, `entropy` and `mode`; on finite actions also `probabilities`, and
        if it is greedy `values`.
        """
        raise NotImplementedError

    def greedy(self) -> Policy:
        """This policy without its exploration."""
        raise NotImplementedError


class PolicyBox(Box):
    """A box from values to a policy. One that can serve an actor has `parameters(actions)`, which gives its own."""

    role = "policy"
    dom, cod = (VALUES,), (POLICY,)

    def backward(self, *_: Any) -> None:
        return None
