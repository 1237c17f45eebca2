"""Exact solution of finite MDPs beside QuantEcon, and the readers of files beside pandas and NumPy.

A problem is a pair of arrays: transitions shaped (S, A, S), or sparse and shaped (S × A, S), and rewards
shaped (S, A), with −inf for an action that is unavailable.
"""

from harness import Row, Side

TOL = 1e-6


def _matrix(successors, probabilities):
    """From arrays shaped (S, A, outcomes)."""
    import numpy as np
    from scipy import sparse

    states, actions, width = successors.shape
    offsets = np.arange(0, successors.size + 1, width, dtype=np.int32)
    entries = np.broadcast_to(probabilities, successors.shape).flatten(), successors.astype(np.int32).ravel(), offsets
    matrix = sparse.csr_array(entries, (states * actions, states))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def scattered(states, actions, width):
    import numpy as np

    rng = np.random.default_rng(0)
    weights = rng.random((states, actions, width))
    weights /= weights.sum(-1, keepdims=True)
    return _matrix(rng.integers(states, size=weights.shape, dtype=np.int32), weights), rng.random((states, actions))


def uneven(states, actions):
    """Most pairs have a few successors, and some have thousands."""
    import numpy as np
    from scipy import sparse

    rng = np.random.default_rng(0)
    lengths = np.minimum(2 * (1 + rng.pareto(1.3, states * actions)), 5000).astype(int)
    offsets, weights = np.append(0, lengths.cumsum()).astype(np.int32), rng.random(lengths.sum())
    weights /= np.repeat(np.add.reduceat(weights, offsets[:-1]), lengths)
    successors = rng.integers(states, size=len(weights), dtype=np.int32)
    return sparse.csr_array((weights, successors, offsets), (states * actions, states)), rng.random((states, actions))


def episodic(states, actions, width):
    """Any step may be the last, with a chance of up to 2%. Rewards have either sign."""
    import numpy as np

    rng = np.random.default_rng(0)
    weights = rng.random((states, actions, width))
    weights[..., 0] *= 0.01 * width
    weights /= weights.sum(-1, keepdims=True)
    successors = rng.integers(states, size=weights.shape, dtype=np.int32)
    rewards = rng.normal(size=(states, actions))
    successors[..., 0], successors[0], rewards[0] = 0, 0, 0
    return _matrix(successors, weights), rewards


def dense(states, actions, rewards="random"):
    """`rewards` names a method of NumPy's generator."""
    import numpy as np

    rng = np.random.default_rng(0)
    weights = rng.random((states, actions, states))
    weights /= weights.sum(-1, keepdims=True)
    return weights, getattr(rng, rewards)(size=(states, actions))


def grid(side, slip=0.2):
    """Each step costs 1 until the far corner, and may slip to either side."""
    import numpy as np

    row, column, action, turn = np.ogrid[:side, :side, :4, -1:2]
    down, right = np.array([[-1, 0, 1, 0], [0, 1, 0, -1]])[:, (action + turn) % 4]
    successors = ((row + down).clip(0, side - 1) * side + (column + right).clip(0, side - 1)).reshape(-1, 4, 3)
    rewards = np.full((side * side, 4), -1.0)
    successors[-1], rewards[-1] = side * side - 1, 0
    return _matrix(successors, [slip / 2, 1 - slip, slip / 2]), rewards


def cycle(states):
    """One step round a ring, or two, with no chance in it."""
    import numpy as np

    successors = (np.arange(states)[:, None, None] + [[1], [2]]) % states
    return _matrix(successors, 1.0), np.random.default_rng(0).random((states, 2))


def inventory(levels, demands=30):
    """The action is the level to order up to, so half of the pairs are unavailable."""
    import numpy as np
    from scipy import stats

    stock, target, demand = np.ogrid[:levels, :levels, :demands]
    chances = stats.binom.pmf(demand, demands - 1, 0.4)
    costs = 60.0 * (target > stock) + np.maximum(0.1 * (target - demand), 9 * (demand - target))
    rewards = np.where((target >= stock)[..., 0], -(costs * chances).sum(-1), -np.inf)
    return _matrix((target - demand).clip(0) + 0 * stock, chances * (target >= stock)), rewards


def savings(levels, incomes=7):
    """The state is wealth and an income that drifts, and the action is the next wealth."""
    import numpy as np

    held, income, kept, following = np.ogrid[:levels, :incomes, :levels, :incomes]
    spent = ((1.01 * held - kept) * 20 / levels + 0.5 + income / incomes)[..., 0]
    chances = 0.3 ** abs(income - following)
    chances = chances / chances.sum(-1, keepdims=True) * (spent > 0)[..., None]
    successors = np.broadcast_to(kept * incomes + following, chances.shape).reshape(-1, levels, incomes)
    rewards = np.where(spent > 0, np.log(spent.clip(1e-300)), -np.inf).reshape(-1, levels)
    return _matrix(successors, chances.reshape(successors.shape)), rewards


def taxi():
    """Gymnasium's table, with one more state for the end."""
    import gymnasium
    import numpy as np

    table = gymnasium.make("Taxi-v4").unwrapped.P
    successors, rewards = np.full((501, 6, 1), 500), np.zeros((501, 6))
    for state, action in np.ndindex(500, 6):
        ((_, following, rewards[state, action], ends),) = table[state][action]
        successors[state, action] = 500 if ends else following
    return _matrix(successors, 1.0), rewards


def _arrays(problem):
    return globals()[problem[0]](*problem[1:])


def _discrete_dp(transitions, rewards, discount):
    import numpy as np
    from quantecon.markov import DiscreteDP

    if transitions.ndim == 3:
        return DiscreteDP(rewards, transitions, discount)
    available = np.isfinite(rewards)
    rows = transitions if available.all() else transitions[available.ravel()]
    return DiscreteDP(rewards[available], rows, discount, *available.nonzero())


def _some(values):
    return values[:: max(1, len(values) // 500)]


def ours(problem, discount, building=False):
    import rl
    import systems

    arrays = _arrays(problem)
    built = None if building else systems.MDP.from_arrays(*arrays)

    def work():
        solution = rl.solve(built or systems.MDP.from_arrays(*arrays), discount, TOL)
        assert solution.error_bound <= TOL or discount == 1
        return _some(solution.values)

    return work


def quantecon(problem, discount, method, building=False):
    """`method` is "vi", "pi", or the k of modified policy iteration. The values are within ε / 2."""
    arrays = _arrays(problem)
    built = None if building else _discrete_dp(*arrays, discount)
    options = {"method": method} if isinstance(method, str) else {"method": "mpi", "k": method}

    def work():
        model = built or _discrete_dp(*arrays, discount)
        return _some(model.solve(epsilon=2 * TOL, max_iter=100 if method == "pi" else 10**5, **options).v)

    return work


def planner(problem, name, steps):
    import rl
    import systems

    diagram = getattr(rl, name)(systems.MDP.from_arrays(*_arrays(problem)), 0.99)
    return lambda: _some(rl.train(diagram, steps=steps).values[0])


def quantecon_planner(problem, name, steps):
    """The same number of rounds, from the same start."""
    import numpy as np

    model, sweeps = _discrete_dp(*_arrays(problem), 0.99), {"value_iteration": 1, "modified_policy_iteration": 20}[name]
    options = {"method": "vi"} if sweeps == 1 else {"method": "mpi", "k": sweeps - 1}
    return lambda: _some(model.solve(v_init=np.zeros(model.num_states), epsilon=0, max_iter=steps, **options).v)


def reader(suffix, bare):
    """Two million outcomes. The bare library only loads them, and we also check them and build the MDP."""
    import tempfile
    from pathlib import Path

    import numpy as np
    import pandas as pd

    (transitions, rewards), folder = scattered(100_000, 4, 5), tempfile.TemporaryDirectory()
    path = Path(folder.name, "model" + suffix)
    if suffix == ".npz":
        parts = {name: getattr(transitions, name) for name in ("data", "indices", "indptr", "shape")}
        np.savez(path, rewards=rewards, **parts)
    else:
        rows = transitions.tocoo().row
        columns = rows // 4, rows % 4, transitions.indices, transitions.data.round(8), rewards.ravel()[rows].round(4)
        lines = map("{},{},{},{},{}\n".format, *(column.tolist() for column in columns))
        path.write_text("state,action,next state,probability,reward\n" + "".join(lines))

    def work(kept=folder):
        if not bare:
            import systems

            return [(systems.MDP.from_npz if suffix == ".npz" else systems.MDP.from_csv)(path).successors.mean()]
        return [(dict(np.load(path))["indices"] if suffix == ".npz" else pd.read_csv(path)["next state"]).mean()]

    return work


def _within(distance):
    return lambda first, second: max(abs(x - y) for x, y in zip(first, second, strict=True)) <= distance


def _solving(name, problem, method, discount=0.99, building=False, repeats=5):
    """`method` is the quickest of QuantEcon's on this problem."""
    label = f"QuantEcon, {method if isinstance(method, str) else f'k = {method}'}"
    peers = (Side(label, quantecon, (problem, discount, method, building), "numba"),)
    side = Side("rl.solve", ours, (problem, discount, building))
    return Row(name, side, peers, _within(2 * TOL), repeats)


def _building(name, problem, method):
    return _solving(f"Building and solving: {name}", problem, method, building=True, repeats=2)


def _planning(name, steps):
    """Diagrams run in single precision."""
    arguments = SPARSE, name, steps
    peer = Side("QuantEcon", quantecon_planner, arguments, "numba")
    return Row(f"long: {steps} steps of {name}", Side("rl.train", planner, arguments), (peer,), _within(1e-2))


def _reading(suffix, library):
    sides = Side("MDP", reader, (suffix, False)), (Side(library, reader, (suffix, True)),)
    return Row(f"Reading two million outcomes from {suffix}", *sides, _within(1e-6), repeats=4)


SPARSE, GRID, DENSE = ("scattered", 100_000, 10, 10), ("grid", 300), ("dense", 1000, 10)

ROWS = [
    _solving("Random sparse 100,000 × 10 × 10", SPARSE, 4),
    _solving("Random sparse 30,000 × 4 × 20", ("scattered", 30_000, 4, 20), 5),
    _solving("Random sparse 10,000 × 8 × 100", ("scattered", 10_000, 8, 100), 4),
    _solving("Random sparse 5,000 × 250 × 5", ("scattered", 5000, 250, 5), 10),
    _solving("Slippery 300 × 300 grid", GRID, 20, repeats=3),
    _solving("More slippery 120 × 120 grid", ("grid", 120, 0.4), 5),
    _solving("Dense 1,000 × 10", DENSE, 2, repeats=30),
    _solving("Dense 2,000 × 5, normal rewards", ("dense", 2000, 5, "normal"), 3),
    _building("random sparse", SPARSE, 4),
    _building("grid", GRID, 20),
    _building("dense", DENSE, 2),
    _solving("Taxi", ("taxi",), "vi", repeats=30),
    _solving("From 2 to 5,000 successors", ("uneven", 100_000, 5), 5, repeats=3),
    _solving("Random episodes", ("episodic", 100_000, 4, 5), 100, repeats=2),
    _solving("Inventory, 400 levels", ("inventory", 400), "pi"),
    _solving("Savings, 2,100 states × 300 actions", ("savings", 300), 60),
    _solving("A deterministic cycle of 100,000 states", ("cycle", 100_000), 200, repeats=2),
    _reading(".csv", "pandas"),
    _reading(".npz", "NumPy"),
    _solving("long: a million states × 10 × 10", ("scattered", 1_000_000, 10, 10), 8, repeats=1),
    _solving("long: a grid at discount 0.999", GRID, 20, discount=0.999, repeats=1),
    _planning("value_iteration", 30),
    _planning("modified_policy_iteration", 10),
]
