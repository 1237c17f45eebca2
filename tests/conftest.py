import pytest
from hypothesis import HealthCheck, settings

import systems

settings.register_profile(
    "quick", max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def cliff():
    return systems.make("CliffWalking-v1")


@pytest.fixture(scope="session")
def lake():
    return systems.make("FrozenLake-v1")


@pytest.fixture(scope="session")
def reactor():
    return systems.make("reactor")
