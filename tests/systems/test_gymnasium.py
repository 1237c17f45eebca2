import threading
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import Autoreset, TimeLimit, TransformAction, TransformObservation, TransformReward

import rl
import systems
from systems.adapters.coding import action_coding, coding


class Walk(gymnasium.Env):
    """From 10 to 13 in steps of −1, 0 or 1, at a cost of 1 each. It keeps a diary of all its copies."""

    observation_space, action_space = spaces.Discrete(4, start=10), spaces.Discrete(3, start=-1)
    diary: list = []
    fault = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 10
        Walk.diary.append(("reset", id(self), seed))
        return self.at, {}

    def step(self, action):
        if Walk.fault:
            raise Walk.fault
        Walk.diary.append(("step", action, threading.get_ident()))
        self.at = max(10, self.at + action)
        return self.at, -1.0, self.at == 13, False, {}

    def close(self):
        Walk.diary.append(("close", id(self), None))


def entries(kind, field=1):
    return [entry[field] for entry in Walk.diary if entry[0] == kind]


@pytest.fixture(autouse=True)
def fresh():
    Walk.diary, Walk.fault = [], None


@pytest.fixture(scope="module")
def walker():
    return rl.q_learning(systems.from_gymnasium(TimeLimit(Walk(), 5)), discount=0.5, step_size=1.0, epsilon=1.0)


@pytest.mark.slow
def test_a_python_environment_gives_the_exact_values(walker):
    """Time runs out in most episodes, so this holds only if truncation bootstraps from the last observation."""
    run = rl.train(walker, steps=2000, seeds=2)
    values = np.array([-1.75, -1.5, -1.0, 0.0])
    expected = [[-1 + values[max(0, state + move)] / 2 for move in (-1, 0, 1)] for state in range(3)]
    np.testing.assert_allclose(run.values[:, :3], [expected] * 2)
    assert set(entries("step")) == {-1, 0, 1} and len(entries("step")) == 4000
    assert set(entries("step", 2)) == {threading.get_ident()}
    assert len(set(entries("reset", 2))) == len(entries("reset")) > 800
    assert set(entries("reset")) == set(entries("close"))
    assert rl.evaluate(run).returns.tolist() == [[-3.0] * 100] * 2
    assert rl.evaluate(run, episodes=100).states[0, 0].tolist() == [0, 1, 2, 3]
    assert run.controller()(11) == 1


def test_a_seed_is_the_same_alone_resumed_or_reloaded(walker, tmp_path):
    whole, first = rl.train(walker, steps=60, seeds=5), rl.train(walker, steps=27, seeds=[4])
    assert first.states[0].open[0].size > 0
    rl.train(walker, steps=27, seeds=5).save(tmp_path)
    for run in first, first, rl.load(tmp_path, walker):
        jax.tree.map(np.testing.assert_array_equal, run.resume(steps=33).snapshot(4), whole.snapshot(4))
    assert not np.array_equal(whole.values[0], whole.values[1])


def test_an_episode_that_cannot_be_replayed_is_given_up_with_a_warning(walker, monkeypatch):
    first = rl.train(walker, steps=2)
    monkeypatch.setattr(Walk, "step", lambda self, action: (12, -7.0, False, False, {}))
    with pytest.warns(UserWarning, match="does not repeat itself"):
        assert first.resume(steps=5).curve.returns.tolist() == [[-35.0]]


@pytest.mark.parametrize("fault", [ValueError("jammed"), ZeroDivisionError("jammed"), KeyboardInterrupt()])
def test_an_exception_arrives_as_itself_and_the_copies_are_closed(walker, fault):
    Walk.fault = fault
    with pytest.raises(type(fault)) as caught:
        rl.train(walker, steps=10, seeds=2)
    assert caught.value is fault
    with pytest.raises(type(fault)) as caught:
        rl.ablate(walker, steps=10, seeds=2)
    assert caught.value is fault
    assert set(entries("reset")) == set(entries("close")) != set()


def test_copies_that_would_share_one_environment_are_refused():
    shared = Walk()
    with pytest.raises(ValueError, match="gave the same environment twice"):
        rl.train(rl.q_learning(systems.from_gymnasium(lambda: shared)), steps=10, seeds=4)


def test_an_observation_outside_the_space_is_refused(walker, monkeypatch):
    monkeypatch.setattr(Walk, "step", lambda self, action: (14, 0.0, False, False, {}))
    with pytest.raises(ValueError, match=r"outside its observation_space: 14 is not in the space Discrete\(4"):
        rl.train(walker, steps=10)


@pytest.mark.slow
def test_wrappers_take_effect():
    """Up and right are exchanged, rewards are doubled, and the observation is read from the environment."""
    cliff = gymnasium.make("CliffWalking-v1")
    env = TransformAction(TransformReward(cliff, lambda r: 2 * r), lambda a: [1, 0, 2, 3][a], cliff.action_space)
    system = systems.from_gymnasium(
        TransformObservation(env, lambda _: 47 - cliff.unwrapped.s, cliff.observation_space)
    )
    result = rl.evaluate(rl.train(rl.q_learning(system, step_size=1.0), steps=6000), episodes=1)
    assert result.returns.item() == -26 and result.actions[0, 0, 0] == 1 and result.states[0, 0, 0] == 11
    with pytest.raises(TypeError, match="what the wrapper TransformObservation does"):
        rl.solve(system)


def test_a_table_is_used_only_where_it_is_faithful():
    assert systems.from_gymnasium(TimeLimit(gymnasium.make("FrozenLake-v1"), 7)).time_limit == 7
    assert isinstance(systems.from_gymnasium("Taxi-v4"), systems.MDP)
    assert not isinstance(systems.make("Taxi-v4", fickle_passenger=True), systems.MDP)


class Locked(Walk):
    def __init__(self):
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make_vec("FrozenLake-v1", 2), "vector environment; .* pass one plain environment"),
        (lambda: TimeLimit(Autoreset(Walk()), 5), "Autoreset resets .* pass one plain environment"),
        (Locked, "cannot be copied .* pass a function"),
        (lambda: TransformObservation(Walk(), str, spaces.Text(2)), "must be Discrete, .* found Text"),
        (lambda: "Blackjack-v7", "did you mean Blackjack-v1"),
        (lambda: 3, "expected a gymnasium.Env"),
    ],
)
def test_what_cannot_run_is_refused_with_what_to_pass(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        systems.from_gymnasium(make())


def test_an_environment_that_resets_itself_in_secret_is_found_out(walker, monkeypatch):
    monkeypatch.setattr(Walk, "step", lambda self, action: (10, 0.0, True, False, {"final_obs": 13}))
    with pytest.raises(ValueError, match="resets itself"):
        rl.train(walker, steps=10)


GRID = spaces.Box(-2, 2, (2,), int)
SPACES = [
    (spaces.Discrete(3, start=-1), 3, 0),
    (spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [7, 0]]), 120, 0),
    (spaces.Dict(agent=GRID, lamps=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2)])), 200, 0),
    (spaces.Box(-1, 3, (2, 2)), 0, 4),
    (spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(0, 1, ()), GRID]), 0, 6),
    (spaces.MultiDiscrete([10] * 9), 0, 90),
]


@pytest.mark.parametrize(("space", "values", "length"), SPACES)
def test_every_kind_of_space_is_coded_without_loss(space, values, length):
    space.seed(0)
    for code in coding(space), action_coding(space):
        assert code.space.size == (values or length) and isinstance(code.space, systems.Discrete) == bool(values)
        for value in (space.sample() for _ in range(20)):
            again = code.decode(code.encode(value))
            assert again in space
            np.testing.assert_array_equal(spaces.flatten(space, again), spaces.flatten(space, value))
    assert [code.encode(code.decode(i)) for i in range(values)] == list(range(values))
    assert values or code.decode(np.full(length, 1e9)) in space


class Levers(gymnasium.Env):
    """A lever pays the sum of its two numbers. The first may not be the one that is shown as broken."""

    observation_space, action_space = spaces.MultiDiscrete([3, 2]), spaces.MultiDiscrete([3, 2])

    def __init__(self, where):
        self.where = where
        if where == "method":
            self.action_masks = lambda: np.r_[np.arange(3) != self.broken, 1, 1]
        if where == "observation":
            self.observation_space = spaces.Dict(seen=Levers.observation_space, action_mask=spaces.Box(0, 1, (6,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.broken = int(self.np_random.integers(3))
        seen, mask = np.array([self.broken, 0]), np.repeat(np.arange(3) != self.broken, 2).astype(np.float32)
        if self.where == "observation":
            return {"seen": seen, "action_mask": mask}, {}
        return seen, {"action_mask": mask} if self.where == "info" else {}

    def step(self, action):
        assert action[0] != self.broken
        return self.reset()[0], float(action.sum()), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "algorithm"),
    [
        ("info", partial(rl.ppo, rollout_steps=16)),
        ("method", partial(rl.dqn, capacity=500, batch_size=32, environments=2)),
        ("observation", rl.expected_sarsa),
    ],
)
def test_a_masked_action_is_never_taken(where, algorithm):
    env = Levers(where)
    control = rl.train(algorithm(systems.from_gymnasium(env)), steps=2000).controller()
    for seed in range(6):
        seen, info = env.reset(seed=seed)
        mask = env.action_masks() if where == "method" else info.get("action_mask")
        assert control(seen, mask).tolist() == [1 if env.broken == 2 else 2, 1]


@pytest.mark.slow
def test_q_learning_learns_blackjack():
    """Random play loses about 0.39 a hand, always sticking 0.18, and the best play 0.04."""
    run = rl.train(rl.q_learning(systems.make("Blackjack-v1"), step_size=0.1), steps=15_000)
    assert rl.evaluate(run, episodes=3000).returns.mean() > -0.14
    assert run.controller()((20, 6, 0)) == 0


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized|not having a spec)")
@pytest.mark.parametrize("name", ["reactor", "FrozenLake-v1", "Pendulum-v1"])
def test_an_exported_system_passes_check_env(name):
    check_env(systems.to_gymnasium(systems.make(name)))


def test_an_exported_plant_follows_the_delay_equation():
    """For ẋ = −x(t − 1) from the history 1, x(1), x(2), x(3) = 0, −1/2, −1/6."""
    settings = {"delays": [1.0], "history": [1.0], "dt": 0.1, "horizon": 3.0, "control_bounds": (-2, 2)}
    plant = systems.DelaySystem(drift=lambda t, x, past: -past[0], input_gain=[[1.0]], **settings)
    env = systems.to_gymnasium(plant)
    env.reset(seed=0)
    states, _, terminated, truncated, _ = zip(*(env.step([0.0]) for _ in range(30)), strict=True)
    np.testing.assert_allclose(np.ravel(states[9::10]), [0, -1 / 2, -1 / 6], atol=1e-4)
    assert not any(terminated) and truncated.index(True) == 29
    assert env.action_space == spaces.Box(-2, 2, (1,))


@pytest.mark.slow
def test_an_environment_may_itself_use_jax_and_real_actions_keep_their_bounds():
    taken = []
    env = systems.to_gymnasium(systems.make("Pendulum-v1"))
    env = TransformAction(env, lambda action: taken.append(action.item()) or action, env.action_space)
    rl.train(rl.actor_critic(systems.from_gymnasium(env), environments=2), steps=400)
    assert (min(taken), max(taken), len(taken)) == (-2, 2, 400)


def test_a_log_of_a_python_environment_has_its_own_numbers(tmp_path):
    system = systems.from_gymnasium(TimeLimit(Walk(), 5))
    (tmp_path / "log.csv").write_text("state,action,reward,next state\n12,1,-1,13\n")
    for data in (
        systems.Dataset.from_arrays([12], [1], [-1], [13], system=system),
        systems.Dataset.from_csv(tmp_path / "log.csv", system=system),
    ):
        assert (*data.log[:2], data.log.feedback.observation) == (2, 2, 3)
    with pytest.raises(ValueError, match="actions must be integers from -1 to 1, found 2"):
        systems.Dataset.from_arrays([12], [2], [-1], [13], system=system)
    assert set(rl.record(system, 50).log.action) == {0, 1, 2}


def test_steps_that_an_environment_cannot_repeat_are_not_made_up():
    rewards = iter(range(10**6))
    system = systems.from_gymnasium(
        lambda: gymnasium.wrappers.TransformReward(TimeLimit(Walk(), 2), lambda _: next(rewards))
    )
    with pytest.raises(ValueError, match="did not repeat itself"):
        _ = rl.evaluate(rl.train(rl.q_learning(system), steps=0), episodes=2).rewards
