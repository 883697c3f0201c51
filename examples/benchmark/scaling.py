"""Every verb on models of two sizes, to see how time and memory grow. Building is included."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from multiprocessing import get_context

import numpy as np
import scipy.sparse as sp
from races import grid, uniform

import betheopt as bo


def sparse(n):
    rng = np.random.default_rng(0)
    columns = np.column_stack([rng.integers(n, size=(n, 9)), np.arange(n)]).ravel()
    return bo.models.permanent(sp.csr_array((rng.random(10 * n), columns, 10 * np.arange(n + 1))))


def dominoes(n):
    cells = sp.kronsum(*[sp.eye_array(n, k=1) + sp.eye_array(n, k=-1)] * 2, format="csr")
    black = np.indices((n, n)).sum(axis=0).ravel() % 2 == 0
    return bo.models.permanent(cells[black][:, ~black])


def rainbow(n):
    rng, ends = np.random.default_rng(0), list(combinations(range(n), 2))
    colours = [
        bo.Cardinality(edges, 1) for edges in np.array_split(rng.permutation(len(ends)), n - 1)
    ]
    return bo.StableModel(
        [bo.SpanningTree(range(len(ends)), ends)], colours, rng.lognormal(size=len(ends))
    )


def dpp(n):
    vectors = np.random.default_rng(0).normal(size=(n // 40, n))
    groups = [bo.Cardinality(edges, 1) for edges in np.arange(n).reshape(-1, 40)]
    return bo.StableModel([bo.Determinantal(range(n), vectors)], groups)


def tables(n):
    """A ring of n nodes a side, each a table on pairs of its four edges."""
    rng, edges = np.random.default_rng(0), np.arange(4 * n)

    def node(own):
        z = dict(zip(own.tolist(), rng.normal(size=4), strict=True))
        return bo.Table(own, {(i, j): (z[i] - z[j]) ** 2 for i, j in combinations(z, 2)})

    return bo.StableModel(
        *(map(node, side.reshape(n, 4)) for side in (edges, rng.permutation(edges)))
    )


def wide(n):
    return bo.models.permanent(log_weights=690 * (2 * uniform(n) - 1))


def blocks(n):
    return bo.models.permanent(sp.block_diag(np.random.default_rng(0).random((n, 4, 4))))


STABLE = ("solve", "spa", "bounds", "corrected", "estimate", "map_state")
# For each family: its builder, the size that loads the kernels, two sizes to time, and the verbs.
FAMILIES = {
    "dense permanent, n": (lambda n: bo.models.permanent(uniform(n)), 8, (300, 1000), STABLE),
    "weights 1e-300 to 1e300, n": (wide, 8, (100, 300), STABLE),
    "sparse permanent, rows": (sparse, 30, (2_000, 20_000), STABLE),
    "sparse permanent, more rows": (sparse, 30, (100_000, 1_000_000), ("spa",)),
    "domino board, side": (dominoes, 6, (32, 100), ("solve", "spa", "bounds", "map_state")),
    "4 x 4 blocks": (blocks, 8, (300, 3_000), (*STABLE, "exact")),
    "table with margins n/2, n": (
        lambda n: bo.models.contingency_table([n // 2] * n, [n // 2] * n, uniform(n)),
        8,
        (32, 100),
        STABLE,
    ),
    "table nodes a side": (tables, 4, (100, 1_000), ("solve", "spa", "bounds", "corrected")),
    "rainbow trees, vertices": (
        rainbow,
        8,
        (32, 100),
        ("solve", "spa", "bounds", "corrected", "map_state"),
    ),
    "DPP of rank n/40, n": (dpp, 80, (640, 2_000), ("solve", "spa", "bounds", "corrected")),
    "Ising grid, side": (
        lambda n: bo.models.ising(*grid(n)),
        4,
        (32, 100),
        ("solve", "spa", "bounds", "map_state"),
    ),
}


def measure(family, size):
    """Seconds for building and for each verb (None for a refusal), and the peak megabytes."""
    build, small, _, verbs = FAMILIES[family]
    for n in (small, size):
        began = time.perf_counter()
        model = build(n)
        seconds = {"build": time.perf_counter() - began}
        for verb in verbs:
            began = time.perf_counter()
            try:
                getattr(bo, verb)(model, **({"rng": 0} if verb == "estimate" else {}))
                seconds[verb] = time.perf_counter() - began
            except (bo.ModelError, bo.ConvergenceError):
                seconds[verb] = None
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measurements(quick):
    """Each in a process of its own, so that the peak memory is its own."""
    if quick:
        yield "4 x 4 blocks", 2, *measure("4 x 4 blocks", 2)
        return
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for family, (_, _, sizes, _) in FAMILIES.items():
            for size in sizes:
                yield family, size, *pool.submit(measure, family, size).result()
