"""The chain-rule bound for matchings: Radhakrishnan's proof of Bregman's, for the weights at hand.

log Z is the entropy of a random matching plus its mean log-weight, and the entropy is at most the
mean of -log Q for any other distribution Q. Ours gives each row a uniform time in (0, 1), at which
it takes a free column j, or none, with a chance proportional to r_ij or r_i0. Meanwhile each free
column j drops out at the rate λ_j / (1 - t). Let the true matching's unmatched columns leave at
uniform times too. Whatever that matching is, every other column is then still free at a row's time
with one chance u, independently, and u is uniform. So, for any r > 0 and λ >= 0,

    log Z <= Σ_j λ_j + the greatest total score of a matching,

where a row's choice scores its log-weight + E log(Σ_free r_ik / r_ij), and an unmatched column its
log-weight - 1 - log λ_j. Any prices on the columns bound that maximum, by weak duality.
"""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, owners
from betheopt.foundations.kernels import inline_kernel, vector_kernel
from betheopt.foundations.simd import log
from betheopt.stable.estimates.entropy_bound import MARGIN
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.presolve.core import StableCore

_WORK, _ROUNDS = 5e6, (6, 40)  # edges x rounds, and the fewest and the most rounds
_SCALINGS = 3  # Sinkhorn sweeps in a round
_GAIN = 2e-3  # the share of the bracket's width that is worth another round
_LEAST_LOG = -35.0  # A smaller share of a row would change no digit of its other scores.


def chain_rule(
    core: StableCore, parts: Parts, matchings: Mask, number: int, shifts: Floats, bethe: Floats
) -> tuple[str, Floats]:
    """The bound for each part that is a matching, with the nodes of side `number` as its rows.

    At the best r, all of a row's choices score the same after the prices. So each round multiplies
    r by e^score and scales it, from the entropy bound's `shifts` on. Every round gives a bound.
    """
    rows, columns = (core.left, core.right)[:: 1 - 2 * number]
    w, column_of = core.log_weights[rows.edges], columns.owner[rows.edges]
    row_of, firsts, log_rates = owners(rows.starts), rows.starts[:-1], columns.log_empty - 1
    prices, least = -columns.reduce(np.maximum, shifts), np.full(parts.total, np.inf)
    logs, log_misses = w - prices[column_of], rows.log_empty
    for _ in range(int(np.clip(_WORK / len(w), *_ROUNDS))):
        tops = np.maximum(np.maximum.reduceat(logs, firsts), log_misses)
        r, r0 = (np.exp(x.clip(_LEAST_LOG)) for x in (logs - tops[row_of], log_misses - tops))
        for _ in range(_SCALINGS):
            # A miss is always on offer, and a column half the time, so it is taken twice as often.
            totals = np.add.reduceat(r, firsts) + 2 * r0
            r, r0 = r / totals[row_of], r0 / totals
            totals = np.bincount(column_of, r) + np.exp(np.minimum(log_rates - prices, 0))
            r, prices = r / totals[column_of], prices + np.log(totals)
        lengths, miss_lengths = _code_lengths(rows.starts, r, r0)
        scores, misses = w + lengths - prices[column_of], rows.log_empty + miss_lengths
        best = np.maximum(np.maximum.reduceat(scores, firsts), misses)
        # With λ = e^(log-weight - 1 - price), an unmatched column scores just its price.
        raised = np.maximum(prices, log_rates)
        terms = (number, best), (1 - number, raised), (1 - number, np.exp(log_rates - raised))
        values = sum(parts.sum_nodes(side, x + MARGIN * np.abs(x)) for side, x in terms)
        least = np.minimum(least, values)
        if r @ (best[row_of] - scores) < _GAIN * (least - bethe)[matchings].sum():
            break
        logs, log_misses = scores + np.log(r), misses + np.log(r0)
    return "the chain rule for entropy, in a random order", np.where(matchings, least, np.inf)


@vector_kernel
def _code_lengths(starts: Ints, r: Floats, r0: Floats) -> tuple[Floats, Floats]:
    """Upper bounds on E log(Σ_free r_ik / r_ij), for each edge and for each row's miss."""
    lengths, miss_lengths = np.empty(len(r)), np.empty(len(r0))
    for row in range(len(r0)):
        own, miss = r[starts[row] : starts[row + 1]], r0[row]
        top, p1, p2, p3, p4 = np.argmax(own), 0.0, 0.0, 0.0, 0.0
        for k in range(len(own)):  # The largest is left out, since it would cancel.
            x = own[k] if k != top else 0.0
            p1, p2, p3, p4 = p1 + x, p2 + x * x, p3 + x**3, p4 + x**4
        x, noise = own[top], MARGIN * len(own)
        length = _mean_log(x, miss, p1, p2, p3, p4, noise)
        p1, p2, p3, p4 = p1 + x, p2 + x * x, p3 + x**3, p4 + x**4
        out = lengths[starts[row] : starts[row + 1]]
        for k in range(len(own)):
            x = own[k] if k != top else 0.0
            out[k] = _mean_log(own[k], miss, p1 - x, p2 - x * x, p3 - x**3, p4 - x**4, noise)
        out[top], miss_lengths[row] = length, _mean_log(miss, 0.0, p1, p2, p3, p4, noise)
    return lengths, miss_lengths


@inline_kernel
def _mean_log(
    r: float, miss: float, p1: float, p2: float, p3: float, p4: float, noise: float
) -> float:
    """An upper bound on E log((r + miss + X) / r), for X the sum of the free entries' other r.

    p1 to p4 are the power sums of those entries. The even derivatives of log are negative, so the
    three-point Gauss rule for X overestimates the mean. So does Jensen's inequality, given u.
    """
    x = p1 / (r + miss)
    jensen = log(1 + max(x, 1.0)) * (1 + 1 / max(x, 1.0)) - 1  # It would cancel at a small x.
    second = p1 * p1 / 12 + p2 / 6 + 1e-150  # The moments about p1 / 2, where X is symmetric.
    fourth = p1**4 / 80 + p1 * p1 * p2 / 20 - p1 * p3 / 15 + p2 * p2 / 10 - p4 / 30 + 1e-300
    # The weight of the rule's two outer points, and their product.
    outer, product = second * second / fourth, max(p1 * p1 / 4 - fourth / second, 0.0)
    gauss = outer / 2 * log(1 + x + product / (r + miss) ** 2 + noise * x * x)
    gauss += (1 - outer) * log(1 + x / 2)
    return (log(1 + miss / r) + min(jensen, gauss)) * (1 + noise) + noise
