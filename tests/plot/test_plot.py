import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import betheopt as bo

WEIGHTS = np.array([[1.0, 2, 2], [2, 1, 3], [3, 2, 2]])


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def test_labels_stay_text(ax):
    frame = pd.DataFrame(WEIGHTS, ["$\\bad{$", "b", "c"], list("xyz"))
    result = bo.solve(bo.models.permanent(frame))
    assert bo.plot.marginals(result, ax=ax) is ax
    assert ax.get_yticklabels()[0].get_text() == "\\$\\bad{\\$"
    np.testing.assert_array_equal(ax.images[0].get_array(), result.marginals)


def test_sparse_marginals_fill_their_matrix(ax):
    result = bo.solve(bo.models.permanent(sp.csr_array(WEIGHTS)))
    bo.plot.marginals(result, ax=ax)
    np.testing.assert_array_equal(ax.images[0].get_array(), result.marginals.toarray())


def test_marginals_lie_on_the_users_graph(ax):
    grid = nx.grid_2d_graph(2, 4)
    bo.plot.marginals(bo.solve(bo.models.perfect_matchings(grid)), grid, ax=ax)
    assert len(ax.collections[0].get_segments()) == grid.number_of_edges()


def test_spins_colour_the_vertices(ax):
    ring = nx.cycle_graph("abcd")
    bo.plot.marginals(bo.solve(bo.models.ising(ring, 0.5, 0.2)), ring, ax=ax)
    assert [text.get_text() for text in ax.texts] == list("abcd")


def test_convergence_draws_each_gap(ax):
    result = bo.solve(bo.models.permanent(WEIGHTS), warm_start=False)
    bo.plot.convergence(result, ax=ax)
    assert list(ax.lines[0].get_ydata()) == [step.gap for step in result.history]


def test_bounds_enclose_the_values(ax):
    model = bo.models.permanent(WEIGHTS)
    bo.plot.bounds(bo.bounds(model), {"exact": bo.exact(model)}, ax=ax)
    positions = [line.get_xdata()[0] for line in ax.lines]
    assert len(positions) == 3 and positions == sorted(positions)


def test_densities_integrate_to_one(ax):
    model = bo.ContinuousModel([(-5, 5)], [((0,), lambda x: -(x**2) / 2)])
    x, density = bo.plot.densities(bo.solve(model), ax=ax).lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("model", "links"),
    [
        (bo.models.permanent(np.triu(WEIGHTS)), 6),
        (bo.FactorGraph([2, 2], [((0, 1), np.eye(2))]), 2),
    ],
)
def test_the_factor_graph_has_every_link(ax, model, links):
    assert len(bo.plot.factor_graph(model, ax).collections[0].get_segments()) == links


def test_named_states_label_the_heat_map_and_colour_the_vertices(ax):
    states = ["low", "$high{"]
    model = bo.FactorGraph({"x": states, "y": states}, [(("x", "y"), [[1, 2], [3, 4]])])
    bo.plot.marginals(bo.spa(model), ax=ax)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["low", "\\$high{"]
    bo.plot.marginals(bo.sample(model, 20), nx.Graph([("x", "y")]), ax=ax)
    assert [text.get_text() for text in ax.texts] == ["x", "y"]


def test_a_labelled_gaussian_names_its_variables(ax):
    precision = pd.DataFrame([[2, 1], [1, 2]], ["a", "b"], ["a", "b"])
    bo.plot.factor_graph(bo.models.gaussian(precision), ax)
    assert [text.get_text() for text in ax.texts] == ["a", "b"]


def test_samples_have_histograms(ax):
    samples = bo.sample(bo.ContinuousModel([(0, 2)]), 5000)
    x, density = bo.plot.densities(samples, ax=ax).lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.05)
    with pytest.raises(bo.ModelError, match="no variable 3"):
        bo.plot.densities(samples, [3], ax)


@pytest.mark.parametrize(
    "base",
    [
        bo.models.ising(nx.cycle_graph("abc"), 0.5),
        bo.models.permanent(pd.DataFrame(np.ones((2, 2)), ["a", "b"], ["c", "d"])),
        bo.models.gaussian(np.eye(3) + 0.2),
    ],
)
def test_each_node_of_a_cover_shows_its_base_node(base):
    names = [text.get_text() for text in bo.plot.factor_graph(base).texts]
    ax = bo.plot.factor_graph(bo.covers.random_cover(base, 3, 0), base=base)
    shown = [text.get_text() for text in ax.texts]
    assert sorted(shown) == sorted(3 * names)
    colours = map(tuple, ax.collections[-1].get_facecolors())
    assert len(set(zip(shown, colours, strict=True))) == len(names)
    with pytest.raises(bo.ModelError, match="not a cover"):
        bo.plot.factor_graph(base, base=bo.covers.random_cover(base, 2, 0))


def test_an_assignment_is_drawn_without_its_spare_places():
    ax = bo.plot.factor_graph(bo.models.assignment(np.ones((4, 3)), 2, (1, 4)))
    assert len(ax.collections[0].get_segments()) == 12 and len(ax.texts) == 7
