"""The dimension of L_E, and its points as mixtures of valid configurations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, offsets
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Summary
from betheopt.foundations.sparse import components
from betheopt.stable.model.assignment import Assignment
from betheopt.stable.model.layout import EdgeValues, Layout
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.polytope.nearest import approach
from betheopt.stable.polytope.separation import flat_point, require_stable, violated_inequality
from betheopt.stable.polytope.vertices import best_vertex, has_only_counters
from betheopt.stable.presolve.intersection import Matroids
from betheopt.stable.presolve.reduction import Reduction, presolve

FLOW_LIMIT = 50_000  # fractional edges, if all the nodes are cardinality nodes
GENERAL_LIMIT = 1_000
_NO_MASS = 1e-13  # what round-off leaves of a weight or a slack after many subtractions


@dataclass(frozen=True, repr=False, eq=False)
class Decomposition(Summary):
    """β = Σ_k weights[k] · configuration k. It iterates as such pairs, heaviest first.

    Attributes:
        weights: Positive, with sum 1.
        vertices: A sparse 0/1 matrix with a row for each configuration, over `model.edges`.
        error: The largest difference between the mixture and β, at any edge.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> for weight, vertex in bo.polytope.decompose(model, [[0.75, 0.25], [0.25, 0.75]]):
        ...     print(round(weight, 6), vertex.tolist())
        0.75 [[1, 0], [0, 1]]
        0.25 [[0, 1], [1, 0]]
    """

    weights: Floats
    vertices: sp.csr_array
    error: float
    layout: Layout

    def __len__(self) -> int:
        return len(self.weights)

    def __iter__(self) -> Iterator[tuple[float, Any]]:
        for row, weight in enumerate(self.weights.tolist()):
            yield weight, self.layout.wrap(self.vertices[[row]].toarray()[0])

    def lines(self) -> Iterator[str]:
        yield f"A mixture of {len(self):,} valid configurations, with error {self.error:.1e}"
        shown = ", ".join(f"{weight:.3g}" for weight in self.weights[:8])
        yield f"  weights {shown}{', ...' * (len(self) > 8)}"


def dimension(model: StableModel) -> int:
    """The dimension of L_E, which is -1 if it is empty.

    After presolve the only equations are the totals of each side's connected matroids. They are
    the rows of a bipartite graph's incidence matrix, which has one dependence in each component.

    Args:
        model: A real-stable model.

    Returns:
        The dimension, which is 0 if only one configuration is valid.

    Raises:
        ModelError: If an unchecked table is not a matroid.

    Example:
        >>> import betheopt as bo
        >>> bo.polytope.dimension(bo.models.contingency_table([1, 1, 1], [1, 1, 1]))
        4
    """
    model = _with_matroids(model, "dimension")
    reduction = model.presolved
    if not isinstance(reduction, Reduction):
        return -1
    size, base = len(reduction.free), reduction.base[reduction.free]
    labels = []
    for side in reduction.left, reduction.right:
        drops, adds, hubs = side.exchanges(base)
        # The outside counts as one more edge, which takes up the slack of at-most-one nodes.
        labels.append(components(drops, adds, size + 1 + hubs)[: size + 1])
    first, second = (len(np.unique(side_labels)) for side_labels in labels)
    shift = labels[0].max() + 1
    joined = components(labels[0], shift + labels[1], shift + labels[1].max() + 1)
    if isinstance(model, Assignment):  # The cells show only the total of a line's spare places.
        places = reduction.free - model.layout.shown
        lines = model.spare_lines[places[places >= 0]]
        size -= len(lines) - len(np.unique(lines))
    return int(size + 1 - first - second + len(np.unique(joined[labels[0]])))


def decompose(model: StableModel, beta: EdgeValues, tol: float = 1e-6) -> Decomposition:
    """A point of L_E as a mixture of at most `dimension(model) + 1` valid configurations.

    For a doubly stochastic matrix this is Birkhoff and von Neumann's decomposition.

    Args:
        model: A real-stable model.
        beta: The point, laid out as marginals are, or flat.
        tol: How far the point may lie outside L_E, and the mixture from the point.

    Returns:
        A `Decomposition`, which iterates as pairs (weight, configuration).

    Raises:
        ModelError: If the point is outside. Its witness is the violated `Inequality`.
        TooLargeError: Past 50,000 fractional edges of cardinality nodes, or 1,000 of others.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> [(w, x.tolist()) for w, x in bo.polytope.decompose(model, [[0.75, 0.25], [0.25, 0.75]])]
        [(0.75, [[1, 0], [0, 1]]), (0.25, [[0, 1], [1, 0]])]
    """
    model = _with_matroids(model, "decompose")
    point = flat_point(model, beta, "beta")
    if has_only_counters(model):  # Otherwise the mixture is the quicker proof of membership.
        require_inside(model, point, tol)
    reduction = _face(model, completed := model.completed(point), tol / 10)
    target = reduction.restrict(completed)
    is_flow = reduction.left.cardinalities and reduction.right.cardinalities
    if len(target) > (limit := FLOW_LIMIT if is_flow else GENERAL_LIMIT):
        raise TooLargeError(
            f"with these nodes a mixture is limited to {limit:,} fractional edges, but beta has "
            f"{len(target):,}; use {'bo.polytope.lottery' if is_flow else 'bo.sample'} for draws"
        )
    methods = [_peeled] * bool(is_flow) + [_projected] * (len(target) <= GENERAL_LIMIT)
    for method in methods:
        weights, free_edges = method(reduction, target) if len(target) else ([1.0], [target > 0])
        order = np.argsort(weights)[::-1]
        ones = [np.append(reduction.fixed_ones, reduction.free[free_edges[k]]) for k in order]
        stored = np.concatenate(ones), offsets([len(edges) for edges in ones])
        vertices = sp.csr_array((np.ones_like(stored[0]), *stored), (len(ones), len(completed)))
        vertices = vertices[:, : len(point)]
        mixture = np.array(weights)[order] / np.sum(weights)
        error = float(np.abs(mixture @ vertices - point).max(initial=0))
        decomposition = Decomposition(mixture, vertices, error, model.layout)
        if error <= tol:
            return decomposition
    require_inside(model, point, tol)
    raise ConvergenceError(f"the mixture misses beta by {error:.1e}; raise tol=", decomposition)


def _peeled(reduction: Reduction, target: Floats) -> tuple[Any, list[Any]]:
    """Birkhoff's method: take a vertex of the remainder's face, for as much mass as it allows.

    With cardinality nodes every facet is explicit. `slacks` holds the remainder's distance from
    each, and every step closes one more for good.
    """
    optional = [side.incidence()[side.optional] for side in (reduction.left, reduction.right)]
    identity = sp.eye_array(len(target))
    facets = sp.vstack([-identity, identity, *optional], format="csr")
    bounds = 1.0 * (np.arange(facets.shape[0]) >= len(target))
    slacks, normals = bounds - facets @ target, facets.T.tocsr()
    weights: list[float] = []
    vertices, mass = [], 1.0
    with progress("decomposing", "mass", total=1) as advance:
        while mass > _NO_MASS:
            # Leaving a near facet costs much, and a closed one more than all the rest together.
            is_open = slacks > _NO_MASS
            penalties = np.log(mass / np.maximum(slacks, _NO_MASS)).clip(0) ** 2
            penalties[~is_open] = 1 + penalties[is_open].sum()
            vertex = best_vertex(reduction, normals @ penalties)
            used = bounds - facets @ vertex > 0
            if weights and not is_open[used].all():
                break
            weight = min(max(slacks[used].min(), _NO_MASS), mass)
            slacks[used] -= weight
            mass -= weight
            weights.append(weight)
            vertices.append(np.flatnonzero(vertex))
            advance(weight)
    return weights, vertices


def _projected(reduction: Reduction, target: Floats) -> tuple[Any, list[Any]]:
    """Wolfe's nearest point, which needs no facets and forgives a target just outside."""
    with progress("decomposing", "steps") as advance:
        for mixture in approach(target, partial(best_vertex, reduction)):
            weights, vertices = mixture.weights, mixture.vertices
            advance()
    kept = np.flatnonzero(weights > _NO_MASS)
    return weights[kept], [vertices[k] for k in kept]


def require_inside(model: StableModel, point: Floats, tol: float) -> None:
    """Refuse a point outside L_E, with the reason why it is empty or a broken inequality."""
    if violated := violated_inequality(model, point, tol):
        witness = model.witness or violated
        raise ModelError(f"beta is not in L_E. {witness}", witness)


def _face(model: StableModel, point: Floats, mass: float) -> Reduction:
    """The structure with the edges nearest to 0 or 1 fixed there, until they have moved `mass`."""
    distances = np.minimum(point, 1 - point).clip(0)
    order, is_whole = np.argsort(distances), np.zeros(len(point), dtype=bool)
    is_whole[order] = np.cumsum(distances[order]) <= mass
    ones, zeros = is_whole & (point > 0.5), is_whole & (point < 0.5)
    face = presolve(Matroids(model.left, model.right, model.forced | ones, model.forbidden | zeros))
    return face if isinstance(face, Reduction) else model.reduction


def _with_matroids(model: StableModel, name: str) -> StableModel:
    require_stable(model)
    if not model.has_matroids:
        raise ModelError(f"{name} needs matroids, and an unchecked table of this model is not one")
    return model.support
