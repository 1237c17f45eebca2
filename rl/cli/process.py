"""Settings for a process of our own, mostly to start sooner. A program that imports the library gets none of them."""

import contextlib
import gc
import logging
import os
import platform

from platformdirs import user_cache_path

from rl.cli import main

CACHE_BYTES = 2**26
"""JAX looks at every entry whenever it adds one, so a larger cache would slow a first run."""


def _cache_compilations() -> None:
    """Compiled code suits one processor, so machines that share a home folder each have their own.

    JAX itself heeds JAX_ENABLE_COMPILATION_CACHE.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = user_cache_path("optics-rl") / f"compiled-{platform.node()}"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")


def command() -> None:
    _cache_compilations()
    notices = logging.getLogger("systems")
    notices.setLevel(logging.INFO)
    notices.addHandler(logging.StreamHandler())
    # Importing and tracing make many objects and little garbage, and at exit there is no need to look for any.
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()
