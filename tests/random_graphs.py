"""Small factor graphs, and their answers by brute force."""

import itertools

import numpy as np
from scipy.special import logsumexp

import betheopt as bo

DIAMOND = [(0, 1), (0, 2), (0, 3), (1, 2), (2, 3)]
TRIANGLE = [(0, 1), (0, 2), (1, 2)]
LINE = (-np.inf, np.inf)


def grid_edges(side):
    numbers = np.arange(side * side).reshape(side, side)
    across = np.column_stack([numbers[:, :-1].ravel(), numbers[:, 1:].ravel()])
    down = np.column_stack([numbers[:-1].ravel(), numbers[1:].ravel()])
    return np.concatenate([across, down])


def diamond(frustrated=False):
    return bo.models.ising(
        DIAMOND, [0.5, -0.8 if frustrated else 0.8, 0.3, 0.6, 0.7], [0.1, -0.2, 0.3, 0]
    )


def switches(counts, weights, clash=-np.inf):
    """Switches of different groups are never both on. Returns the model, log Z and marginals."""
    group, weights = np.repeat(np.arange(len(counts)), counts), np.array(weights, dtype=float)
    pairs = np.argwhere(group[:, None] < group)
    own = np.arange(len(group))[:, None], np.log(weights)[group, None] * [0, 1]
    model = bo.FactorGraph([2] * len(group), log_factors=[own, (pairs, [[0, 0], [0, clash]])])
    sums = (1 + weights) ** counts
    z = sums.sum() - (len(counts) - 1)
    on = (sums / z * weights / (1 + weights))[group]
    return model, np.log(z), np.column_stack([1 - on, on])


def cubic_triangle(c, box=LINE):
    """The model of Figure 2 in Ruozzi (2017)."""
    factors = [([[0], [1], [2]], lambda x: -(np.abs(x) ** 3)), (TRIANGLE, lambda x, y: c * x * y)]
    return bo.ContinuousModel([box] * 3, factors)


def log_joint(sizes, log_factors):
    """log f at every configuration."""
    states = np.indices(sizes)
    return sum((table[tuple(states[list(scope)])] for scope, table in log_factors), np.zeros(sizes))


def true_marginals(joint):
    axes = set(range(joint.ndim))
    probabilities = np.exp(joint - logsumexp(joint))
    return [probabilities.sum(axis=tuple(axes - {axis})) for axis in range(joint.ndim)]


def supermodular_table(rng, shape, zeros=False):
    """Rewards for upper orthants, any unary terms, and with zeros a constraint x <= y + c."""
    table = rng.exponential(size=shape) * (rng.random(shape) < 0.7)
    for axis in range(len(shape)):
        table = table.cumsum(axis)
    states = np.indices(shape)
    for axis, size in enumerate(shape):
        table = table + (rng.normal(size=size) - np.arange(size))[states[axis]]
    if zeros and len(shape) > 1:
        table[states[0] > states[1] + rng.integers(2)] = -np.inf
    return table


def random_factors(seed, attractive=False):
    """Sizes and log-factors, with ties, zeros, extreme weights and degenerate scopes."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 8)
    sizes = rng.choice([[2], [1, 2, 3], [2, 3, 4]][rng.integers(3)], count)
    scale = rng.choice([0.3, 1, 1, 3, 30, 1000])
    zeros, ties, most = rng.random() < 0.4, rng.random() < 0.3, rng.choice([2, 2, 3, 4])
    factors = []
    for _ in range(rng.integers(0, 3 * count)):
        scope = rng.permutation(count)[: rng.choice([0, 1, 2, 2, 2, most, most])]
        shape = tuple(sizes[scope])
        if attractive:
            table = supermodular_table(rng, shape, zeros and rng.random() < 0.5)
        else:
            table = rng.normal(size=shape)
            table = np.round(table) if ties else table
            table = np.where(rng.random(shape) < 0.2 * zeros, -np.inf, table)
        factors.append((tuple(scope), np.array(scale * table)))
    return tuple(sizes), factors


def flipped(factors, flips):
    return [(s, np.flip(table, tuple(np.flatnonzero(flips[list(s)])))) for s, table in factors]


def is_supermodular(table):
    """By the definition."""
    return all(
        table[x] + table[y] <= table[*np.minimum(x, y)] + table[*np.maximum(x, y)] + 1e-9
        for x, y in itertools.combinations(np.ndindex(table.shape), 2)
    )
