"""A factor graph's answer is the cone solver's: on the whole model, or on a working set."""

from types import SimpleNamespace

import clarabel
import cvxpy as cp
import numpy as np
import pytest
import scs
from random_graphs import diamond, grid_edges

import betheopt as bo
from betheopt.graphs.messages import newton
from betheopt.graphs.programs import ascent, program


def tree():
    rng = np.random.default_rng(0)
    scopes = [(0, 1), (1, 2), (1, 3, 4)]
    return bo.FactorGraph([3] * 5, [(s, rng.random((3,) * len(s)) + 0.1) for s in scopes])


def lattice(side=4):
    rng, edges = np.random.default_rng(0), grid_edges(side)
    return bo.models.ising(edges, rng.uniform(0.1, 0.3, len(edges)), rng.normal(0, 0.5, side**2))


def spin_glass():
    """Its messages never settle."""
    rng, edges = np.random.default_rng(1), grid_edges(6)
    return bo.models.ising(edges, rng.uniform(-6, 6, len(edges)), rng.uniform(-1, 1, 36))


def mislead(monkeypatch, fresh):
    """Give both solvers wrong costs: new ones in each program, or always the same ones."""
    real_clarabel, real_scs, rng = (
        clarabel.DefaultSolver,
        scs.SCS.__init__,
        np.random.default_rng(0),
    )

    def wrong(costs):
        noise = (rng if fresh else np.random.default_rng(0)).normal(size=len(costs))
        return np.asarray(costs) * np.exp(0.1 * noise)

    def short_scs(self, data, cones, **options):
        options["max_iters"] = min(options.get("max_iters", 100), 100)
        real_scs(self, data | {"c": wrong(data["c"])}, cones, **options)

    monkeypatch.setattr(clarabel, "DefaultSolver", lambda P, q, *a: real_clarabel(P, wrong(q), *a))
    monkeypatch.setattr(scs.SCS, "__init__", short_scs)


@pytest.mark.parametrize("fresh", [True, False])
@pytest.mark.parametrize(
    ("build", "options"),
    [
        (tree, {"warm_start": False}),
        (tree, {}),
        (tree, {"constraints": lambda b: [b[0][0] >= 0.8]}),
        (lattice, {"warm_start": False}),
        (lattice, {}),
        (spin_glass, {}),
    ],
)
def test_a_misled_solver_cannot_end_in_an_answer(build, options, fresh, monkeypatch):
    mislead(monkeypatch, fresh)
    with pytest.raises(bo.ConvergenceError, match="no solution"):
        bo.solve(build(), max_iters=30, **options)


@pytest.mark.parametrize("build", [tree, lattice])
def test_a_multiplier_of_the_wrong_sign_earns_no_answer(build, monkeypatch):
    solve = program.TangentProgram.solve

    def held_tight(self, *arguments):
        """Solve with the slack inequality as an equation, whose multiplier is then negative."""
        (row,) = self.side.constraints
        others = [each for each in self.problem.constraints if each is not row]
        self.problem = cp.Problem(self.problem.objective, [*others, equation := row.expr == 0])
        self.side.constraints = [equation]
        self.side.blocks = [self.side.blocks[0]._replace(constraint=equation)]
        return solve(self, *arguments)

    monkeypatch.setattr(program.TangentProgram, "solve", held_tight)
    with pytest.raises(bo.ConvergenceError, match="no solution"):
        bo.solve(build(), constraints=lambda b: [b[0][0] <= 0.99], solver="CLARABEL", max_iters=9)


@pytest.mark.parametrize(
    ("field", "factor"), [("x", 1.01), ("z", 0.0), ("x", np.nan), ("z", np.nan)]
)
def test_a_wrong_point_or_multiplier_is_not_repaired(field, factor, monkeypatch):
    real = clarabel.DefaultSolver

    def spoiled(*arguments):
        found = real(*arguments).solve()
        fields = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
        fields[field] = factor * np.array(fields[field])
        return SimpleNamespace(solve=lambda: SimpleNamespace(**fields))

    monkeypatch.setattr(clarabel, "DefaultSolver", spoiled)
    with pytest.raises(bo.ConvergenceError, match="no solution"):
        bo.solve(tree(), solver="CLARABEL")


@pytest.mark.parametrize("build", [tree, lattice])
def test_the_polish_adds_only_last_digits_to_the_programs_own_point(build):
    raw = bo.solve(build(), warm_start=False, polish=False)
    polished = bo.solve(build(), warm_start=False)
    assert polished.log_z_bethe == pytest.approx(bo.spa(build()).log_z_bethe, abs=1e-10)
    assert raw.log_z_bethe == pytest.approx(polished.log_z_bethe, abs=1e-6)
    if raw.status == "optimal":  # Otherwise the last program may belong to another start.
        own = raw.problem.var_dict["beliefs"].value
        tables = np.concatenate([table.ravel() for table in raw.factor_marginals])
        assert own == pytest.approx(np.append(raw.marginals, tables), abs=1e-7)
        assert np.abs(raw.marginals - polished.marginals).max() < 1e-3


def test_a_polish_that_moves_far_is_refused(monkeypatch):
    elsewhere = bo.spa(
        ferromagnet := bo.models.ising(grid_edges(3), 1.5), warm_start=-np.arange(48)
    )
    real = newton.polish

    def to_the_mirror_image(core, point, parts, tol):
        found, fixed = real(core, point, parts, tol)
        flipped = [array.reshape(-1, 2)[:, ::-1].ravel() for array in found[:2]]
        return found._replace(log_beliefs=flipped[0], cavities=flipped[1]), fixed

    monkeypatch.setattr(newton, "polish", to_the_mirror_image)
    monkeypatch.setattr("betheopt.graphs.programs.solve._cold_guesses", lambda _: [-np.arange(18)])
    result = bo.solve(ferromagnet, warm_start=False)
    assert result.marginals == pytest.approx(elsewhere.marginals, abs=1e-4)


def test_the_warm_start_takes_no_newton_step(monkeypatch):
    monkeypatch.setattr(newton, "polish", lambda *_: pytest.fail("Newton's method ran"))
    result = bo.solve(spin_glass(), polish=False, tol=1e-4)
    assert result.status == "stationary"
    assert not any(step.confirmed for step in result.history)


@pytest.mark.parametrize("options", [{}, {"polish": False}, {"solver": "CLARABEL"}])
@pytest.mark.parametrize("edges", [grid_edges(20), [(i, i + 1) for i in range(399)]])
def test_a_converged_start_needs_only_a_working_set(edges, options, monkeypatch):
    monkeypatch.setattr(ascent, "FIRST_CONES", 100)
    model = bo.models.ising(edges, 0.25, np.random.default_rng(0).normal(0, 0.5, 400))
    few, every = bo.solve(model, **options), bo.solve(model, working_set=False)
    assert every.history[0].cones >= 4 * len(edges) > 3 * few.history[0].cones
    assert every.history[0].confirmed and few.status == every.status
    assert few.log_z_bethe == pytest.approx(every.log_z_bethe, rel=1e-8)
    assert few.history[0].value == pytest.approx(every.log_z_bethe, rel=1e-6)
    assert few.marginals == pytest.approx(every.marginals, abs=1e-4)


def test_a_working_set_solves_the_region_where_the_messages_never_settle(monkeypatch):
    monkeypatch.setattr(ascent, "FIRST_CONES", 100)
    rng, edges = np.random.default_rng(1), grid_edges(36)
    glassy = (np.maximum(edges // 36, edges % 36) < 6).all(axis=1)
    couplings = np.where(glassy, rng.uniform(-6, 6, len(edges)), 0.02)
    model = bo.models.ising(edges, couplings, rng.uniform(-1, 1, 36**2))
    result = bo.solve(model)
    assert result.status == "stationary"
    assert all(step.cones < 2 * len(edges) and step.iterations > 1 for step in result.history)
    again = bo.spa(model, 1e-6, warm_start=result, max_iters=1, damping=0.99)
    assert again.log_z_bethe == pytest.approx(result.log_z_bethe, abs=1e-6)


@pytest.mark.parametrize("limit", [{"max_iters": 1, "warm_start": False}, {"max_seconds": 1e-9}])
def test_a_cut_short_solve_carries_feasible_beliefs(limit):
    rng, edges = np.random.default_rng(0), grid_edges(5)
    tables = np.exp(4 * rng.normal(size=(len(edges), 3, 3))) * (1 - np.eye(3))
    with pytest.raises(bo.ConvergenceError, match=f"a larger {next(iter(limit))}") as failure:
        bo.solve(bo.FactorGraph([3] * 25, [(edges, tables)]), **limit)
    result = failure.value.result
    (joint,) = result.factor_marginals.stacks
    assert joint.sum(axis=2) == pytest.approx(result.marginals[edges[:, 0]], abs=1e-6)
    assert joint.sum(axis=1) == pytest.approx(result.marginals[edges[:, 1]], abs=1e-6)
    degrees = np.bincount(edges.ravel())[:, None]
    value = (
        np.sum((1 - degrees) * cp.entr(result.marginals).value)
        - cp.rel_entr(joint, tables).value.sum()
    )
    assert result.log_z_bethe == pytest.approx(value, abs=1e-3)


@pytest.mark.skipif("ECOS" not in cp.installed_solvers(), reason="ECOS is not installed")
@pytest.mark.parametrize("warm_start", [True, False])
@pytest.mark.parametrize("build", [tree, diamond])
def test_another_solver_is_used_and_suffices(build, warm_start):
    result = bo.solve(build(), solver="ECOS", warm_start=warm_start)
    assert {step.solver for step in result.history} == {"ECOS"}
    assert result.log_z_bethe == pytest.approx(bo.spa(build()).log_z_bethe, abs=1e-8)


def test_a_program_with_every_cone_is_refused_at_once():
    image = bo.FactorGraph([40] * 900, [(grid_edges(30), 1 + np.eye(40))])
    for options in ({"warm_start": False}, {"working_set": False}):
        with pytest.raises(bo.TooLargeError, match="2,784,000 table entries"):
            bo.solve(image, **options)
    assert bo.solve(image).status == "stationary"
