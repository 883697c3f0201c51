"""Hard integrals come out within the error claimed for them, or are refused with the cause."""

import math
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from integrals import FAMILIES, HALF, INTEGRALS, LINE, UNIT, chain, factor, normal
from random_graphs import grid_edges
from scipy.special import sici

import betheopt as bo
from betheopt.foundations import clock

SLOW = {"a heavy-tailed start", "a simplex", "Laplace steps", "a tiny step", "a long drift"}


def check(result, log_z, integral):
    assert abs(log_z - np.log(integral.z)) <= result.discretisation_error
    deviation = result.standard_deviations[-1]
    if integral.mean is not None:
        assert result.means[-1] == pytest.approx(integral.mean, abs=0.01 * deviation)
    if integral.deviation is not None:
        assert deviation == pytest.approx(integral.deviation, rel=0.03)


@pytest.mark.parametrize("name", [name for name in INTEGRALS if name not in SLOW])
def test_trees_give_their_integrals(name):
    result = bo.spa(INTEGRALS[name].model)
    check(result, result.log_z_bethe, INTEGRALS[name])
    assert result.discretisation_error <= 1e-3


@pytest.mark.parametrize("name", ["pair modes", "a far mode on a half-line", "a drift", "a band"])
def test_the_cone_programs_and_elimination_agree(name):
    solved, exact = bo.solve(INTEGRALS[name].model), bo.exact(INTEGRALS[name].model)
    check(solved, solved.log_z_bethe, INTEGRALS[name])
    check(exact, exact.log_z, INTEGRALS[name])


@pytest.mark.parametrize("seed", [0, 4, 13, 117])
@pytest.mark.parametrize("family", FAMILIES)
def test_random_integrals(family, seed):
    integral = family(np.random.default_rng(seed))
    result = bo.spa(integral.model)
    check(result, result.log_z_bethe, integral)


@pytest.mark.parametrize(
    "name",
    ["a cut-off", "a step", "a hole", "a slanted step", "a rectangle", "a pole", "pair modes"],
)
def test_the_lower_bound_holds_across_steps(name):
    log_z = np.log(INTEGRALS[name].z)
    assert log_z - 0.02 < bo.bounds(INTEGRALS[name].model).lower <= log_z


@pytest.mark.parametrize("at", np.linspace(0.5, 0.75, 9)[1:] - 1e-3)
@pytest.mark.parametrize("height", [-np.inf, -0.01, 0.01])
def test_the_lower_bound_holds_wherever_a_step_falls_in_its_cell(at, height):
    model = factor(UNIT, 2, lambda x, y: np.where(x > at, height, 0))
    log_z = np.log(at + (1 - at) * np.exp(height))
    assert bo.bounds(model, cells=4).lower <= log_z
    assert height > -np.inf or bo.exact(model.discretise(4)).log_z <= log_z


def test_scalar_functions_that_fail_far_out_or_at_an_end():
    density = np.vectorize(lambda x: math.log(x) + x - math.exp(x))
    x, step = np.linspace(1e-9, 6, 200_001, retstep=True)
    log_z = np.log((x * np.exp(x - np.exp(x))).sum() * step)
    assert bo.exact(factor(HALF, 1, density)).log_z == pytest.approx(log_z, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "error", "cause"),
    [
        (factor(LINE, 2, lambda x, y: normal(y, x)), bo.ModelError, "does not decay"),
        (chain(2, normal, lambda x, y: x * y), bo.ModelError, "does not decay"),
        (factor(HALF, 1, lambda x: -np.log1p(x)), bo.ModelError, "does not decay"),
        (factor(UNIT, 1, lambda x: -np.log(x)), bo.ConvergenceError, "has a pole"),
        (factor(UNIT, 1, lambda x: np.log(abs(x - 0.123456) < 1e-9)), bo.ModelError, "sliver"),
    ],
)
def test_refusals_name_the_cause(model, error, cause):
    with pytest.raises(error, match=cause) as refusal:
        bo.spa(model)
    assert "bo.spa" not in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "z"),
    [
        (factor(UNIT, 1, lambda x: -0.7 * np.log1p(-x)), 1 / 0.3),
        (factor((5, np.inf), 1, lambda x: 5 - x - np.log(x - 5) / 2), np.sqrt(np.pi)),
        (factor((-1, 1), 1, lambda x: -np.log(abs(x)) / 2), 4),
        (factor((-1, 1), 1, lambda x: np.log(np.sin(x) / x)), 2 * sici(1)[0]),
        (factor(UNIT, 2, lambda x, y: -0.3 * np.log(abs(x - y))), 2 / 0.7 / 1.7),
    ],
)
def test_a_pole_or_a_hole_at_a_point_is_integrated(model, z):
    result = bo.spa(model)
    assert abs(result.log_z_bethe - np.log(z)) <= result.discretisation_error < 1e-3


@pytest.mark.parametrize("verb", [bo.spa, bo.estimate])
@pytest.mark.parametrize("arity", [1, 2])
def test_a_pole_whose_mass_lies_between_floats_is_refused(verb, arity):
    with pytest.raises(bo.ConvergenceError, match="has a pole"):
        verb(factor(UNIT, arity, lambda x, y=1: -0.9 * np.log(abs(x - y))))


@pytest.mark.parametrize("verb", [bo.solve, bo.spa, bo.exact])
@pytest.mark.parametrize("stop", [8, 40, 60, -9])
def test_no_potential_is_evaluated_once_the_time_is_up(monkeypatch, verb, stop):
    calls = []
    model = factor(LINE, 2, lambda x, y: calls.append(1) or normal(x) + normal(y, x))
    verb(model)
    allowed = stop % len(calls)
    calls.clear()
    monkeypatch.setattr(
        clock, "time", SimpleNamespace(perf_counter=lambda: 1e6 * (len(calls) >= allowed))
    )
    with suppress(bo.ConvergenceError):
        assert verb(model, max_seconds=1e5).discretisation_error < 1e-3
    assert len(calls) <= allowed + 5  # One evaluation checks five of its values.


def test_the_default_goal_grows_with_an_image():
    side = 8
    clean = (np.hypot(*np.indices((side, side)) - 5.5) < 4).ravel() / 2 + 0.25
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    data = np.arange(side**2)[:, None], lambda x, y: -50 * (x - y) ** 2, noisy
    smooth = grid_edges(side), lambda x, y: -8 * abs(x - y)
    model = bo.ContinuousModel([UNIT] * side**2, [data, smooth])
    result, finer = bo.spa(model), bo.spa(model, cells=135)
    assert (
        abs(result.log_z_bethe - finer.log_z_bethe) < result.discretisation_error < 1e-3 * side**2
    )
    assert np.std(result.means - clean) < 0.8 * np.std(noisy - clean)


@pytest.mark.parametrize("centre", [(200, 200, 200), (900, 35, 410)])
def test_a_triples_far_mode_is_found_beside_an_exponential_tail(centre):
    model = factor(HALF, 3, lambda *x: np.logaddexp(-sum(x), sum(map(normal, x, centre))))
    assert bo.spa(model).log_z_bethe == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize("centre", [(0.3137, 0.7219), (0.8502, 0.1177)])
def test_a_pairs_narrow_spike_is_found_on_a_plateau(centre):
    model = factor(UNIT, 2, lambda *x: np.logaddexp(0, sum(map(normal, x, centre, [1e-4] * 2))))
    assert bo.spa(model).log_z_bethe == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize(("arity", "count", "farthest"), [(1, 50, 3000), (2, 8, 400), (2, 1, 5000)])
def test_each_factor_of_many_keeps_its_far_mode(arity, count, farthest):
    def log_potential(*arguments):
        *x, centre = arguments
        return np.logaddexp(-sum(x), sum(map(normal, x, [centre, 170])))

    scopes = np.arange(count * arity).reshape(count, arity)
    factors = [(scopes, log_potential, np.linspace(farthest, 100, count))]
    result = bo.spa(bo.ContinuousModel([HALF] * scopes.size, factors))
    assert result.log_z_bethe == pytest.approx(count * np.log(2), abs=1e-2)


def test_a_far_island_of_support_is_found():
    model = factor(LINE, 1, lambda x: np.log((abs(x) < 1) | (abs(x - 700) < 1)))
    assert bo.spa(model).log_z_bethe == pytest.approx(np.log(4), abs=1e-3)


@pytest.mark.parametrize("offset", [1e7, -1e9])
def test_a_large_constant_only_shifts_the_value(offset):
    result = bo.spa(factor(LINE, 1, lambda x: normal(x) + offset))
    assert abs(result.log_z_bethe - offset) <= result.discretisation_error < 1e-3


@pytest.mark.parametrize(("box", "size"), [((0, 1e6), 2), ((0, 1e6), 3), ((1e7, np.inf), 1)])
def test_a_wide_or_shifted_box_keeps_a_far_mode(box, size):
    def log_potential(*x):
        x = [each - box[0] for each in x]
        return np.logaddexp(-sum(x), sum(map(normal, x, [170, 300, 200])))

    result = bo.spa(factor(box, size, log_potential))
    assert result.log_z_bethe == pytest.approx(np.log(2), abs=1e-3)


def test_a_second_mode_is_sought_around_a_first_that_is_far_from_the_origin():
    model = factor(LINE, 1, lambda x: np.logaddexp(-abs(x - 1e7), normal(x, 1e7 + 900)))
    assert bo.spa(model).log_z_bethe == pytest.approx(np.log(3), abs=1e-3)
