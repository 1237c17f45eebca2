"""Where copies of a Gymnasium environment come from, and what they say, as 32-bit words."""

from __future__ import annotations

import struct
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from types import FunctionType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from numpy.typing import ArrayLike

from optics.interpreter.hashing import attributes, in_library, members, stable_repr
from optics.wires import PyTree
from systems.adapters.coding import MASK, REMEMBERED, Index, action_coding, coding
from systems.adapters.relay import Outside
from systems.loading import own_code
from systems.spaces import Spaces

INSTEAD = "optics-rl makes the copies and does the resets, so pass one plain environment, as gymnasium.make gives"

SIGNS_OF_RESETTING = {"final_obs", "final_observation", "terminal_observation"}

INCIDENTAL = {"env", "spec", "_cached_spec", "metadata", "render_mode", "_np_random", "_np_random_seed"}

Info = dict[str, Any]

_HEAD, _TABULAR = struct.Struct("fI"), struct.Struct("fII")


def layers(env: object) -> list[Env]:
    """The wrappers, outermost first, and then the environment itself. Anything else is refused."""
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "num_envs"):
        raise TypeError(f"{type(env).__name__} is a vector environment; {INSTEAD}")
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"expected a gymnasium.Env, its id or a function that makes one, found {env!r}")
    if isinstance(env, gymnasium.wrappers.Autoreset):
        raise ValueError(f"the wrapper Autoreset resets the environment by itself; {INSTEAD}")
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def time_limit(env: Env) -> int | None:
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    return min(limits, default=None)


def _traits(env: Env) -> dict[str, str]:
    """The classes, arguments, attributes and methods of an environment and its wrappers."""
    stack = [layer for layer in layers(env) if not isinstance(layer, OrderEnforcing | PassiveEnvChecker)]
    found = {"layers": stable_repr([type(layer) for layer in stack])}
    for depth, layer in enumerate(stack[::-1]):
        known = vars(layer)
        if depth and in_library(type(layer)):
            known = known.get("_saved_kwargs", {})
        elif not depth:
            known = getattr(layer.spec, "kwargs", {}) | known
        known = {name: value for name, value in known.items() if name not in INCIDENTAL}
        texts = attributes(known, set(map(id, stack))) | members(type(layer))
        found |= {f"wrapper {depth}.{name}" if depth else name: text for name, text in texts.items()}
    return found


class Factory(Outside):
    """An answer is the reward, the flags terminated + 2 × truncated, the observation's code, and any mask.

    Args:
        env: a copy to look at, which is then closed.
        opaque: why the environment's dynamics cannot be read.
        processes: the most that may step its copies.
        copied: whether `make` only copies an object, so that the `traits` can wait until they are needed.
    """

    def __init__(
        self, make: Callable[[], Env], env: Env, masks: bool, opaque: str, processes: int | None, copied: bool = False
    ) -> None:
        self.make, self.opaque, self.processes = make, opaque, processes
        self._plain: dict[bytes, int] = {}
        self._known: dict[tuple[object, ...], bytes] = {}
        with closing(env):
            self.name = getattr(env.unwrapped.spec, "id", type(env.unwrapped).__name__)
            self.time_limit = time_limit(env)
            self.observations, self.actions = coding(env.observation_space), action_coding(env.action_space)
            before = None if copied else _traits(env)
            self._method = masks and env.has_wrapper_attr("action_masks")
            with own_code("the environment"):
                first = env.reset(seed=0)
            if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
                raise TypeError(f"the environment's reset must return (observation, info), found {first!r}")
            self._indexed, self._finite = isinstance(self.actions, Index), isinstance(self.observations, Index)
            self.masked = masks and self._mask(env, *first) is not None
            if before is not None:
                self.traits = self._lasting(before, env)
            self._unwanted = SIGNS_OF_RESETTING | ({MASK} if masks and not self.masked else set())
            if self.masked and not self._indexed:
                raise TypeError(
                    f"an action mask needs finitely many actions, found {env.action_space}; or pass masks=False"
                )
            self.spaces = Spaces(self.observations.space, self.actions.space).masking(self.masked)
            self._repeating = self._finite and not self.masked
            self.width = len(self._answer(env, first[0], 0.0, 0, first[1])) // 4

    @cached_property
    def request(self) -> struct.Struct:
        """How a step is asked for: by the episode's seed and the action."""
        return struct.Struct(f"8s4x{4 if self._indexed else 4 * self.actions.space.size}s")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "request"}

    def footprint(self, env: Env) -> str:
        """A hash of all that the user's code reads outside a copy. It changes if that code keeps a count or a log."""
        stack = layers(env)
        functions = [x for layer in stack for x in vars(layer).values() if isinstance(x, FunctionType | partial)]
        return stable_repr([self.make, functions, [members(type(layer), False) for layer in stack]], by_source=False)

    @cached_property
    def traits(self) -> dict[str, str]:
        """What tells it from other environments. What a reset changes is state, and is none of them."""
        with closing(self.make()) as env:
            before = _traits(env)
            self.reset(env, 0)
            return self._lasting(before, env)

    def _lasting(self, before: dict[str, str], env: Env) -> dict[str, str]:
        return dict(sorted(before.items() & _traits(env).items())) | {"name": self.name, "masked": str(self.masked)}

    def _mask(self, env: Env, observation: PyTree, info: Info) -> ArrayLike | None:
        if self._method:
            return env.get_wrapper_attr("action_masks")()
        return observation[MASK] if isinstance(observation, dict) and MASK in observation else info.get(MASK)

    def _answer(self, env: Env, observation: PyTree, reward: float, flags: int, info: Info) -> bytes:
        try:
            code = self.observations.encode(observation)
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{self.name} gave an observation outside its observation_space: {error}") from None
        if self._finite:
            answer = _TABULAR.pack(reward, flags, code)
        else:
            answer = _HEAD.pack(reward, flags) + code.astype(np.float32, copy=False).tobytes()
        if not self.masked:
            return answer
        mask, actions = self._mask(env, observation, info), self.actions
        available = np.zeros(actions.space.size, bool) if mask is None else actions.flags(mask)  # type: ignore[attr-defined]
        if not available.any():
            if not flags:
                raise ValueError(f"{self.name} has no action available at {observation!r}, but its episode goes on")
            available = ~available
        return answer + available.astype(np.uint32).tobytes()

    def reset(self, env: Any, seed: int) -> bytes:
        with own_code("the environment"):
            observation, info = env.reset(seed=seed)
        return self._answer(env, observation, 0.0, 0, info)

    def step(self, env: Any, words: bytes) -> bytes:
        """`words` are an index, or a vector in single precision."""
        action = self._plain.get(words)
        if action is None:
            action = self.actions.decode(
                int.from_bytes(words, "little") if self._indexed else np.frombuffer(words, np.float32)
            )
            if type(action) is int:
                self._plain[words] = action
        try:
            outcome = env.step(action)
        except Exception:
            with own_code("the environment"):
                raise
        if len(outcome) != 5:
            raise TypeError("the environment's step must return (observation, reward, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = outcome
        if info and not self._unwanted.isdisjoint(info):
            if MASK in info and MASK in self._unwanted:
                raise ValueError(f"{self.name} gives an {MASK} from step, so it must give one from reset too")
            raise ValueError(f"{self.name} resets itself, as its info shows; {INSTEAD}")
        if not self._repeating:
            return self._checked(env, *outcome)
        try:
            return self._known[observation, reward, terminated, truncated]
        except KeyError:
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            return self._known.setdefault(tuple(outcome[:4]), self._checked(env, *outcome))
        except TypeError:
            self._repeating = False
        return self._checked(env, *outcome)

    def _checked(
        self, env: Env, observation: object, reward: Any, terminated: bool, truncated: bool, info: Info
    ) -> bytes:
        if not isinstance(reward, float | int):
            if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
                raise TypeError(f"{self.name} gave the reward {reward!r}, which is not one number")
            reward = np.asarray(reward).item()
        return self._answer(env, observation, reward, (1 if terminated else 0) | (2 if truncated else 0), info)
