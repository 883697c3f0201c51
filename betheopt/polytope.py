"""The polytope L_E of a real-stable model: its vertices, faces and inequalities."""

from betheopt.stable.estimates.lottery import lottery
from betheopt.stable.polytope.faces import Decomposition, decompose, dimension
from betheopt.stable.polytope.formulation import constraints, solve_over
from betheopt.stable.polytope.separation import (
    Inequality,
    contains,
    violated_inequalities,
    violated_inequality,
)
from betheopt.stable.polytope.vertices import common_base, max_weight_base

__all__ = [
    "Decomposition",
    "Inequality",
    "common_base",
    "constraints",
    "contains",
    "decompose",
    "dimension",
    "lottery",
    "max_weight_base",
    "solve_over",
    "violated_inequalities",
    "violated_inequality",
]
