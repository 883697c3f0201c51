"""Are the stated errors true ones?

The 95% intervals of `bo.estimate` and the standard errors of `bo.true_marginals` are checked on
varied models with 200 seeds each, and the forecast errors of `bo.corrected` on random models of
each family that it accepts.
"""

import itertools
import math
import sys

import networkx as nx
import numpy as np
import scipy.sparse as sp

import betheopt as bo

QUICK = "--quick" in sys.argv
SEEDS, RTOL, MODELS = (2, 0.1, 4) if QUICK else (200, 0.02, 300)
rng = np.random.default_rng(0)


def finches():
    species = [14, 13, 14, 10, 12, 2, 10, 1, 10, 11, 6, 2, 17]
    islands = [4, 4, 11, 10, 10, 8, 9, 10, 8, 9, 3, 10, 4, 7, 9, 3, 3]
    return bo.models.contingency_table(species, islands), math.log(67_149_106_137_567_626)


def heavy_margins(rows=59, cols=75, row=60, col=44):
    """Bezáková's kind of margins: one heavy row and one heavy column, which meet or do not."""
    count = sum(
        math.comb(cols, row - k) * math.comb(rows, col - k) * math.factorial(rows - col + k)
        for k in (0, 1)
    )
    return bo.models.contingency_table([1] * rows + [row], [1] * cols + [col]), math.log(count)


def dominoes():
    board = nx.grid_2d_graph(8, 8)
    return nx.bipartite.biadjacency_matrix(board, [cell for cell in board if sum(cell) % 2])


def rainbow_trees():
    tree = bo.SpanningTree(range(28), itertools.combinations(range(8), 2))
    return bo.StableModel([tree], [bo.Cardinality(range(k, 28, 7), 1) for k in range(7)])


def two_determinants():
    left, right = ([bo.Determinantal(range(12), rng.normal(size=(5, 12)))] for _ in range(2))
    return bo.StableModel(left, right)


models = {
    "vertex minimum": bo.models.permanent(np.ones((4, 4)) + 5 * np.eye(4)),
    "wide weights": bo.models.permanent(log_weights=6 * rng.normal(size=(10, 10))),
    "dominoes, 8x8": bo.models.permanent(dominoes()),
    "partial matchings": bo.models.matching(rng.random((6, 8)), 0.1, 0.3),
    "weighted table": bo.models.contingency_table([4] * 6, [3] * 8, rng.lognormal(0, 3, (6, 8))),
    "rainbow trees": rainbow_trees(),
    "two determinants": two_determinants(),
    "sparse, 60 rows": bo.models.permanent(
        sp.random_array((60, 60), density=0.05, rng=0) + sp.eye_array(60)
    ),
    "point process": bo.models.partition_dpp(rng.normal(size=(12, 8)), np.arange(12) % 3, 2),
    "40 independent parts": bo.models.permanent(
        sp.block_diag([*map(sp.coo_array, rng.random((40, 4, 4)))])
    ),
}
cases = {"Darwin's finches": finches(), "heavy margins": heavy_margins()}
cases |= {name: (model, bo.exact(model).log_z) for name, model in models.items()}

print(f"{'model':22}{'coverage':>9}{'rms error':>11}{'stderr':>9}{'bias':>10}")
for name, (model, log_z) in cases.items():
    bethe = bo.spa(model)
    results = [bo.estimate(model, RTOL, rng=seed, bethe=bethe) for seed in range(SEEDS)]
    errors, stderrs = np.array([(result.log_z - log_z, result.stderr) for result in results]).T
    coverage, rms = np.mean(np.abs(errors) <= 1.96 * stderrs), np.sqrt(np.mean(errors**2))
    bias = np.expm1(errors).mean()
    print(f"{name:22}{coverage:9.1%}{rms:11.4f}{stderrs.mean():9.4f}{bias:+10.4f}")
    assert QUICK or coverage > 0.89, "four standard errors short of 95%"


points = rng.uniform(0, 4, (16, 2))
gaps = np.square(points[:, None] - rng.normal(points, 0.4)).sum(axis=2)
models |= {
    "point cloud": bo.models.permanent(log_weights=-gaps / 0.32),
    "rectangle": bo.models.permanent(rng.lognormal(0, 2, (7, 11))),
    "rare misses": bo.models.matching(rng.lognormal(0, 2, (9, 9)), 1e-3, 1e-3),
    "loads in ranges": bo.models.assignment(rng.lognormal(0, 2, (6, 5)), rows=2, cols=(1, 4)),
    "null tables": bo.models.contingency_table([4, 3, 2, 2, 1, 1, 1], [3, 3, 2, 2, 1, 1, 1, 1]),
    "tables of values": bo.StableModel(
        [bo.Determinantal(row, rng.normal(size=(2, 4))) for row in np.arange(20).reshape(5, 4)],
        [bo.Cardinality(column, 2) for column in rng.permutation(20).reshape(5, 4)],
    ),
}
print(f"\n{'model':22}{'past 2 stderr':>14}{'worst error / stderr':>22}")
for name, model in models.items():
    truth = bo.exact(model, marginals=True).edge_marginals
    results = (bo.true_marginals(model, RTOL, seed, method="chain") for seed in range(SEEDS))
    errors, stderrs = np.stack([(r.edge_marginals - truth, r.edge_stderr) for r in results], 1)
    scores = np.abs(errors[stderrs > 0]) / stderrs[stderrs > 0]
    print(f"{name:22}{np.mean(scores > 2):14.1%}{scores.max():22.1f}")
    assert QUICK or np.mean(scores > 2) <= 0.1


def matrix(rows, cols):
    """Even or uneven weights, which may be sparse, local or in weakly linked blocks."""
    weights = rng.lognormal(0, rng.choice([0, rng.uniform(0, 2.5)]), (rows, cols))
    gaps = np.subtract.outer(rng.random(rows), rng.random(cols))
    blocks = np.equal.outer(np.arange(rows) % 2, np.arange(cols) % 2)
    patterns = 1, rng.random((rows, cols)) < 0.6, np.exp(-5 * gaps**2), blocks + rng.random()
    return weights * patterns[rng.integers(4)]


def permanent():
    rows = rng.integers(4, 15)
    return bo.models.permanent(matrix(rows, rows + rng.choice([0, 0, 1, 3])))


def partial_matching():
    rows = rng.integers(2, 15)
    cols = rng.choice([rows, rng.integers(2, 15)])
    return bo.models.matching(matrix(rows, cols), *10 ** rng.uniform(-2, 1, 2))


def table():
    rows, cols = rng.integers(4, 9, 2)
    seen = rng.logistic(size=(rows, cols)) < rng.normal(size=(rows, 1)) + rng.normal(size=cols)
    return bo.models.contingency_table(seen.sum(axis=1), seen.sum(axis=0), matrix(rows, cols))


def determinantal_rows():
    size = rng.integers(4, 7)
    cells, rank = np.arange(size**2).reshape(size, size), rng.integers(1, size // 2 + 1)
    rows = [bo.Determinantal(row, rng.normal(size=(rank, size))) for row in cells]
    return bo.StableModel(rows, [bo.Cardinality(column, rank) for column in cells.T])


print(f"\n{'family':22}{'answered':>9}{'median miss':>13}{'worst miss / error':>20}")
for family in (permanent, partial_matching, table, determinantal_rows):
    misses = []
    for model in (family() for _ in range(MODELS)):
        try:
            result = bo.corrected(model)
        except bo.ModelError:
            continue
        if result.error > 1e-6:
            misses.append((abs(result.log_z - bo.exact(model).log_z), result.error))
    miss, error = np.reshape(misses or [(0, 1)], (-1, 2)).T
    print(f"{family.__name__:22}{len(misses):9}{np.median(miss):13.4f}{max(miss / error):20.2f}")
    assert (miss <= error + 1e-7).all()
