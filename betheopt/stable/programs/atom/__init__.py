"""F and log Z_B as CVXPY atoms, and the solve method for problems that hold them.

Read in this order: `expression`, `epigraph`, `optimiser`, `method`.
"""

import cvxpy as cp

from betheopt.stable.programs.atom.expression import free_energy, log_z_bethe
from betheopt.stable.programs.atom.method import solve

cp.Problem.register_solve("bethe", solve)

__all__ = ["free_energy", "log_z_bethe"]
