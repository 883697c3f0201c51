import os
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, Phase, settings

from betheopt.foundations.kernels import patience

os.environ["MPLBACKEND"] = "Agg"

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    phases=[Phase.explicit, Phase.generate],  # The inputs are seeds, which do not shrink.
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    """A few tests run as a user's code does, and wait for no compiler that they do not need.

    The whole suite compiles every kernel anyway, so plain Python would only add to its time.
    """
    whole = any("test_precompilation" in item.nodeid for item in session.items)
    with patience(0) if whole else nullcontext():
        return (yield)
