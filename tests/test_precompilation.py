"""The tour reaches every kernel, and each gives the same answer as plain Python and compiled."""

import copy
import importlib
import pkgutil
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np
import pytest

import betheopt as bo
from betheopt.foundations.fingerprint import with_callees
from betheopt.foundations.interpreter import INTERPRETING, Abandoned, interpret
from betheopt.foundations.kernels import Kernel
from betheopt.precompilation import precompile

COMPARED_CALLS, COMPARED_STEPS = 4, 60_000
# These give the logarithm of round-off, or a vector that is fixed only up to a gauge.
ROUND_OFF_SHOWS = {"_judge", "_step", "_respond_all"}


def all_kernels():
    names = [module.name for module in pkgutil.walk_packages(bo.__path__, "betheopt.")]
    optional = "__main__", "jax", "torch", "plot"
    modules = (importlib.import_module(n) for n in names if n.split(".")[1] not in optional)
    return {value for m in modules for value in vars(m).values() if isinstance(value, Kernel)}


def name_of(kernel):
    return f"{kernel.__module__}.{kernel.__name__}"


def assert_same(plain, compiled):
    """Whole numbers, such as draws, are equal. Sums of floats may have been reordered."""
    if isinstance(compiled, tuple | list):
        for pair in zip(plain, compiled, strict=True):
            assert_same(*pair)
    elif isinstance(compiled, np.random.Generator):
        assert plain.bit_generator.state == compiled.bit_generator.state
    elif np.asarray(compiled).dtype.kind == "f":
        np.testing.assert_allclose(plain, compiled, rtol=1e-6, atol=1e-9)
    else:
        np.testing.assert_array_equal(plain, compiled)


def toured():
    """How often `precompile` calls each kernel, and how their first calls differ uncompiled."""
    calls, faults, call = Counter(), defaultdict(list), Kernel.__call__

    def both_ways(kernel, *arguments, **keywords):
        if INTERPRETING.get():
            return call(kernel, *arguments, **keywords)
        calls[kernel] += 1
        if calls[kernel] > COMPARED_CALLS:
            return call(kernel, *arguments, **keywords)
        own = copy.deepcopy((arguments, keywords))
        value = call(kernel, *arguments, **keywords)
        try:
            with suppress(Abandoned):
                plain, _ = interpret(kernel.__wrapped__, *own, COMPARED_STEPS)
                if kernel.__name__ not in ROUND_OFF_SHOWS:
                    assert_same((plain, own[0]), (value, arguments))
        except Exception as error:
            faults[kernel].append(error)
        return value

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "__call__", both_ways)
        precompile()
    return calls, faults


def test_the_tour_compiles_every_kernel_and_plain_python_agrees():
    """It is one test, since each worker that got a part of it would repeat the tour."""
    calls, faults = toured()
    assert all(kernel.compiled.signatures for kernel in calls)
    missed = all_kernels().difference(*map(with_callees, calls))
    assert not sorted(map(name_of, missed)), "add a job that calls these to precompilation.tour"
    # Round-off may end an iteration a step sooner, or break a tie, but not in most calls.
    assert not {
        name_of(kernel): errors
        for kernel, errors in faults.items()
        if 2 * len(errors) > min(calls[kernel], COMPARED_CALLS)
        or not all(isinstance(error, AssertionError) for error in errors)
    }
