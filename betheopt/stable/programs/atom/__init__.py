"""F and log Z_B as CVXPY atoms, and the solve method for problems that hold them.

Read in this order: `expression`, `epigraph`, `optimiser`, `splitting`, `method`.
"""

from betheopt.stable.programs.atom.expression import free_energy, log_z_bethe

__all__ = ["free_energy", "log_z_bethe"]
