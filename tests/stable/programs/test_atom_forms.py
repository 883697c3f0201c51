"""F and log Z_B anywhere in a DCP problem, against optima found from `spa` and SciPy."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
import scs
from scipy.optimize import brentq, minimize

import betheopt as bo

RNG = np.random.default_rng(3)
ENDS = ["ab", "ac", "ad", "bc", "bd", "cd", "de", "ae"]
MODELS = {
    "permanent": bo.models.permanent(RNG.uniform(0.5, 2, (4, 4))),
    "fixed edges": bo.models.permanent(np.pad(RNG.uniform(0.5, 2, (3, 3)), (0, 1)) + np.eye(4)),
    "matching": bo.models.matching(RNG.uniform(0.5, 2, (3, 4)), 0.3),
    "table": bo.models.contingency_table([2, 2, 2], [1, 2, 1, 2], RNG.uniform(0.5, 2, (3, 4))),
    "tree": bo.StableModel(
        [bo.SpanningTree(range(8), ENDS)], [bo.Cardinality(range(k, 8, 2), 2) for k in (0, 1)]
    ),
    "dpp": bo.models.partition_dpp(RNG.normal(size=(7, 4)), quotas=2),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def bethe(model, w):
    """log Z_B and its gradient, with the model's zeros kept."""
    w = np.where(model.log_weights > -np.inf, w, -np.inf)
    result = bo.spa(model.with_weights(log_weights=w), tol=1e-11)
    return result.log_z_bethe, result.edge_marginals


def tilted(model, gains, t):
    """The gain and F at the minimum of F - t · gain."""
    log_z, beta = bethe(model, model.log_weights + t * gains)
    return gains @ beta, t * gains @ beta - log_z


def variable_and_gains(model):
    return cp.Variable(len(model.edges)), np.random.default_rng(0).normal(size=len(model.edges))


def solved(objective, *constraints):
    problem = cp.Problem(objective, list(constraints))
    problem.solve(method="bethe")
    return problem


@every_model
def test_a_budget_of_free_energy_and_its_price(model):
    """The best gain within a budget is on the tilted path, and its multiplier is 1 / t."""
    (beta, gains), budget = variable_and_gains(model), cp.Parameter()
    limit = bo.free_energy(model, beta) <= budget
    problem = cp.Problem(cp.Maximize(gains @ beta), [limit])
    for t in 0.3, 0.6:
        gain, budget.value = tilted(model, gains, t)
        assert problem.solve(method="bethe") == pytest.approx(gain, abs=1e-5)
        assert limit.dual_value == pytest.approx(1 / t, rel=5e-3)
    budget.value = 1000
    heaviest = gains @ np.ravel(model.layout.unwrap(bo.polytope.max_weight_base(model, gains), "x"))
    assert problem.solve(method="bethe") == pytest.approx(heaviest, abs=1e-5)
    budget.value = -bo.spa(model).log_z_bethe - 0.01
    assert problem.solve(method="bethe") == -np.inf and problem.status == "infeasible"


def test_a_budget_that_the_first_surrogate_cannot_meet():
    model = MODELS["table"].with_weights(log_weights=3 * RNG.normal(size=(3, 4)))
    beta, gains = variable_and_gains(model)
    gain, energy = tilted(model, gains, 2.0)
    for margin, status in (1e-3, "optimal"), (-1e-3, "infeasible"):
        constraints = gains @ beta >= gain, bo.free_energy(model, beta) <= energy + margin
        assert solved(cp.Minimize(cp.sum_squares(beta)), *constraints).status == status


@every_model
def test_inside_an_increasing_convex_function(model):
    (beta, gains), least = variable_and_gains(model), -bo.spa(model).log_z_bethe
    t = brentq(lambda t: t * np.exp(tilted(model, gains, t)[1] - least) - 1, 0, 1)
    gain, energy = tilted(model, gains, t)
    problem = solved(cp.Minimize(cp.exp(bo.free_energy(model, beta) - least) - gains @ beta))
    assert problem.value == pytest.approx(np.exp(energy - least) - gain, abs=1e-5)


def test_the_larger_of_two_free_energies():
    first, beta = MODELS["permanent"], cp.Variable(16)
    second = first.with_weights(log_weights=first.log_weights[::-1])
    change = second.log_weights - first.log_weights
    t = brentq(lambda t: tilted(first, change, t)[0], 0, 1)  # There the two are equal.
    worst = cp.maximum(bo.free_energy(first, beta), bo.free_energy(second, beta))
    assert solved(cp.Minimize(worst)).value == pytest.approx(tilted(first, change, t)[1], abs=1e-6)


@every_model
def test_side_constraints_in_solve(model):
    gains = variable_and_gains(model)[1]
    gain, energy = tilted(model, gains, 0.5)
    result = bo.solve(model, constraints=lambda b: [gains @ cp.vec(b, order="C") >= gain])
    assert (result.status, result.bound) == ("optimal", None) and "no bound" in repr(result)
    assert result.log_z_bethe == pytest.approx(-energy, abs=1e-6)
    expected = bethe(model, model.log_weights + 0.5 * gains)[1]
    np.testing.assert_allclose(result.edge_marginals, expected, atol=1e-3)
    assert type(result.marginals) is type(bo.spa(model).marginals)
    assert bo.solve(model, constraints=lambda b: [cp.sum(b) >= 99]).status == "infeasible"


@every_model
def test_log_z_bethe_has_the_marginals_as_its_gradient(model):
    w, w.value = variable_and_gains(model)
    atom, (value, marginals) = bo.log_z_bethe(model, w), bethe(model, w.value)
    assert atom.is_convex() and atom.value == pytest.approx(value)
    np.testing.assert_allclose(atom.grad[w].toarray().ravel(), marginals, atol=1e-7)


@every_model
def test_a_penalised_fit_within_bounds(model):
    w, gains = variable_and_gains(model)
    seen = bethe(model, gains)[1]

    def loss(w):
        value, marginals = bethe(model, w)
        return value - seen @ w + 0.1 * w @ w, marginals - seen + 0.2 * w

    best = minimize(loss, 0 * gains, jac=True, bounds=[(-0.3, 0.3)] * w.size, tol=1e-13)
    cost = bo.log_z_bethe(model, w) - seen @ w + 0.1 * cp.sum_squares(w)
    assert solved(cp.Minimize(cost), cp.abs(w) <= 0.3).value == pytest.approx(best.fun, abs=1e-6)
    np.testing.assert_allclose(w.value, best.x, atol=3e-3)


@every_model
def test_a_ceiling_on_log_z_bethe_and_its_price(model):
    """The nearest w under the ceiling is the target less the multiplier times the marginals."""
    w, nearest = variable_and_gains(model)
    ceiling, marginals = bethe(model, nearest)
    limit = bo.log_z_bethe(model, w) <= ceiling
    problem = solved(cp.Minimize(cp.sum_squares(w - (nearest + 0.7 * marginals)) / 2), limit)
    assert problem.value == pytest.approx(0.7**2 * marginals @ marginals / 2, abs=1e-6)
    assert limit.dual_value == pytest.approx(0.7, abs=1e-3)
    assert solved(cp.Minimize(cp.sum_squares(w - nearest + 1)), limit).value < 1e-6
    assert solved(cp.Minimize(0), limit, w >= nearest + 0.1).status == "infeasible"


def test_convex_log_weights():
    model, y = MODELS["permanent"], cp.Variable(16)
    floor = np.random.default_rng(1).normal(size=16)
    problem = solved(cp.Minimize(bo.log_z_bethe(model, cp.square(y - 1) + floor)))
    assert problem.value == pytest.approx(bethe(model, floor)[0], abs=1e-6)


def test_a_likelihood_without_a_maximum():
    model, w = MODELS["permanent"], cp.Variable((4, 4))
    log_z = bo.log_z_bethe(model, w)
    assert solved(cp.Minimize(log_z - cp.sum(w) / 5)).status == "unbounded"
    # Cells that were never seen go to -inf, and the infimum is that of the cells that were.
    seen = (np.ones((4, 4)) - np.eye(4)) / 3
    value = solved(cp.Minimize(log_z - cp.vdot(seen, w))).value
    assert value == pytest.approx(bo.spa(bo.models.permanent(seen > 0)).log_z_bethe, abs=1e-6)


@pytest.mark.parametrize("scale", [1e4, 1e8, 1e11])
def test_no_choice_of_units_gives_a_false_status(scale):
    beta, y = cp.Variable(16), cp.Variable()
    F = bo.free_energy(MODELS["permanent"], beta)
    for cost, constraints in [
        (F + cp.square(y / scale - 3), [y == scale * (beta[0] + 2)]),
        (F - y / scale, [y / scale <= beta[0]]),
    ]:
        try:
            assert solved(cp.Minimize(cost), *constraints).status == "optimal"
        except bo.ConvergenceError:
            assert scale > 1e4


@pytest.mark.parametrize("scale", [1e9, 1e12])
def test_a_cost_too_faint_for_the_solver_is_not_taken_for_round_off(scale):
    y, t = cp.Variable(), cp.Variable()
    F = (
        bo.free_energy(MODELS["permanent"], cp.Variable(16))
        + bo.spa(MODELS["permanent"]).log_z_bethe
    )
    assert solved(cp.Minimize(F - y / scale), y >= 0).status == "unbounded"
    for gain, link in (y / scale, t == 0), (t / scale, t <= y), (t, t <= y / scale):
        with suppress(bo.ConvergenceError):
            assert solved(cp.Minimize(F - gain), link, y <= scale).value == pytest.approx(-1)


@pytest.mark.parametrize("padding", [-1e9, float(np.finfo(np.float32).min)])
def test_padded_rows_change_no_constrained_marginal(padding):
    w = np.random.default_rng(0).normal(size=(5, 5))
    found = []
    for w[3:] in 0.0, padding:
        model = bo.models.permanent(log_weights=w)
        found.append(bo.solve(model, constraints=lambda beta: [cp.trace(beta) >= 2.5]))
    np.testing.assert_allclose(found[1].marginals, found[0].marginals, atol=1e-3)
    assert found[1].log_z_bethe == pytest.approx(found[0].log_z_bethe + 2 * padding, rel=1e-14)


def test_a_hopeless_cell_is_avoided_or_named():
    w = np.random.default_rng(0).normal(size=(4, 4))
    found = []
    for w[0, 1] in -np.inf, -3e38:
        model = bo.models.permanent(log_weights=w)
        found.append(bo.solve(model, constraints=lambda beta: [cp.trace(beta) >= 2]).log_z_bethe)
    assert found[1] == pytest.approx(found[0])
    with pytest.raises(bo.ModelError, match="round-off hides"):
        bo.solve(model, constraints=lambda beta: [beta[0, 1] >= 0.1])


def test_a_diagonal_variable_can_be_solved_twice():
    model = MODELS["permanent"]
    problem = cp.Problem(cp.Minimize(bo.free_energy(model, cp.Variable((4, 4), diag=True))))
    for _ in range(2):
        assert problem.solve(method="bethe") == pytest.approx(
            -model.log_weights[::5].sum(), abs=1e-6
        )


@pytest.mark.parametrize("name", ["permanent", "fixed edges", "matching", "table", "tree"])
def test_the_dual_program_has_the_value_of_the_free_energy(name):
    """Theorem 14, with L and R free."""
    model = MODELS[name]
    gains = variable_and_gains(model)[1]
    beta = bethe(model, model.log_weights + 0.5 * gains)[1]
    problem = bo.paper.dual_program(model, beta)
    assert problem.solve(solver="CLARABEL") == pytest.approx(tilted(model, gains, 0.5)[1], abs=1e-6)
    assert {"L", "R"} <= problem.var_dict.keys()
    with pytest.raises(bo.ModelError, match="beta"):
        bo.paper.dual_program(model, beta - 1)


def fit(model, penalty, multiple=1.0):
    w, gains = variable_and_gains(model)
    seen = bethe(model, model.log_weights + gains)[1].reshape(w.shape)
    floor = cp.sum(w) >= 1
    loss = bo.log_z_bethe(model, w) - cp.vdot(seen, w) + penalty(w)
    return cp.Problem(cp.Minimize(multiple * loss), [floor, w <= 0.3])


@pytest.mark.parametrize("name", ["permanent", "fixed edges", "matching", "table", "tree"])
@pytest.mark.parametrize("multiple", [1, 500])
def test_sweeps_leave_a_fit_for_the_solver_to_confirm(name, multiple):
    warm, cold = (fit(MODELS[name], lambda w: cp.sum_squares(w - 1) / 9, multiple) for _ in "12")
    value = cold.solve(method="bethe", warm_start=False)
    assert warm.solve(method="bethe") == pytest.approx(value, rel=2e-7)
    assert warm.solver_stats.extra_stats["history"][0].confirmed
    assert not any(step.confirmed for step in cold.solver_stats.extra_stats["history"])
    for ours, theirs in zip(warm.constraints, cold.constraints, strict=True):
        np.testing.assert_allclose(ours.dual_value, theirs.dual_value, atol=1e-3 * multiple)


def test_a_fit_does_not_survive_a_solver_that_moves_its_start(monkeypatch):
    def misled(*data, real=scs.solve, **settings):
        answer = real(*data, **settings)
        return answer | {"x": answer["x"] - 0.1 * np.sin(np.arange(len(answer["x"])))}

    monkeypatch.setattr(scs, "solve", misled)
    with pytest.raises(bo.ConvergenceError):
        fit(MODELS["permanent"], cp.sum_squares).solve(method="bethe", solver="SCS", max_programs=3)
