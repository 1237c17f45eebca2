"""The copy of a user's environment is that environment, and an exported one is safe to hand to Gymnasium."""

import threading
from functools import partial

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformReward

import rl
import systems


class Rail(gymnasium.Env):
    """Three steps from 0, each of which pays `pay`."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(1)

    def __init__(self):
        self.at, self.pay, self.used = np.zeros(1, int), 1.0, False

    def reset(self, *, seed=None, options=None):
        self.at[0], self.used = 0, True
        return 0, {}

    def step(self, action):
        self.at += 1
        return int(self.at[0]), self.pay, bool(self.at[0] == 3), False, {}

    def close(self):
        self.used = True


class Rebuilt(Rail, EzPickle):
    def __init__(self):
        Rail.__init__(self)
        EzPickle.__init__(self)


class Tariff(EzPickle):
    def __init__(self):
        super().__init__()
        self.rate = 1

    def __call__(self, reward):
        return self.rate * reward


def rewards(env):
    """Those of an episode, in a copy."""
    copy = systems.to_gymnasium(systems.from_gymnasium(env))
    copy.reset(seed=0)
    return [copy.step(0)[1] for _ in range(3)]


def test_a_change_to_an_object_that_pickles_by_its_arguments_is_kept():
    env, tariff = Rebuilt(), Tariff()
    env.pay, tariff.rate = 2.0, 5
    assert rewards(env) == [2] * 3 and rewards(TransformReward(env, tariff)) == [10] * 3
    assert rl.evaluate(rl.train(rl.q_learning(systems.from_gymnasium(env)), steps=3), episodes=1).returns.item() == 6
    assert not env.used


RAIL = Rail()
PLACE = RAIL.at


def place_of(env, reward):
    return env.at[0]


def by_global(reward):
    return RAIL.at[0]


def by_default(reward, env=RAIL):
    return env.at[0]


def by_inner_array(reward):
    return PLACE[0]


class Reader:
    def __init__(self, env):
        self.read = lambda: env.at[0]


@pytest.mark.parametrize(
    "function",
    [
        by_global,
        by_default,
        by_inner_array,
        lambda reward, env=RAIL: env.at[0],
        lambda reward: by_global(reward),
        partial(place_of, RAIL),
        partial(lambda read, reward: read(), Reader(RAIL).read),
        lambda reward, reader=Reader(RAIL): reader.read(),  # noqa: B008
    ],
)
def test_a_function_that_reads_the_original_reads_the_copy(function):
    assert rewards(TransformReward(RAIL, function)) == [1, 2, 3]
    assert not RAIL.used and RAIL.at[0] == 0


class Peeking(gymnasium.RewardWrapper):
    def reward(self, reward):
        return RAIL.at[0] + np.random.random()


class Scaling(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward * RAIL.observation_space.n * RAIL.pay


class Viewing(Rebuilt):
    def __init__(self):
        super().__init__()
        self.view = self.at[:]

    def step(self, action):
        return super().step(action)[0], float(self.view[0]), False, self.at[0] == 3, {}


class Native(Rebuilt):
    def __init__(self):
        super().__init__()
        self.handle = threading.Lock()


@pytest.mark.parametrize("make", [partial(Peeking, RAIL), Viewing, Native])
def test_a_copy_that_would_be_another_environment_is_refused(make):
    with pytest.raises(TypeError, match="cannot be copied .* pass a function"):
        systems.from_gymnasium(make())
    assert not RAIL.used and RAIL.at[0] == 0


def test_what_is_constant_or_belongs_to_the_user_may_be_shared():
    assert rewards(Scaling(RAIL)) == [4] * 3
    diary, lock = [], threading.Lock()
    assert rewards(TransformReward(Rail(), lambda reward: diary.append(reward) or reward)) == diary == [1] * 3
    assert rewards(TransformReward(Rail(), lambda reward: reward + lock.locked())) == [1] * 3


def test_a_trial_leaves_the_global_random_numbers_alone():
    np.random.seed(1)
    systems.from_gymnasium(TransformReward(Rail(), lambda reward: np.random.random()))
    assert np.random.random() == np.random.RandomState(1).random()


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
@pytest.mark.parametrize("name", ["ten-armed-testbed", "contextual-bandit", "linear-bandit"])
def test_an_exported_bandit_terminates_and_is_not_truncated(name):
    env = systems.to_gymnasium(systems.make(name))
    check_env(env)
    env.reset(seed=0)
    assert env.step(0)[2:4] == (True, False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(fork|ERROR|pending call)")
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "hutchinson"])
def test_a_forked_worker_says_to_use_spawn(name):
    jnp.zeros(1).block_until_ready()
    envs = gymnasium.vector.AsyncVectorEnv([lambda: systems.to_gymnasium(systems.make(name))], context="fork")
    try:
        envs.reset_async(seed=0)
        with pytest.raises(RuntimeError, match='context="spawn"'):
            envs.reset_wait(timeout=60)
    finally:
        envs.close(terminate=True)


def test_make_takes_whatever_gymnasium_does():
    env = systems.to_gymnasium(systems.make("CartPole-v1", sutton_barto_reward=True))
    env.reset(seed=0)
    assert env.step(0)[1] == 0
    assert systems.to_gymnasium(systems.make("Pendulum-v1", render_mode="rgb_array")).render_mode == "rgb_array"
    assert systems.make("CartPole-v1", render_mode=None, disable_env_checker=True) == systems.CartPole()
    assert systems.make("CartPole-v1", max_episode_steps=-1).time_limit is None
    assert systems.make("FrozenLake-v1", render_mode="ansi", disable_env_checker=True).states == 16
    with pytest.raises(ValueError, match="no setting 'gravity'.*sutton_barto_reward"):
        systems.make("CartPole-v1", gravity=1)


def test_a_keyword_need_not_be_in_the_signature(monkeypatch):
    def create(**settings):
        return TransformReward(Rail(), lambda reward: settings["pay"])

    monkeypatch.setitem(gymnasium.registry, "Rail-v0", gymnasium.envs.registration.EnvSpec("Rail-v0", create))
    assert rewards(partial(systems.to_gymnasium, systems.make("Rail-v0", pay=7))) == [7] * 3


@pytest.mark.parametrize("name", ["Acrobot-v1", "MountainCar-v0"])
def test_an_id_comes_before_a_folder_of_that_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert repr(systems.make(name)) == f"Hosted({name})"
