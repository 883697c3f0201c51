"""M-covers: M copies of a model, rewired by one permutation of the copies on each link.

A link is an edge of a real-stable or Gaussian model. In a factor graph it joins a factor's first
variable to one of its others. Copy m of variable or edge i is number i + m·n in the cover.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import (
    Ints,
    Seed,
    as_array,
    as_count,
    as_floats,
    as_generator,
    as_integers,
    refuse,
)
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.kinds import Kind
from betheopt.verbs.checks import check_model
from betheopt.verbs.types import Model

SameModel = TypeVar("SameModel", bound=Model)


def links(model: Model) -> Ints:
    """The two ends of each link, in the order in which `cover` takes its permutations.

    Args:
        model: Any model.

    Returns:
        A row for each link: two variables or, in a real-stable model, a left node and a right
        node. The right nodes are numbered on from the left ones.

    Raises:
        ModelError: If `model` is not a model.

    Example:
        >>> import betheopt as bo
        >>> triangle = bo.models.ising([(0, 1), (1, 2), (0, 2)], 0.5)
        >>> bo.covers.links(triangle).tolist()
        [[0, 1], [1, 2], [0, 2]]
    """
    check_model(model, "bo.covers")
    if model.kind is Kind.STABLE:
        return np.column_stack([model.left.owner, len(model.left.ranks) + model.right.owner])
    if model.kind is Kind.GAUSSIAN:
        return model.edges[0]
    pairs = [np.empty((0, 2), dtype=np.int64)]
    for scopes in (group.scopes for group in model.groups):
        ends = np.broadcast_arrays(scopes[:, :1], scopes[:, 1:])
        pairs.append(np.stack(ends, axis=2).reshape(-1, 2))
    return np.concatenate(pairs)


def count(model: Model, degree: int) -> int:
    """The number of labelled M-covers, (M!)^links.

    Args:
        model: Any model.
        degree: M, a positive integer.

    Returns:
        The count, as an exact integer.

    Raises:
        ModelError: If `degree` is not a positive integer.

    Example:
        >>> import betheopt as bo
        >>> triangle = bo.models.ising([(0, 1), (1, 2), (0, 2)], 0.5)
        >>> bo.covers.count(triangle, 3)
        216
    """
    return math.factorial(checked_degree(degree)) ** len(links(model))


def cover(model: SameModel, permutations: ArrayLike) -> SameModel:
    """The model of the same kind in which link k joins copy m to copy `permutations[k][m]`.

    Args:
        model: Any model.
        permutations: A permutation of 0, ..., M - 1 for each row of `links(model)`.

    Returns:
        The M-cover, in which copy m of variable or edge i is number i + m·n.

    Raises:
        ModelError: If a row is no permutation, or a Gaussian cover is not positive definite.

    Example:
        >>> import betheopt as bo
        >>> triangle = bo.models.ising([(0, 1), (1, 2), (0, 2)], 0.5)
        >>> hexagon = bo.covers.cover(triangle, [[0, 1], [0, 1], [1, 0]])
        >>> bo.covers.links(hexagon).tolist()
        [[0, 1], [1, 2], [0, 5], [3, 4], [4, 5], [3, 2]]
    """
    wiring, needed = as_integers(permutations, "permutations"), len(links(model))
    if wiring.ndim != 2 or len(wiring) != needed or not wiring.shape[1]:
        raise ModelError(f"permutations must have {needed} rows, one for each link")
    unsorted = (np.sort(wiring) != np.arange(wiring.shape[1])).any(axis=1)
    refuse(unsorted, "permutations", f"is not a permutation of 0 to {wiring.shape[1] - 1}")
    lift = {Kind.STABLE: _stable_cover, Kind.GAUSSIAN: _gaussian_cover}.get(
        model.kind, _graph_cover
    )
    return lift(model, wiring)


def random_cover(model: SameModel, degree: int, rng: Seed = None) -> SameModel:
    """An M-cover drawn uniformly.

    Args:
        model: Any model.
        degree: M, a positive integer.
        rng: A seed or a NumPy generator.

    Returns:
        A model of the same kind, with M copies of each variable and factor.

    Raises:
        ModelError: If a Gaussian cover is not positive definite.

    Example:
        >>> import betheopt as bo
        >>> triangle = bo.models.ising([(0, 1), (1, 2), (0, 2)], 0.5)
        >>> len(bo.covers.random_cover(triangle, 4, rng=0).cardinalities)
        12
    """
    return cover(model, random_wiring(len(links(model)), degree, as_generator(rng)))


def all_covers(model: SameModel, degree: int) -> Iterator[SameModel]:
    """Each of the `count(model, degree)` labelled M-covers, built when it is reached.

    Args:
        model: Any model.
        degree: M, from 1 to 9.

    Returns:
        An iterator over models of the same kind.

    Raises:
        TooLargeError: If M is over 9.

    Example:
        >>> import betheopt as bo
        >>> triangle = bo.models.ising([(0, 1), (1, 2), (0, 2)], 0.5)
        >>> sorted({round(bo.exact(h).log_z, 3) for h in bo.covers.all_covers(triangle, 2)})
        [4.889, 5.068]
    """
    return (cover(model, wiring) for wiring in wirings(len(links(model)), degree))


def sorted_vectors(configuration: ArrayLike, degree: int) -> Any:
    """Ruozzi's z¹ >= ... >= z^M: entry j of zⁱ is the i-th largest of the copies of variable j.

    In an attractive model a cover's configuration weighs at most ∏ f(zⁱ). That is the hypothesis
    of his Theorem 3.2, whose conclusion is Z(H) <= Z^M.

    Args:
        configuration: A number for each variable of an M-cover.
        degree: M, a positive integer.

    Returns:
        An array whose M rows are configurations of the base model.

    Raises:
        ModelError: If the numbers cannot be split among M copies.

    Example:
        >>> import betheopt as bo
        >>> bo.covers.sorted_vectors([0, 1, 1, 1, 0, 1], 2).tolist()
        [[1, 1, 1], [0, 0, 1]]
    """
    values = as_array(configuration, "configuration")
    refuse(np.isnan(as_floats(values, "configuration")), "configuration", "must be a number")
    if values.ndim != 1 or len(values) % checked_degree(degree):
        raise ModelError(f"a {degree}-cover has no configuration of shape {values.shape}")
    return np.sort(values.reshape(degree, -1), axis=0)[::-1]


def random_wiring(rows: int, degree: int, rng: np.random.Generator) -> Ints:
    return rng.permuted(np.tile(np.arange(checked_degree(degree)), (rows, 1)), axis=1)


def wirings(rows: int, degree: int) -> Iterator[Ints]:
    """Every choice of `rows` permutations."""
    if checked_degree(degree) > 9 and rows:
        raise TooLargeError(
            "there are too many covers of a degree over 9 to list; use random_cover"
        )
    choices = itertools.product(itertools.permutations(range(degree)), repeat=rows)
    return (np.array(choice, dtype=np.int64).reshape(rows, degree) for choice in choices)


def checked_degree(degree: Any) -> int:
    return as_count(degree, "the degree of a cover")


def _gaussian_cover(model: Any, wiring: Ints) -> Any:
    return type(model)(model.lifted(wiring), np.tile(model.shift, wiring.shape[1]))


def _graph_cover(model: Any, wiring: Ints) -> Any:
    degree = wiring.shape[1]
    variables = len(model.cardinalities if model.kind is Kind.DISCRETE else model.boxes)
    groups, used = [], 0
    for group in model.groups:
        factors, others = group.scopes[:, 1:].shape
        copies = np.tile(np.arange(degree), (*group.scopes.shape, 1))
        copies[:, 1:] = wiring[used : used + factors * others].reshape(factors, others, degree)
        used += factors * others
        scopes = np.concatenate(np.moveaxis(group.scopes[:, :, None] + variables * copies, 2, 0))
        groups.append(group.take(np.tile(np.arange(factors), degree))._replace(scopes=scopes))
    return model.with_groups(groups, degree)


def _stable_cover(model: Any, wiring: Ints) -> Any:
    from betheopt.stable.model.layout import Layout
    from betheopt.stable.model.stable_model import StableModel
    from betheopt.stable.nodes.side import Side

    size, degree = wiring.shape
    # An edge is numbered by its left end, so a right node looks its edges up by the inverses.
    copies = np.broadcast_to(np.arange(degree), wiring.shape), np.argsort(wiring)
    left, right = [
        Side(
            batch.renumbered(np.arange(size) + size * own)
            for own in copy.T
            for batch in side.batches
        )
        for side, copy in zip((model.left, model.right), copies, strict=True)
    ]
    name = "log_weights" if model.weights is None else "weights"
    weights = {name: np.tile(getattr(model, f"all_{name}"), degree)}
    fixed = {name: np.tile(getattr(model, name), degree) for name in ("forced", "excluded")}
    return StableModel.assemble(left, right, Layout(size * degree), **weights).replaced(**fixed)
