"""A factor graph as a tensor network: its sum, marginals, heaviest configuration and count.

Plain floating point is several times quicker than log space, and lets BLAS do the heavy products.
So each table records how far below its peak its positive entries go, and logarithms are used only
for a product in which an entry could be lost.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.kernels import kernel, leaf_kernel
from betheopt.foundations.progress import progress
from betheopt.graphs.counting import trees
from betheopt.graphs.counting.passes import BLOCK, LOWEST, spread
from betheopt.graphs.counting.trees import step_cost
from betheopt.graphs.model.flat import Group
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

MAX_TABLE = 2**26
MAX_KEPT = 2**27  # entries in all the tables that a second pass needs
NO_WEIGHT = "Elimination finds no configuration of positive weight."
_MOST_SAVING = 2**12  # Annealing seldom divides an order's work by more.
_DEPTH = 600.0  # An entry of e^-600 is still 1e47 times the least float.
_SUM, _LOG_SUM, _MAXIMUM = range(3)

Legs = tuple[int, ...]


class Tensor(NamedTuple):
    """A flat table whose largest weight is exp(`level`).

    `table` is proportional to the weights and has the largest entry `peak`. If `peak` is None, it
    holds their logarithms, less `level`. No positive weight is below exp(`level` - `depth`).
    """

    legs: Legs
    table: Floats
    level: float
    depth: float
    peak: float | None

    @classmethod
    def of_logs(cls, legs: Legs, logs: Floats, level: float = 0.0) -> "Tensor":
        least, most = _extremes(logs, -np.inf)
        if most == -np.inf:
            return cls(legs, logs, -math.inf, 0.0, None)
        return cls(legs, logs - most, level + most, most - least, None)

    def logs(self) -> Floats:
        """The logarithms of the weights, less `level`."""
        with np.errstate(divide="ignore"):
            return self.table if self.peak is None else np.log(self.table) - math.log(self.peak)


class Network:
    """A model's log-tables, and the best tree found in which to contract them.

    Args:
        core: The model.
        budget: The nanoseconds past which the tree is of no use.
        max_table: The most entries in a table that is built.
        keep: Whether a second pass will need the tables, as marginals and maxima do.
        maxima: Whether the tree is for `heaviest`.

    Attributes:
        cost: The nominal nanoseconds that one pass takes. The methods need it within `budget`.
    """

    def __init__(
        self,
        core: Core,
        budget: float,
        max_table: float = MAX_TABLE,
        keep: bool = False,
        maxima: bool = False,
    ) -> None:
        self.core, self.cost, flat = core, math.inf, core.flat
        if core.order.work > _MOST_SAVING * budget or len(flat.schedule) * trees.STEP_COST > budget:
            return
        self.scopes = [s for group in core.groups if group.arity > 1 for s in group.scopes.tolist()]
        self.scopes += np.flatnonzero(core.degrees == 0)[:, None].tolist()
        # Each variable's own log-table joins the first leaf that has the variable.
        self.host = {v: leaf for leaf, scope in reversed([*enumerate(self.scopes)]) for v in scope}
        self.sizes, order = core.cardinalities.copy(), core.order.variables
        limits = budget, max_table, MAX_KEPT if keep else math.inf
        self.tree = trees.search(self.scopes, self.sizes, order, *limits, matrices=not maxima)
        self.cost = self.tree.cost
        self.sizes[self.tree.sliced] = 1

    def log_z(self) -> float:
        """log Z."""
        levels = [self._upward(held, _summed, keep=False)[-1].level for held in self._slices()]
        return self.core.flat.constant + float(np.logaddexp.reduce(levels))

    def marginals(self) -> tuple[float, Floats, Floats]:
        """log Z, and the marginals of the states and of the factors, each laid end to end."""
        core, log_z = self.core, -math.inf
        shapes = [core.cardinalities[scope] for scope in self.scopes]
        start = offsets([shape.prod() for shape in shapes])
        found = np.zeros(start[-1])
        tables = list(map(np.reshape, np.split(found, start[1:-1]), shapes))
        for held in self._slices():
            nodes = self._upward(held, _summed, keep=True)
            if (level := nodes[-1].level) == -math.inf:
                continue
            log_z, before = float(np.logaddexp(log_z, level)), log_z
            found *= math.exp(before - log_z)
            for leaf, marginal in self._downward(nodes):
                view = self._view(tables[leaf], leaf, held)
                view += marginal.reshape(view.shape) * math.exp(level - log_z)
        beliefs = np.empty(len(core.alive))
        for variable, leaf in self.host.items():
            own = tables[leaf].swapaxes(0, self.scopes[leaf].index(variable))
            belief = own.reshape(len(own), -1).sum(axis=1)
            beliefs[core.first_state[variable] :][: len(own)] = belief
        return core.flat.constant + log_z, beliefs, found[: start[len(core.flat.schedule)]]

    def heaviest(self) -> Ints:
        """A heaviest configuration.

        Raises:
            Infeasible: If it has weight 0.
        """
        tries = (self._decoded(held) for held in self._slices())
        level, states = max(tries, key=lambda found: found[0])
        if level == -math.inf:
            raise Infeasible(NO_WEIGHT)
        return states

    def _slices(self) -> Iterator[dict[int, int]]:
        counts = self.core.cardinalities[self.tree.sliced].tolist()
        steps = math.prod(counts) * len(self.scopes)
        with progress("contraction", "steps", steps) as self._advance:
            for states in product(*map(range, counts)):
                yield dict(zip(self.tree.sliced, states, strict=True))

    def _view(self, table: Floats, leaf: int, held: dict[int, int]) -> Floats:
        """A leaf's table at the states `held`."""
        own = (slice(held[v], held[v] + 1) if v in held else slice(None) for v in self.scopes[leaf])
        return table[*own] if held else table

    def _leaf(self, leaf: int, held: dict[int, int]) -> Tensor:
        flat, scope = self.core.flat, self.scopes[leaf]
        shape, is_factor = [*map(self.core.cardinalities.item, scope)], leaf < len(flat.schedule)
        table = flat.log_tables[flat.table_start[leaf] :] if is_factor else np.zeros(shape)
        logs = table[: math.prod(shape)].reshape(shape)
        for axis, variable in enumerate(scope):
            if self.host[variable] == leaf:
                own = flat.unary[flat.state_start[variable] : flat.state_start[variable + 1]]
                logs = logs + own.reshape(-1, *[1] * (len(scope) - 1 - axis))
        return Tensor.of_logs(self.tree.legs[leaf], self._view(logs, leaf, held).ravel())

    def _upward(
        self, held: dict[int, int], join: Callable[[Tensor, Tensor, Legs, Ints], Tensor], keep: bool
    ) -> list[Tensor]:
        """Every node's table if `keep` is set, and otherwise the root's alone."""
        nodes: dict[int, Tensor] = {}
        for node, pair in enumerate(self.tree.children, len(self.scopes)):
            nodes |= {leaf: self._leaf(leaf, held) for leaf in pair if leaf < len(self.scopes)}
            one, other = map(nodes.__getitem__ if keep else nodes.pop, pair)
            nodes[node] = join(one, other, self.tree.legs[node], self.sizes)
            self._advance()
        return [nodes[node] for node in sorted(nodes)]

    def _downward(self, nodes: list[Tensor]) -> Iterator[tuple[int, Floats]]:
        """Each leaf's marginal: its table times the sum of all that lies outside it."""
        outside = {len(nodes) - 1: Tensor.of_logs((), np.zeros(1))}
        for node, pair in reversed([*enumerate(self.tree.children, len(self.scopes))]):
            around = outside.pop(node)
            for child, sibling in (pair, pair[::-1]):
                outside[child] = _summed(around, nodes[sibling], nodes[child].legs, self.sizes)
                if child < len(self.scopes):
                    logs = outside.pop(child).logs() + nodes[child].logs()
                    weights = np.exp(logs - logs.max())
                    yield child, weights / weights.sum()

    def _decoded(self, held: dict[int, int]) -> tuple[float, Ints]:
        """From the root down, the best states of the variables that each node has removed."""
        nodes, states = self._upward(held, _maximised, keep=True), np.zeros_like(self.sizes)
        for node, pair in reversed([*enumerate(self.tree.children, len(self.scopes))]):
            known, joint = self.tree.legs[node], np.zeros(())
            new = [*dict.fromkeys(v for child in pair for v in nodes[child].legs if v not in known)]
            for legs, table, *_ in map(nodes.__getitem__, pair):
                index = tuple(states[v] if v in known else slice(None) for v in legs)
                part = table.reshape(self.sizes[list(legs)])[index]
                axes = np.argsort([new.index(v) for v in legs if v in new])
                shape = [self.sizes[v] if v in legs else 1 for v in new]
                joint = joint + part.transpose(axes).reshape(shape)
            states[new] = np.unravel_index(joint.argmax(), joint.shape)
        states[list(held)] = list(held.values())
        return nodes[-1].level, states


def count(core: Core) -> int:
    """Z of a model whose weights are whole, in Python's integers."""
    model, sizes = core.model, core.cardinalities
    whole = map(Group, (group.scopes for group in model.groups), model.whole_tables())
    # A leaf for each variable marks its live states, and one more ensures that there is a pair.
    scopes = [*([variable] for variable in range(len(sizes))), []]
    tables = [*np.split(core.alive.astype(np.int64), core.flat.state_start[1:])[:-1], np.array(1)]
    for group in core.sliced(list(whole)):
        scopes += group.scopes.tolist()
        tables += [group.each_table[row, ...] for row in range(len(group.scopes))]
    tree = trees.search(scopes, sizes, core.order.variables, math.inf, matrices=False)
    nodes = {leaf: table.ravel().astype(object) for leaf, table in enumerate(tables)}
    for node, (a, b) in enumerate(tree.children, len(scopes)):
        legs = tree.legs
        nodes[node] = _by_matrices(legs[a], nodes.pop(a), legs[b], nodes.pop(b), legs[node], sizes)
    return int(nodes.popitem()[1].sum())


def _summed(one: Tensor, other: Tensor, legs: Legs, sizes: Ints) -> Tensor:
    """The product of two tables, summed over every variable that is not in `legs`."""
    one, other = (one, other) if len(one.table) >= len(other.table) else (other, one)
    level = one.level + other.level
    big, small = (np.exp(t.table) if t.peak is None else t.table for t in (one, other))
    small = (small / other.peak if other.peak else small) * (1 / (one.peak or 1))
    if len(big) > BLOCK and _suits_matrices(one, other, legs, sizes):
        table = _by_matrices(one.legs, big, other.legs, small, legs, sizes)
    else:
        table = _directly(one.legs, big, other.legs, small, legs, sizes, _SUM)
    least, most = _extremes(table, 0.0)
    if one.depth + other.depth < _DEPTH or table.min() > math.exp(-_DEPTH):
        if not most:
            return Tensor(legs, table, -math.inf, 0.0, 1.0)
        return Tensor(legs, table, level + math.log(most), math.log(most / least), most)
    table = _directly(one.legs, one.logs(), other.legs, other.logs(), legs, sizes, _LOG_SUM)
    return Tensor.of_logs(legs, table, level)


def _maximised(one: Tensor, other: Tensor, legs: Legs, sizes: Ints) -> Tensor:
    """The product of two tables, maximised over every variable that is not in `legs`."""
    table = _directly(one.legs, one.logs(), other.legs, other.logs(), legs, sizes, _MAXIMUM)
    return Tensor.of_logs(legs, table, one.level + other.level)


def _by_matrices(
    one: Legs, first: Floats, other: Legs, second: Floats, legs: Legs, sizes: Ints
) -> Floats:
    """The summed product of two flat tables of any type of number, as a stack of matrices."""
    batch = [v for v in legs if v in one and v in other]
    inner = [v for v in one if v in other and v not in legs]
    rows, columns = [v for v in legs if v not in other], [v for v in legs if v not in one]

    def stack(own: Legs, table: Floats, outer: list[int]) -> Floats:
        table = _arranged(own, table, (*batch, *inner, *outer), sizes)
        return table.reshape(sizes[batch].prod(), sizes[inner].prod(), -1)

    product = stack(one, first, rows).mT @ stack(other, second, columns)
    return _arranged((*batch, *rows, *columns), product.ravel(), legs, sizes)


def _arranged(own: Legs, table: Floats, legs: Legs, sizes: Ints) -> Floats:
    """A flat table with its axes in the order of `legs`, and summed over any others."""
    if own == legs:
        return table
    if table.dtype != object:  # NumPy is slow to transpose many short axes.
        return _directly(own, table, (), np.ones(1), legs, sizes, _SUM)
    axes = [own.index(v) for v in dict.fromkeys(legs + own)]
    turned = table.reshape(sizes[list(own)]).transpose(axes)
    return turned.reshape(sizes[list(legs)].prod(), -1).sum(axis=1)


def _suits_matrices(one: Tensor, other: Tensor, legs: Legs, sizes: Ints) -> bool:
    both = {*one.legs, *other.legs}
    products = sizes[list(both)].prod(dtype=float)
    entries = len(one.table) + len(other.table) + sizes[list(legs)].prod(dtype=float)
    cheaper = step_cost(products, entries, True) < step_cost(products, entries, False)
    return cheaper and both >= {*legs}


def _directly(
    one: Legs, first: Floats, other: Legs, second: Floats, legs: Legs, sizes: Ints, rule: int
) -> Floats:
    variables = [*legs, *(v for v in dict.fromkeys(one + other) if v not in legs)]
    out = np.empty(math.prod(map(sizes.item, legs)))  # Unlike numba, NumPy asks for huge pages.
    names = np.array([*variables, *one, *other], dtype=np.int64)
    _product(names, len(legs), len(variables), len(one), sizes, first, second, rule, out)
    return out


@kernel
def _offsets(variables: Ints, one: Ints, other: Ints, sizes: Ints) -> Ints:
    """Two rows: where each of two tables has each joint state of `variables`."""
    entries = 1
    for variable in variables:
        entries *= sizes[variable]
    index = np.zeros((2, entries), dtype=np.uint32)
    for row, legs in enumerate((one, other)):
        length = 1
        for variable in variables[::-1]:
            stride = 0
            for leg in legs:
                stride = 1 if leg == variable else stride * int(sizes[leg])
            length = spread(index[row], length, sizes[variable], stride)
    return index


@kernel
def _product(
    names: Ints,
    kept: int,
    count: int,
    arity: int,
    sizes: Ints,
    first: Floats,
    second: Floats,
    rule: int,
    out: Floats,
) -> None:
    """`names` lists `count` variables, the `kept` ones first, and then the legs of both tables."""
    one, other, cut, length = names[count : count + arity], names[count + arity :], kept, 1
    while cut and length * sizes[names[cut - 1]] <= max(BLOCK, sizes[names[cut - 1]]):
        cut, length = cut - 1, length * sizes[names[cut - 1]]
    outer = _offsets(names[:cut], one, other, sizes)
    inner = _offsets(names[cut:kept], one, other, sizes)
    terms, total = _offsets(names[kept:count], one, other, sizes), np.empty(length)
    for block in range(outer.shape[1]):
        a, b = first[outer[0, block] :], second[outer[1, block] :]
        _block(a, b, terms, inner, rule, out[block * length : (block + 1) * length], total)


@leaf_kernel
def _block(
    first: Floats, second: Floats, terms: Ints, inner: Ints, rule: int, out: Floats, total: Floats
) -> None:
    left, right = inner[0], inner[1]
    out[:] = 0.0 if rule == _SUM else -np.inf
    for term in range(terms.shape[1]):
        a, b = first[terms[0, term] :], second[terms[1, term] :]
        if rule == _SUM:
            for entry in range(len(out)):
                out[entry] += a[left[entry]] * b[right[entry]]
        else:
            for entry in range(len(out)):
                out[entry] = max(out[entry], a[left[entry]] + b[right[entry]])
    if rule == _LOG_SUM:
        total[:] = 0.0
        for term in range(terms.shape[1]):
            a, b = first[terms[0, term] :], second[terms[1, term] :]
            for entry in range(len(out)):
                total[entry] += simd.exp(a[left[entry]] + b[right[entry]] - max(out[entry], LOWEST))
        for entry in range(len(out)):
            out[entry] += simd.log(max(total[entry], 1.0))


@leaf_kernel
def _extremes(table: Floats, zero: float) -> tuple[float, float]:
    """The least entry above `zero`, and the largest entry."""
    floor, ceiling = simd.ordinal(zero), simd.ordinal(np.inf)
    least, most = ceiling, floor
    for entry in range(len(table)):
        rank = simd.ordinal(table[entry])
        least, most = min(least, rank if rank > floor else ceiling), max(most, rank)
    return simd.from_ordinal(least), simd.from_ordinal(most)
