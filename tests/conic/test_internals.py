"""What conic/internals.py assumes of CVXPY. After an upgrade, a failure here names what changed."""

import ast
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import betheopt as bo
from betheopt.conic import internals
from betheopt.conic.cone_form import ConeForm
from betheopt.conic.start import Start


def entropy_problem():
    """max H(p) over p >= 0 with a sum of 1, whose rows are given out of SCS's order."""
    p, t = cp.Variable(3), cp.Variable(3)
    constraints = [cp.ExpCone(t, p, np.ones(3)), p >= 0, cp.sum(p) == 1]
    return cp.Problem(cp.Minimize(7 - cp.sum(t)), constraints), p, t


class SumOfSquares(internals.OpaqueAtom):
    def numeric(self, values):
        return np.square(values[0]).sum()

    def gradient(self, argument):
        return 2 * np.ravel(argument)

    def closure(self):
        return [self.args[0] >= 0]


def test_a_subclass_of_atom_is_evaluated_but_never_compiled():
    x = cp.Variable((2, 2), value=[[1.0, 2], [3, 4]])
    atom = SumOfSquares(x)
    assert atom.value == 30 and len(atom.domain) == 1
    np.testing.assert_allclose(atom.grad[x].toarray().ravel(), 2 * x.value.ravel(order="F"))
    with pytest.raises(bo.ModelError, match="not a single cone program"):
        cp.Problem(cp.Minimize(atom)).solve()


def test_a_wrapped_indicator_compiles_to_its_constraints():
    x = cp.Variable()
    wall = internals.indicator_of([x >= 2])
    assert cp.Problem(cp.Minimize(x + wall)).solve() == pytest.approx(2)
    assert len(wall.domain) == 1 and wall.grad[x].nnz == 0


def test_num_attributes_tells_a_plain_variable():
    others = cp.Variable(2, nonneg=True), cp.Variable((2, 2), symmetric=True), cp.Variable(2) + 1
    assert internals.is_plain_variable(cp.Variable(2))
    assert not any(map(internals.is_plain_variable, others))


def test_unpack_results_takes_our_statistics_and_gives_no_warning(recwarn):
    x = cp.Variable()
    step = SimpleNamespace(iterations=3, compile_time=0.25, solve_time=0.5)
    problem, attr = cp.Problem(cp.Minimize(x)), internals.statistics([step], "more")
    solution = internals.Solution(cp.OPTIMAL_INACCURATE, 4.0, {x.id: np.array(4.0)}, {}, attr)
    internals.publish(problem, solution, "ours")
    stats = problem.solver_stats
    assert (problem.status, problem.value, len(recwarn)) == (cp.OPTIMAL_INACCURATE, 4, 0)
    assert (stats.solver_name, stats.setup_time, stats.solve_time) == ("ours", 0.25, 0.5)
    assert (stats.num_iters, stats.extra_stats) == (3, "more")


def test_scs_takes_our_start_from_the_solver_cache_in_our_order_of_rows():
    problem, p, t = entropy_problem()
    cone, signs, total = problem.constraints
    log = np.full(3, np.log(3))
    multipliers = {cone.id: (-1, log - 1, 1 / 3), signs.id: 0 * log, total.id: log[:1] - 1}
    start = Start({p.id: np.full(3, 1 / 3), t.id: log / 3}, multipliers)
    data, chain, inverse = problem.get_problem_data(cp.SCS)
    point = internals.scs_point(problem, data, start)
    for given, is_exact in (point, True), (point | {"y": 0 * point["y"]}, False):
        raw = internals.run_solver(chain, data, given, normalize=False)
        solution, iterations = internals.read_answer(chain, inverse, raw)
        assert (solution.status, iterations == 0) == (cp.OPTIMAL, is_exact)


def test_tree_copy_detaches_a_problem_with_its_solution():
    x, floor = cp.Variable(name="x", nonneg=True), cp.Parameter(value=2.0)
    problem = cp.Problem(cp.Minimize(3 * x), [x >= floor])
    problem.solve()
    own, blank = internals.detached(problem, True), internals.detached(problem, False)
    floor.value = 5.0
    problem.solve()
    found = own.value, own.var_dict["x"].value, own.constraints[0].dual_value, blank.solve()
    assert found == pytest.approx((6, 2, 3, 6)) and x.value == pytest.approx(5)


def test_a_chain_inverts_an_answer_that_we_write_as_scs_would():
    problem, p, _ = entropy_problem()
    form = ConeForm(problem)
    data, chain, _ = problem.get_problem_data(cp.SCS)
    answer = chain.solve_via_data(problem, data, solver_opts={"eps": 1e-9})
    assert form.offset == 7
    np.testing.assert_allclose(answer["x"][form.columns(p)], 1 / 3, atol=1e-7)
    form.set_dual_values(answer["y"])
    assert problem.constraints[2].dual_value == pytest.approx(np.log(3) - 1) and p.value is None


def test_no_other_module_imports_from_inside_cvxpy():
    """Imports under TYPE_CHECKING never run, so only a module's top level counts."""
    for path in set(Path(bo.__file__).parent.rglob("*.py")) - {Path(internals.__file__)}:
        for line in ast.parse(path.read_text("utf-8")).body:
            if isinstance(line, ast.ImportFrom) and line.module != "cvxpy.constraints":
                assert not (line.module or "").startswith("cvxpy."), path


def test_a_copy_with_other_arguments_keeps_a_constraints_id():
    x = cp.Variable()
    floor = cp.square(x) >= 2
    own = floor.copy([floor.args[0], x])
    problem = cp.Problem(cp.Minimize(3 * x), [own])
    problem.solve()
    internals.save_dual_values([floor], problem.solution)
    assert (floor.dual_value, problem.solution.opt_val) == pytest.approx((3, 6))
