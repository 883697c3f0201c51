"""Message passing on tables and Ising grids, against PGMax and a few lines of NumPy."""

from functools import partial
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from harness import Input, Race, Timed, agree, best, once, unrelated
from inputs import ising, table, uniform
from scipy.spatial.distance import cdist
from scipy.special import expit

import betheopt as bo

ACCURACY = 1e-8  # PGMax has no stopping rule, so it gets the fewest sweeps that reach this.
GATE = -30.0  # about the narrowest that leaves a kernel's log Z_B right to that accuracy


def _pgmax(factors_of, evidence):
    """Build the graph; return a function from a number of sweeps to the marginals."""
    import jax
    from pgmax import fgraph, infer, vgroup

    jax.config.update("jax_enable_x64", True)
    variables = vgroup.NDVarArray(num_states=2, shape=evidence.shape)
    graph = fgraph.FactorGraph(variable_groups=variables)
    graph.add_factors(factors_of(variables))
    bp = infer.build_inferer(graph.bp_state, backend="bp")
    start = bp.init(evidence_updates={variables: np.stack([0 * evidence, evidence], axis=-1)})

    @partial(jax.jit, static_argnums=1)
    def marginals(arrays, sweeps):
        arrays = bp.run(arrays, num_iters=sweeps, damping=0.5, temperature=1.0)
        return infer.get_marginals(bp.get_beliefs(arrays))[variables][..., 1]

    return lambda sweeps: np.asarray(marginals(start, sweeps))


def pgmax_table(weights, rank):
    """Tables list each line's configurations. For permanents, pool factors are much faster."""
    from pgmax import fgroup

    n = len(weights)

    def factors_of(x):
        lines = [[x[n * i + j] for j in range(n)] for i in range(n)]
        lines += [list(column) for column in zip(*lines, strict=True)]
        if rank == 1:
            return fgroup.PoolFactorGroup([[*line, x[n * n + k]] for k, line in enumerate(lines)])
        subsets = list(combinations(range(n), rank))
        return fgroup.EnumFactorGroup(lines, np.eye(n, dtype=int)[subsets].sum(axis=1))

    # A pool takes exactly one of its choices if its last variable, held on here, is on.
    evidence = np.append(np.log(weights), np.full(2 * n * (rank == 1), 1e3))
    run = _pgmax(factors_of, evidence)
    return lambda sweeps: run(sweeps)[: n * n].reshape(n, n)


def pgmax_ising(edges, coupling, field):
    from pgmax import fgroup

    def factors_of(x):
        tables = coupling[:, None, None] * np.array([[1.0, -1], [-1, 1]])
        return fgroup.PairwiseFactorGroup([[x[i], x[j]] for i, j in edges.tolist()], tables)

    return _pgmax(factors_of, 2 * field)


def numpy_spa(weights, rank):
    """Plain messages until they stop moving: no presolve, no certificate, no care for overflow."""

    def send(x):
        if rank == 1:
            return 1 / (x.sum(axis=1, keepdims=True) - x)
        without = np.ones_like(x)  # e_k of the other entries in the row
        for k in range(1, rank + 1):
            fewer, without = without, (x * without).sum(axis=1, keepdims=True) / k - x * without
        return fewer / without

    inward = weights
    while True:
        outward = send(inward)
        updated = weights * send((weights * outward).T).T
        if np.abs(updated / inward - 1).max() < 1e-9:
            return expit(np.log(inward * outward))
        inward = updated


def contest(name, given, build, pgmax, marginals_of, by_hand=None):
    """`solve` against all of PGMax's work, and `spa` against its sweeps alone."""

    def solve(*data):
        return marginals_of(bo.solve(build(*data)))

    def spa(*data):
        seconds, result = best(bo.spa, build(*data))
        return Timed(seconds, marginals_of(result))

    def sweeps_needed(run, *data):
        truth = marginals_of(bo.spa(build(*data), tol=1e-11))
        return next(k for k in range(10, 500, 10) if np.abs(run(k) - truth).max() < ACCURACY)

    def from_scratch(*data):
        sweeps = sweeps_needed(pgmax(*data), *data)
        return once(lambda: pgmax(*data)(sweeps))

    def alone(*data):
        run = pgmax(*data)
        return best(run, sweeps_needed(run, *data))

    yield Race(f"solve, {name}", given, solve, {"PGMax, build to answer": from_scratch}, 2)
    yield Race(f"spa, {name}", given, spa, {"PGMax, run alone": alone}, 10)
    if by_hand:
        yield Race(f"spa, {name}", given, spa, {"NumPy SPA": by_hand}, 2)


def cloud(n):
    """Log-weights between points of unit density and their noisy copies."""
    rng, width = np.random.default_rng(0), 0.3
    points = np.sqrt(n) * rng.random((n, 2))
    copies = points + width * rng.normal(size=points.shape)
    return (cdist(points, copies, "sqeuclidean") / (-2 * width**2),)


def whole(log_weights):
    return bo.spa(bo.models.permanent(log_weights=log_weights)).log_z_bethe


def gated(log_weights):
    cells = np.nonzero(log_weights > GATE)
    return whole(sp.csr_array((log_weights[cells], cells), log_weights.shape))


def masked(n):
    rng = np.random.default_rng(0)
    return (np.where(rng.random((n, n)) < 0.5, -1e4, rng.normal(size=(n, n))),)


def built(weights, rank):
    seconds, result = best(bo.spa, table(weights, rank))
    return Timed(seconds, result.marginals)


def races():
    given, peer = Input(cloud, 3000, 300), {"our spa, gated by hand": gated}
    yield Race("spa, kernel of 3,000 points", given, whole, peer, 0.5, agree(1e-8))
    peer = {"our spa, with no mask": lambda w: best(whole, np.where(w > -1e4, w, 0))}
    yield Race("spa, 600 x 600 with a mask", Input(masked, 600, 70), whole, peer, 0.5, unrelated)
    given = Input(lambda n: (uniform(n), 1), 340, 70)
    yield Race("spa, permanent 340", given, built, {"NumPy SPA": numpy_spa}, 4)
    for n, rank in (30, 1), (100, 1), (300, 1), (7, 2), (20, 3):
        name = f"table {n}" if rank > 1 else f"permanent {n}"
        given = Input(lambda n, rank=rank: (uniform(n), rank), n, 9)
        by_hand = numpy_spa if rank > 1 or n >= 300 else None
        yield from contest(name, given, table, pgmax_table, lambda r: r.marginals, by_hand)
    grid = Input(ising, 50, 2)
    yield from contest(
        "Ising 50 x 50", grid, bo.models.ising, pgmax_ising, lambda r: r.marginals[:, 1]
    )
