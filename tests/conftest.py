import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import systems

settings.register_profile(
    "quick", max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Most of the suite's time goes on compiling, so its workers and their subprocesses share what they compile.
if "PYTEST_XDIST_WORKER" not in os.environ:
    CACHE = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = CACHE.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
gc.set_threshold(200_000)


@pytest.fixture(scope="session")
def cliff():
    return systems.make("CliffWalking-v1")


@pytest.fixture(scope="session")
def lake():
    return systems.make("FrozenLake-v1")


@pytest.fixture(scope="session")
def reactor():
    return systems.make("reactor")
