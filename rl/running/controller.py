"""A learnt policy as a plain function, for anyone's control loop."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import Static
from jax import Array
from numpy.typing import ArrayLike

from optics import Diagram, Snapshot, State
from optics.interpreter import fold
from optics.interpreter.initialisation import init
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import resolve
from optics.part import offered as offered_by
from optics.part import replace, rewrite
from optics.wires import PyTree
from optics.wording import some
from rl.running.freezing import Learnt, Outcome, frozen
from rl.running.setup import Setup, final_policy
from systems.arguments import vector
from systems.delay.plant import Plant
from systems.delay.system import DelaySystem, Earlier
from systems.delay.upsets import Service
from systems.masks import Masked, offered
from systems.naming import Naming, numerals
from systems.spaces import Discrete

Memory = tuple[Snapshot, Array, tuple[Array, ...]]
"""The agent's, before the latest step; that step's observation; and how the episode began."""

FIXED = "only what `design` makes for a plant with outputs, a load or uncertainty can change its set point or take over"


class Acting(NamedTuple):
    """All that acting takes: the final policies, the agent, and what the boxes beside it have learnt."""

    policies: tuple[PyTree, ...]
    agent: Diagram
    outcome: Outcome
    learnt: Learnt

    def closed(self, observation: Array, following: Array) -> Diagram:
        step = State(*self.policies, observation) >> self.agent >> replace(self.outcome, observation=following)
        return frozen(resolve(step), self.learnt)

    def started(self, start: tuple[Array, ...]) -> "Acting":
        """`start` is the control before the first step, and whether it is taken over."""
        return self._replace(agent=rewrite(self.agent, lambda x: x.held_at(*start) if hasattr(x, "held_at") else x))


def _policies(parts: tuple[Diagram, None], trained: Snapshot) -> tuple[PyTree, Static]:
    arrays, rest = eqx.partition(final_policy(parts[0], trained).values, eqx.is_array)
    return arrays, Static(rest)


def _acting(setup: Setup, snapshot: Snapshot) -> Acting:
    arrays, rest = setup.with_policy(None).call(_policies, snapshot)
    outcome = Outcome(None, setup.simulator.spaces)
    return Acting(eqx.combine(arrays, rest.value), setup.agent, outcome, setup.learnt(snapshot))


class Controller:
    """`control(x)` gives the action for the latest observation. Call it once for each step.

    For a Gymnasium environment, both are as the environment has them. Where it masks its actions,
    call `control(observation, info["action_mask"])`, unless the mask is in the observation. Given a
    state by its name, it gives the action by its name.

    It runs the same agent as training did, so it keeps its own window of history. Until `reset`
    says otherwise, the past is the plant's own history, moved to meet the first observation.

    >>> import rl, systems
    >>> control = rl.train(rl.value_iteration(systems.make("CliffWalking-v1")), steps=20).controller()
    >>> control(36), control(24)  # up from the start, and then right
    (0, 1)

    Attributes:
        dt, horizon: the time between calls, and how many it is good for.
        rest: for a controller with a `set_point`, the control that it starts from.
    """

    def __init__(self, setup: Setup, snapshot: Snapshot) -> None:
        self._spaces, self._agent = setup.simulator.spaces, setup.agent
        self._available, self._codings = setup.simulator.available, setup.simulator.codings
        self._naming = getattr(setup.simulator, "naming", None) or Naming(None, None)
        self._numbers = {name: number for number, name in enumerate(self._naming.states or ())}
        self._ambiguous = numerals(self._naming.states) or numerals(self._naming.actions)
        self.horizon, self.dt = min(setup.offers("valid_steps"), default=np.inf), setup.simulator.dt
        self._windowed = bool(offered_by(self._agent, "after"))
        self._simulator = simulator = setup.simulator
        self.rest = simulator.actuator.rest if isinstance(simulator, Service) else None
        self._set_point = self._asked = simulator.set_point.copy() if isinstance(simulator, Service) else np.zeros(0)
        with self._precision():
            self._acting = _acting(setup, snapshot)
        self.reset()

    @property
    def sizes(self) -> tuple[int, int]:
        """Of an observation and of an action."""
        return self._spaces.observation.size - len(self._set_point), self._spaces.action.size

    @property
    def set_point(self) -> np.ndarray:
        """Where the outputs are held. It may change between any two calls."""
        if self.rest is None:
            raise AttributeError(FIXED)
        return self._set_point

    @set_point.setter
    def set_point(self, value: ArrayLike) -> None:
        if self.rest is None:
            raise ValueError(FIXED)
        self._set_point = self._asked = vector(value, "set_point", len(self._set_point))

    def reset(self, history: Earlier | None = None, control: ArrayLike | None = None) -> None:
        """Start a new episode.

        Args:
            history: the observations before the first, as a constant or a function of t < 0.
            control: the one that is acting now, to take over from it without a bump. The next call gives it again.
        """
        if control is not None and self.rest is None:
            raise ValueError(FIXED)
        start = self.rest if control is None else vector(control, "control", self.sizes[1])
        self._start = np.zeros(0) if start is None else start, np.array(control is not None)
        agent = self._agent
        if history is not None:
            if not self._windowed:
                raise ValueError("this controller keeps no window, so it takes no history")
            agent = rewrite(agent, lambda part: part.after(history) if hasattr(part, "after") else part)
        self._acting = self._acting._replace(agent=agent)
        with self._precision():
            self._compiled = Compiled(self._acting)
        self._memory: Memory | None = None
        self._steps = 0

    def _precision(self) -> AbstractContextManager[None]:
        """A sum of small moves needs double precision, or it would stop short of the set point."""
        return nullcontext() if self.rest is None else jax.enable_x64()

    def first(self, observation: Array, control: Array, taking_over: Array) -> tuple[Array, Memory]:
        """The first step as a pure function: the action and the memory. An observation ends with any set point."""
        return _first(self._acting, observation, control, taking_over)

    def following(self, memory: Memory, observation: Array) -> tuple[Array, Memory]:
        """Each later step, likewise."""
        return _next(self._acting, memory, observation)

    def attach(self, plant: DelaySystem) -> int:
        """Start an episode from this plant's history. It gives the number of the plant's steps in each of its own.

        It goes to the plant's set point, unless that is the one that it was designed for and it was told another.
        """
        ratio, longest = 1 if self.dt is None else self.dt / plant.dt, plant.delays.max(initial=0)
        if abs(ratio - round(ratio)) > 1e-6 * ratio:
            raise ValueError(f"the controller acts every {self.dt:g}, so dt must divide that; found {plant.dt:g}")
        self.reset((lambda t: plant.sensor.exact(plant.history(max(t, -longest)))) if self._windowed else None)
        simulator, aim = self._simulator, plant.sensor.exact(plant.set_point)
        if isinstance(simulator, Service) and (len(aim), plant.controls) == self.sizes:
            aim, self._start = aim[list(simulator.outputs)], (plant.rest, np.array(False))
            told = not _same(self._asked, simulator.set_point)
            self._set_point = self._asked if _same(aim, simulator.set_point) or (told and not plant.duty) else aim
        elif isinstance(simulator, Plant) and len(aim) == self.sizes[0]:
            own = simulator.sensor.exact(simulator.integrator.set_point)
            if not _same(aim, own):
                raise ValueError(f"the controller is for the set point {own}, and this plant has {aim}; {FIXED}")
        return round(ratio)

    def __call__(self, observation: PyTree, action_mask: PyTree = None) -> PyTree:
        states, actions = self._naming.states, self._naming.actions
        if isinstance(observation, str) and (states or actions):
            state = self._numbers.get(observation) if states else int(observation) if observation.isdecimal() else None
            if state is None:
                known = f"the states are {some(states)}" if states else "the states are numbered"
                raise ValueError(f"no state is named {observation!r}; {known}")
            action = self._act(state, action_mask)
            return action if actions is None else actions[action]
        if self._ambiguous and isinstance(self._spaces.observation, Discrete):
            raise ValueError(
                "this system numbers its states or actions in its own way, so an integer could be a name or a "
                f"position; give the state's name as text, as in control({states[0] if states else '0'!r})"
            )
        action = self._act(observation, action_mask)
        return actions[action] if actions and self._ambiguous else action

    def _act(self, observation: PyTree, action_mask: PyTree) -> PyTree:
        if action_mask is None and isinstance(observation, dict):
            action_mask = observation.get("action_mask")
        observation = self._checked(self._codings[0].encode(observation) if self._codings else observation)
        if action_mask is not None or getattr(self._spaces.action, "masked", False):
            observation = Masked(observation, self._flags(observation, action_mask))
        if self._steps >= self.horizon:
            raise ValueError(
                f"the plant depends on time, so its controller is for {self._steps:,} steps; "
                "call reset(), or train with a longer horizon"
            )
        self._steps += 1
        observation = observation if self.rest is None else np.append(observation, self._set_point)
        with self._precision():
            if self._memory is None:
                action, self._memory = self._compiled.call(_first, observation, *self._start)
            else:
                action, self._memory = self._compiled.call(_next, self._memory, observation)
        action = int(action) if action.dtype == jnp.int32 else np.array(action, float)
        return self._codings[1].decode(action) if self._codings else action

    def _flags(self, observation: np.ndarray, mask: PyTree) -> np.ndarray:
        """What the caller allows, and within that what is known to be available, if that leaves anything."""
        known, size = self._available, self._spaces.action.size
        known = known if known is None or known.ndim == 1 else known[observation]
        if mask is None:
            if known is None:
                raise ValueError(
                    "this system masks its actions, so call the controller with (observation, action_mask)"
                )
            return known
        if not isinstance(self._spaces.action, Discrete):
            raise TypeError(f"an action_mask needs finitely many actions, but here an action is {self._spaces.action}")
        flags = self._codings[1].flags(mask) if self._codings else np.asarray(mask) != 0
        if flags.shape != (size,) or not flags.any():
            raise ValueError(f"action_mask must be {size} flags, one at least true, found {mask!r}")
        return flags if known is None or not (flags & known).any() else flags & known

    def _checked(self, observation: PyTree) -> np.ndarray:
        if isinstance(observation, tuple | dict):
            observation = np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(observation)])
        given, size = np.asarray(observation), self.sizes[0]
        if isinstance(self._spaces.observation, Discrete):
            if given.shape or given.dtype.kind not in "iu" or not 0 <= given < size:
                raise ValueError(f"the observation must be an integer from 0 to {size - 1}, found {observation!r}")
            return given.astype(np.int32)
        if given.size != size or given.dtype.kind not in "iuf" or not np.isfinite(given).all():
            raise ValueError(f"the observation must be {size} finite numbers, found {observation!r}")
        return given.astype(float).reshape(size)


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(one, other, 1e-7, 1e-9 * np.abs(other).max(initial=0))


def _action(diagram: Diagram, snapshot: Snapshot) -> Array:
    return fold.peek(diagram, snapshot).forward["outcome"]["action"]


def _first(acting: Acting, observation: Array, *start: Array) -> tuple[Array, Memory]:
    diagram = acting.started(start).closed(observation, observation)
    return _action(diagram, snapshot := init(diagram, 0)), (snapshot, observation, start)


def _next(acting: Acting, memory: Memory, observation: Array) -> tuple[Array, Memory]:
    """Finish the previous step, now that its outcome is known, and begin this one."""
    (snapshot, previous, start), acting = memory, acting.started(memory[2])
    snapshot = fold.step(acting.closed(previous, observation), snapshot)[0]
    return _action(acting.closed(observation, observation), snapshot), (snapshot, observation, start)


def _each(parts: tuple[Acting, Array | None], states: Array) -> Array:
    return jax.lax.map(lambda x: _first(parts[0], offered(parts[1], x))[0], states, batch_size=1024)


def greedy_actions(setup: Setup, snapshot: Snapshot, states: np.ndarray) -> np.ndarray:
    """The controller's first action from each of many states."""
    return np.asarray(Compiled((_acting(setup, snapshot), setup.simulator.available)).call(_each, states))
