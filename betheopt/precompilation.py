"""Compiling every kernel ahead of its use, by a tour of the verbs on small models."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np

import betheopt as bo
from betheopt.batch.layers.subsets import by_subsets
from betheopt.foundations.kernels import patience


def precompile() -> None:
    """Compile all the kernels now, so that no later run waits for the compiler.

    Small jobs never wait, and a large one compiles what it needs. So this is for a Docker image or
    a classroom, where many runs start from one installation. It takes a few minutes. The code is
    kept beside the package, or in `NUMBA_CACHE_DIR`, and serves only the same kind of processor.

    Example:
        >>> import betheopt as bo
        >>> bo.precompile()  # doctest: +SKIP
    """
    with patience(0):
        for job in tour():
            # Not every verb suits every model, and the answers are of no interest.
            with suppress(bo.ModelError, bo.ConvergenceError):
                job()


def tour() -> Iterator[Callable[[], Any]]:
    """Jobs that between them call every kernel."""
    rng = np.random.default_rng(0)
    verbs: list[Callable[..., Any]] = [
        bo.solve,
        bo.spa,
        bo.bounds,
        bo.corrected,
        bo.map_state,
        bo.exact,
        partial(bo.exact, marginals=True),
        partial(bo.estimate, rtol=0.2, rng=0),
        partial(bo.sample, size=4, rng=0),
        partial(bo.true_marginals, atol=0.2, method="chain"),
        partial(bo.exact, query=[0, 1]),
        lambda model: bo.polytope.lottery(model, bo.spa(model).marginals, 2),
    ]
    for model in (*_stable_models(rng), *_graphical_models(rng)):
        yield from (partial(verb, model) for verb in verbs)
    matrices, table = rng.random((3, 4, 4)), bo.models.contingency_table([2] * 4, [2] * 4)
    yield partial(bo.solve_many, matrices, bo.spa, n_jobs=1)
    yield partial(bo.solve_many, matrices, bo.spa, n_jobs=1, like=table)
    for model in bo.models.suite(6).values():
        yield partial(bo.solve, model, warm_start=False)
    yield partial(bo.solve, table, method="dual")
    yield partial(bo.spa, bo.models.suite(40)["kernel: line"])
    yield partial(bo.sample, bo.models.contingency_table([1] * 9, [1] * 9), 2, method="chain")
    line = -8.0 * np.subtract.outer(range(150), range(150)) ** 2
    yield partial(bo.spa, bo.models.permanent(log_weights=line))
    yield partial(by_subsets, rng.random((2, 8)), (2, 2), True, np.ones((2, 8)), False)
    yield partial(bo.corrected, bo.models.permanent(1 + rng.random((20, 20))))
    yield lambda: bo.spa(bo.models.permanent(1 + matrices[0])).covariance @ np.ones(16)
    fano = [own for own in combinations(range(7), 3) if np.bitwise_xor.reduce(np.add(own, 1))]
    yield partial(bo.Table, range(7), dict.fromkeys(fano, 1))
    # Elimination must be out of reach for the searches and for annealing.
    glass = bo.models.ising([*combinations(range(40), 2)], rng.normal(size=780) / 3)
    yield partial(bo.map_state, glass, exact=False, max_seconds=0.1)
    glass = bo.models.ising([*combinations(range(16), 2)], rng.normal(size=120) / 2)
    yield partial(bo.estimate, glass, rtol=0.2, rng=0, max_table=4)


def _stable_models(rng: np.random.Generator) -> Iterator[Any]:
    yield from bo.models.suite(6).values()
    yield bo.models.permanent(rng.integers(1, 9, (13, 13)))
    yield bo.models.matching(rng.integers(1, 9, (12, 14)))
    yield bo.models.permanent(sum(rng.permutation(np.eye(40)) for _ in range(4)))
    yield bo.models.partition_dpp(rng.normal(size=(12, 4)), np.zeros(12, int), 4)
    pairs = bo.Table(range(5), {pair: 1 + rng.random() / 9 for pair in combinations(range(5), 2)})
    yield bo.StableModel([pairs], [bo.Cardinality([0, 1], 1), bo.Cardinality([2, 3, 4], 1)])


def _graphical_models(rng: np.random.Generator) -> Iterator[Any]:
    grid = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, 4)).edges)
    distances = np.abs(np.subtract.outer(range(8), range(8)))
    triples = np.array([*combinations(range(5), 3)])
    yield bo.models.ising(grid, rng.normal(size=len(grid)), rng.normal(size=16))
    yield bo.models.ising(grid, 0.5, rng.normal(size=16))
    yield bo.FactorGraph([8] * 16, [(grid, np.exp(-np.minimum(distances, 2.0)))])
    yield bo.FactorGraph([3] * 5, [(triples, rng.integers(9, size=(10, 3, 3, 3)))])
    yield bo.models.gaussian(3 * np.eye(99) - np.eye(99, k=1) - np.eye(99, k=-1))
    ring = [(0, 1), (1, 2), (0, 2)], lambda x, y: -np.abs(x - y)
    yield bo.ContinuousModel([(-np.inf, np.inf)] * 3, [([[0], [1], [2]], lambda x: -x * x), ring])
