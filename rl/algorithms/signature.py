"""Continuous-time control of delay systems, on the signature of the recent history."""

from optics import Diagram
from rl.algorithms.natural import PlantDefaults
from rl.heads.polynomial import EachControl, Linear, Privileged
from rl.model import Model
from rl.policies.control import DirectControl, ValueGradient
from systems.delay.system import DelaySystem


def value_gradient(
    system: DelaySystem,
    depth: int | None = None,
    window: float | None = None,
    foresight: float | None = None,
    exploration: float = 1.0,
    spread: float = 0.12,
) -> Diagram:
    """A critic on the signature, and the control u = ½ R⁻¹ gᵀ ∇V.

    >>> import systems
    >>> value_gradient(systems.make("hutchinson"))
    update(model >> units >> environment(history(agent)))

    Args:
        depth: of the signature. By default the greatest, from 2 to 4, whose features a head takes in full; under
            a dead time, `Moments` then stand in for it.
        window: its length in time. By default the longest delay or dead time, and if part of the state is hidden
            no less than a quarter of the settling time.
        foresight: the discount's time constant τ. By default twice the horizon.
        exploration: the noise on the controls, as a multiple of its natural size.
        spread: of the training starts around the plant's own, in natural units.
    """
    default = PlantDefaults(system, depth, window, foresight, exploration, spread)
    if system.sensor.observe is not None:
        raise ValueError("value_gradient needs to observe the state itself, to follow gᵀ∇V; use ctac")
    costs = system.state_cost, system.control_cost
    policy = ValueGradient(default.controls(), system.field, *costs, default.transit(), default.closing(0.95))
    model = Model(Linear(clock=default.clock), policy, default.bellman())
    return default.update()(model >> default.interaction())


def ctac(
    system: DelaySystem,
    depth: int | None = None,
    window: float | None = None,
    foresight: float | None = None,
    exploration: float = 1.0,
    spread: float = 0.12,
) -> Diagram:
    """Continuous-time actor-critic: a critic and an actor, both on the signature.

    The settings are those of `value_gradient`.

    >>> import systems
    >>> ctac(systems.make("hutchinson"))
    update(model >> units >> environment(history(agent)))
    """
    default = PlantDefaults(system, depth, window, foresight, exploration, spread)
    policy = DirectControl(default.controls(), default.scales.curvature, default.closing())
    actor = Linear(degree=2, smooth=1, budget=64, clock=default.clock).named("actor")
    model = Model(Privileged(Linear(clock=default.clock)), policy, default.bellman(), actor=EachControl(actor))
    return default.update()(model >> default.interaction(reveal=not system.sensor.perfect))
