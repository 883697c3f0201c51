"""A valid configuration of cardinality nodes alone, which is a flow in a bipartite graph."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import maximum_flow

from betheopt.foundations.arrays import Ints, Mask, repeats
from betheopt.foundations.kernels import kernel
from betheopt.foundations.simd import select
from betheopt.stable.nodes.side import Batch, Side


@kernel
def fill(
    left: Batch, right: Batch, columns: Ints, forced: Mask, forbidden: Mask
) -> tuple[Mask, bool]:
    """A first guess, and whether it is valid.

    Each row takes the columns of most unmet demand, which solves a complete table (Ryser).
    """
    edges, starts, ranks, log_empty = left
    chosen, unmet, is_valid, widest = forced.copy(), right.ranks.copy(), True, 0
    for edge in range(len(edges)):
        if forced[edge]:
            unmet[columns[edge]] -= 1
            is_valid &= not forbidden[edge]
    for row in range(len(ranks)):
        widest = max(widest, starts[row + 1] - starts[row])
    needs = np.empty(widest)
    for row in range(len(ranks)):
        own, wanted = edges[starts[row] : starts[row + 1]], ranks[row]
        is_optional = log_empty[row] > -np.inf
        for k, edge in enumerate(own):
            wanted -= forced[edge]
            must = right.log_empty[columns[edge]] == -np.inf
            usable = (must or not is_optional) and not (forced[edge] or forbidden[edge])
            needs[k] = unmet[columns[edge]] + must / 2 if usable else 0.0
        if 0 < wanted <= len(own):
            least = select(needs, len(own), wanted)
            for ties in (False, True):
                for k, edge in enumerate(own):
                    fits = needs[k] == least if ties else needs[k] > least
                    if fits and wanted and needs[k] > 0 and unmet[columns[edge]] > 0:
                        chosen[edge], wanted = True, wanted - 1
                        unmet[columns[edge]] -= 1
        is_valid &= wanted == 0 or (wanted > 0 and is_optional)
    for column in range(len(unmet)):
        is_valid &= unmet[column] == 0 or (unmet[column] > 0 and right.log_empty[column] > -np.inf)
    return chosen, is_valid


def largest_flow(left: Side, right: Side, forced: Mask, forbidden: Mask) -> Mask:
    """As many unpinned edges as the nodes' ranks allow, beside the forced ones.

    This is Dinic's algorithm, with a dummy node on each side to absorb the slack. SciPy's bipartite
    matching would take less memory, but minutes on a large lattice.
    """
    free = np.flatnonzero(~(forced | forbidden))
    supply, demand = (
        (side.ranks - np.bincount(side.owner[forced], None, len(side.ranks))).clip(0, side.size + 1)
        for side in (left, right)
    )
    rows, columns = np.arange(len(supply)), len(supply) + np.arange(len(demand))
    source, sink, giver, taker = len(rows) + len(columns) + np.arange(4)
    tails, heads = left.owner[free], columns[right.owner[free]]
    arcs: list[tuple[Any, Any, Any]] = [
        (tails, heads, 1),
        (source, rows, supply),
        (columns, sink, demand),
        (rows[left.optional], taker, 1),
        (giver, columns[right.optional], 1),
        ([source, giver, taker], [giver, taker, sink], [demand.sum(), len(free), supply.sum()]),
    ]
    *ends, capacities = np.hstack([np.array(np.broadcast_arrays(*arc), np.int32) for arc in arcs])
    network = sp.csr_array((capacities, ends), shape=(taker + 1, taker + 1))
    parallel = network.nnz < len(capacities)
    flows = sp.csr_array(maximum_flow(network, source, sink).flow)
    chosen = np.zeros(left.size, dtype=bool)
    if len(free):
        chosen[free] = flows[tails, heads] > (repeats(tails * taker + heads) if parallel else 0)
    return chosen
