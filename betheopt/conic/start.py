"""A primal-dual starting point, which SCS can use."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from betheopt.foundations.arrays import Floats


class Start(NamedTuple):
    """A value for every variable and a multiplier for every constraint, by CVXPY `id`.

    The problem must need no auxiliary variables: a linear objective, plain vector variables, and
    only `==`, `<=` and `cp.ExpCone` constraints on vectors. Multipliers follow `dual_value`:
    `lhs == rhs` adds ν·(lhs - rhs) to the minimised objective, and an `ExpCone` has three arrays.
    For a cost of m·t with ExpCone(-t, p, q), that is t >= p log(p/q), they are
    m·(-1, -log(p/q) - 1, p/q). `scs_options` suit this start better than the usual ones.
    """

    values: dict[int, Floats]
    multipliers: dict[int, Any]
    scs_options: Mapping[str, Any] = MappingProxyType({})
