"""Outside training, what a box beside the agent has learnt is kept and held still. An episode's own memory is not."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, Part, State, Stateful
from optics.interpreter import fold
from optics.interpreter.fold import Memories
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.part import rewrite, walk
from optics.wires import PyTree, Wires, keyless
from systems.environment import Feedback, Simulator
from systems.spaces import Spaces

Learnt = dict[str, tuple[PyTree, PyTree]]
"""By path, a box's memory after training, and for each of its arrays whether it is learnt."""


class Outcome(Box):
    """An environment's answer to any action: this observation, and whether the episode is `over`."""

    observation: PyTree
    spaces: Spaces = eqx.field(static=True)
    over: bool = eqx.field(static=True, default=False)
    dom, cod = ("action",), ()

    def request(self) -> Spaces:
        return self.spaces

    def forward(self, action: Array) -> tuple[None, None]:
        return None, None

    def backward(self, _: None) -> Feedback:
        return Feedback(jnp.zeros(()), self.observation, jnp.bool(self.over), jnp.bool(False))


class Frozen(Stateful):
    box: Stateful
    trained: PyTree
    lasting: PyTree

    @property
    def dom(self) -> Wires:
        return self.box.dom

    @property
    def cod(self) -> Wires:
        return self.box.cod

    def request(self, *requests: PyTree) -> PyTree:
        return self.box.request(*requests)

    def initial(self, *given: PyTree) -> PyTree:
        return self.box.initial(*given)

    def forward(self, memory: PyTree, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        return self.box.forward(jax.tree.map(jnp.where, self.lasting, self.trained, memory), *inputs)

    def backward(self, *given: PyTree) -> PyTree:
        return self.box.backward(*given)


def frozen(resolved: Diagram, kept: Learnt) -> Diagram:
    def rule(part: Part) -> Part:
        if isinstance(part, Stateful) and part.name in kept:
            return Frozen(part, *kept[part.name], label=part.name)
        return part

    return rewrite(resolved, rule) if kept else resolved


def learnt(policy: State, agent: Diagram, simulator: Simulator, trained: Memories) -> Learnt:
    """Found by playing episodes of one step, from a box's trained memory and from its first.

    It has learnt something if the agent's wires still differ in the second episode, and then that is each array
    which still differs. Of the copies of an environment, the first stands for all.
    """
    seen = jax.tree.map(lambda x: x + 0.37 if eqx.is_inexact_array(x) else x, simulator.observe(simulator.blank()))
    diagram = resolve(State(*policy.values, seen) >> agent >> Outcome(seen, simulator.spaces, over=True))
    start, found = init(diagram, 0), {}
    episodic = {box.name: box.episodic for _, box in walk(diagram) if isinstance(box, Stateful)}

    def played(memory: Memories) -> tuple[Memories, PyTree]:
        after, _, taps = fold.step(diagram, fold.step(diagram, start._replace(memory=start.memory | memory))[0])
        return after.memory, eqx.filter(taps.forward, eqx.is_array)

    def differs(one: PyTree, other: PyTree) -> PyTree:
        return jax.tree.map(lambda x, y: jnp.any(keyless(x) != keyless(y)), one, other)

    afresh, wires = played({})
    for path, memory in trained.items():
        memory = jax.tree.map(lambda x, like: x[(0,) * (x.ndim - like.ndim)], memory, start.memory[path])
        after, own = played({path: memory})
        shows = jnp.array(jax.tree.leaves(differs(own, wires))).any() | (episodic[path] is False)
        found[path] = memory, jax.tree.map(shows.__and__, differs(after[path], afresh[path]))
    return found
