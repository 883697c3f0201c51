import math

import pytest

import betheopt as bo
from betheopt.foundations.clock import check_time, seconds_left, time_limit
from betheopt.foundations.kernels import in_threads


def test_an_inner_limit_never_extends_an_outer_one():
    with time_limit(100):
        with time_limit(1e6), time_limit(None):
            assert seconds_left() <= 100
        with time_limit(1e-9), pytest.raises(bo.ConvergenceError, match="max_seconds") as raised:
            check_time("best")
        assert raised.value.result == "best" and seconds_left() > 0
    assert seconds_left() == math.inf


def test_threads_read_the_same_clock():
    with time_limit(100):
        assert max(in_threads(lambda _: seconds_left(), range(4))) <= 100
