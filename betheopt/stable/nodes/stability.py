"""Checks that a table's polynomial is real stable."""

from betheopt.arrays import Floats, Ints, Mask
from betheopt.errors import ModelError
from betheopt.stable.nodes.protocol import Stability


def exchange_failure(bases: Mask) -> tuple[int, int, int] | None:
    """Rows A and B, and a position in A that no edge of B can replace; None for a matroid."""
    known = {frozenset(base.nonzero()[0].tolist()): row for row, base in enumerate(bases)}
    for first, row in known.items():
        for second, other in known.items():
            for drop in first - second:
                if not any(first - {drop} | {add} in known for add in second - first):
                    return row, other, drop
    return None


def check_stability(edges: Ints, bases: Mask, log_f: Floats) -> Stability:
    """What is known of the stability of Σ_S f(S) x^S. Raises `ModelError` if it is refuted."""
    if failure := exchange_failure(bases):
        raise ModelError("the table's support is not a matroid", failure)
    return "not refuted"
