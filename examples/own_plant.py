"""Hold a shower at 38 °C, when the water takes four seconds to come down the pipe."""

import rl
import systems

shower = systems.DelaySystem(
    # x is the temperature at the tap and the shower head. The control is how fast the tap turns.
    drift=lambda t, x, past: [0.0, (past[0, 0] - x[1]) / 1.5],
    input_gain=[1.0, 0.0],
    delays=[4.0],
    history=[20.0, 20.0],
    set_point=[38.0, 38.0],
    state_cost=[0.0, 1.0],
    control_cost=10.0,
    dt=0.2,
    horizon=40.0,
)
run = rl.train(rl.value_gradient(shower), seeds=2)
result, best = rl.evaluate(run), rl.optimal_control(shower)
print(f"the worst seed costs {result.costs.max() / best.cost:.2f} times the optimum")
rl.plot({"learnt": result, "optimum": best}, "shower.png")

control = run.controller()
print("at 20 °C, turn the tap up by", control([20.0, 20.0]).round(1), "°C a second")
