import math
import re

import numpy as np
import pytest

import rl
import systems
from rl.running.budget import Goal
from rl.running.chunks import chunk, enough
from rl.running.setup import Setup


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [
        ("dyna_q", "Taxi-v4"),
        pytest.param("td3", "Pendulum-v1", marks=pytest.mark.slow),
        pytest.param("rainbow", "CartPole-v1", marks=pytest.mark.slow),
    ],
)
def test_the_compiled_loop_copies_no_large_memory(algorithm, name):
    setup = Setup(getattr(rl, algorithm)(systems.make(name)))
    given = setup.program.shapes, np.int32(0), enough(setup, Goal())
    code = setup.program.trace(chunk, *given, donate=True, watched=setup.watched).lower().compile().as_text()
    copied = re.findall(r"= \w+\[([\d,]+)\]\S* copy\(", code.partition("\nENTRY")[0])
    assert max((math.prod(map(int, shape.split(","))) for shape in copied), default=0) < 100_000
