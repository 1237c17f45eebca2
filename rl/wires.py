"""The wires of every learner.

    update >> head >> (policy @ prediction @ lag) >> backup >> memory >> environment(features(agent))

| Wire       | Forward                                    | Backward     |
|------------|--------------------------------------------|--------------|
| parameters | any pytree                                 | `Objective`  |
| values     | `Values`, to act by                        | nothing      |
| prediction | `Values`, to be corrected                  | `Examples`   |
| future     | `Values`, to bootstrap from                | nothing      |
| policy     | `Policy`                                   | `Transition` |
| situation  | `Situation`, within the Bellman optic      | its value    |

Before the backup, what comes back along the policy wire is `Examples`, which an actor learns from.
"""

from optics.wires import Wire

PARAMETERS = Wire.typed("parameters", "an update, such as rl.StepSize or rl.Optimiser")
VALUES = Wire.typed("values", "rl.Head, inside rl.Model(values, policy, bellman)")
PREDICTION = Wire.typed("prediction", "rl.Head, inside rl.Model(values, policy, bellman)")
FUTURE = Wire.typed("future", "rl.Head; give a lag to rl.Model as lag=, or swap it in for the part 'target'")
POLICY = Wire.typed("policy", "rl.Model, or a box of memory after it")
SITUATION = Wire.typed("situation", "a step, such as rl.SampledStep; join the two with rl.bellman(step, choice)")
