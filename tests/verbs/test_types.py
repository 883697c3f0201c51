# mypy: warn-unused-ignores
"""What a type checker knows of the verbs. mypy checks this file, and pytest runs it.

An ignored error that does not occur is itself an error, so each `type: ignore` asserts a refusal.
"""

from typing import assert_type

import numpy as np
import pytest

import betheopt as bo
from betheopt.batch import Results
from betheopt.foundations.montecarlo.estimation import Estimate
from betheopt.foundations.result import Bounds, Exact, MapState
from betheopt.graphs.continuous.quadrature import Quadrature
from betheopt.graphs.continuous.sampling import ContinuousSamples
from betheopt.graphs.continuous.solve import ContinuousResult
from betheopt.graphs.counting.elimination import GraphExact
from betheopt.graphs.estimates.map_state import GraphMapState
from betheopt.graphs.estimates.sampling import GraphSamples
from betheopt.graphs.gaussian.verbs import GaussianResult
from betheopt.graphs.learning import GraphLikelihood
from betheopt.graphs.messages.result import FactorGraphResult
from betheopt.learning import LogLikelihood
from betheopt.stable.counting.plan import StableExact
from betheopt.stable.estimates.correction import Corrected
from betheopt.stable.estimates.sampling.samples import EdgeSamples
from betheopt.stable.messages.result import StableResult
from betheopt.stable.programs.dual import DualResult


def test_a_real_stable_model() -> None:
    model = bo.models.permanent(np.ones((6, 6)))
    result = assert_type(bo.solve(model), StableResult)
    assert result.edge_marginals.shape == (36,) and result.node_beliefs("left", 0)
    assert type(assert_type(bo.solve(model, "dual"), DualResult)) is DualResult
    assert type(assert_type(bo.spa(model, accelerate=False), StableResult)) is StableResult
    assert type(assert_type(bo.exact(model, max_seconds=1), StableExact)) is StableExact
    assert type(assert_type(bo.bounds(model, bethe=result), Bounds)) is Bounds
    assert type(assert_type(bo.corrected(model, bethe=result), Corrected)) is Corrected
    assert type(assert_type(bo.estimate(model, bethe=result), Estimate)) is Estimate
    assert type(assert_type(bo.sample(model, 2), EdgeSamples)) is EdgeSamples
    assert type(assert_type(bo.map_state(model), MapState)) is MapState
    assert type(assert_type(bo.solve_many([model], bo.spa, damping=0.5), Results)) is Results
    assert type(assert_type(bo.log_likelihood(model, [range(6)]), LogLikelihood)) is LogLikelihood
    taken, values = {(0, 0): 1}, {(0,): 2, (1,): 3}  # Their keys' types are narrower than ours.
    assert bo.exact(model.condition(taken)).count == 120
    assert bo.exact(bo.StableModel([bo.Table([0, 1], values)], [bo.AtMostOne([0, 1])])).count == 5
    with pytest.raises(bo.ModelError):
        bo.solve(model, accuracy=0.1)  # type: ignore[call-overload]
    with pytest.raises(bo.ModelError):
        bo.solve(model, method="both")  # type: ignore[call-overload]
    assert isinstance(bo.solve_many([model], toll=0.1)[0], TypeError)  # type: ignore[call-arg]


def test_a_factor_graph() -> None:
    model = bo.models.ising([(0, 1), (1, 2)], coupling=0.5)
    result = bo.solve(model, constraints=lambda b: [b[0][1] >= 0.7])
    assert type(assert_type(result, FactorGraphResult)) is FactorGraphResult
    assert type(assert_type(bo.spa(model), FactorGraphResult)) is FactorGraphResult
    assert type(assert_type(bo.exact(model), GraphExact)) is GraphExact
    assert type(assert_type(bo.bounds(model, upper="mini-buckets"), Bounds)) is Bounds
    assert type(assert_type(bo.estimate(model, max_table=16), Estimate)) is Estimate
    assert type(assert_type(bo.sample(model, 2), GraphSamples)) is GraphSamples
    assert type(assert_type(bo.map_state(model, exact=False), GraphMapState)) is GraphMapState
    likelihood = bo.log_likelihood(model, [[0, 1, 1]])
    assert type(assert_type(likelihood, GraphLikelihood)) is GraphLikelihood
    glimpse = model.condition({0: {0: 0.2, 1: 0.8}, 2: 1})
    assert bo.exact(glimpse, marginals=True).factor_marginals[0].sum() == pytest.approx(1)
    with pytest.raises(AttributeError):
        _ = result.edge_marginals  # type: ignore[attr-defined]
    with pytest.raises(bo.ModelError):
        bo.solve(model, method="dual")  # type: ignore[call-overload]
    with pytest.raises(bo.ModelError):
        bo.corrected(model)  # type: ignore[arg-type]


def test_a_continuous_model() -> None:
    model = bo.ContinuousModel([(0, 1)] * 2, [([0, 1], lambda x, y: x * y)])
    assert type(assert_type(bo.solve(model, cells=9), ContinuousResult)) is ContinuousResult
    assert type(assert_type(bo.spa(model, accuracy=0.1), ContinuousResult)) is ContinuousResult
    assert type(assert_type(bo.exact(model, accuracy=0.1), Quadrature)) is Quadrature
    assert type(assert_type(bo.bounds(model, cells=4, suprema=[2.0]), Bounds)) is Bounds
    assert type(assert_type(bo.sample(model, 2), ContinuousSamples)) is ContinuousSamples
    with pytest.raises(bo.ModelError):
        bo.map_state(model)  # type: ignore[call-overload]


def test_a_gaussian_model() -> None:
    model = bo.models.gaussian([[2, -1], [-1, 2]])
    assert type(assert_type(bo.solve(model), GaussianResult)) is GaussianResult
    assert type(assert_type(bo.exact(model), Exact)) is Exact
    assert type(assert_type(bo.bounds(model), Bounds)) is Bounds
    assert type(assert_type(bo.map_state(model), MapState)) is MapState
    with pytest.raises(bo.ModelError):
        bo.spa(model)  # type: ignore[call-overload]
