"""Models from SymPy polynomials."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import assume, given
from hypothesis import strategies as st
from random_models import random_model

import betheopt as bo

a, b, c, d = sympy.symbols("a b c d")
build = bo.StableModel.from_polynomials


def partition_function(left, right):
    """The inner product of the two sides' coefficients."""
    first, second = (sympy.Poly(sympy.Mul(*side), a, b, c, d).as_dict() for side in (left, right))
    return sum(value * second.get(monomial, 0) for monomial, value in first.items())


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([a + 2 * b, 3 * c + d], [a + c, b + d / 7]),
        ([(a + b) * (c + 5 * d)], [a * b + a * c + a * d + b * c + b * d + c * d]),
        ([2 + 3 * a + b, 1 + c + 5 * d], [sympy.Rational(1, 2) + 7 * a + c, 4 + b + 2 * d]),
        ([2 + 3 * a + b, 1 + c + 5 * d], [a + 2 * b + c + d]),
        ([a + b + c + d], [2 + 3 * a + b, 1 + c + 5 * d]),
        ([10**400 * a + b, c * d], [a * c * d + b * c * d]),
    ],
)
def test_the_partition_function_is_the_inner_product_of_coefficients(left, right):
    model = pickle.loads(pickle.dumps(build(left, right)))
    truth = partition_function(left, right)
    assert bo.exact(model).count == Fraction(truth.p, truth.q)
    assert bo.spa(model).log_z_bethe <= float(sympy.log(truth)) + 1e-8


def test_marginals_are_keyed_by_symbol_and_exact_on_a_tree():
    result = bo.solve(build([1 + 2 * a + sympy.sqrt(2) * b], [1 + 3 * a, 0.5 + b]))
    total = 0.5 + 3 + math.sqrt(2)
    assert result.log_z_bethe == pytest.approx(math.log(total))
    assert result.marginals == pytest.approx({a: 3 / total, b: math.sqrt(2) / total})


def test_indexed_symbols_come_in_natural_order():
    x = sympy.IndexedBase("x")
    total = sum(x[k] for k in range(12))
    assert build(total, sympy.Poly(total)).edges == [x[k] for k in range(12)]


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ([a**2 + a * b], [a + b], r"left\[0\] is not multi-affine: it has a\*\*2"),
        ([a + b], [a - b], r"right\[0\] has the coefficient -1"),
        ([a + sympy.I * b], [a + b], "positive number"),
        ([a * b + a], [a + b], "homogeneous"),
        ([1 / a + b], [a + b], "must be a SymPy polynomial"),
        ([sympy.exp(a)], [a], "must be a SymPy polynomial"),
        ([a + b, 3], [a + b], "is the constant 3"),
        (["a + b"], [a + b], "must be a SymPy polynomial"),
        ([a + b, b + c], [a + b + c], r"b appears in both left\[0\] and left\[1\]"),
        ([a + b], [a + b + c], "c appears in no polynomial on the left"),
    ],
)
def test_refusals(left, right, message):
    with pytest.raises(bo.ModelError, match=message):
        build(left, right)


def test_an_unstable_polynomial_is_refused_in_its_own_symbols():
    sides = [a * b + c * d], [a + c, b + d]
    with pytest.raises(bo.ModelError, match=r"left\[0\].*not a matroid") as error:
        build(*sides)
    assert {error.value.witness.first, error.value.witness.second} == {(a, b), (c, d)}
    assert bo.solve(build(*sides, check=False)).bound is None


@given(st.integers(0, 10**6))
def test_a_model_comes_back_from_its_polynomials(seed):
    model, configurations, logs = random_model(seed, size=7, zeros=0.15)
    assume(configurations.any())
    if seed % 2:
        model = model.condition({0: configurations[-1, 0]})
        logs = logs[configurations[:, 0] == configurations[-1, 0]]
    left, right = model.polynomials()
    assume(left[0].free_symbols)
    back = bo.StableModel.from_polynomials(left, right)
    assert bo.exact(back).log_z == pytest.approx(np.logaddexp.reduce(logs), abs=1e-9)


def test_polynomials_keep_their_symbols_and_stay_exact():
    x, y, z = sympy.symbols("x y z")
    sides = [x * y / 3 + 2 * x * z + y * z], [1 + x, y + z]
    assert bo.StableModel.from_polynomials(*sides).polynomials() == sides
    ranged = bo.models.assignment([[3, 1], [2, 1]], rows=1, cols=(0, 2))
    assert bo.exact(bo.StableModel.from_polynomials(*ranged.polynomials())).count == 27
