"""What lies between a controller and the plant: a dead time, and a limit on the control's rate."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.xla.indexing import read, write


class Actuator(eqx.Module):
    """Its memory is a ring of the controls given, by step. Starting again never touches the ring.

    Attributes:
        rest: the control before t = 0.
        wait: the dead time of each control, in steps; or a row of them for each state.
        gain: the factor on each control as it arrives.
        move: the most that each control may change in one step.
        longest: the longest wait that the ring has room for.
        load: what is added to each control as it arrives, after the gain.
    """

    rest: np.ndarray
    wait: np.ndarray | Array
    gain: np.ndarray | Array
    move: np.ndarray
    longest: int = eqx.field(static=True)
    load: np.ndarray | Array | None = None

    def blank(self) -> Array:
        return jnp.zeros((1 << (self.longest + 1).bit_length(), len(self.rest)))

    def record(self, ring: Array, step: Array, control: Array) -> Array:
        return write(ring, step & (len(ring) - 1), jnp.asarray(control, ring.dtype))

    def given(self, ring: Array, step: Array) -> Array:
        """The control of a recent step, which may be negative."""
        return jnp.where(step < 0, self.rest, read(ring, step & (len(ring) - 1)))

    def arriving(self, ring: Array, step: Array) -> Array:
        """Two rows: each control as it acts early in the step, and after its `switch`."""
        sent = step - jnp.floor(self.wait).astype(jnp.int32)
        places = list(np.ndindex(sent.shape))
        rows = [[self.given(ring, sent[place] - back)[place[-1]] for place in places] for back in (1, 0)]
        return jnp.array(rows).reshape(2, *sent.shape)

    @property
    def switch(self) -> Array:
        """The share of a step that passes before each control changes."""
        return self.wait - jnp.floor(self.wait)
