"""A user's convex constraints on the beliefs, and the tilted model that their multipliers give.

The constraints are compiled to b - Ax in K, where x holds beliefs and auxiliary variables. For z in
the dual cone, z'(b - Ax) >= 0 at every feasible point. Adding it to the objective only changes the
tables, so the tilted model, with no constraints, bounds the constrained optimum.
"""

from copy import copy

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.cone_form import ConeForm
from betheopt.conic.proofs import clashing, is_infeasible
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ModelError
from betheopt.foundations.settings import Settings
from betheopt.foundations.sparse import selection
from betheopt.graphs.model.beliefs import Beliefs, LocalPolytope
from betheopt.graphs.model.flat import live_entries
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible


class SideConstraints:
    """Some constraints on a model's `beliefs`, compiled to the cone `form`."""

    def __init__(self, core: Core, beliefs: Beliefs, given: list[cp.Constraint]) -> None:
        self.core, self.beliefs = core, beliefs
        self.used = {variable.id for constraint in given for variable in constraint.variables()}
        if self.used and self.used.isdisjoint([beliefs.states.id, beliefs.entries.id]):
            raise ModelError("no constraint is on the beliefs that `constraints` was called with")
        for constraint in given:
            if not constraint.is_dcp():
                raise ModelError(f"the constraint {constraint} is not convex by the DCP rules")
        # This objective gives every state a place in x.
        self.form = ConeForm(cp.Problem(cp.Minimize(cp.sum(beliefs.states)), given)).equilibrated()

    def relaxations(self) -> list["SideConstraints"]:
        """These constraints without any bounds that look like "no limit", and then with them."""
        relaxed = copy(self)
        relaxed.form = self.form.relaxed()
        return [self] if relaxed.form is self.form else [relaxed, self]

    def check_feasible(self, settings: Settings) -> None:
        """Raise `Infeasible` if a solver finds a proof of that."""
        polytope = LocalPolytope(self.core.flat, live_entries(self.core.flat))
        z, rows = polytope.beliefs, ConstraintRows(self, polytope)
        constraints = [z >= 0, *polytope.constraints, *rows.constraints]
        if is_infeasible(constraints, z, np.arange(z.size), settings):
            raise self.refutation(self.form.multipliers(rows.blocks))

    def refutation(self, multipliers: Floats) -> Infeasible:
        """The error for multipliers that prove a clash. They are left as the dual values."""
        self.form.set_dual_values(multipliers)
        named = clashing(self.form.problem.constraints)
        return Infeasible(f"No beliefs in the local polytope meet the constraints.{named}")


class ConstraintRows:
    """The side `constraints` on the variable of a polytope that has all live entries."""

    def __init__(self, side: SideConstraints, polytope: LocalPolytope) -> None:
        self.core, self.form, self.polytope = side.core, side.form, polytope
        form, entries, z = side.form, side.beliefs.entries, polytope.beliefs
        held = form.columns(side.beliefs.states)
        rows, columns = held[polytope.states], np.arange(len(polytope.states))
        if entries.size and entries.id in side.used:
            numbers, in_z = _entry_columns(side.core, polytope)
            held = np.append(held, own := form.columns(entries))
            rows, columns = np.append(rows, own[numbers]), np.append(columns, in_z)
        self.to_x = sp.csr_array((np.ones(len(rows)), (rows, columns)), (form.x.size, z.size))
        self.auxiliary = np.setdiff1d(np.arange(form.x.size), held)
        self.x = self.to_x @ z
        if len(self.auxiliary):
            self.x += selection(self.auxiliary, form.x.size).T @ cp.Variable(len(self.auxiliary))
        self.blocks = form.blocks(self.x, form.b)
        self.constraints = [block.constraint for block in self.blocks]

    def tilted(self) -> tuple[Core, Floats, Floats, float]:
        """The tilted core, the solver's multipliers, their tilt, and the Lagrangian's constant."""
        form, polytope, flat = self.form, self.polytope, self.core.flat
        z = form.multipliers(self.blocks)
        slopes, states = -(z @ form.A), len(polytope.states)
        tilt = slopes @ self.to_x
        unary, tables = flat.unary.copy(), flat.own_tables()
        unary[polytope.states] += tilt[:states]
        tables[polytope.entries.number] += tilt[states:]
        # The slopes of auxiliary variables should vanish. What is left of them is charged.
        reach = np.maximum(np.abs(self.x.value), 1)[self.auxiliary]
        constant = z @ form.b + np.abs(slopes[self.auxiliary]) @ reach
        return self.core.replaced(unary=unary, log_tables=tables), z, tilt, float(constant)


def _entry_columns(core: Core, polytope: LocalPolytope) -> tuple[Ints, Ints]:
    """The model's live entries, and the belief of the core that each one equals."""
    flat = core.model.flat._replace(unary=core.flat.unary)
    entries = live_entries(flat)
    # A factor that presolve has absorbed has the belief of its one free variable, if any.
    legs, free_legs = flat.leg_start[:-1].copy(), np.flatnonzero(core.free[flat.leg_variable])
    legs[flat.leg_factor[free_legs]] = free_legs
    columns = polytope.column[flat.message_states()[entries.slot(flat, legs)]]
    in_core = np.full(len(legs), len(legs))
    in_core[core.origin] = np.arange(len(core.origin))
    kept = np.argsort(in_core[entries.factor], kind="stable")[: len(polytope.entries.number)]
    columns[kept] = len(polytope.states) + np.arange(len(kept))
    return entries.number, columns
