"""The category of optics, and its interpreter in JAX."""

import lazy_loader

from optics.batching import Copies, Unroll
from optics.context import Comb, Context
from optics.diagram import Box, Diagram, braid, identity
from optics.interpreter.fold import Snapshot, Taps
from optics.interpreter.program import Program, compile
from optics.iteration import Blank, Iteration, Stateful
from optics.optic import Continuation, Discard, K, Lens, Optic, State
from optics.para import Para
from optics.part import Part
from optics.sources import Key, LinearSchedule, Noise, Normal, Schedule, Uniform
from optics.wires import WireError
from optics.xla.indexing import read, write

__all__ = [
    "Blank",
    "Box",
    "Comb",
    "Context",
    "Continuation",
    "Copies",
    "Diagram",
    "Discard",
    "Iteration",
    "K",
    "Key",
    "Lens",
    "LinearSchedule",
    "Noise",
    "Normal",
    "Optic",
    "Para",
    "Part",
    "Program",
    "Schedule",
    "Snapshot",
    "State",
    "Stateful",
    "Taps",
    "Uniform",
    "Unroll",
    "WireError",
    "braid",
    "compile",
    "identity",
    "read",
    "write",
]

__getattr__ = lazy_loader.attach(__name__, ["laws"])[0]
