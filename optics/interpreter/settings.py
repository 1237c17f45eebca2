"""JAX's settings, which hold for one thread at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")

_SETTINGS = {x: x.name for x in vars(jax).values() if isinstance(x, type(jax.enable_x64))}
_SETTINGS[jax.disable_jit] = "jax_disable_jit"  # type: ignore[index]


def inheriting(function: Callable[P, T]) -> Callable[P, T]:
    """The function under the settings that hold here and now, on whichever thread it is called."""
    wanted = {setting: getattr(jax.config, name) for setting, name in _SETTINGS.items()}

    def inherited(*arguments: P.args, **keywords: P.kwargs) -> T:
        with ExitStack() as stack:
            for setting, name in _SETTINGS.items():
                if getattr(jax.config, name) != wanted[setting]:
                    stack.enter_context(setting(wanted[setting]))
            return function(*arguments, **keywords)

    return inherited


@contextmanager
def standard_promotion() -> Iterator[None]:
    """Boxes are written for NumPy's broadcasting and JAX's usual dtypes, however strict the program around them is."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
