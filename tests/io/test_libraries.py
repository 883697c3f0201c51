"""pgmpy and pyAgrum, where they are installed: their objects, and the files that they write."""

import numpy as np
import pytest

import betheopt as bo


def joint_of(model, names):
    """f at every configuration, with the axes in the order of `names`."""
    sizes = model.cardinalities
    joint = np.exp([model.log_weight(states) for states in np.ndindex(*sizes)]).reshape(sizes)
    return joint.transpose([*map(model.names.number, names)])


@pytest.mark.parametrize("convert", [bo.from_pgmpy, bo.from_pyagrum])
def test_other_objects_are_refused(convert):
    with pytest.raises(bo.ModelError, match="not a str"):
        convert("asia.bif")


def test_a_pgmpy_bayesian_network(tmp_path):
    models = pytest.importorskip("pgmpy.models")
    from pgmpy.readwrite import BIFWriter, UAIWriter

    network = models.DiscreteBayesianNetwork([("c", "b"), ("a", "b"), ("b", "d")])
    with pytest.raises(bo.ModelError, match="has no CPD"):
        bo.from_pgmpy(network)
    network.get_random_cpds({"a": 2, "b": 3, "c": 4, "d": 5}, inplace=True, seed=0)
    tables = [(cpd.values, [*map("abcd".index, cpd.variables)]) for cpd in network.get_cpds()]
    truth = np.einsum(*(part for table in tables for part in table), range(4))
    assert joint_of(bo.from_pgmpy(network), "abcd") == pytest.approx(truth)
    (tmp_path / "net.uai").write_text(str(UAIWriter(network)))
    (tmp_path / "net.bif").write_text(str(BIFWriter(network)))
    assert joint_of(bo.read_uai(tmp_path / "net.uai"), range(4)) == pytest.approx(truth)
    assert joint_of(bo.read_bif(tmp_path / "net.bif"), "abcd") == pytest.approx(truth)


@pytest.mark.parametrize("kind", ["DiscreteMarkovNetwork", "FactorGraph"])
def test_pgmpy_factors_are_aligned_by_their_states(kind):
    models = pytest.importorskip("pgmpy.models")
    from pgmpy.factors.discrete import DiscreteFactor

    pair = DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4], {"a": ["x", "y"], "b": ["p", "q"]})
    turned = DiscreteFactor(["a"], [2], [10, 1], {"a": ["y", "x"]})
    network = getattr(models, kind)()
    edges = [("a", pair), ("b", pair), ("a", turned)] if kind == "FactorGraph" else ["ab"]
    network.add_edges_from(edges)
    network.add_factors(pair, turned)
    assert joint_of(bo.from_pgmpy(network), "ab") == pytest.approx(np.array([[1, 2], [30, 40]]))


@pytest.mark.parametrize("directed", [True, False])
def test_a_pyagrum_model(tmp_path, directed):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    if directed:
        network = gum.fastBN("a{x|y};b[3];c[4];d[2];c->d;a->d;b->d;b->a")
        tables = [network.cpt(name) for name in "abcd"]
        gum.saveBN(network, str(tmp_path / "net.uai"))
        gum.saveBN(network, str(tmp_path / "net.bif"))
    else:
        network = gum.MarkovRandomField()
        for name, size in zip("abcd", (2, 3, 4, 2), strict=True):
            network.add(name, size)
        tables = [network.addFactor(list(scope)) for scope in ("ca", "dab", "bc")]
        network.generateFactors()
        gum.saveMRF(network, str(tmp_path / "net.uai"))
    truth = np.ones((2, 3, 4, 2))
    for states in np.ndindex(truth.shape):
        for table in tables:
            truth[states] *= table[{name: states["abcd".index(name)] for name in table.names}]
    assert joint_of(bo.from_pyagrum(network), "abcd") == pytest.approx(truth)
    assert joint_of(bo.read_uai(tmp_path / "net.uai"), range(4)) == pytest.approx(truth, rel=1e-4)
    if directed:
        assert joint_of(bo.read_bif(tmp_path / "net.bif"), "abcd") == pytest.approx(truth)


@pytest.mark.parametrize("kind", ["OR", "AND", "NoisyOR", "NoisyAND", "Logit"])
def test_pyagrum_nodes_that_store_no_table(kind):
    gum = pytest.importorskip("pyagrum")
    network, weighted = gum.fastBN("a;b"), not kind.isupper()
    getattr(network, f"add{kind}")(gum.LabelizedVariable("c", "", 2), *[0.1] * weighted)
    for parent, weight in ("a", 0.7), ("b", 0.4):
        (network.addWeightedArc if weighted else network.addArc)(parent, "c", *[weight] * weighted)
    found = bo.exact(bo.from_pyagrum(network), marginals=True).marginals["c"]
    assert found.tolist() == pytest.approx(gum.getPosterior(network, target="c").tolist())


def test_imported_distributions_must_add_up_to_one():
    gum, models = pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy.models")
    network, other = gum.fastBN("a->b"), models.DiscreteBayesianNetwork(["ab"])
    other.get_random_cpds(2, inplace=True, seed=0)
    network.cpt("b")[{"a": 1}] = other.get_cpds("b").values[:, 1] = [0.5, 0.7]
    for convert, model in (bo.from_pyagrum, network), (bo.from_pgmpy, other):
        with pytest.raises(bo.ModelError, match=r"P\(b \| a = 1\) is \[0.5, 0.7\]"):
            convert(model)
