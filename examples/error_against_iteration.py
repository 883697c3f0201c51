"""Plot the certified gap after each cone program, cold and unpolished, beside the SPA's sweeps."""

import sys
from itertools import product

import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

n = 5 if "--quick" in sys.argv else 10
model = bo.models.contingency_table([2] * n, [2] * n, np.random.default_rng(0).random((n, n)))
ax = plt.gca()
for method, solver in product(("primal", "dual"), ("CLARABEL", "SCS")):
    result = bo.solve(model, method, solver, warm_start=False, polish=False)
    bo.plot.convergence(result, f"{method}, {solver}", ax)
bo.plot.convergence(bo.spa(model, accelerate=False), "sum-product algorithm", ax)
ax.set_xlabel("cone programs, or sweeps")
plt.show()
