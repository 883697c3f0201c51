"""A factor graph as a tensor network: its sum, marginals, heaviest configuration and count."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.progress import progress
from betheopt.graphs.counting import trees
from betheopt.graphs.counting.tensors import Legs, Tensor, by_matrices, maximised, summed
from betheopt.graphs.model.flat import Group
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

MAX_TABLE = 2**26
MAX_KEPT = 2**27  # entries in all the tables that a second pass needs
NO_WEIGHT = "Elimination finds no configuration of positive weight."
_MOST_SAVING = 2**12  # Annealing seldom divides an order's work by more.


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
        levels = [self._upward(held, summed, keep=False)[-1].level for held in self._slices()]
        return self.core.flat.constant + float(np.logaddexp.reduce(levels))

    def marginals(self) -> tuple[float, Floats, Floats]:
        """log Z, and the marginals of the states and of the factors, each laid end to end."""
        core, log_z = self.core, -math.inf
        shapes = [core.cardinalities[scope] for scope in self.scopes]
        start = offsets([shape.prod() for shape in shapes])
        found = np.zeros(start[-1])
        tables = list(map(np.reshape, np.split(found, start[1:-1]), shapes))
        for held in self._slices():
            nodes = self._upward(held, summed, keep=True)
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
        """A leaf's table at the states `held`, with its axes in the order of its legs."""
        scope = self.scopes[leaf]
        index = tuple(slice(held[v], held[v] + 1) if v in held else slice(None) for v in scope)
        return table[index].transpose([scope.index(v) for v in self.tree.legs[leaf]])

    def _leaf(self, leaf: int, held: dict[int, int]) -> Tensor:
        flat, scope = self.core.flat, self.scopes[leaf]
        shape = self.core.cardinalities[scope]
        if leaf < len(flat.schedule):
            logs = flat.log_tables[flat.table_start[leaf] :][: flat.table_size[leaf]].reshape(shape)
        else:
            logs = np.zeros(shape)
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
                outside[child] = summed(around, nodes[sibling], nodes[child].legs, self.sizes)
                if child < len(self.scopes):
                    logs = outside.pop(child).logs() + nodes[child].logs()
                    weights = np.exp(logs - logs.max())
                    yield child, weights / weights.sum()

    def _decoded(self, held: dict[int, int]) -> tuple[float, Ints]:
        """From the root down, the best states of the variables that each node has removed."""
        nodes, states = self._upward(held, maximised, keep=True), np.zeros_like(self.sizes)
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
    nodes = {
        leaf: table.transpose([scope.index(v) for v in tree.legs[leaf]]).ravel().astype(object)
        for leaf, (scope, table) in enumerate(zip(scopes, tables, strict=True))
    }
    for node, (a, b) in enumerate(tree.children, len(scopes)):
        legs = tree.legs
        nodes[node] = by_matrices(legs[a], nodes.pop(a), legs[b], nodes.pop(b), legs[node], sizes)
    return int(nodes.popitem()[1].sum())
