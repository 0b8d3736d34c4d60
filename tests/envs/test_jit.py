"""The compilation lock of the simulators."""

import multiprocessing

from warband.envs.jit import jit_cached


@jit_cached
def double_value(value):
    return 2 * value


def assert_float_is_doubled():
    assert double_value(1.5) == 3


def test_forked_child_compiles_after_its_parent_has():
    """PyMARL's and MAPPO's runners fork after the parent has reset an environment."""
    assert double_value(2) == 4
    child = multiprocessing.get_context("fork").Process(target=assert_float_is_doubled)
    child.start()
    child.join()
    assert child.exitcode == 0
