"""The joint distribution of a few variables, from just the factors that bear on it.

A table that sums to 1 over a variable which is in no other factor can be dropped with it. In a
Bayesian network, that leaves only the ancestors of the query and of the evidence (Shachter 1986).
The answer is the marginal of one more factor, which is 1 on the variables of the query.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.clock import checked_seconds
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.kernels import kernel, leaf_kernel
from betheopt.foundations.ordering import min_fill
from betheopt.foundations.settings import EXACT_SECONDS
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.counting.contraction import MAX_TABLE
from betheopt.graphs.counting.elimination import GraphExact, summed_out, whole_sum
from betheopt.graphs.counting.passes import Elimination, exp_below_peak, total
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.model.flat import Flat, Group
from betheopt.graphs.model.names import is_list
from betheopt.graphs.presolve.core import HUGE, magnitude, presolved
from betheopt.graphs.presolve.support import Infeasible

_SUMS_TO_ONE = 1e-6  # Networks are published in single precision.
_SMALL = 500_000  # entries that are eliminated sooner than a model is presolved


def exact(
    model: FactorGraph,
    marginals: bool = False,
    query: Any = None,
    max_seconds: float = EXACT_SECONDS,
) -> GraphExact:
    """The true partition function Z = Σ_x Π_a f_a(x_a) of a factor graph.

    The variables are summed out in an order that keeps the tables small. The cost is exponential
    in the graph's treewidth, not in its size.

    See `betheopt.exact` for the options.
    """
    names, max_seconds = model.names, checked_seconds(max_seconds)
    if query is None:
        return whole_sum(model, marginals, max_seconds)
    scope = [*map(names.number, query if is_list(query) and query not in names else [query])]
    if not scope or len({*scope}) < len(scope) or isinstance(query, set | frozenset):
        raise ModelError(f"query must list some different variables in order, not {query!r}")
    if math.prod(shape := names.sizes[scope].tolist()) > MAX_TABLE:
        raise TooLargeError(f"the query has over {MAX_TABLE:,} joint states; use bo.sample")
    asked = np.array(scope)
    kept, barren = _pruned(model.flat, asked)
    found = _directly(model.flat, asked, kept, barren)
    log_z, joint = found or _after_presolve(model, asked, kept, barren, max_seconds)
    if joint is not None:
        joint = joint.reshape(shape)
        joint = joint if names.labels is None else names.series(asked, joint)
    if marginals:
        return replace(whole_sum(model, True, max_seconds), joint=joint)
    return GraphExact(log_z=log_z, method="variable elimination", joint=joint)


def _directly(
    flat: Flat, asked: Ints, kept: Mask, barren: Mask
) -> tuple[float, Floats | None] | None:
    """log Z and the joint, or None unless the job is so small that presolve would not repay."""
    if flat.table_size @ kept > _SMALL:
        return None
    constant, number, seen, sizes, unary = _renumbered(flat, asked, kept, barren)
    fixed, leg_start, legs, size, logs, edges = _sliced(flat, asked, kept, number, seen)
    order = min_fill(edges, sizes)
    if order.work > _SMALL or magnitude(np.append(unary, logs)) > HUGE:
        return None
    tables = {"table_size": size, "table_start": size.cumsum() - size, "log_tables": logs}
    small = Flat(constant + fixed, offsets(sizes), unary, leg_start, legs, **tables)
    buckets = Elimination(small, bucket_tree(small, order.variables))
    log_z = buckets.upward()
    return log_z, buckets.downward(factors=1)[1] if log_z > -math.inf else None


def _after_presolve(
    model: FactorGraph, asked: Ints, kept: Mask, barren: Mask, max_seconds: float
) -> tuple[float, Floats | None]:
    joint, sizes = np.zeros(model.cardinalities[asked]), model.cardinalities
    groups, first = [Group(asked[None], joint[None].copy())], 0
    for group in model.groups:
        if group.arity > 1:
            rows, first = kept[first : first + len(group.scopes)], first + len(group.scopes)
            group = group.take(np.flatnonzero(rows))
        groups.append(group)
    try:
        core = presolved(model.with_groups(groups))
    except Infeasible:
        return -math.inf, None
    free = asked[core.free[asked]]
    log_z, beliefs, tables = summed_out(core, True, int(len(free) > 1), max_seconds)
    if beliefs is None or tables is None:
        return log_z, None
    own = tables[: sizes[free].prod()] if len(free) > 1 else beliefs[core.states_of(free)]
    states = core.argmax(core.alive)
    index = tuple(slice(None) if core.free[i] else states[i] for i in asked)
    joint[index] = own.reshape(sizes[free]) if len(free) else 1.0
    return log_z - float(np.log(sizes[barren]).sum()), joint


@kernel
def _pruned(flat: Flat, asked: Ints) -> tuple[Mask, Mask]:
    """Which factors are kept, and which variables are dropped with the others."""
    count = len(flat.variable_part)
    kept, barren = np.ones(len(flat.parent), dtype=np.bool_), np.zeros(count, dtype=np.bool_)
    degrees, stack = np.empty(count, dtype=np.int64), np.empty(count, dtype=np.int64)
    for variable in range(count):
        degrees[variable] = flat.incident_start[variable + 1] - flat.incident_start[variable]
        for state in range(flat.state_start[variable], flat.state_start[variable + 1]):
            degrees[variable] += 2 * (flat.unary[state] != 0)  # That is another factor.
    for variable in asked:
        degrees[variable] += 2
    pending = 0
    for variable in range(count):
        stack[pending] = variable
        pending += degrees[variable] == 1
    while pending:
        pending -= 1
        variable = stack[pending]
        for leg in flat.incident[flat.incident_start[variable] : flat.incident_start[variable + 1]]:
            factor = flat.leg_factor[leg]
            if kept[factor] and _sums_to_one(flat, leg):
                kept[factor], barren[variable] = False, True
                for other in flat.leg_variable[flat.leg_start[factor] : flat.leg_start[factor + 1]]:
                    degrees[other], stack[pending] = degrees[other] - 1, other
                    pending += degrees[other] == 1
    return kept, barren


@leaf_kernel
def _sums_to_one(flat: Flat, leg: int) -> bool:
    factor, inner = flat.leg_factor[leg], 1
    for later in range(leg + 1, flat.leg_start[factor + 1]):
        inner *= flat.message_start[later + 1] - flat.message_start[later]
    states = flat.message_start[leg + 1] - flat.message_start[leg]
    table, scale = flat.tables[flat.table_start[factor] :], np.exp(flat.peak[factor])
    for block in range(0, flat.table_size[factor], states * inner):
        for first in range(block, block + inner):
            mass = 0.0
            for state in range(states):
                mass += table[np.uint64(first + state * inner)]
            if not abs(scale * mass - 1) <= _SUMS_TO_ONE:
                return False
    return True


@kernel
def _renumbered(flat: Flat, asked: Ints, kept: Mask, barren: Mask) -> tuple[Any, ...]:
    """Sum out each variable that is not asked for, if it is observed or in no kept factor.

    Returns the log of that sum, each variable's new number or -1, the last of its live states, and
    the sizes and the log-tables of those that are left.
    """
    number, seen, constant = np.full(len(barren), -1), np.full(len(barren), 0), flat.constant
    used, sizes, unary = np.zeros_like(barren), [0][:0], [0.0][:0]
    for leg in range(len(flat.leg_variable)):
        used[flat.leg_variable[leg]] |= kept[flat.leg_factor[leg]]
    for variable in asked:
        number[variable] = 0
    for variable in np.flatnonzero(~barren):
        first, last, live = flat.state_start[variable], flat.state_start[variable + 1], 0
        for state in range(first, last):
            if flat.unary[state] > -np.inf:
                live, seen[variable] = live + 1, state - first
        if number[variable] < 0 and (live == 1 or not used[variable]):
            own = flat.unary[first:last].copy()
            constant += exp_below_peak(own, own) + np.log(total(own))
            continue
        number[variable] = len(sizes)
        sizes.append(last - first)
        for state in range(first, last):
            unary.append(flat.unary[state])
    return constant, number, seen, np.array(sizes), np.array(unary)


@kernel
def _sliced(flat: Flat, asked: Ints, kept: Mask, number: Ints, seen: Ints) -> tuple[Any, ...]:
    """The query's factor and then the kept ones, at the states `seen` of unnumbered variables.

    Returns the log-weight of those with no variable left, then `leg_start`, `leg_variable`,
    `table_size` and `log_tables` as in a `Flat`, and the pairs of variables that interact.
    """
    legs, end, pairs, fixed = [number[variable] for variable in asked], 1, [0][:0], 0.0
    for variable in asked:
        end *= flat.state_start[variable + 1] - flat.state_start[variable]
    start, size, logs = [0, len(legs)], [end], np.zeros(end + (flat.table_size * kept).sum())
    for factor in np.flatnonzero(kept):
        table, outer, inner = logs[end:], 1, flat.table_size[factor]
        for entry in range(inner):
            table[entry] = flat.log_tables[flat.table_start[factor] + entry]
        for variable in flat.leg_variable[flat.leg_start[factor] : flat.leg_start[factor + 1]]:
            states = flat.state_start[variable + 1] - flat.state_start[variable]
            inner //= states
            if number[variable] >= 0:
                outer *= states
                legs.append(number[variable])
                continue
            for row in range(outer):
                source = (row * states + seen[variable]) * inner
                for entry in range(inner):
                    table[row * inner + entry] = table[source + entry]
        if len(legs) == start[-1]:
            fixed += table[0]
            continue
        start.append(len(legs))
        size.append(outer)
        end += outer
    for scope in range(len(size)):
        for leg in range(start[scope], start[scope + 1]):
            for other in range(start[scope], leg):
                pairs.append(legs[other])
                pairs.append(legs[leg])
    edges = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    return fixed, np.array(start), np.array(legs), np.array(size), logs[:end], edges
