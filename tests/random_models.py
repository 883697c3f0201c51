"""Small random real-stable models, and their truth by brute force."""

import itertools

import numpy as np

import betheopt as bo

FAMILIES = ("cardinality", "at_most_one", "table", "determinantal", "spanning_tree")


def random_node(rng, family, edges, chosen):
    """A node on `edges` that allows the set `chosen`, and its local function f(frozenset)."""
    rank, size = len(chosen), len(edges)
    if family == "at_most_one" and rank <= 1:
        empty = rng.uniform(0.2, 2)
        return bo.AtMostOne(edges, empty), lambda s: [empty, 1, 0][min(len(s), 2)]
    if family in ("cardinality", "at_most_one") or rank == 0:
        return bo.Cardinality(edges, rank), lambda s: float(len(s) == rank)
    columns = [edges.index(edge) for edge in chosen]
    if family == "spanning_tree":
        ends = rng.integers(rank + 1, size=(size, 2))
        ends[columns] = [(k + 1, rng.integers(k + 1)) for k in range(rank)]
        vectors = (np.eye(rank + 1)[ends[:, 0]] - np.eye(rank + 1)[ends[:, 1]]).T[1:]
    else:
        vectors = rng.integers(-2, 3, size=(rank, size))
        while abs(np.linalg.det(vectors[:, columns])) < 0.5:
            vectors[:, columns] = rng.integers(-2, 3, size=(rank, rank))
    values = {
        frozenset(edges[k] for k in subset): round(np.linalg.det(vectors[:, subset])) ** 2
        for subset in itertools.combinations(range(size), rank)
    }
    if family == "spanning_tree":
        node = bo.SpanningTree(edges, [tuple(pair) for pair in ends])
    elif family == "determinantal":
        node = bo.Determinantal(edges, vectors)
    else:
        node = bo.Table(edges, {tuple(subset): value for subset, value in values.items()})
    return node, lambda s: values.get(s, 0)


def random_model(seed, size=9, spread=1.0, families=FAMILIES, zeros=0.0):
    """A model, its valid configurations (one a row), and their log-weights."""
    rng = np.random.default_rng(seed)
    planted = rng.random(size) < rng.uniform(0.25, 0.6)
    sides = []
    for _ in range(2):
        owners = rng.integers(rng.integers(1, max(size // 3, 1) + 1), size=size)
        groups = [np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)]
        sides.append(
            [
                (*random_node(rng, rng.choice(families), own, [e for e in own if planted[e]]), own)
                for own in groups
            ]
        )
    log_weights = np.where(rng.random(size) < zeros, -np.inf, spread * rng.normal(size=size))
    model = bo.StableModel(
        *([node for node, *_ in side] for side in sides), log_weights=log_weights
    )
    configurations, logs = [], []
    for x in itertools.product((0, 1), repeat=size):
        value = 1.0
        for _, f, own in sides[0] + sides[1]:
            if not (value := value * f(frozenset(edge for edge in own if x[edge]))):
                break
        else:
            if (log := np.log(value) + log_weights[np.flatnonzero(x)].sum()) > -np.inf:
                configurations.append(x)
                logs.append(log)
    return model, np.array(configurations).reshape(-1, size), np.array(logs)
