import jax.numpy as jnp
import numpy as np
import pytest

import optics
import systems
from systems import MDP
from systems.returns import Ledger, bin_edges, curve


def corridor(**options):
    """0 → 1 → 2 → 3 with rewards 1, 2, 3, whatever the action."""
    return MDP.from_arrays(np.eye(4)[[1, 2, 3, 3]][:, None], [[1], [2], [3], [0]], start=0, **options)


def watch(mdp, steps):
    program = optics.compile(mdp.environment()(optics.Lens(lambda _: jnp.int32(0), name="agent")))
    end, (seen, feedback) = program.record(
        program.init(), steps, lambda taps: (taps.forward["agent"]["x"], taps.backward["agent"]["x"])
    )
    return end.memory["environment/observe"].ledger, seen.tolist(), feedback


def test_feedback_has_the_last_observation_and_the_next_step_the_first():
    ledger, seen, feedback = watch(corridor(), 7)
    assert seen == [0, 1, 2, 0, 1, 2, 0]
    assert feedback.observation.tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert feedback.terminated.tolist() == [0, 0, 1, 0, 0, 1, 0]
    assert not feedback.truncated.any()
    assert curve([ledger]).returns.tolist() == [[6, 6]]


def test_a_time_limit_truncates_and_does_not_terminate():
    _, seen, feedback = watch(corridor(time_limit=2), 5)
    assert (seen, feedback.observation.tolist()) == ([0, 1, 0, 1, 0], [1, 2, 1, 2, 1])
    assert feedback.truncated.tolist() == [0, 1, 0, 1, 0]
    assert not feedback.terminated.any()


def test_an_action_of_the_wrong_type_is_a_wire_error():
    with pytest.raises(optics.WireError, match=r"'agent' sends float32\[\] but 'environment/respond' takes int32\[\]"):
        optics.compile(corridor().environment()(optics.Lens(lambda _: 0.5, name="agent")))


@pytest.mark.parametrize("episode", [0, 511, 512, 1023, 1024, 1025, 1026, 2047, 2048, 10**6, 2**31 - 2])
def test_an_episode_is_booked_in_the_bin_that_holds_its_number(episode):
    ledger = Ledger.empty()._replace(episodes=jnp.int32(episode)).add(jnp.float32(1), jnp.bool(True))
    (slot,) = np.flatnonzero(ledger.totals)
    assert bin_edges()[slot] <= episode < bin_edges()[slot + 1]


def test_wide_bins_hold_means():
    ledger, _, _ = watch(corridor(), 3 * 2051)
    episodes, returns = curve([ledger])
    assert (episodes[-1], set(returns[0])) == (2048, {6})


def test_a_simulator_is_told_which_method_it_lacks():
    class Stepless(systems.Simulator):
        spaces = systems.Spaces(systems.Discrete(1), systems.Discrete(2))

        def blank(self):
            return jnp.int32(0)

    class Startless(Stepless):
        def step(self, state, action, noise):
            return state, 0.0, True

    with pytest.raises(TypeError, match="Stepless .*step"):
        Stepless()
    with pytest.raises(NotImplementedError, match="Startless must define reset"):
        Startless().restart(0, True, None)


def test_the_system_of_a_dataset_starts_where_its_own_does_and_offers_what_the_data_covers(cliff):
    log = systems.Dataset.from_arrays([36, 24], [0, 1], [-1, -1], [24, 25], system=cliff)
    start, info = systems.to_gymnasium(log).reset(seed=0)
    assert (start, info["action_mask"].tolist()) == (36, [1, 0, 0, 0])
