"""Factor graphs in CVXPY, and under side constraints, against enumeration."""

import cvxpy as cp
import numpy as np
import pytest
from random_graphs import diamond, grid_edges, log_joint, random_factors
from scipy.optimize import brentq
from scipy.special import logsumexp, rel_entr, softmax

import betheopt as bo

pytestmark = pytest.mark.filterwarnings("ignore:The problem has an expression with dimension")
SIZES = [3, 2, 3, 2, 3]
SCOPES = [(1, 0), (1, 2, 3), (4,), (3, 4)]


def tree(evidence):
    """A tree with a zero, and its log f with the evidence."""
    rng = np.random.default_rng(0)
    factors = [(scope, rng.normal(size=[SIZES[i] for i in scope])) for scope in SCOPES]
    factors[1][1][0, 0, 0] = -np.inf
    seen = [((i,), np.where(np.arange(SIZES[i]) == s, 0, -np.inf)) for i, s in evidence.items()]
    model = bo.FactorGraph(SIZES, log_factors=factors).condition(evidence)
    return model, log_joint(SIZES, factors + seen)


@pytest.mark.parametrize("evidence", [{}, {3: 1}, {1: 1, 3: 1}])
@pytest.mark.parametrize("way", ["solve", "cold", "problem"])
def test_on_a_tree_the_optimum_is_the_tilted_distribution(way, evidence):
    model, scores = tree(evidence)
    x = np.indices(SIZES)
    feature = 1.0 * (x[0] == 2) + ((x[1] == 1) & (x[2] == 0) & (x[3] == 1)) + (x[4] == 1) * x[3]
    chances = softmax(scores + 1.5 * feature)
    expected = rel_entr(chances, np.exp(scores)).sum()

    def moment(b):
        return b[0][2] + b.factor(1)[1, 0, 1] + b.factor((3, 4))[1, 1] >= (chances * feature).sum()

    if way == "problem":
        b = model.variable()
        energy, limit = bo.free_energy(model, b), moment(b)
        value = cp.Problem(cp.Minimize(energy), [limit]).solve()
        assert energy.value == value and limit.dual_value == pytest.approx(1.5, abs=1e-3)
        joint = b.factor(1).value
    else:
        result = bo.solve(model, warm_start=way == "solve", constraints=lambda b: [moment(b)])
        assert (result.status, result.bound) == ("optimal", None) and result.gap < 1e-7
        assert "no bound on Z" in repr(result)
        value, joint = -result.log_z_bethe, result.factor_marginals[1]
    assert value == pytest.approx(expected, abs=1e-6)
    assert joint == pytest.approx(chances.sum(axis=(0, 4)), abs=1e-4)


def test_a_constraint_with_auxiliary_variables():
    model, target = tree({})[0], np.array([0.1, 0.1, 0.8])

    def near(b):
        return [cp.norm1(b[0] - target) <= 0.1, cp.norm2(b[2] - b[4]) <= 0.05]

    b = model.variable()
    expected = cp.Problem(cp.Maximize(-bo.free_energy(model, b)), near(b)).solve()
    result = bo.solve(model, constraints=near)
    assert result.status == "optimal" and result.log_z_bethe == pytest.approx(expected, abs=1e-6)
    assert np.abs(result.marginals[0] - target).sum() == pytest.approx(0.1, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_units_of_a_constraint_do_not_matter(unit):
    model = tree({})[0]
    plain = bo.solve(model, constraints=lambda b: [b[0][0] >= 0.9])
    scaled = bo.solve(model, constraints=lambda b: [unit * b[0][0] >= unit * 0.9])
    assert scaled.log_z_bethe == pytest.approx(plain.log_z_bethe, abs=1e-7)
    assert scaled.marginals[0][0] == pytest.approx(0.9, abs=1e-6)


def test_on_a_loopy_graph_a_multiplier_is_a_field():
    edges, fields = grid_edges(4), np.random.default_rng(0).normal(0, 0.5, 16)

    def shifted(by):
        return bo.spa(bo.models.ising(edges, 0.25, fields + by), tol=1e-11)

    shift = brentq(lambda by: shifted(by).marginals[:, 1].sum() - 12, -3, 3)
    model = bo.models.ising(edges, 0.25, fields)
    result = bo.solve(model, constraints=lambda b: [cp.sum(b.marginals[:, 1]) == 12])
    assert (result.status, result.gap, result.bound) == ("stationary", None, None)
    assert result.marginals == pytest.approx(shifted(shift).marginals, abs=1e-4)
    assert result.log_z_bethe == pytest.approx(shifted(shift).log_z_bethe - 8 * shift, abs=1e-5)


def test_infeasible_constraints_are_proved_so():
    def impossible(b):
        return [b.factor(1)[0, 0, 0] >= 0.01]

    model = tree({})[0]
    result = bo.solve(model, constraints=impossible)
    assert (result.status, result.log_z_bethe) == ("infeasible", -np.inf)
    b = model.variable()
    problem = cp.Problem(cp.Minimize(bo.free_energy(model, b)), impossible(b))
    assert problem.solve() == problem.solve(method="bethe") == np.inf
    b = (image := bo.models.ising(grid_edges(8), 0.3)).variable()
    energy, area = bo.free_energy(image, b, "reweighted"), cp.sum(b.marginals[:, 1])
    assert cp.Problem(cp.Minimize(energy), [area == 64.01]).solve(method="bethe") == np.inf


@pytest.mark.parametrize("seed", range(25))
def test_the_reweighted_free_energy_bounds_any_graph(seed):
    sizes, factors = random_factors(seed)
    factors = [
        (scope, np.tanh(table) + np.where(table > -np.inf, 0, table)) for scope, table in factors
    ]
    model, log_z = bo.FactorGraph(sizes, log_factors=factors), logsumexp(log_joint(sizes, factors))
    energy = bo.free_energy(model, model.variable(), "reweighted")
    upper = -cp.Problem(cp.Minimize(energy)).solve()
    assert upper >= log_z - 1e-6
    if log_z > -np.inf and max((len(scope) for scope, _ in factors), default=0) <= 2:
        assert upper == pytest.approx(bo.bounds(model, upper="reweighted").upper, abs=1e-5)


def test_parameters_names_and_two_models_on_one_set_of_beliefs():
    states = {"rain": ["yes", "no"], "grass": ["wet", "dry"]}
    tables = np.array([[[4.0, 1], [1, 2]], [[1, 2], [3, 1]]])
    first, second = (bo.FactorGraph(states, [(("rain", "grass"), table)]) for table in tables)
    b, price = first.variable(), cp.Parameter()
    mean = (bo.free_energy(first, b) + bo.free_energy(second, b)) / 2
    problem = cp.Problem(cp.Minimize(mean - price * b.state("rain", "yes")))
    for price.value in (0.0, 2.0):
        weights = np.sqrt(tables.prod(axis=0)) * np.exp([[price.value], [0]])
        assert problem.solve() == pytest.approx(-np.log(weights.sum()), abs=1e-6)
        assert b["grass"].value == pytest.approx(weights.sum(axis=0) / weights.sum(), abs=1e-4)


def test_the_local_polytope_gives_a_trees_heaviest_configuration():
    model, scores = tree({0: 1})
    b = model.variable()
    gain = sum(
        cp.sum(cp.multiply(np.maximum(group.each_table, -1e3).reshape(stack.shape), stack))
        for group, stack in zip(model.groups, b.stacks, strict=True)
    )
    assert cp.Problem(cp.Maximize(gain), b.constraints).solve() == pytest.approx(scores.max())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: bo.free_energy(m, m.variable()), "not convex"),
        (lambda m: bo.free_energy(m, m.variable(), "tree"), "entropy must be"),
        (lambda m: bo.free_energy(m, cp.Variable(8), "reweighted"), "model.variable"),
        (lambda m: bo.free_energy(m, tree({})[0].variable(), "reweighted"), "other variables"),
        (lambda m: bo.solve(m, constraints=lambda b: [True]), "CVXPY constraints"),
        (lambda m: bo.solve(m, constraints=lambda b: [cp.square(b[0][0]) >= 0.5]), "not convex"),
        (lambda m: m.variable().factor((1, 3)), "no factor"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(bo.ModelError, match=message):
        call(diamond())


def test_the_gradient_of_the_free_energy_gives_its_slopes():
    model, _ = tree({})
    b = model.variable()
    energy = bo.free_energy(model, b)
    assert energy.grad[b.states] is None
    points = []
    for level in (0.3, 0.32):
        cp.Problem(cp.Minimize(energy), [b[0][2] == level]).solve()
        points.append((energy.value, b.states.value, b.entries.value))
    change, *moves = (new - old for old, new in zip(*points, strict=True))
    for variable, move in zip((b.states, b.entries), moves, strict=True):
        variable.value = np.maximum(variable.value - move / 2, 1e-12)
    slopes = [energy.grad[variable].toarray().ravel() for variable in (b.states, b.entries)]
    assert slopes[0] @ moves[0] + slopes[1] @ moves[1] == pytest.approx(change, rel=1e-2)
    assert all(constraint.value(1e-6) for constraint in energy.domain)


@pytest.mark.parametrize("side", [4, 40])
@pytest.mark.parametrize("relation", ["==", "<="])
def test_a_known_area_has_the_dual_value_of_its_field(side, relation):
    edges, fields = grid_edges(side), np.random.default_rng(0).normal(size=side**2)
    shifted = bo.spa(bo.models.ising(edges, 0.3, fields - 0.25))
    area, rows = shifted.marginals[:, 1].sum(), []

    def constraints(b):
        total = 10 * cp.sum(b.marginals[:, 1])
        rows[:] = [total == 10 * area if relation == "==" else total <= 10 * area, b[0][0] <= 2]
        return rows

    result = bo.solve(bo.models.ising(edges, 0.3, fields), constraints=constraints)
    assert np.allclose(result.marginals, shifted.marginals, atol=1e-4)
    assert result.log_z_bethe == pytest.approx(shifted.log_z_bethe + 0.5 * area - 0.25 * side**2)
    assert [row.dual_value for row in rows] == pytest.approx([0.05, 0], abs=1e-4)
    if side == 40:
        assert sum(step.cones for step in result.history) < 4 * len(edges) / 2


@pytest.mark.parametrize("side", [3, 40])
def test_a_witness_names_the_constraints_that_clash(side):
    rows = []

    def constraints(b):
        rows[:] = [b[0][1] >= 0.6, b[1][0] <= 0.9, b[2] <= 1e12, b[0][0] >= 0.6]
        return rows

    result = bo.solve(bo.models.ising(grid_edges(side), 0.3), constraints=constraints)
    assert result.status == "infeasible"
    assert [f"number {k}" in result.witness for k in range(4)] == [True, False, False, True]
    assert rows[0].dual_value > 0 and rows[3].dual_value > 0


@pytest.mark.parametrize("size", [lambda b: b[1], lambda b: cp.norm(b[1]), lambda b: b.factor(0)])
def test_a_bound_that_stands_for_no_limit_changes_nothing(size):
    model = tree({})[0]
    plain = bo.solve(model, constraints=lambda b: [b[0][0] <= 0.01])
    loose = bo.solve(model, constraints=lambda b: [b[0][0] <= 0.01, size(b) <= 1e12])
    assert loose.log_z_bethe == pytest.approx(plain.log_z_bethe, abs=1e-7)


def test_a_large_bound_that_binds_is_kept():
    model = bo.FactorGraph([2], [((0,), [1, 9])])
    result = bo.solve(model, constraints=lambda b: [cp.max(1e6 * b[0]) <= 6e5])
    assert result.marginals[0] == pytest.approx([0.4, 0.6], abs=1e-5)


def test_no_constraints_are_none_and_other_beliefs_are_refused():
    model, scores = tree({})
    result = bo.solve(model, constraints=lambda b: [])
    assert result.log_z_bethe == pytest.approx(logsumexp(scores)) and result.bound
    with pytest.raises(bo.ModelError, match="no constraint is on the beliefs"):
        bo.solve(model, constraints=lambda b: [model.variable()[0][0] == 0.9])


def test_every_labels_area_may_be_given_although_one_is_redundant():
    costs = np.random.default_rng(0).normal(size=(900, 3))
    factors = [(np.arange(900)[:, None], costs), (grid_edges(30), 0.7 * np.eye(3))]
    areas = [100, 250, 550]
    result = bo.solve(
        bo.FactorGraph([3] * 900, log_factors=factors),
        constraints=lambda b: [cp.sum(b.marginals, axis=0) == areas],
    )
    assert np.allclose(result.marginals.sum(axis=0), areas) and len(result.history) == 1


@pytest.mark.filterwarnings("error")
def test_a_constraint_on_a_triple_gives_no_warning():
    model = bo.FactorGraph([2, 3, 2], [((0, 1, 2), np.arange(1.0, 13).reshape(2, 3, 2))])
    result = bo.solve(model, constraints=lambda b: [b.factor(0)[0, 1, 1] >= 0.3])
    # The other entries keep their proportions, and total 78 - 4.
    truth = 0.3 * np.log(4 / 0.3) + 0.7 * np.log(74 / 0.7)
    assert result.log_z_bethe == pytest.approx(truth, abs=1e-6)
