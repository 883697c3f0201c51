"""Plot the time of each formulation, solver and start against the size of a random permanent."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import betheopt as bo

sizes = (4, 6) if "--quick" in sys.argv else (5, 10, 20, 40, 80)
rng = np.random.default_rng(0)
bo.compare(bo.models.permanent(rng.random((3, 3))))  # loads the solvers
trials = pd.concat(
    bo.compare(bo.models.permanent(rng.random((n, n)))).to_frame().assign(n=n) for n in sizes
)
solved = trials[trials.status == "optimal"].fillna({"solver": "", "start": ""})
for (method, solver, start), rows in solved.groupby(["method", "solver", "start"]):
    style = {"cold": "o--", "warm": "o-", "": "k.:"}[start]
    plt.loglog(rows.n, rows.seconds, style, label=f"{method} {solver} {start}")
plt.xticks(sizes, map(str, sizes))
plt.xticks([], minor=True)
plt.xlabel("n")
plt.ylabel("seconds")
plt.legend(fontsize="small")
plt.show()
