"""Every verb and tool at two sizes, about ten times apart, to see how time and memory grow."""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import combinations
from pathlib import Path

import cvxpy as cp
import inputs
import numpy as np
import scipy.sparse as sp
from harness import Input, Timed, once
from inputs import uniform
from report import cell, header, row

import betheopt as bo
from betheopt.models import gaussian, permanent

LIMIT = 5  # seconds for each cell
LEGEND = """\
The second size has about ten times the edges of the first. Times are in seconds, on a newly built
model. `estimate` has `rtol=0.05`, `true_marginals` has `atol=0.03`, and `sample` makes ten draws.
A blank was not tried."""


def dpp(n):
    features = np.random.default_rng(0).normal(size=(n, n // 40))
    return bo.models.partition_dpp(features, np.arange(n) // 40, 1)


def tables(n):
    """n nodes a side, each a table on pairs of its four edges."""
    rng, edges = np.random.default_rng(0), np.arange(4 * n)

    def node(own):
        z = dict(zip(own.tolist(), rng.normal(size=4), strict=True))
        return bo.Table(own, {(i, j): (z[i] - z[j]) ** 2 for i, j in combinations(z, 2)})

    return bo.StableModel(
        *(map(node, side.reshape(n, 4)) for side in (edges, rng.permutation(edges)))
    )


def ties(n):
    """Whole costs from 0 to 9, so that very many assignments share the least."""
    return permanent(log_weights=-20 * np.floor(10 * uniform(n)))


def blocks(n):
    stack = np.random.default_rng(0).random((n, 4, 4))
    return permanent(sp.bsr_array((stack, np.arange(n), np.arange(n + 1))))


def reviewers(n):
    """n papers need three reviewers each, and n reviewers take at most six."""
    return bo.models.assignment(log_weights=10 * uniform(n) ** 4, rows=3, cols=(0, 6))


def denoiser(n):
    data = np.arange(n * n)[:, None], lambda x, y: -10 * (x - y) ** 2, uniform(n).ravel()
    smooth = inputs.neighbours(n, n), lambda x, y: -np.abs(x - y)
    return bo.ContinuousModel([(0, 1)] * n**2, [data, smooth])


def ising(n):
    return bo.models.ising(*inputs.ising(n))


def dense(n):
    return permanent(uniform(n))


VERBS = {
    "solve": bo.solve,
    "spa": bo.spa,
    "bounds": bo.bounds,
    "corrected": bo.corrected,
    "estimate": partial(bo.estimate, rtol=0.05),
    "true_marginals": partial(bo.true_marginals, atol=0.03),
    "sample": partial(bo.sample, size=10),
    "map_state": bo.map_state,
    "exact": bo.exact,
}
STABLE = "solve spa bounds corrected estimate true_marginals sample map_state"
# For each family: its builder, the size that loads the code, two sizes to time, and the verbs.
FAMILIES = {
    "dense permanent, n": (dense, 8, (300, 1000), STABLE),
    "weights 1e-300 to 1e300, n": (
        lambda n: permanent(log_weights=690 * (2 * uniform(n) - 1)),
        *(8, (100, 300), STABLE),
    ),
    "kernel in a square, points": (
        lambda n: permanent(log_weights=inputs.kernel(n, 2, 0.15 / n)),
        *(12, (100, 300), STABLE),
    ),
    "tied costs, n": (ties, 8, (32, 100), STABLE),
    "sparse permanent, rows": (lambda n: permanent(inputs.sparse(n)), 30, (100, 1000), STABLE),
    "sparse permanent, more rows": (
        lambda n: permanent(inputs.sparse(n)),
        *(30, (20_000, 200_000), "solve spa bounds"),
    ),
    "domino board, side": (
        lambda n: permanent(inputs.dominoes(n)),
        *(6, (32, 100), "solve spa bounds corrected true_marginals map_state"),
    ),
    "4 x 4 blocks": (blocks, 8, (300, 3_000), f"{STABLE} exact"),
    "table with margins n/2, n": (lambda n: inputs.table(uniform(n), n // 2), 8, (32, 100), STABLE),
    "assignment with ranges, rows": (reviewers, 8, (100, 300), STABLE),
    "table nodes a side": (tables, 4, (100, 1_000), "solve spa bounds true_marginals"),
    "rainbow trees, vertices": (inputs.rainbow, 8, (32, 100), "solve spa bounds sample map_state"),
    "DPP of rank n/40, n": (dpp, 80, (640, 2_000), "solve spa bounds true_marginals sample"),
    "Ising grid, side": (ising, 4, (32, 100), "solve spa bounds true_marginals sample map_state"),
    "continuous denoiser, side": (denoiser, 2, (2, 6), "solve spa estimate sample"),
    "continuous denoiser, longer side": (denoiser, 2, (10, 32), "solve spa"),
    "Gaussian grid, side": (
        lambda n: gaussian(4.5 * sp.eye_array(n * n) - inputs.board(n), uniform(n).ravel()),
        *(4, (100, 316), "solve bounds map_state exact"),
    ),
}


def on_a_new_model(verb, build):
    """The job of one verb. No run finds what another left on the model."""

    def job(n):
        return Timed(once(verb, build(n)).seconds, None)

    return job


def minimum(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(method="bethe")


def free_energy(model):
    beta = model.variable()
    return minimum(bo.free_energy(model, beta), [cp.trace(beta) >= 3])


def log_z_bethe(model):
    w = model.variable()
    return minimum(bo.log_z_bethe(model, w) - cp.trace(w) + cp.sum_squares(w))


def reweighted(model):
    return minimum(bo.free_energy(model, model.variable(), "reweighted"))


def capped(model):
    return bo.solve(model, constraints=lambda beta: [beta <= 0.1])


def lottery(build):
    """The job of ten draws with a model's Bethe marginals."""

    def job(n):
        beta = bo.spa(model := build(n)).marginals
        return Timed(once(bo.polytope.lottery, model, beta, 10).seconds, None)

    return job


def command_line(n):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "matrix.csv"), uniform(n), delimiter=",")
        command = [sys.executable, "-m", "betheopt", "permanent", path]
        return once(lambda: subprocess.run(command, check=True, capture_output=True).returncode)


# For each tool: its job, the size that loads the code, and two sizes to time.
TOOLS = {
    "compare, permanent": (on_a_new_model(bo.compare, dense), 4, (5, 16)),
    "free_energy with a constraint, permanent": (on_a_new_model(free_energy, dense), 6, (32, 100)),
    "solve with a cap, assignment": (on_a_new_model(capped, reviewers), 40, (100, 300)),
    "lottery of ten, assignment": (lottery(reviewers), 8, (300, 1000)),
    "lottery of ten, rainbow trees": (lottery(inputs.rainbow), 5, (7, 20)),
    "log_z_bethe with a penalty, permanent": (on_a_new_model(log_z_bethe, dense), 6, (16, 50)),
    "reweighted free_energy, Ising grid": (on_a_new_model(reweighted, ising), 3, (10, 32)),
    "a random 10-cover, Ising grid": (
        on_a_new_model(lambda model: bo.covers.random_cover(model, 10, 0), ising),
        *(3, (32, 100)),
    ),
    "degree_m_bethe of a 2 x 2 grid, degree": (
        lambda degree: bo.covers.degree_m_bethe(ising(2), degree).log_z,
        *(2, (3, 30)),
    ),
    "the command `betheopt permanent`": (command_line, 30, (100, 300)),
}


def measure(stopwatch, job, size, small):
    return stopwatch.measure(job, Input(lambda n: (n,), size, small), LIMIT, repeat=0)


def peak(outcomes):
    return f"{max((one.megabytes for one in outcomes if one.state == 'done'), default=0):,.0f}"


def verb_rows(stopwatch, wanted):
    yield from header("Model", "Size", "build", *VERBS, "Peak MB")
    for family, (build, small, sizes, verbs) in FAMILIES.items():
        jobs = {"build": lambda n, build=build: Timed(once(build, n).seconds, None)}
        jobs |= {verb: on_a_new_model(VERBS[verb], build) for verb in verbs.split()}
        for size in ([small] if stopwatch.quick else sizes) if wanted(family) else []:
            found = {verb: measure(stopwatch, job, size, small) for verb, job in jobs.items()}
            cells = (cell(found[verb]) if verb in found else "" for verb in ("build", *VERBS))
            yield row(family, f"{size:,}", *cells, peak(found.values()))


def tool_rows(stopwatch, wanted):
    yield from header("Job", "Size", "Seconds", "Size", "Seconds")
    for name, (job, small, sizes) in TOOLS.items():
        if wanted(name):
            sizes = [small] * 2 if stopwatch.quick else sizes
            pairs = [(size, cell(measure(stopwatch, job, size, small))) for size in sizes]
            yield row(name, *pairs[0], *pairs[1])
