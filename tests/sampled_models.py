"""Models with known answers that the tests of both samplers use."""

import itertools
import math

import numpy as np
import scipy.sparse as sp

import betheopt as bo

# Darwin's finches, with the count of Chen, Diaconis, Holmes and Liu (2005).
FINCHES = bo.models.contingency_table(
    [14, 13, 14, 10, 12, 2, 10, 1, 10, 11, 6, 2, 17],
    [4, 4, 11, 10, 10, 8, 9, 10, 8, 9, 3, 10, 4, 7, 9, 3, 3],
)
LOG_FINCHES = math.log(67_149_106_137_567_626)


class Wrapped(bo.Node):
    """A user's family that hides a built-in node."""

    def __init__(self, node):
        super().__init__(node.edges, node.ranks[0])
        self.node = node

    def messages(self, fields):
        return self.node.messages(fields)

    def log_values(self, chosen):
        return self.node.log_values(chosen)

    def greedy(self, scores):
        return self.node.greedy(scores)


def small_blocks(count):
    """A block-diagonal matrix, and the logarithm of its permanent."""
    blocks = np.random.default_rng(0).random((count, 3, 3))
    orders = list(itertools.permutations(range(3)))
    log_z = np.log(blocks[:, range(3), orders].prod(axis=2).sum(axis=1)).sum()
    return sp.block_diag([*map(sp.coo_array, blocks)]), log_z
