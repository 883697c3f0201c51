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
