"""The protocol's derived methods against lists of bases, and that the package keeps to it."""

import ast
from fractions import Fraction
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import sympy
from random_models import FAMILIES, random_node

import betheopt as bo
from betheopt.stable.estimates.sampling.automata import automata
from betheopt.stable.nodes.side import Side

# The only files outside nodes/ that may ask which family they hold.
FAST_PATHS = {
    "stable/counting/determinants/arborescences.py",
    "stable/counting/determinants/discriminant.py",
    "stable/estimates/sampling/determinants.py",
    "stable/estimates/sampling/cycles.py",
    "stable/estimates/sampling/plan.py",
}


def descendants(family):
    return {name for own in family.__subclasses__() for name in {own.__name__, *descendants(own)}}


def test_only_declared_fast_paths_ask_for_a_family():
    assert issubclass(bo.SpanningTree, bo.Node)  # This loads the last family.
    root, families, asking = Path(bo.__file__).parent, descendants(bo.Node), set()
    for path in set(root.rglob("*.py")) - set(root.glob("stable/nodes/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_call = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            if is_call or isinstance(node, ast.MatchClass | ast.Compare):
                names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
                if names & families:
                    asking.add(path.relative_to(root).as_posix())
    assert asking == FAST_PATHS


def two_nodes(family, seed):
    rng = np.random.default_rng(seed)
    groups = [0, 1, 2, 3, 4], [5, 6, 7]
    made = [random_node(rng, family, edges, edges[: len(edges) // 2]) for edges in groups]
    values = [
        {S: f(frozenset(S)) for k in range(3) for S in combinations(edges, k) if f(frozenset(S))}
        for edges, (_, f) in zip(groups, made, strict=True)
    ]
    return Side([node for node, _ in made]), values, rng


@pytest.mark.parametrize("family", FAMILIES)
def test_an_automaton_spells_each_base_with_its_chance(family):
    side, values, rng = two_nodes(family, 1)
    spelled = []
    for batch in side.batches:
        order = np.lexsort((rng.random(len(batch.edges)), batch.owner))
        roots, moves, chances = automata(batch, batch.ranks >= 0, order, np.zeros(len(order)))
        for root, edges in zip(
            roots, np.split(batch.edges[order], batch.starts[1:-1]), strict=True
        ):
            paths = [(root, (), 1.0)]
            for edge in edges:
                paths = [
                    (moves[state, x], taken + (edge,) * x, chance * chances[state, x])
                    for state, taken, chance in paths
                    for x in np.flatnonzero(chances[state]).tolist()
                ]
            spelled.append({tuple(sorted(taken)): chance for _, taken, chance in paths})
    laws = [{base: f / sum(own.values()) for base, f in own.items()} for own in values]
    assert spelled == [pytest.approx(law) for law in laws]


@pytest.mark.parametrize("family", FAMILIES)
def test_log_max_is_the_heaviest_base(family):
    side, values, rng = two_nodes(family, 2)
    scores = rng.normal(size=8)
    best = [max(np.log(f) + scores[list(S)].sum() for S, f in own.items()) for own in values]
    assert side.log_max(scores) == pytest.approx(best)


def one_node(vectors):
    rank, size = np.shape(vectors)
    return bo.StableModel(
        [bo.Determinantal(range(size), vectors)], [bo.Cardinality(range(size), rank)]
    )


@pytest.mark.parametrize("a", [10**3, 10**6, 10**8, 10**30, Fraction(10**20, 7)])
def test_whole_vectors_never_cancel(a):
    assert bo.exact(one_node([[a, a + 1], [a - 1, a]])).count == 1
    vectors = [[a, a + 1, a + 2, 2 * a + 1], [a - 1, a, a + 1, 2 * a - 1]]
    squares = {S: sympy.Matrix(vectors)[:, list(S)].det() ** 2 for S in combinations(range(4), 2)}
    total, result = sum(squares.values()), bo.exact(one_node(vectors), marginals=True)
    assert result.count == total
    shares = [float(sum(f for S, f in squares.items() if e in S) / total) for e in range(4)]
    assert result.marginals == pytest.approx(shares)


def test_a_dependence_that_round_off_cannot_decide_is_refused():
    with pytest.raises(bo.ModelError, match="round-off"):
        bo.exact(one_node([[1, 1], [1, 1 + 1e-13]]))
    assert bo.exact(one_node([[0.1, 0.3], [0.2, 0.6]])).log_z == -np.inf
