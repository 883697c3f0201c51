import numpy as np
import pytest

import betheopt as bo


def log_symmetric(fields, rank):
    logs = np.append(0, np.full(rank, -np.inf))
    for field in fields:
        logs[1:] = np.logaddexp(logs[1:], logs[:-1] + field)
    return logs[rank]


@pytest.mark.parametrize(
    ("degree", "rank", "spread"), [(190, 95, 0), (700, 60, 0.5), (1500, 1100, 3), (2000, 900, 12)]
)
def test_large_nodes_agree_with_the_plain_recursion(degree, rank, spread):
    fields = spread * np.random.default_rng(0).normal(size=degree) + 7
    messages, log_p = bo.Cardinality(range(degree), rank).messages(fields)
    assert log_p[0] == pytest.approx(log_symmetric(fields, rank), rel=1e-13)
    for edge in (fields.argmin(), fields.argmax(), 1):
        others = np.delete(fields, edge)
        truth = log_symmetric(others, rank - 1) - log_symmetric(others, rank)
        assert messages[edge] == pytest.approx(truth, abs=1e-10)


@pytest.mark.parametrize("leaders", [0, 2, 3, 4, 6])
@pytest.mark.parametrize(("spread", "lead"), [(0, 40), (3, 5), (1, 900), (60, 0)])
def test_few_choices_among_many_edges_lose_no_digits(leaders, spread, lead):
    fields = spread * np.random.default_rng(0).normal(size=150)
    fields[-1 : -1 - leaders : -1] += lead
    messages, log_p = bo.Cardinality(range(150), 3).messages(fields)
    assert log_p[0] == pytest.approx(log_symmetric(fields, 3), rel=1e-13)
    for edge in np.argsort(-fields)[[*range(9), -1]]:
        others = np.delete(fields, edge)
        truth = log_symmetric(others, 2) - log_symmetric(others, 3)
        assert messages[edge] == pytest.approx(truth, abs=1e-10)
