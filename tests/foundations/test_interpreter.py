"""Small jobs run as plain Python, large ones are compiled, and the answer does not show which."""

import math
import sys
from itertools import permutations
from typing import NamedTuple

import networkx as nx
import numba
import numpy as np
import pytest

import betheopt as bo
from betheopt.foundations import kernels, simd
from betheopt.foundations.clock import time_limit
from betheopt.foundations.interpreter import INTERPRETING, interpret
from betheopt.foundations.kernels import Kernel, in_threads, kernel, patience


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with patience(0.25):  # As for a user, also when the whole suite has none.
        yield


class Tally(NamedTuple):
    counts: np.ndarray
    place: int


def tally(own, turns, rng):
    for _ in range(turns):
        own.counts[own.place] += 1
    return own.counts[own.place], rng.random()


def count(counts, place, turns):
    while turns:
        counts[place], turns = counts[place] + 1, turns - 1


def test_a_small_call_is_not_compiled(capsys):
    own, counts, rng = kernel(tally), np.zeros(2, int), np.random.default_rng(0)
    draws = np.random.default_rng(0).random(2)
    found = own(Tally(counts, 1), 100, rng=rng)
    assert found == (100, draws[0])
    assert [*map(type, found)] == [int, float]
    assert (counts.tolist(), rng.random()) == ([0, 100], draws[1])
    assert not own.compiled.signatures
    assert not capsys.readouterr().err


def test_a_long_call_with_small_arguments_starts_again_compiled():
    own, counts = kernel(count), np.zeros(1, int)
    own(counts, 0, 10**9)
    assert counts[0] == 10**9


def test_a_compilation_that_would_overrun_the_time_limit_is_put_off():
    own, counts = kernel(count), np.zeros(1, int)
    with time_limit(1e-6):
        for _ in range(8):
            own(counts, 0, 2_000)
    assert not own.compiled.signatures
    own(counts, 0, 1)
    assert own.compiled.signatures


def test_a_debugger_keeps_its_hook():
    before, hook = sys.gettrace(), lambda *_: None
    sys.settrace(hook)
    try:
        kernel(count)(np.zeros(1), 0, 1)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(before)


def test_many_small_calls_are_compiled_in_the_end_and_the_next_run_uses_the_code():
    own, counts = kernel(count), np.zeros(1, int)
    for _ in range(500):
        own(counts, 0, 1)
    assert counts[0] == 500
    assert own.compiled.signatures
    later = kernel(count)
    later(counts, 0, 1)
    assert later.compiled.stats.cache_hits


def test_threads_may_share_an_output(monkeypatch):
    monkeypatch.setattr(kernels, "THREADS", 4)
    own, counts = kernel(count), np.zeros(8, int)
    with patience(1000):
        in_threads(lambda place: own(counts, place, 30_000), range(8))
    assert (counts == 30_000).all()
    assert not own.compiled.signatures


def test_where_python_would_differ_the_kernel_is_compiled():
    def shift(source, target):
        for k in range(len(source)):
            target[k] += source[k]

    assert kernel(lambda x: math.log(x))(0.0) == -math.inf
    assert kernel(lambda x: x[0] * x[0])(np.array([2**20], np.int32)) == 2**40
    ones = np.ones(4)
    kernel(shift)(ones[:-1], ones[1:])
    assert ones.tolist() == [1, 2, 3, 4]


def test_division_by_zero_is_silent_and_callees_are_plain_too():
    own = kernel(lambda x: 1 / x + simd.exp(x))
    assert own(0.0) == math.inf
    assert not own.compiled.signatures


def test_each_long_compilation_says_so(capsys, monkeypatch):
    monkeypatch.setattr(kernels, "_NOTICE_SECONDS", 0.0)
    with patience(0):
        own = kernel(count)
        in_threads(lambda place: own(np.zeros(2), place, 1), range(2))
        kernel(lambda: 0)()
    first, second = capsys.readouterr().err.splitlines()
    assert "compiling the kernel count" in first
    assert "compiling" in second


def weighted(model):
    return bo.sample(model, 3, rng=0, max_particles=64)


def chained(model):
    return bo.sample(model, 3, rng=0, method="chain")


def lottery(model):
    return bo.polytope.lottery(model, bo.spa(model).marginals, 3, rng=0)


# Symmetric models are the hard case, since round-off could break their ties.
MODELS = {
    "permanent": lambda: bo.models.permanent(np.random.default_rng(0).random((4, 4))),
    "dominoes": lambda: bo.models.perfect_matchings(nx.grid_2d_graph(4, 4)),
    "table": lambda: bo.models.contingency_table([2, 2, 1, 3], [2, 2, 2, 2]),
    "dpp": lambda: bo.models.partition_dpp(np.vander(np.arange(6) / 5, 2), np.arange(6) % 2, 1),
    "trees": lambda: bo.models.arborescences([*permutations(range(4), 2)], 0),
    "ising": lambda: bo.models.ising([(0, 1), (1, 2), (2, 0), (2, 3)], -0.5),
}


@pytest.mark.parametrize(
    ("verb", "name"),
    [
        *((weighted, name) for name in ("dominoes", "table", "dpp", "ising")),
        *((chained, "permanent"), (lottery, "table"), (lottery, "trees")),
    ],
)
def test_a_seed_gives_the_same_draws_either_way(verb, name, monkeypatch):
    monkeypatch.undo()  # The package's own kernels may come from its cache.
    with patience(0):
        compiled = [*verb(MODELS[name]())]

    def plain(own, *arguments, **keywords):
        if INTERPRETING.get():
            return own.__wrapped__(*arguments, **keywords)
        return interpret(own.__wrapped__, arguments, keywords, math.inf)[0]

    monkeypatch.setattr(Kernel, "__call__", plain)
    np.testing.assert_equal([*verb(MODELS[name]())], compiled)
