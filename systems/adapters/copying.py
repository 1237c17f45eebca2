"""Copies of an environment that was given as an object, and the trial that they behave as it does."""

import copy
import io
import pickle
import random
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Env
from gymnasium.utils import EzPickle

from optics.interpreter.hashing import INSTALLED
from systems.adapters.factory import layers

TRIAL_STEPS = 40


class _AsItIs(cloudpickle.Pickler):
    """Takes an `EzPickle` as it now is, and not as its constructor made it."""

    def reducer_override(self, value: object) -> object:
        if not isinstance(value, EzPickle):
            return super().reducer_override(value)
        # Without the `spec`, which a rebuilt one lacks too, saved work knows it by the same name.
        state = {name: held for name, held in vars(value).items() if name != "spec"}
        return object.__new__, (type(value),), state, None, None, _fill


def pickled(value: object) -> bytes:
    """For another process."""
    _AsItIs(file := io.BytesIO()).dump(value)
    return file.getvalue()


class Snapshot(_AsItIs):
    """An object as `deepcopy` sees it.

    Args:
        closed: whether the user's functions are copied too, with all that they read. Otherwise they are shared.
    """

    def __init__(self, original: object, closed: bool) -> None:
        self._file, self._closed = io.BytesIO(), closed
        self._clones: dict[FunctionType, FunctionType] = {}
        self.reached: dict[int, object] = {}
        super().__init__(self._file)
        self.dump(original)

    def persistent_id(self, value: object) -> int | None:
        """The id of anything that is shared, or that knows how to copy itself."""
        self.reached[id(value)] = value
        if isinstance(value, FunctionType):
            ours = str(value.__module__).partition(".")[0] in ("optics", "systems", "rl")
            library = ours or value.__code__.co_filename.startswith((*INSTALLED, "<frozen"))
            apart = not self._closed or (library and not value.__closure__)
        elif isinstance(value, BuiltinFunctionType):
            apart = not self._closed
        elif isinstance(value, np.ndarray):
            apart = not value.dtype.hasobject
        else:
            apart = isinstance(value, type | ModuleType | weakref.ref) or hasattr(type(value), "__deepcopy__")
        return id(value) if apart else None

    def reducer_override(self, value: object) -> object:
        if isinstance(value, FunctionType) and value not in self._clones.values():
            # cloudpickle copies only a function that it cannot find by name.
            clone = FunctionType(
                value.__code__, value.__globals__, value.__name__, value.__defaults__, value.__closure__
            )
            clone.__kwdefaults__, clone.__dict__ = value.__kwdefaults__, vars(value)
            return copy.copy, (self._clones.setdefault(value, clone),)
        return super().reducer_override(value)

    def restored(self) -> Any:
        return _Restorer(self._file.getvalue(), self.reached).load()


class _Restorer(pickle.Unpickler):
    def __init__(self, pickled: bytes, reached: dict[int, object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._reached, self._copies = reached, dict[int, object]()

    def persistent_load(self, key: int) -> object:
        value = self._reached[key]
        return value if isinstance(value, ModuleType) else copy.deepcopy(value, self._copies)


def _fill(blank: object, state: dict[str, object]) -> None:
    vars(blank).update(state)


def _copy(env: Env, closed: bool) -> Env:
    return Snapshot(env, closed).restored()


def _trial(env: Env, mirrors: Sequence[Env] = (), shown: Env | None = None) -> list[object]:
    """What `env` does under seeded random actions. It is then closed.

    Meanwhile the `mirrors`, which are the original's layers, hold the attributes of `shown` in place of their own.
    """
    with closing(env), ExitStack() as undo:
        for mirror, layer in zip(mirrors, layers(shown or env), strict=False):
            undo.callback(setattr, mirror, "__dict__", vars(mirror))
            mirror.__dict__ = vars(layer)
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        space, over, seen = copy.deepcopy(env.action_space), True, list[object]()
        for seed in np.random.seed, random.seed, space.seed:
            seed(0)
        for step in range(TRIAL_STEPS):
            try:
                outcome = env.reset(seed=step)[:1] if over else env.step(space.sample())[:4]
                over = any(outcome[2:])
                seen.append(pickle.dumps(outcome))
            except Exception as error:  # Perhaps the action was unavailable. A real fault comes up again in training.
                over = True
                seen.append(type(error))
    return seen


def _differ(first: Callable[[], object], second: Callable[[], object]) -> bool:
    """Whether two trials differ, where the first can be repeated."""
    return (seen := first()) != second() and seen == first()


def _loses_links(env: Env) -> bool:
    """Whether one that its constructor has rebuilt differs from its own copy, as when it holds a view of an array."""
    return _differ(lambda: _trial(copy.deepcopy(env)), lambda: _trial(_copy(copy.deepcopy(env), False)))


def copier(env: Env) -> Callable[[], Env]:
    """A function that makes copies of `env` as it now is. `env` is not stepped, and is left as it was.

    Its functions are shared with the copies, unless they lead back to it. Whatever else does, such as a method that
    reads a global variable, shows in a trial: a copy then behaves otherwise when the original seems to move with it.
    """
    stack = layers(env)
    try:
        whole = Snapshot(env, closed=False)
        kept = whole.restored()
        shared = Snapshot(kept, closed=False)
        own = whole.reached.keys() - shared.reached.keys()
        try:
            closed = not own.isdisjoint(Snapshot(kept, closed=True).reached)
            trying = Snapshot(env, closed=True).restored
        except Exception:  # A function reads something that cannot be copied, so they are all shared.
            closed, trying = False, shared.restored
        if _differ(lambda: _trial(trying(), stack, trying()), lambda: _trial(trying(), stack)):
            raise ValueError("a copy still reads the original, perhaps through a global variable")
        if any(_loses_links(layer) for layer in stack if isinstance(layer, EzPickle)):
            raise ValueError("a copy of its attributes behaves otherwise")
        return partial(_copy, trying() if closed else kept, closed)
    except Exception as error:
        raise TypeError(f"{env} cannot be copied ({error}); pass a function that makes it instead") from error
