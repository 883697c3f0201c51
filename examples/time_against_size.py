"""Plot the time of each formulation, tuned solver and start against the size of a random permanent.

A hollow marker is a run that only confirmed its start. A run that missed its goal is left out.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

sizes = (4, 6) if "--quick" in sys.argv else (5, 10, 20, 40, 80)
rng = np.random.default_rng(0)
models = {n: bo.models.permanent(rng.random((n, n))) for n in sizes}
table = bo.compare(models, starts=("cold", "warm"), tuned=True, max_seconds=5)
trials = table.to_frame().rename(columns={"model": "n"})
solved, sweeps = trials[trials.status == "optimal"], trials[trials.method == "spa"]
solvers = list(trials.solver.dropna().unique())

figure, axes = plt.subplots(1, 2, figsize=(10, 4.5), sharey=True, layout="constrained")
for ax, method in zip(axes, ("primal", "dual"), strict=True):
    for (solver, start), rows in solved[solved.method == method].groupby(["solver", "start"]):
        style, colour = "o--" if start == "warm" else "o-", f"C{solvers.index(solver)}"
        ax.loglog(rows.n, rows.seconds, style, color=colour, label=f"{solver}, {start}")
        confirmed = rows[rows.confirmed]
        ax.plot(confirmed.n, confirmed.seconds, "o", color=colour, markerfacecolor="white")
    ax.loglog(sweeps.n, sweeps.seconds, "k.:", label="sum-product algorithm")
    ax.set(title=method, xlabel="n")
    ax.set_xticks(sizes, map(str, sizes))
    ax.set_xticks([], minor=True)
axes[0].set_ylabel("seconds (hollow: only confirmed the start)")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
plt.show()
