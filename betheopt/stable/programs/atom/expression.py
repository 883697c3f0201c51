"""The two atoms. CVXPY can evaluate and classify them, and `method="bethe"` compiles them."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from betheopt.conic.internals import OpaqueAtom
from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.spa import spa
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.polytope.formulation import constraints
from betheopt.stable.polytope.separation import flat_point
from betheopt.stable.programs.energy import Evaluation, evaluate


def free_energy(model: StableModel, beta: Any) -> cp.Expression:
    """F(β) for a real-stable model. See `betheopt.free_energy`."""
    return FreeEnergy(_argument(model, beta, "free_energy", "beta"), model)


def log_z_bethe(model: StableModel, w: cp.Expression | ArrayLike) -> cp.Expression:
    """log Z_B as a convex, increasing CVXPY expression in the log-weights.

    log Z_B(w) = max over β in L_E of <w, β> - F₀(β), where F₀ is the free energy at weights of 1.
    Its gradient is the Bethe marginals. Use it wherever the DCP rules allow a convex expression,
    and call `problem.solve(method="bethe")`.

    Args:
        model: A real-stable model. Only its structure and its zeros are used.
        w: The log-weights, which replace the model's: a convex expression shaped as
            `model.variable()`, or a vector in the order of `model.edges`.

    Returns:
        A scalar expression, with a `value` and a `grad` once `w` has a value.

    Raises:
        ModelError: If the model is not real stable or has no valid configuration, or if `w` has
            the wrong shape or curvature.

    Example:
        The weights of greatest likelihood, with a penalty, for two observed permutations.

        >>> import cvxpy as cp, numpy as np, betheopt as bo
        >>> seen = (np.eye(3) + np.eye(3)[[1, 0, 2]]) / 2
        >>> w = cp.Variable((3, 3))
        >>> loss = bo.log_z_bethe(bo.models.permanent(np.ones((3, 3))), w) - cp.vdot(seen, w)
        >>> _ = cp.Problem(cp.Minimize(loss + cp.sum_squares(w))).solve(method="bethe")
        >>> print(w.value.round(1)[2])
        [-0.1 -0.1  0.2]
    """
    argument = _argument(model, w, "log_z_bethe", "w")
    if model.witness:
        raise ModelError(f"log Z_B is -inf at all weights. {model.witness}", model.witness)
    zeros = np.where(model.forbidden[: model.layout.shown], -np.inf, 0.0)
    return LogZBethe(argument, model.with_weights(log_weights=zeros))


def _argument(model: StableModel, given: Any, atom: str, name: str) -> cp.Expression:
    if not isinstance(model, StableModel):
        raise ModelError(f"{atom} takes a real-stable model, not a {type(model).__name__}")
    if model.stability == "unchecked":
        raise ModelError(
            "a table was not checked, so F may not be convex; build it with check=True"
        )
    if not isinstance(given, cp.Expression):
        return cp.Constant(flat_point(model, given, name)[: model.layout.shown])
    if given.shape not in (model.layout.shape, (model.layout.shown,)):
        raise ModelError(
            f"{name} has shape {given.shape}, but the model needs {model.layout.shape}; "
            f"write {name} = model.variable()"
        )
    return given


class BetheAtom(OpaqueAtom):
    """A function of one number for each edge of a model."""

    def __init__(self, argument: cp.Expression, model: StableModel) -> None:
        self.model = model
        self._last: tuple[Floats, Evaluation] | None = None
        super().__init__(argument)

    def evaluate(self, argument: Floats) -> Evaluation:
        """The value and the gradient at a flat argument."""
        raise NotImplementedError

    def remember(self, value: float) -> None:
        """Keep the value that a solve has found at the argument's current value."""
        self._last = _flat(self.args[0].value), Evaluation(value, None)

    def numeric(self, values: list[Floats]) -> float:
        # CVXPY asks at one point several times, and a large node is slow to answer.
        argument = _flat(values[0])
        if self._last is None or not np.array_equal(self._last[0], argument):
            self._last = argument, self.evaluate(argument)
        return self._last[1].value

    def gradient(self, argument: Any) -> Floats | None:
        return self.evaluate(_flat(argument)).gradient

    def get_data(self) -> list[StableModel]:
        return [self.model]


class FreeEnergy(BetheAtom):
    """F(β), which is inf outside L_E."""

    def validate_arguments(self) -> None:
        if not self.args[0].is_affine() or self.args[0].is_complex():
            raise ModelError(
                "beta must be real and affine; write beta = model.variable(), "
                "and tie it to other variables by constraints"
            )

    def evaluate(self, argument: Floats) -> Evaluation:
        if not self.model.layout.hidden:
            return evaluate(self.model, flat_point(self.model, argument, "beta"))
        # F is then a minimum over the hidden edges, and its gradient is a multiplier.
        beta = cp.Variable(len(argument))
        problem = cp.Problem(cp.Minimize(FreeEnergy(beta, self.model)), [argument == beta])
        problem.solve(method="bethe")
        is_inside = problem.status == cp.OPTIMAL
        return Evaluation(problem.value, problem.constraints[0].dual_value if is_inside else None)

    def closure(self) -> list[cp.Constraint]:
        return constraints(self.model, self.args[0])

    def name(self) -> str:
        return f"free_energy({self.args[0].name()})"


class LogZBethe(BetheAtom):
    """log Z_B(w), for a model whose own log-weights are 0 or -inf."""

    def validate_arguments(self) -> None:
        if not self.args[0].is_convex() or self.args[0].is_complex():
            raise ModelError("w must be real, and affine or convex; write w = model.variable()")

    def evaluate(self, argument: Floats) -> Evaluation:
        model = self.model.with_weights(log_weights=self.model.log_weights + argument)
        result = spa(model, Settings(tol=1e-10))
        return Evaluation(result.log_z_bethe, result.edge_marginals)

    def is_incr(self, idx: int) -> bool:
        return True

    def name(self) -> str:
        return f"log_z_bethe({self.args[0].name()})"


def _flat(value: Any) -> Floats:
    """The value of a diagonal or sparse Variable is a sparse matrix."""
    return np.ravel(value.toarray() if sp.issparse(value) else value).astype(float)
