"""Bounds from split buckets: weighted mini-buckets above, and structured mean field below.

Hölder's inequality says that Σ_x Π f_r <= Π (Σ_x f_r^(1/w_r))^(w_r) if the weights add up to 1.
The bound is convex in the shifts and the weights. It is least when the clusters of each bucket
agree on the marginal of their common variables, and on the conditional entropy of the variable
that they remove (Liu and Ihler 2011). With clusters of one edge it is the tree-reweighted bound.

From below, a variable whose bucket is split gets a distribution q of its own, for which Gibbs'
inequality says that log Σ_x Π f_r >= H(q) + Σ_r E_q[log f_r]. Every other variable is summed out
exactly. So that bound is mean field's if every bucket is split, and log Z if none is.
"""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from scipy.special import entr

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.clock import check_time
from betheopt.foundations.kernels import in_threads, inlined, leaf_kernel
from betheopt.foundations.ordering import other_orders
from betheopt.foundations.progress import progress
from betheopt.graphs.counting.buckets import BucketTree, bucket_tree
from betheopt.graphs.counting.contraction import MAX_KEPT
from betheopt.graphs.counting.passes import (
    ENTRY_COST,
    TINY,
    Elimination,
    Scratch,
    add_up,
    believe,
    hand_down,
    lowered,
    project,
    send,
    span,
    to_chances,
    total,
)
from betheopt.graphs.model.flat import Flat
from betheopt.graphs.presolve.core import Core

_LEAST_BELIEF = 1e-30  # keeps the shifts finite beside zeros
_LEAST_WEIGHT = 1e-4  # a share of the bucket's total
_STEP, _RATE = 0.8, 2.0  # of the shifts and of the weights, until a round fails to gain
_CLUSTER_COST = 1300.0  # nominal nanoseconds in one round, apart from the entries
_PASSES = 2.6  # upward passes that take as long as a round
_LEAST_TABLE = 64  # Smaller clusters are no quicker.
_MOST_ORDERS = 24
_ROUNDS = 2, 12, 200  # the fewest, the number for which the tables are sized, and the most
_SETTLED = 1e-4  # a gain that is not worth another round, for each split bucket


def round_cost(tree: BucketTree) -> float:
    """The nominal nanoseconds of one round, up and down."""
    sizes = tree.cluster_sizes
    return _CLUSTER_COST * len(sizes) + _PASSES * ENTRY_COST * sizes.sum(dtype=float)


def mini_buckets(
    core: Core, max_table: float, budget: float, fill: bool, temperature: float = 1.0
) -> tuple[Elimination, float]:
    """The best mini-buckets found in about `budget` nanoseconds, and their upper bound.

    An order with little fill need not split well: what counts is how strong the couplings are that
    its splits cut. So half the time goes on two rounds in each of several orders.

    Args:
        core: The model.
        max_table: The most entries in a cluster, unless a factor has more.
        budget: The nominal time.
        fill: Whether to use tables as large as `max_table` even if that takes longer.
        temperature: What each bucket's weights add up to: 1 for log Z, and near 0 for the maximum.
    """
    tree = _largest_tree(core, max_table, np.inf if fill else budget)
    trials = int(min(budget / (4 * round_cost(tree) + 1), _MOST_ORDERS))
    if trials > 1 and tree.split.any():
        orders = chain(
            [core.order.variables, np.arange(len(core.free))],
            other_orders(core.flat.interactions(), core.cardinalities),
        )
        trees = (bucket_tree(core.flat, order, tree.limit) for order in islice(orders, trials))
        budget -= 2 * trials * round_cost(tree)
        fitting = [other for other in trees if round_cost(other) < 3 * round_cost(tree)]
        each = (Elimination(core.flat, other, temperature) for other in fitting or [tree])
        tree = min(each, key=lambda buckets: tighten(buckets, 0)).tree
    buckets = Elimination(core.flat, tree, temperature)
    return buckets, tighten(buckets, budget)


def _largest_tree(core: Core, max_table: float, budget: float) -> BucketTree:
    """The tree with the largest clusters that memory and the budget allow."""

    def fewest_clusters(limit: float) -> BucketTree:
        # The model's own numbering runs along the rows of an image, which splits the least.
        orders = core.order.variables, np.arange(len(core.free))
        trees = in_threads(lambda order: bucket_tree(core.flat, order, limit), orders)
        return min(trees, key=lambda tree: tree.bucket_start[-1])

    if core.order.work <= min(MAX_KEPT, budget / ENTRY_COST):
        tree = bucket_tree(core.flat, core.order.variables, max_table)
        if not tree.split.any():  # One pass will do.
            return tree
    tree = fewest_clusters(min(max_table, _LEAST_TABLE))
    while tree.split.any() and tree.limit < max_table and _ROUNDS[1] * round_cost(tree) < budget:
        larger = fewest_clusters(min(4 * tree.limit, max_table))
        if _ROUNDS[1] * round_cost(larger) > budget or larger.cluster_sizes.sum() > MAX_KEPT:
            break
        tree = larger
    return tree


def until_settled(gains: Iterator[float], tree: BucketTree, budget: float) -> float:
    """The largest of some rounds' values, taken until they level off or the budget is spent."""
    rounds = int(np.clip(budget / max(round_cost(tree), 1), _ROUNDS[0], _ROUNDS[2]))
    check_time()
    best = last = next(gains)
    if best == np.inf or not tree.split.any():
        return best
    with progress("mini-buckets", "rounds", rounds) as advance:
        for value in islice(gains, rounds - 1):
            best = max(best, value)
            if not abs(value - last) > _SETTLED * tree.split.sum():
                break
            check_time()
            last = value
            advance()
    return best


def tighten(buckets: Elimination, budget: float, resume: bool = False) -> float:
    """The least upper bound that some rounds reach. `resume` says that the shifts are warm."""
    if resume:
        buckets.upward()
        buckets.believe()
    else:
        buckets.beliefs[buckets.tree.belief_start[buckets.tree.first_message] :] = 1.0
    return -until_settled((-value for value in _descend(buckets)), buckets.tree, budget)


def _descend(buckets: Elimination) -> Iterator[float]:
    """The bound after each round of messages. Each is valid, and `buckets` is left at the last."""
    tree, previous, step, rate = buckets.tree, np.inf, _STEP, _RATE
    entropies = np.empty_like(buckets.weights)
    while True:
        arrays = buckets.values, buckets.beliefs, buckets.weights, buckets.levels, entropies
        _round(tree, *arrays, step, rate if previous < np.inf else 0.0, buckets.work)
        yield (value := buckets.value)
        if value > previous:
            step, rate = 0.7 * step, rate / 2
        previous = value
        buckets.believe()


@leaf_kernel
def _round(
    tree: BucketTree,
    values: Floats,
    beliefs: Floats,
    weights: Floats,
    levels: Floats,
    entropies: Floats,
    step: float,
    rate: float,
    work: Scratch,
) -> None:
    """An upward pass that improves each split bucket just before it sends its messages."""
    for bucket in range(len(tree.order)):
        first, last = tree.bucket_start[bucket], tree.bucket_start[bucket + 1]
        if last - first > 1:
            for cluster in range(first, last):
                size = believe(tree, cluster, values, weights[cluster], beliefs, work)
                project(tree, cluster, tree.first_message + 2 * cluster + 1, beliefs, work)
                if rate:
                    states = tree.sizes[tree.order[bucket]]
                    entropies[cluster] = _entropy(work.joint[:size], work.row[: size // states])
            _match(tree, first, last, values, beliefs, weights, step, work.row)
            if rate:
                _reweigh(weights[first:last], entropies[first:last], rate)
        for cluster in range(first, last):
            levels[cluster] = send(tree, cluster, values, weights[cluster], work)


@leaf_kernel
def _entropy(joint: Floats, rest: Floats) -> float:
    """H(variable | rest) of a cluster's belief, which is overwritten."""
    rest[:] = TINY
    for start in range(0, len(joint), len(rest)):
        row = joint[start:]
        for entry in range(len(rest)):
            rest[entry] += row[entry]
    for start in range(0, len(joint), len(rest)):
        row = joint[start:]
        for entry in range(len(rest)):
            row[entry] *= simd.log(rest[entry] / max(row[entry], TINY))
    return total(joint)


@inlined
def _match(
    tree: BucketTree,
    first: int,
    last: int,
    values: Floats,
    beliefs: Floats,
    weights: Floats,
    step: float,
    mean: Floats,
) -> None:
    """Shift each cluster's marginal towards the weighted geometric mean of the bucket's."""
    scale = 1 / total(weights[first:last])
    for cluster in range(first, last):
        logs = beliefs[span(tree, tree.first_message + 2 * cluster + 1, tree.belief_start)]
        for entry in range(len(logs)):
            logs[entry] = simd.log(logs[entry] + _LEAST_BELIEF)
            mean[entry] = weights[cluster] * logs[entry] + (mean[entry] if cluster > first else 0)
    for cluster in range(first, last):
        table = tree.first_message + 2 * cluster + 1
        logs = beliefs[span(tree, table, tree.belief_start)]
        shift = values[span(tree, table, tree.value_start)]
        for entry in range(len(logs)):
            shift[entry] += step * weights[cluster] * (mean[entry] * scale - logs[entry])


@leaf_kernel
def _reweigh(weights: Floats, entropies: Floats, rate: float) -> None:
    """A step of mirror descent: a cluster's entropy is the bound's slope in its weight."""
    before = total(weights)
    for cluster in range(len(weights)):
        weights[cluster] = max(weights[cluster], _LEAST_WEIGHT * before)
        weights[cluster] *= np.exp(-rate * entropies[cluster])
    after = total(weights)
    for cluster in range(len(weights)):
        weights[cluster] *= before / after


def ascend(buckets: Elimination, start: Floats) -> Iterator[float]:
    """The bound after each round of coordinate ascent from the beliefs `start`, one for each state.

    The bound is finite if the product of those beliefs avoids every zero.
    """
    tree, own = buckets.tree, start.copy()
    alone = np.repeat(tree.split[np.argsort(tree.order)], tree.sizes)
    arrays = buckets.values, buckets.beliefs, own
    _upward(tree, *arrays, buckets.weights, buckets.levels, False, buckets.work)
    while True:
        yield buckets.value + float(entr(own[alone]).sum())
        _downward(tree, *arrays, buckets.work)
        _upward(tree, *arrays, buckets.weights, buckets.levels, True, buckets.work)


def best_given_split(flat: Flat, tree: BucketTree, states: Ints) -> Ints:
    """The heaviest configuration that agrees with `states` on the variables of split buckets."""
    buckets, own = Elimination(flat, tree, temperature=0.0), np.zeros(len(flat.unary))
    own[flat.state_start[:-1] + states] = 1
    arrays = buckets.values, buckets.beliefs, own, buckets.weights, buckets.levels
    _upward(tree, *arrays, False, buckets.work)
    return buckets.decode(held=states)


@leaf_kernel
def _upward(
    tree: BucketTree,
    values: Floats,
    beliefs: Floats,
    own: Floats,
    weights: Floats,
    levels: Floats,
    improve: bool,
    work: Scratch,
) -> None:
    for step in range(len(tree.order)):
        first, last = tree.bucket_start[step], tree.bucket_start[step + 1]
        if last - first == 1:
            levels[first] = send(tree, first, values, weights[first], work)
            continue
        chances = own[span(tree, tree.order[step], tree.belief_start)]
        if improve:
            _improve(tree, first, last, values, beliefs, chances, work)
        for cluster in range(first, last):
            add_up(tree, cluster, values, work)
            message = values[span(tree, tree.first_message + 2 * cluster, tree.value_start)]
            message[:] = 0.0
            for state in range(len(chances)):
                row = work.joint[state * len(message) :]
                for entry in range(len(message) if chances[state] else 0):
                    message[entry] += chances[state] * row[entry]
            levels[cluster] = lowered(message)


@inlined
def _improve(
    tree: BucketTree,
    first: int,
    last: int,
    values: Floats,
    beliefs: Floats,
    chances: Floats,
    work: Scratch,
) -> None:
    """The best q, given the marginals of the later variables: q ∝ exp Σ_r E[log f_r | x]."""
    scores = work.row[: len(chances)]
    scores[:] = 0.0
    for cluster in range(first, last):
        add_up(tree, cluster, values, work)
        rest = beliefs[span(tree, tree.first_message + 2 * cluster, tree.belief_start)]
        for state in range(len(chances)):
            row, mean = work.joint[state * len(rest) :], 0.0
            for entry in range(len(rest)):
                mean += rest[entry] * row[entry] if rest[entry] > 0 else 0.0
            scores[state] += mean
    to_chances(scores)
    for state in range(len(chances) if total(scores) else 0):
        chances[state] = scores[state]


@leaf_kernel
def _downward(
    tree: BucketTree, values: Floats, beliefs: Floats, own: Floats, work: Scratch
) -> None:
    for step in range(len(tree.order) - 1, -1, -1):
        first, last = tree.bucket_start[step], tree.bucket_start[step + 1]
        chances = own[span(tree, tree.order[step], tree.belief_start)]
        for cluster in range(first, last):
            if last - first == 1:
                believe(tree, cluster, values, 1.0, beliefs, work)
            else:
                rest = beliefs[span(tree, tree.first_message + 2 * cluster, tree.belief_start)]
                if len(rest) == 1:
                    rest[0] = 1.0
                for state in range(len(chances)):
                    row = work.joint[state * len(rest) :]
                    for entry in range(len(rest)):
                        row[entry] = chances[state] * rest[entry]
            hand_down(tree, cluster, beliefs, 0, work)
