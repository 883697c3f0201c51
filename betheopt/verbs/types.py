"""The types of the verbs' arguments. Importing this module imports no kind of model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

if TYPE_CHECKING:
    import cvxpy as cp
    from cvxpy.reductions.solvers.solver import Solver as CvxpySolver
    from numpy.typing import ArrayLike

    from betheopt.foundations.arrays import Seed
    from betheopt.foundations.result import Result
    from betheopt.graphs.continuous.model import ContinuousModel
    from betheopt.graphs.gaussian.model import GaussianModel
    from betheopt.graphs.model.factor_graph import FactorGraph
    from betheopt.stable.model.stable_model import StableModel

Model: TypeAlias = "StableModel | FactorGraph | ContinuousModel | GaussianModel"
Method: TypeAlias = Literal["primal", "dual"]
Solver: TypeAlias = "str | CvxpySolver | None"
WarmStart: TypeAlias = "bool | Result | ArrayLike | None"
Constraints: TypeAlias = "cp.Constraint | Iterable[cp.Constraint]"
UpperBound: TypeAlias = Literal["mini-buckets", "reweighted"]
Suprema: TypeAlias = "Sequence[float | Callable[..., ArrayLike]]"


class ProgramOptions(TypedDict, total=False):
    """The options of `solve` that steer its cone programs."""

    max_iters: int | None
    max_seconds: float | None
    polish: bool
    solver_opts: Mapping[str, object] | None
    verbose: bool
    working_set: bool


class Options(ProgramOptions, total=False):
    """Every verb's options, for the functions that pass them on to a verb."""

    accelerate: bool
    accuracy: float | None
    atol: float
    bethe: Result | None
    cells: int | None
    constraints: Callable[[Any], Constraints] | None
    count: int
    damping: float | None
    exact: bool
    marginals: bool
    max_particles: float | None
    max_table: int | None
    method: Method | Literal["exact", "chain"] | None
    query: Sequence[Any] | None
    rng: Seed
    rtol: float
    size: int
    solver: Solver
    suprema: Suprema | None
    tail: float | None
    tol: float
    upper: UpperBound | None
    warm_start: WarmStart
    window: ArrayLike | None
