"""Our own judgement of a point of a DCP problem."""

import cvxpy as cp
import numpy as np
import pytest

from betheopt.conic.cone_form import ConeForm


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("prepare", [lambda form: form, ConeForm.equilibrated])
def test_neither_units_nor_a_loose_neighbour_hide_a_broken_constraint(unit, prepare):
    x = cp.Variable(2)
    constraint = unit * x <= unit * np.array([0.5, 1e12])
    form = prepare(ConeForm(cp.Problem(cp.Minimize(0), [constraint])))
    assert form.is_met(np.array([0.5 + 1e-8, 3]))
    assert not form.is_met(np.array([0.5 + 1e-4, 3]))
    assert constraint.dual_value is None


def every_cone():
    x, X = cp.Variable(3), cp.Variable((3, 3), symmetric=True)
    curved = [cp.SOC(x[0], x[1:]), cp.SOC(x[0], x), cp.ExpCone(*x), cp.PowCone3D(*x, 0.3), X >> 0]
    return ConeForm(cp.Problem(cp.Minimize(0), [x[0] == 1, x >= 0, *curved]))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e3])
def test_points_moved_into_a_cone_and_into_its_dual_stay_there_and_make_no_obtuse_angle(scale):
    form, rng = every_cone(), np.random.default_rng(0)
    points = scale * rng.normal(size=(300, len(form.b))) * (rng.random((300, len(form.b))) < 0.9)
    s, z = (np.array([form.cones.nearby(p, dual) for p in points]) for dual in (False, True))
    for cone in np.unique(form.cone_of_row):
        own = form.cone_of_row == cone
        assert (s[:, own] @ z[:, own].T).min() > -1e-12 * scale**2
        assert (
            form.is_equation[cone] or min(np.abs(s[:, own]).max(), np.abs(z[:, own]).max()) > scale
        )
    for moved, dual in (s, False), (z, True):
        again = [form.cones.nearby(point, dual) for point in moved]
        np.testing.assert_allclose(again, moved, atol=1e-12 * scale)
    x, y, z = s[:, form.cones.exponential[0]].T[:, s[:, form.cones.exponential[0, 1]] > 0]
    assert (y * np.exp(x / y) <= z + 1e-12 * scale).all()


def test_the_implied_rows_see_through_a_bounded_variable_and_no_other():
    x, y, free = cp.Variable(2), cp.Variable(), cp.Variable()
    rows = [cp.max(x) <= 0.5, x[0] >= y, 2 * y >= 0.2, x[1] <= free, x[0] + y == 1, cp.norm(x) <= 1]
    whole = ConeForm(cp.Problem(cp.Minimize(0), [*rows, cp.sum(x) == 0.7]))
    form, A = whole.implied(x), whole.A[:, whole.columns(x)].toarray()
    found = np.c_[A, form.b, form.is_equation][A.any(axis=1) & (form.b < np.inf)].tolist()
    assert sorted(found) == [[-1, 0, -0.1, 0], [0, 1, 0.5, 0], [1, 0, 0.5, 0], [1, 1, 0.7, 1]]
