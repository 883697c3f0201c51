"""The true marginals with their standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from betheopt.foundations.errors import ModelError
from betheopt.foundations.report import Summary

Method = Literal["exact", "chain"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TrueMarginals(Summary):
    """The model's own probabilities, counted or sampled, as `true_marginals` returns them.

    Attributes:
        marginals: In the shape and kind that went in.
        stderr: Their standard errors, laid out alike. They are 0 in a part that was counted.
        max_stderr: The largest of those.
        method: "exact" if every part was counted, and "chain" if some part was sampled.

    Example:
        >>> import betheopt as bo
        >>> result = bo.true_marginals(bo.models.permanent([[1, 2], [3, 4]]))
        >>> result.method, result.marginals[0].round(3), result.stderr[0]
        ('exact', array([0.4, 0.6]), array([0., 0.]))
    """

    marginals: Any
    stderr: Any
    max_stderr: float
    method: Method

    def lines(self) -> Iterator[str]:
        sampled = f"sampled, with standard errors of at most {self.max_stderr:.2g}"
        yield f"True marginals ({'exact' if self.method == 'exact' else sampled})"


def check_options(atol: float, method: str | None) -> None:
    """Refuse a bad option of `true_marginals`."""
    if not (isinstance(atol, Real) and 0 < atol < 1):
        raise ModelError(f"atol must lie between 0 and 1, not {atol!r}")
    check_method(method, "exact")


def check_method(method: str | None, rival: str) -> None:
    """Refuse a method that is neither the Markov chain nor its one `rival`."""
    if not (method is None or (isinstance(method, str) and method in (rival, "chain"))):
        raise ModelError(f"method must be None, {rival!r} or 'chain', not {method!r}")
