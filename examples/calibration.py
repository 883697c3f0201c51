"""Do the 95% intervals of `bo.estimate` hold the truth? Ten varied models, 200 seeds each."""

import itertools
import math
import sys

import networkx as nx
import numpy as np
import scipy.sparse as sp

import betheopt as bo

QUICK = "--quick" in sys.argv
SEEDS, RTOL = (3, 0.1) if QUICK else (200, 0.02)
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
    "40 independent parts": bo.models.permanent(sp.block_diag(list(rng.random((40, 4, 4))))),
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
