"""Free energies as CVXPY expressions, for every kind of model that has a convex one."""

from typing import TYPE_CHECKING, Literal, cast, overload

import cvxpy as cp

from betheopt.foundations.errors import ModelError
from betheopt.graphs.continuous import modelling
from betheopt.graphs.continuous.model import ContinuousModel
from betheopt.graphs.model.beliefs import Beliefs
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.programs import energy
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.programs import atom

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Entropy = Literal["bethe", "reweighted"]


@overload
def free_energy(model: StableModel, beta: "cp.Expression | ArrayLike") -> cp.Expression: ...
@overload
def free_energy(
    model: FactorGraph | ContinuousModel, beta: Beliefs, entropy: Entropy = "bethe"
) -> cp.Expression: ...
def free_energy(
    model: StableModel | FactorGraph | ContinuousModel,
    beta: "cp.Expression | ArrayLike | Beliefs",
    entropy: Entropy = "bethe",
) -> cp.Expression:
    """The free energy F = -⟨log-weights, beliefs⟩ - entropy, as a convex CVXPY expression.

    F is inf outside the model's polytope, so it brings its own constraints. With the Bethe
    entropy its minimum is -log Z_B. Solve with `problem.solve(method="bethe")`, which leaves a
    certified gap in `problem.solver_stats.extra_stats["gap"]`. The F of a factor graph is made of
    ordinary CVXPY atoms, so a plain `problem.solve()` takes it too.

    Args:
        model: A real-stable model, a factor graph, or a continuous model, whose F is that of the
            factor graph on the grid of `beta`.
        beta: `model.variable()`. For a real-stable model, any affine expression of that shape
            will do, or a vector in the order of `model.edges`.
        entropy: For a factor graph, "bethe", which is convex if no connected part has two cycles,
            or "reweighted", which is convex on any graph and has min F <= -log Z.

    Returns:
        A scalar convex expression, to use wherever the DCP rules allow one.

    Raises:
        ModelError: If F would not be convex, or `beta` does not fit the model.

    Example:
        >>> import betheopt as bo, cvxpy as cp
        >>> chain = bo.models.ising([(0, 1), (1, 2)], coupling=1.0)
        >>> b = chain.variable()
        >>> problem = cp.Problem(cp.Minimize(bo.free_energy(chain, b)), [b[0][1] >= 0.9])
        >>> _ = problem.solve()
        >>> b[2].value.round(3).tolist()
        [0.268, 0.732]
    """
    if isinstance(model, FactorGraph):
        return energy.free_energy(model, beta, entropy)
    if isinstance(model, ContinuousModel):
        return modelling.free_energy(model, cast(modelling.GridBeliefs, beta), entropy)
    if not isinstance(model, StableModel):
        raise ModelError(
            "free_energy(model, beta) takes a real-stable, discrete or continuous model, "
            f"not a {type(model).__name__}; use bo.solve"
        )
    if entropy != "bethe":
        raise ModelError(f"a real-stable model has only the Bethe entropy, not {entropy!r}")
    return atom.free_energy(model, beta)
