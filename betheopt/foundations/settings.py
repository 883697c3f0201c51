"""The options of `solve` and `spa`, checked once for every kind of model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from betheopt.foundations.arrays import as_count
from betheopt.foundations.errors import ModelError
from betheopt.foundations.result import Step

EXACT_SECONDS = 60.0  # the default limit on the predicted cost of an exact answer


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """See `betheopt.solve`. `max_iters=None` leaves the limit to the algorithm."""

    method: str = "primal"
    solver: Any = None
    warm_start: Any = True
    tol: float = 1e-8
    polish: bool = True
    max_iters: int | None = None
    working_set: bool = True
    constraints: Callable[[Any], Any] | None = None
    verbose: bool = False
    solver_opts: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.method not in ("primal", "dual"):
            raise ModelError(f"method must be 'primal' or 'dual', not {self.method!r}")
        if not (isinstance(self.tol, (float, Real)) and 0 < self.tol < 1):
            raise ModelError(f"tol must lie between 0 and 1, not {self.tol!r}")
        if self.max_iters is not None:
            as_count(self.max_iters, "max_iters")
        if self.constraints is not None and not callable(self.constraints):
            raise ModelError(
                "constraints must be a function of the marginals, "
                "such as lambda beta: [cp.trace(beta) >= 2]"
            )
        if self.warm_start is None or isinstance(self.warm_start, np.bool_):
            object.__setattr__(self, "warm_start", bool(self.warm_start))
        if self.solver_opts and self.solver is None:
            raise ModelError("solver_opts belong to one solver: name it with solver=")

    def side_constraints(self, marginals: Any) -> list[Any]:
        """The user's constraints on these CVXPY marginals, checked."""
        import cvxpy as cp

        given = self.constraints(marginals) if self.constraints else []
        listed = list(given) if isinstance(given, Iterable) else [given]
        for constraint in listed:
            if not isinstance(constraint, cp.Constraint):
                raise ModelError(f"constraints must return CVXPY constraints, not {constraint!r}")
        return listed

    def allowed_gap(self, value: float) -> float:
        """The largest gap that counts as optimal for this value of log Z_B."""
        return self.tol * max(1.0, abs(value))

    def report(self, step: Step) -> None:
        """Print a row of the history, if asked to."""
        if self.verbose:
            gap = "" if step.gap is None else f"  gap {step.gap:.1e}"
            print(f"{step.solver:>9} {step.iterations:5d} iterations  value {step.value:.12g}{gap}")


def check_damping(damping: Any) -> None:
    """Refuse a share of the old message that is neither None nor in [0, 1)."""
    if damping is not None and not (isinstance(damping, Real) and 0 <= float(damping) < 1):
        raise ModelError(f"damping must be at least 0 and below 1, not {damping!r}")
