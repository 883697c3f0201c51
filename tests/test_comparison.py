import numpy as np

import betheopt as bo

MODEL = bo.models.permanent(np.random.default_rng(0).random((5, 5)))


def test_every_way_agrees_with_the_spa():
    frame = bo.compare(MODEL).to_frame()
    ways = set(zip(frame.method, frame.solver, frame.start, strict=True))
    assert {("primal", "SCS", "cold"), ("dual", "CLARABEL", "warm")} <= ways
    assert set(frame.status) == {"optimal"}
    assert frame.from_spa.abs().max() < 1e-7


def test_a_failure_is_a_row():
    table = bo.compare(MODEL, "primal", ["CLARABEL", "<b>"], max_iters=1)
    assert [row.status for row in table] == [
        "optimal",
        "unconverged",
        "optimal",
        "failed",
        "failed",
    ]
    assert "<b>" in repr(table) and "<b>" not in table._repr_html_()


def test_a_graphical_model_is_compared_by_its_primal():
    table = bo.compare(bo.models.ising([(0, 1), (1, 2)], 0.5, 0.1))
    assert {row.method for row in table} == {"spa", "primal"}
    assert max(abs(row.from_spa) for row in table) < 1e-6
