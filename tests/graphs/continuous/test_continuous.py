import numpy as np
import pytest
from integrals import INTEGRALS
from random_graphs import LINE, TRIANGLE, cubic_triangle

import betheopt as bo
from betheopt.graphs.messages import propagation


def transfer_eigenvalues(c):
    """Z = Σ λ³ and Z_B = λ₁³ for the cubic triangle."""
    x, step = np.linspace(-6, 6, 601, retstep=True)
    half = np.abs(x) ** 3 / 2
    return np.linalg.eigvalsh(step * np.exp(c * np.outer(x, x) - half - half[:, None]))


@pytest.mark.parametrize("c", [-1, 1, 3])
def test_figure_2(c):
    model, eigenvalues = cubic_triangle(c), transfer_eigenvalues(c)
    log_z, log_z_bethe = np.log((eigenvalues**3).sum()), 3 * np.log(eigenvalues[-1])
    result = bo.solve(model)
    assert (result.status, result.gap) == ("approximate", None)
    assert abs(result.log_z_bethe - log_z_bethe) <= result.discretisation_error <= 1e-3
    assert (result.bound is None) == (c < 0)
    assert result.means == pytest.approx(0, abs=1e-4)
    assert bo.exact(model).log_z == pytest.approx(log_z, abs=1e-5)
    bounds = bo.bounds(model)
    assert bounds.lower < log_z < bounds.upper == np.inf
    assert bounds.lower > log_z - 0.01


# From closed-form Gaussian moments, and from a separate solution of EP's moment conditions.
@pytest.mark.parametrize(
    ("c", "gaussian", "ep", "mean"),
    [(1, 1.8979442036, 1.9799250583, 0), (2, 3.3838945652, 3.4448614820, 1.191989)],
)
def test_gaussian_beliefs_and_expectation_propagation(c, gaussian, ep, mean):
    fit = bo.graphs.gaussian_bethe(cubic_triangle(c))
    assert fit.log_z == pytest.approx(gaussian, abs=1e-7)
    assert np.abs(fit.means) == pytest.approx(mean, abs=1e-4)
    assert bo.graphs.expectation_propagation(cubic_triangle(c)).log_z == pytest.approx(ep, abs=1e-7)


def test_every_approximation_agrees_on_a_gaussian():
    shift = np.array([0.5, -0.3, 0.2])
    reference = bo.solve(bo.models.gaussian(1.3 * np.eye(3) - 0.3, shift))
    factors = [
        ([[0], [1], [2]], lambda x, b: b * x - x**2 / 2, shift),
        (TRIANGLE, lambda x, y: 0.3 * x * y),
    ]
    model = bo.ContinuousModel([LINE] * 3, factors)
    grid = bo.spa(model, accuracy=1e-6)
    assert grid.log_z_bethe == pytest.approx(reference.log_z_bethe, abs=1e-6)
    assert (grid.densities * grid.widths).sum(axis=1) == pytest.approx(1)
    fits = bo.graphs.gaussian_bethe(model), bo.graphs.expectation_propagation(model)
    assert [fit.log_z for fit in fits] == pytest.approx([reference.log_z_bethe] * 2, abs=1e-6)
    for fit in (grid, *fits):
        assert fit.means == pytest.approx(reference.means, abs=1e-4)
        assert fit.standard_deviations == pytest.approx(reference.standard_deviations, abs=1e-4)


def alone(box, log_potential):
    return bo.ContinuousModel([box], [((0,), log_potential)])


def test_a_cold_solve_runs_no_sweep(monkeypatch):
    monkeypatch.setattr(propagation, "sweep", lambda *_: pytest.fail("a sweep ran"))
    result = bo.solve(cubic_triangle(1), warm_start=False)
    assert result.log_z_bethe == pytest.approx(3 * np.log(transfer_eigenvalues(1)[-1]), abs=1e-3)


# From the top eigenvalue of each rule's transfer matrix, with the tables in closed form.
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("infimum", 1.0913304456084765),
        ("average", 1.9547787728035553),
        ("midpoint", 1.9816653606064127),
    ],
)
def test_discretisation_rules(rule, expected):
    graph = cubic_triangle(1, (-4, 4)).discretise(32, rule)
    assert bo.solve(graph).log_z_bethe == pytest.approx(expected, abs=1e-8)


def test_an_upper_bound_needs_suprema_and_a_tail():
    def cubic(x):
        return -(np.abs(np.clip(0, *x)) ** 3)

    def product(x, y):
        return np.max([a * b for a in x for b in y], axis=0)

    model, log_z = cubic_triangle(1), np.log((transfer_eigenvalues(1) ** 3).sum())
    options = {"cells": 64, "suprema": [cubic, product]}
    assert log_z < bo.bounds(model, **options, window=(-4, 4), tail=1e-20).upper < log_z + 0.6
    with pytest.raises(bo.ModelError, match="finite window"):
        bo.bounds(model, **options)
    with pytest.raises(bo.ModelError, match="tail"):
        bo.bounds(model, **options, window=(-1, 1))
    with pytest.raises(bo.ModelError, match="wrong"):
        bo.bounds(model, **options, window=(-0.5, 0.5), tail=0)


def test_a_lipschitz_constant_bounds_from_above():
    model, z = INTEGRALS["kinks"][:2]
    assert np.log(z) < bo.bounds(model, suprema=[5 * np.sqrt(2)]).upper < np.log(z) + 0.03


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: alone((1, 0), abs), "low < high"),
        (lambda: alone((0, 1), [1, 2]), "needs a function"),
        (lambda: bo.ContinuousModel([(0, 1)] * 4, [((0, 1, 2, 3), max)]), "not 1 to 3"),
        (lambda: bo.ContinuousModel([(0, 1)], [((0,), np.add, [1, 2])]), "must have 1 values"),
        (lambda: alone((-1, 1), np.log), "is nan at"),
        (lambda: alone((0, 1), lambda x: 1 if x > 0 else 0), "elementwise"),
        (lambda: alone(LINE, lambda x: x), "does not decay"),
        (lambda: alone((0, 1), lambda x: -np.inf), "zero on every grid"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(bo.ModelError, match=message):
        bo.solve(build())


@pytest.mark.parametrize("verb", [bo.solve, bo.exact, bo.bounds])
@pytest.mark.parametrize(
    "potential",
    [
        lambda x, y: np.max([x, y]),
        lambda x, y: -np.linalg.norm(x - y),
        lambda x, y: np.sum(x * y, axis=-1),
        lambda x, y: x - np.mean(y),
    ],
)
def test_a_potential_that_reduces_is_refused(verb, potential):
    with pytest.raises(bo.ModelError, match="work elementwise"):
        verb(bo.ContinuousModel([(0, 1)] * 2, [((0, 1), potential)]))


def test_constant_potentials():
    factors = [((0, 1), lambda x, y: 0.5), ([[0], [1]], lambda x, c: c, [1, 2])]
    assert bo.solve(bo.ContinuousModel([(0, 1)] * 2, factors)).log_z_bethe == pytest.approx(3.5)


def test_limits():
    model = INTEGRALS["a sum of two"].model
    with pytest.raises(bo.TooLargeError):
        bo.solve(model, cells=1000)
    with pytest.raises(bo.TooLargeError):
        model.discretise(1000)
    with pytest.raises(bo.ConvergenceError, match="accuracy") as failure:
        bo.solve(INTEGRALS["a step"].model, accuracy=1e-12)
    assert failure.value.result.log_z_bethe == pytest.approx(np.log(1.37), abs=1e-3)


def test_factors_that_differ_in_nothing_are_searched_once():
    def evaluations(length):
        sizes, ring = [], [(k, (k + 1) % length) for k in range(length)]

        def pair(x, y):
            sizes.append(np.broadcast(x, y).size)
            return x * y

        wells = np.arange(length)[:, None], lambda x: -(x**4)
        bo.spa(bo.ContinuousModel([(-np.inf, np.inf)] * length, [wells, (ring, pair)]))
        return sum(sizes)

    assert evaluations(6) < 1.5 * evaluations(3)
