"""`rl.design` with no settings, beside the optimum and beside a nonlinear MPC.

    python benchmarks/design.py [GROUP | PLANT ...] [--seeds N]        every seed's cost above the optimum
    python benchmarks/design.py features [--seeds N]                  the default features beside the signature
    python benchmarks/design.py mpc                                   cost and time for each call; it needs casadi

The groups are hard, fresh and others. It prints Markdown. The optimum is that of three horizons, costed over the
first, since a controller must not let go.
"""

import argparse
import math
import time

import jax.numpy as jnp
import numpy as np
from plants import BUILT_IN, LATE, UNSEEN
from plants import HARD as LIMITED
from tables import heading, row

import rl
import systems
from systems import DelaySystem

ONE = [[1.0]]

NAMED = "oscillator, |u| <= 4", "oscillator, |u| <= 3", "oscillator, u >= 0", "hutchinson, u >= 0"
NAMED += "reactor, |u| <= 0.2", "blowflies", "linear-delay, x1 only"
SETTINGS = {"control_cost": 0.1, "dt": 0.1, "horizon": 20}
HARD = {name: (LIMITED | UNSEEN)[name] for name in NAMED} | {
    "unstable dead time": DelaySystem(
        drift=lambda t, x, past: 0.4 * x,
        input_gain=ONE,
        history=[1.0],
        control_bounds=(-1, 1),
        dead_time=1.0,
        **SETTINGS,
    ),
    "late cart": DelaySystem(
        drift=lambda t, x, past: [x[1], 0.0],
        input_gain=[0, 1.0],
        history=[2.0, 0.0],
        control_bounds=(-0.5, 0.5),
        dead_time=0.8,
        observe=[0],
        **SETTINGS,
    ),
}

OTHERS = {name: plant for name, plant in (BUILT_IN | UNSEEN | LIMITED | LATE).items() if name not in HARD}


def convoy(t, x, past):
    """Five cars whose drivers react late, as gaps and speeds."""
    speeds, (late_gaps, late_speeds) = x[5:], jnp.split(past[0], 2)
    return jnp.concatenate([jnp.append(0, speeds[:-1]) - speeds, 2 * jnp.tanh(0.25 * late_gaps) - 0.7 * late_speeds])


FRESH = {
    # A router's queue under TCP, in packets and seconds. The control changes a probability of a few percent.
    "queue": DelaySystem(
        dynamics=lambda t, x, past, u: [4 - 2 * x[0] * past[0, 0] * (2 / 15**2 + u[0]), 240 * (x[0] - 15)],
        delays=[0.25],
        dead_time=0.25,
        history=[17.0, 260.0],
        set_point=[15.0, 175.0],
        control_bounds=(-2 / 15**2, 0.03),
        state_cost=[0, 1e-4],
        control_cost=3e3,
        observe=[1],
        dt=0.025,
        horizon=10,
    ),
    # A ship that cannot hold a course by itself, with a slow rudder.
    "ship": DelaySystem(
        drift=lambda t, x, past: [x[1], (x[1] - 4000 * x[1] ** 3) / 60],
        input_gain=[0, 1e-3],
        history=[0.35, 0.002],
        control_bounds=(-0.5, 0.5),
        rate_limits=0.04,
        dead_time=2.5,
        state_cost=[1, 0],
        control_cost=0.2,
        dt=1,
        horizon=300,
    ),
    # A ball under a magnet, in metres and amperes about the current that holds it.
    "levitation": DelaySystem(
        dynamics=lambda t, x, past, u: [x[1], 9.8 * (1 - ((1 + u[0]) * 0.01 / (0.01 + x[0])) ** 2)],
        history=[1.5e-3, 0.0],
        control_bounds=(-1, 1),
        dead_time=0.0045,
        state_cost=[1e6, 0],
        control_cost=5,
        dt=0.002,
        horizon=0.5,
    ),
    # Ten states, and a control on the first car and the fourth.
    "convoy": DelaySystem(
        drift=convoy,
        input_gain=np.eye(10)[:, [5, 8]],
        delays=[0.8],
        history=[6.0, 0, -3, 0, 0, 0, 0, 1, 0, 0],
        control_bounds=(-1, 0.5),
        control_cost=2,
        dt=0.2,
        horizon=50,
    ),
    # An oven in kelvins and watts, which needs a steady control and is read through a slow wall.
    "oven": DelaySystem(
        drift=lambda t, x, past: [(x[1] - x[0]) / 90, (293 - x[1]) / 400 - 4e-12 * (x[1] ** 4 - 293.0**4)],
        input_gain=[0, 5e-4],
        history=[293.0, 293.0],
        set_point=[450.0, 450.0],
        control_bounds=(0, 2500),
        dead_time=35,
        observe=[0],
        state_cost=[1, 0],
        control_cost=1e-5,
        dt=10,
        horizon=3000,
    ),
    # A gene that represses itself late and oscillates, and that light can only turn up.
    "repressor": DelaySystem(
        drift=lambda t, x, past: [2 / (1 + jnp.abs(past[0, 1]) ** 5) - x[0], 0.8 * (x[0] - x[1])],
        input_gain=lambda t, x, past: jnp.array([1 / (1 + x[1] ** 2), 0]),
        delays=[2.3],
        history=[0.3, 0.4],
        set_point=[1.0, 1.0],
        control_bounds=(0, 2),
        control_cost=0.3,
        dt=0.1,
        horizon=40,
    ),
    # A shower in degrees and litres a second, whose two taps act through pipes of different lengths.
    "shower": DelaySystem(
        dynamics=lambda t, x, past, u: [
            ((0.1 + u[0]) * (60 - x[0]) + (0.1 + u[1]) * (16 - x[0])) / 0.5,
            u.sum() - x[1],
        ],
        controls=2,
        history=[22.0, 0.0],
        set_point=[38.0, 0.0],
        control_bounds=(-0.1, 0.1),
        dead_time=[3.1, 1.0],
        state_cost=[1, 2e3],
        control_cost=500,
        dt=0.25,
        horizon=40,
    ),
}


def long_run_optimum(plant):
    longer = plant if plant.clock else plant.replace(horizon=3 * plant.horizon)
    try:
        return rl.optimal_control(longer).costs[: plant.steps].sum()
    except ValueError:
        return rl.optimal_control(plant).cost


def above(verdict, optimum):
    return 100 * (verdict.cost / optimum - 1) if verdict.stable else math.inf


def every_seed(plants, seeds):
    heading("Plant", "Optimum", *(f"Seed {seed}" for seed in range(seeds)))
    for name, plant in plants.items():
        optimum = long_run_optimum(plant)
        found = [above(rl.design(plant, seed).verdict, optimum) for seed in range(seeds)]
        row(name, f"{optimum:.5g}", *(f"{x:.2f}%" if x < math.inf else "not held" for x in found))


def features(seeds):
    heading("Plant", "Samples, worst", "Signature of depth 2, worst")
    for name in "oscillator, u >= 0", "blowflies", "unstable dead time", "late cart":
        plant, optimum = HARD[name], long_run_optimum(HARD[name])
        diagrams = rl.policy_search(plant), rl.policy_search(plant).swap(features=rl.Signature(2))
        worst = (max(above(rl.design(plant, s, diagram=x).verdict, optimum) for s in range(seeds)) for x in diagrams)
        row(name, *(f"{x:.2f}%" for x in worst))


class Predictive:
    """Multiple shooting by RK4 over `ahead` steps, solved by IPOPT from the last solution. It knows the whole state.

    The delay and the dead time must be whole numbers of steps.
    """

    def __init__(self, plant, field, ahead):
        import casadi

        n, m, dt = plant.states, plant.controls, plant.dt
        lag, wait = round(plant.delays.max(initial=0) / dt), round(plant.dead_time.max() / dt)
        known, sent = casadi.SX.sym("known", n, lag + 1), casadi.SX.sym("sent", m, wait)
        states, controls = casadi.SX.sym("x", n, ahead), casadi.SX.sym("u", m, ahead)
        path, arriving, cost, gaps = casadi.horzcat(known, states), casadi.horzcat(sent, controls), 0, []
        for k in range(ahead):
            x, slope, change, past = path[:, lag + k], 0, 0, (path[:, k], path[:, k + min(lag, 1)])
            for share, weight in (0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1, 1 / 6):
                here = x + share * dt * slope
                slope = casadi.vcat(field(casadi, here, (1 - share) * past[0] + share * past[1], arriving[:, k]))
                change, error = change + weight * dt * slope, here - plant.set_point
                cost += weight * dt * casadi.bilin(plant.state_cost, error, error)
            cost += dt * casadi.bilin(plant.control_cost, controls[:, k], controls[:, k])
            gaps.append(x + change - states[:, k])
        problem = {"x": casadi.veccat(states, controls), "p": casadi.veccat(known, sent), "f": cost}
        options = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-6, "mu_init": 1e-3}}
        self.solver = casadi.nlpsol("mpc", "ipopt", problem | {"g": casadi.vcat(gaps)}, options)
        low, high = (np.tile(bound, ahead) for bound in plant.control_bounds)
        self.bounds = {"lbx": np.append([-np.inf] * n * ahead, low), "ubx": np.append([np.inf] * n * ahead, high)}
        self.known, self.sent = np.tile(plant.start, (lag + 1, 1)), np.zeros((wait, m))
        self.states, self.controls = np.tile(plant.start, (ahead, 1)), np.zeros((ahead, m))

    def __call__(self, x):
        self.known = np.vstack([self.known, x])[1:]
        guess, given = np.append(self.states, self.controls), np.append(self.known, self.sent)
        found = self.solver(x0=guess, p=given, lbg=0, ubg=0, **self.bounds)["x"].full().ravel()
        states, controls = (part.reshape(len(self.states), -1) for part in np.split(found, [self.states.size]))
        self.states, self.controls = (np.vstack([part[1:], part[-1]]) for part in (states, controls))
        self.sent = np.vstack([self.sent, controls[0]])[1:]
        return controls[0]


PREDICTED = {
    "oscillator, |u| <= 4": (lambda m, x, past, u: [x[1], -0.5 * x[1] - 5 * past[0] + u[0]], 100),
    "blowflies": (lambda m, x, past, u: [8 * past[0] * m.exp(-past[0] / 600) - 0.2 * x[0] + u[0]], 150),
    "unstable dead time": (lambda m, x, past, u: [0.4 * x[0] + u[0]], 50),
}


def timed(make, plant, optimum):
    """The seconds to make a controller, its cost in closed loop, and the median time of a call."""
    began = time.perf_counter()
    control, seconds, calls = make(), time.perf_counter() - began, []

    def feedback(observation):
        began = time.perf_counter()
        action = control(observation)
        calls.append(time.perf_counter() - began)
        return action

    cost = systems.simulate(plant, feedback=feedback).cost
    return f"{seconds:.1f} s", f"{cost / optimum - 1:.2%}", f"{1e6 * np.median(calls):,.0f} µs"


def mpc():
    heading("Plant", "Controller", "To make", "Cost above the optimum", "One call")
    for name, (field, ahead) in PREDICTED.items():
        plant, optimum = HARD[name], long_run_optimum(HARD[name])
        row(name, "`rl.design`", *timed(lambda p=plant: rl.design(p).controller, plant, optimum))
        row(name, f"MPC, {ahead} steps", *timed(lambda p=plant, f=field, k=ahead: Predictive(p, f, k), plant, optimum))


if __name__ == "__main__":
    parser, groups = argparse.ArgumentParser(), {"hard": HARD, "others": OTHERS, "fresh": FRESH}
    parser.add_argument("groups", nargs="*", default=list(groups))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for group in arguments.groups:
        if group == "features":
            features(arguments.seeds)
        elif group == "mpc":
            mpc()
        else:
            every_seed(groups.get(group) or {group: (HARD | FRESH | OTHERS)[group]}, arguments.seeds)
