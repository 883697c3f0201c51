"""The same jobs, done as a user of each peer would. Each imports its own package.

Solvers return log Z_B, and message passers return marginals.
"""

from itertools import combinations

import cvxpy as cp
import numpy as np
from scipy.special import expit, xlogy


def permanent_free_energy(beta, weights):
    beta = beta.clip(0, 1)
    return (xlogy(beta, beta / weights) - xlogy(1 - beta, 1 - beta)).sum()


def _doubly_stochastic(weights):
    beta = cp.Variable(weights.shape, value=np.full(weights.shape, 1 / len(weights)))
    convex_part = -cp.sum(cp.entr(beta)) - cp.sum(cp.multiply(np.log(weights), beta))
    return beta, convex_part, [cp.sum(beta, axis=0) == 1, cp.sum(beta, axis=1) == 1]


def dccp_permanent(weights, extras=lambda beta: (cp.Constant(0), [])):
    """`extras(beta)` gives a convex penalty and side constraints."""
    import dccp  # noqa: F401  (registers its method)

    beta, convex_part, margins = _doubly_stochastic(weights)
    penalty, constraints = extras(beta)
    concave_part = cp.Variable(value=len(weights))
    constraints = [*margins, *constraints, cp.sum(cp.entr(1 - beta)) <= concave_part]
    problem = cp.Problem(cp.Minimize(convex_part + concave_part + penalty), constraints)
    # With a first penalty below 1, dccp's first subproblem is unbounded.
    problem.solve(method="dccp", solver=cp.CLARABEL, tau_ini=2.0)
    return -permanent_free_energy(beta.value, weights) - penalty.value


def _ipopt(objective, constraints):
    import cyipopt  # noqa: F401  (CVXPY would raise a vaguer error)

    problem = cp.Problem(cp.Minimize(objective), constraints)
    return -problem.solve(nlp=True, solver=cp.IPOPT, print_level=0, sb="yes")


def ipopt_permanent(weights):
    beta, convex_part, margins = _doubly_stochastic(weights)
    return _ipopt(convex_part + cp.sum(cp.entr(1 - beta)), margins)


def ipopt_ising(edges, coupling, field):
    up = cp.Variable(len(field), value=np.full(len(field), 0.5))
    both = cp.Variable(len(edges), value=np.full(len(edges), 0.25))
    i, j = up[edges[:, 0]], up[edges[:, 1]]
    energy = -field @ (2 * up - 1) - coupling @ (1 - 2 * i - 2 * j + 4 * both)
    pairs = sum(cp.sum(cp.entr(p)) for p in (both, i - both, j - both, 1 - i - j + both))
    singles = (np.bincount(edges.ravel()) - 1) @ (cp.entr(up) + cp.entr(1 - up))
    return _ipopt(energy - pairs + singles, [])


def _pgmax(factors_of, evidence, sweeps):
    """Build and compile; return a function that runs the sweeps and gives the marginals."""
    import jax
    from pgmax import fgraph, infer, vgroup

    jax.config.update("jax_enable_x64", True)
    variables = vgroup.NDVarArray(num_states=2, shape=evidence.shape)
    graph = fgraph.FactorGraph(variable_groups=variables)
    graph.add_factors(factors_of(variables))
    bp = infer.build_inferer(graph.bp_state, backend="bp")
    start = bp.init(evidence_updates={variables: np.stack([0 * evidence, evidence], axis=-1)})

    @jax.jit
    def marginals(arrays):
        arrays = bp.run(arrays, num_iters=sweeps, damping=0.5, temperature=1.0)
        return infer.get_marginals(bp.get_beliefs(arrays))[variables][..., 1]

    marginals(start).block_until_ready()
    return lambda: np.asarray(marginals(start))


def pgmax_table(weights, rank, sweeps):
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
    run = _pgmax(factors_of, evidence, sweeps)
    return lambda: run()[: n * n].reshape(n, n)


def pgmax_ising(edges, coupling, field, sweeps):
    from pgmax import fgroup

    def factors_of(x):
        tables = coupling[:, None, None] * np.array([[1.0, -1], [-1, 1]])
        return fgroup.PairwiseFactorGroup([[x[i], x[j]] for i, j in edges.tolist()], tables)

    return _pgmax(factors_of, 2 * field, sweeps)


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


def thewalrus_permanent(weights):
    import thewalrus

    return np.log(thewalrus.perm(weights))


def qc_permanent(weights):
    import permanent

    return np.log(permanent.opt(weights))
