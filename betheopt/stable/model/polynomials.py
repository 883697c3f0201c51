"""From SymPy polynomials, one for each node, to a model and back."""

import math
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sympy

from betheopt.foundations.arrays import Floats, Ints, Mask, log_of_weights
from betheopt.foundations.errors import ModelError
from betheopt.foundations.residues import exact_type, exactly
from betheopt.stable.model.cells import Dense, Sparse
from betheopt.stable.model.layout import Keyed, Layout
from betheopt.stable.nodes.cardinality import AtMostOne, Cardinality
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side
from betheopt.stable.nodes.stability import check_stability, exchange_failure
from betheopt.stable.nodes.table import Tables

if TYPE_CHECKING:
    from betheopt.stable.model.stable_model import StableModel


class _Polynomial(NamedTuple):
    """Σ_k coefficients[k] x^terms[k], where the columns of `terms` stand for `symbols`."""

    name: str
    symbols: list[Any]
    terms: Mask
    coefficients: Any

    @property
    def is_at_most_one(self) -> bool:
        return set(self.terms.sum(axis=1)) == {0, 1}


def sides_of(left: Iterable[Any], right: Iterable[Any], check: bool) -> tuple[Any, ...]:
    """The two sides, the layout and the weights of a model whose edges are the symbols.

    An at-most-one node is c + Σ x, so the a of c + Σ a x moves to the polynomial at the edge's
    other end. If that is an at-most-one node too, the two become the edge's weight.
    """
    sides = _parsed(left, "left"), _parsed(right, "right")
    symbols = _shared_symbols(*sides)
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    placed = [[(p, np.array([numbers[s] for s in p.symbols], int)) for p in side] for side in sides]
    weights = np.ones(len(symbols), dtype=object)
    for polynomial, edges in placed[0] + placed[1]:
        if polynomial.is_at_most_one:
            weights[edges] *= polynomial.coefficients @ polynomial.terms.astype(object)
    nodes = [Side([_node(*pair, weights, check) for pair in side]) for side in placed]
    return *nodes, Keyed(symbols), weights


def _node(polynomial: _Polynomial, edges: Ints, weights: Any, check: bool) -> Node:
    """A homogeneous polynomial takes over its edges' `weights`, which are then reset to 1."""
    name, symbols, terms, coefficients = polynomial
    degrees = terms.sum(axis=1)
    if polynomial.is_at_most_one:
        return AtMostOne(edges, coefficients[degrees.argmin()])
    if len(set(degrees)) > 1:
        rows = terms[[degrees.argmin(), degrees.argmax()]]
        pair = [sympy.Mul(*np.array(symbols)[row]) for row in rows]
        raise ModelError(
            f"{name} must be homogeneous, or of the form c + a*x + b*y + ..., "
            f"but has the terms {pair[0]} and {pair[1]}",
            pair,
        )
    f = coefficients * np.where(terms, weights[edges], 1).prod(axis=1)
    weights[edges] = 1
    if (f == 1).all() and len(f) == math.comb(len(edges), degrees[0]):
        return Cardinality(edges, degrees[0])
    log_f = log_of_weights(f, None, f"the coefficients of {name}")
    try:
        given = log_of_weights(coefficients, None, name)  # A witness is for the user's own values.
        stability = check_stability(np.array(symbols), terms, given) if check else "unchecked"
    except ModelError as error:
        raise type(error)(f"{name}: {error}", error.witness) from None
    table = Tables(edges, terms, log_f, stability, f)
    table.is_matroid = check or exchange_failure(terms) is None
    return table


def _parsed(expressions: Any, side: str) -> list[_Polynomial]:
    listed = expressions if isinstance(expressions, Iterable) else [expressions]
    return [_polynomial(expression, f"{side}[{k}]") for k, expression in enumerate(listed)]


def _polynomial(given: Any, name: str) -> _Polynomial:
    try:
        expression = sympy.sympify(given, strict=True).as_expr().expand()
        symbols = sorted(expression.atoms(sympy.Indexed) or expression.free_symbols, key=_natural)
        terms = sympy.Poly(expression, *symbols, domain="EX").terms() if symbols else []
    except (sympy.SympifyError, sympy.PolynomialError, AttributeError) as error:
        raise ModelError(f"{name} must be a SymPy polynomial, but is {given!r}") from error
    if not terms:
        raise ModelError(f"{name} is the constant {expression}, but must have a symbol")
    powers = np.array([monomial for monomial, _ in terms], dtype=int)
    if (highest := powers.max(axis=0)).max() > 1:
        symbol = symbols[highest.argmax()]
        raise ModelError(f"{name} is not multi-affine: it has {symbol}**{highest.max()}", symbol)
    coefficients = np.array([_number(value, name) for _, value in terms], dtype=object)
    return _Polynomial(name, symbols, powers > 0, coefficients)


def _number(value: Any, name: str) -> int | Fraction | float:
    """Rational coefficients stay exact, for exact counts."""
    if not (value.is_number and value.is_positive):
        raise ModelError(f"{name} has the coefficient {value}, but each must be a positive number")
    if value.is_Rational:
        return int(value) if value.is_Integer else Fraction(value.p, value.q)
    in_range = 1e-150 < float(value) < 1e150  # so that the product of two is a float too
    return float(value) if in_range else _number(sympy.Rational(value.evalf(17)), name)


def _shared_symbols(left: list[_Polynomial], right: list[_Polynomial]) -> list[Any]:
    """All the symbols, in order. Each must be in exactly one polynomial on each side."""
    homes: tuple[dict[Any, str], ...] = {}, {}
    for home, side in zip(homes, (left, right), strict=True):
        for name, symbols, *_ in side:
            for symbol in symbols:
                if home.setdefault(symbol, name) != name:
                    raise ModelError(f"{symbol} appears in both {home[symbol]} and {name}", symbol)
    if lonely := homes[0].keys() ^ homes[1].keys():
        symbol = min(lonely, key=_natural)
        side_name = "right" if symbol in homes[0] else "left"
        raise ModelError(f"{symbol} appears in no polynomial on the {side_name}", symbol)
    return sorted(homes[0], key=_natural)


def _natural(symbol: Any) -> list[Any]:
    """The order in which x2 comes before x10."""
    return [int(run) if k % 2 else run for k, run in enumerate(re.split(r"(\d+)", str(symbol)))]


def polynomials_of(model: "StableModel") -> tuple[list[Any], list[Any]]:
    """See `StableModel.polynomials`."""
    symbols = np.array(_symbols(model.layout))
    is_exact = exact_type(model.all_weights) is not None
    weights = exactly(model.all_weights) if is_exact else _exp(model.all_log_weights)
    # An edge that one side never takes must leave the other side's polynomials too.
    banned, polynomials = model.reduction.extend(np.ones(len(model.reduction.free))) == 0, []
    for side, scaled in (model.left, symbols * weights), (model.right, symbols):
        nodes, sums = list(_terms(side)), []
        for edges, bases, values in (nodes[k] for k in np.argsort(side.numbers)):
            kept = ~np.where(bases, banned[edges], model.forced[edges]).any(axis=1)
            sums.append(sympy.Add(*values[kept] * np.where(bases[kept], scaled[edges], 1).prod(1)))
        constant = sympy.Mul(*(one for one in sums if one.is_number))
        rest = [one for one in sums if not one.is_number] or [sympy.S.One]
        polynomials.append([(constant * rest[0]).expand(), *rest[1:]])
    return polynomials[0], polynomials[1]


def _terms(side: Side) -> Iterator[tuple[Ints, Mask, Any]]:
    """Each node's edges, its bases, and their values."""
    for batch in side.batches:
        listing = batch.tabulate()
        is_exact = exact_type(batch.given) is not None
        for node, (own, rows, bases) in enumerate(listing.each()):
            values = batch.exact_values(node, bases) if is_exact else _exp(listing.log_f[rows])
            yield listing.edges[own], bases, values


def _exp(logs: Floats) -> Any:
    """SymPy's floats have no limit on their range."""
    return np.array([sympy.exp(log) if log else 1 for log in logs.tolist()], dtype=object)


def _symbols(layout: Layout) -> list[Any]:
    """The user's own symbols, or else x_i_j for a cell, x_k for an edge and z_k if it is hidden."""
    names = layout.keys(np.arange(layout.shown))
    if all(isinstance(name, sympy.Expr) for name in names) and not layout.hidden:
        return names
    places: list[Any] = [[k] for k in range(layout.shown)]
    if isinstance(layout, Dense | Sparse):
        places = names if isinstance(layout, Sparse) else list(np.ndindex(layout.shape))
    shown = ["_".join(map(str, ["x", *place])) for place in places]
    return [sympy.Symbol(name) for name in shown + [f"z_{k}" for k in range(layout.hidden)]]
