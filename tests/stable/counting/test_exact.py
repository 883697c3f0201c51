"""Exact partition functions against enumeration, for every method and kind of number."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import FAMILIES, random_model, random_node
from scipy.special import logsumexp

import betheopt as bo
from betheopt.stable.counting import parts, plan, rationals
from betheopt.stable.counting.frontier import ordering, schedule
from betheopt.stable.counting.frontier.recursion import Frontier
from betheopt.stable.counting.method import Task

seeds = st.integers(0, 2**32 - 1)


def enumerate_model(sides, weights, pins=()):
    """Z and the marginals in exact arithmetic. Each side lists (node, f, edges)."""
    total, ones = 0, np.zeros(len(weights), dtype=object)
    choices = [
        [s for k in range(len(own) + 1) for s in itertools.combinations(own, k) if f(frozenset(s))]
        for _, f, own in sides[0]
    ]
    for picks in itertools.product(*choices):
        chosen = frozenset(itertools.chain(*picks))
        if all((edge in chosen) == value for edge, value in pins):
            value = math.prod(f(chosen.intersection(own)) for _, f, own in sides[0] + sides[1])
            value *= math.prod(weights[edge] for edge in chosen)
            total += value
            ones[list(chosen)] += value
    return total, (ones / Fraction(total)).astype(float) if total else None


def counter(edges, rank, empty=0):
    node = bo.AtMostOne(edges, empty) if empty else bo.Cardinality(edges, rank)
    return node, lambda s: 1 if len(s) == rank else 0 if s else empty, edges


def exact_node(rng, family, edges, chosen, number):
    if family == "at_most_one" and len(chosen) <= 1:
        return counter(edges, 1, number())
    if family in ("cardinality", "at_most_one") or not chosen:
        return counter(edges, len(chosen))
    return *random_node(rng, family, edges, chosen), edges


def numbers(rng):
    """A source of small integers, huge integers or Fractions."""
    kinds = (
        lambda: int(rng.integers(1, 5)),
        lambda: int(rng.integers(1, 99)) ** int(rng.integers(30)),
        lambda: Fraction(int(rng.integers(1, 30)), int(rng.integers(1, 30))),
    )
    return kinds[rng.integers(3)]


def model_of(sides, weights):
    return bo.StableModel(
        *([node for node, *_ in side] for side in sides), np.array(weights, object)
    )


def assert_every_method_agrees(model, total, marginals):
    """`exact` is right, and so is each method that it might have chosen. Returns their names."""
    result = bo.exact(model, marginals=True)
    assert result.count == total
    if not total:
        assert result.log_z == -math.inf
        assert result.marginals is None
        return set()
    np.testing.assert_allclose(np.ravel(result.marginals), marginals, atol=1e-10)
    logs = bo.exact(model.with_weights(log_weights=model.log_weights))
    assert logs.log_z == pytest.approx(result.log_z, rel=1e-11, abs=1e-10)
    reduction, pieces = parts.parts_of(model.presolved)
    values, names = rationals.Rationals(model, reduction), set()
    for part in (part for part in pieces if part.connected):
        edges, found = reduction.free[part.edges], []
        task = Task(part, model.log_weights[edges], values, True)
        frontier = Frontier(task, ordering.best_schedule(schedule.NodeGraph(part), 60, 0))
        for method in [frontier, *plan.formulas(task, 60)]:
            if method.seconds == math.inf:
                continue
            log_z, chances, _ = sums = method.evaluate(id)
            np.testing.assert_allclose(chances, marginals[edges], atol=1e-10)
            found.append((log_z, method.count(sums, 60).run(id)))
            assert log_z == pytest.approx(found[0][0], rel=1e-11, abs=1e-10)
            assert found[-1][1] == found[0][1]
            names.add(method.name)
    return names


@given(seeds, st.sampled_from([1.0, 30.0, 700.0]))
def test_floats_and_tiny_marginals_match_enumeration(seed, spread):
    model, configurations, logs = random_model(seed, spread=spread, zeros=0.05)
    result = bo.exact(model, marginals=True)
    if len(logs):
        assert result.count is None
        assert result.log_z == pytest.approx(logsumexp(logs), rel=1e-12, abs=1e-11)
        chances = np.exp(logs - logsumexp(logs)) @ configurations
        np.testing.assert_allclose(result.marginals, chances, rtol=1e-9, atol=1e-300)
    else:
        assert (result.log_z, result.count) == (-math.inf, 0)


@given(seeds)
def test_conditioned_models_of_all_families(seed):
    rng, size = np.random.default_rng(seed), 11
    planted, number, sides = rng.random(size) < 0.4, numbers(rng), []
    for _ in range(2):
        owners = rng.integers(rng.integers(1, 5), size=size)
        groups = [np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)]
        sides.append(
            [
                exact_node(rng, rng.choice(FAMILIES), own, [e for e in own if planted[e]], number)
                for own in groups
            ]
        )
    weights = [number() for _ in range(size)]
    pins = {int(edge): int(rng.integers(2)) for edge in rng.integers(size, size=rng.integers(3))}
    model = model_of(sides, weights).condition(pins)
    assert_every_method_agrees(model, *enumerate_model(sides, weights, pins.items()))


@given(seeds)
def test_margins_with_forbidden_cells(seed):
    rng = np.random.default_rng(seed)
    planted = rng.random((4, 5)) < 0.5
    cells, weight = np.arange(20).reshape(4, 5), numbers(rng)()
    sides = [
        [counter(own.tolist(), int(planted.flat[own].sum())) for own in lines]
        for lines in (cells, cells.T)
    ]
    weights = [weight if one or rng.random() < 0.8 else 0 for one in planted.flat]
    model = model_of(sides, weights)
    names = assert_every_method_agrees(model, *enumerate_model(sides, weights))
    assert names != {"frontier recursion"}


@given(seeds, st.sampled_from(["determinantal", "spanning_tree"]))
def test_one_large_node_against_groups(seed, family):
    rng, edges = np.random.default_rng(seed), list(range(11))
    chosen, number = rng.permutation(11)[:4].tolist(), numbers(rng)
    left = [exact_node(rng, family, edges, chosen, number)]
    owners = rng.integers(rng.integers(1, 5), size=11)
    alone = rng.random(11) < rng.choice([0, 0.3, 1])
    groups = [np.flatnonzero((owners == k) & ~alone).tolist() for k in np.unique(owners[~alone])]
    right = [counter(own, len(set(own) & set(chosen))) for own in groups]
    right += [counter([edge], 1, number()) for edge in np.flatnonzero(alone).tolist()]
    weights, pins = [number() for _ in edges], {chosen[0]: 1} if rng.random() < 0.3 else {}
    model = model_of([left, right], weights).condition(pins)
    assert_every_method_agrees(model, *enumerate_model([left, right], weights, pins.items()))


@given(seeds)
def test_arborescences(seed):
    rng = np.random.default_rng(seed)
    arcs = [(c, p) for c in range(1, 6) for p in range(6) if p == c - 1 or rng.random() < 0.6]

    def is_tree(chosen):
        parent, walkers = dict(arcs[edge] for edge in chosen), range(6)
        for _ in range(6):
            walkers = [parent.get(vertex, vertex) for vertex in walkers]
        return int(not any(walkers))

    edges, number = list(range(len(arcs))), numbers(rng)
    groups = [counter([e for e in edges if arcs[e][0] == child], 1) for child in range(1, 6)]
    sides = [groups, [(bo.SpanningTree(edges, arcs), is_tree, edges)]]
    weights = [number() for _ in edges]
    assert_every_method_agrees(model_of(sides, weights), *enumerate_model(sides, weights))


@given(seeds, st.booleans())
def test_tables_that_are_not_matroids(seed, mixed):
    rng, cells, sides = np.random.default_rng(seed), np.arange(16).reshape(4, 4), [[], []]
    number = numbers(rng)
    for side, lines in zip(sides, (cells, cells.T), strict=True):
        for own in lines.tolist():
            pairs = [pair for pair in itertools.combinations(own, 2) if rng.random() < 0.6]
            values = {frozenset(pair): number() for pair in pairs or [own[:2]]}
            table = bo.Table(own, values, check=False), lambda s, f=values: f.get(s, 0), own
            side.append(counter(own, 2) if mixed and rng.random() < 0.5 else table)
    weights = [number() for _ in range(16)]
    total, marginals = enumerate_model(sides, weights)
    result = bo.exact(model_of(sides, weights), marginals=True)
    assert result.count == total
    if total:
        np.testing.assert_allclose(result.marginals, marginals, atol=1e-12)


@given(seeds, st.sampled_from([0, 0.5, 1]), st.booleans())
def test_matchings(seed, optional_rows, uniform):
    rng = np.random.default_rng(seed)
    cells, number = np.arange(27).reshape(3, 9), numbers(rng)
    kinds = [itertools.repeat(number()) if uniform else iter(number, None) for _ in range(3)]
    sides = [
        [counter(own, 1, next(kind) if rng.random() < share else 0) for own in lines.tolist()]
        for lines, kind, share in [(cells, kinds[0], optional_rows), (cells.T, kinds[1], 0.95)]
    ]
    weights = [next(kinds[2]) if uniform or rng.random() < 0.7 else 0 for _ in cells.flat]
    assert_every_method_agrees(model_of(sides, weights), *enumerate_model(sides, weights))


@given(seeds, st.sampled_from([1.0, 25.0, 400.0]), st.booleans())
def test_small_dense_matchings_in_floats(seed, spread, transposed):
    rng = np.random.default_rng(seed)
    cells, rows, columns = (spread * rng.uniform(-1, 1, shape) for shape in [(3, 5), 3, 5])
    for logs in cells, rows, columns[:2]:
        logs[rng.random(logs.shape) < 0.3] = -np.inf
    terms, taken = [], []
    for picks in itertools.product(range(-1, 5), repeat=3):
        chosen = np.equal.outer(picks, range(5))
        if chosen.sum(axis=0).max() <= 1:
            unmatched = rows[~chosen.any(axis=1)].sum() + columns[~chosen.any(axis=0)].sum()
            terms.append(cells[chosen].sum() + unmatched)
            taken.append(chosen)
    given = (cells.T, columns, rows) if transposed else (cells, rows, columns)
    names = "log_weights", "log_unmatched_rows", "log_unmatched_cols"
    result = bo.exact(bo.models.matching(**dict(zip(names, given, strict=True))), marginals=True)
    assert result.log_z == pytest.approx(logsumexp(terms), rel=1e-12, abs=1e-12)
    if result.log_z > -math.inf:
        chances = np.average(taken, axis=0, weights=np.exp(terms - np.max(terms)))
        found = result.marginals.T if transposed else result.marginals
        np.testing.assert_allclose(found, chances, rtol=1e-9, atol=1e-280)
