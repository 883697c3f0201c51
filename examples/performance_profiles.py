"""The study of docs/comparing.md: the installed cone solvers over the suite, in about a minute.

It prints shifted geometric means and draws performance profiles. With --write, it puts both in the
manual.
"""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

QUICK = "--quick" in sys.argv
SIZE, REPEATS, LIMIT = (4, 1, 0.5) if QUICK else (12, 3, 1.0)

models = dict(list(bo.models.suite(SIZE).items())[: 1 if QUICK else None])
problems = {"primal": {}, "dual": {}}
for name, model in models.items():
    for method, own in problems.items():
        with suppress(bo.TooLargeError):  # The dual must list a matroid's bases.
            programs = bo.programs(model, method, tol=1e-6, max_iters=10)
            own |= {(name, "first"): programs[0], (name, "last"): programs[-1]}

# No Newton step polishes a whole solve, so every digit is the solver's own.
limits = {"repeats": REPEATS, "max_seconds": LIMIT}
whole = {"methods": "primal", "tol": 1e-6, "polish": False} | limits
studies = {
    "Primal programs": bo.compare(problems["primal"], **limits),
    "Dual programs": bo.compare(problems["dual"], **limits),
    "Whole solves": bo.compare(models, **whole),
    "Whole solves, tuned": bo.compare(models, tuned=True, **whole),
}


def shifted_mean(values, shift):
    """The shift keeps the smallest values, which are mostly noise, from deciding the mean."""
    return np.exp(np.log(values.astype(float) + shift).mean()) - shift


lines = ["| Test | Solver | Solved | Milliseconds | Iterations |", "|---|---|--:|--:|--:|"]
for title, table in studies.items():
    runs = table.to_frame().dropna(subset="solver")
    runs["solved"] = runs.error.isna()
    solved = runs[runs.solved]
    values = solved.groupby("model").value
    assert (values.max() - values.min() <= 1e-5 * values.max().abs().clip(lower=1)).all()
    runs["by_all"] = runs.groupby("model").solved.transform("all")
    for solver, rows in runs.groupby("solver", sort=False):
        seconds = shifted_mean(rows.solver_seconds.where(rows.solved, LIMIT), 0.01)
        iterations = shifted_mean(rows.iterations[rows.by_all], 10)
        cells = f"{rows.solved.sum()} of {len(rows)} | {1000 * seconds:.1f} | {iterations:.0f}"
        lines.append(f"| {title} | {solver} {rows.version.iloc[0]} | {cells} |")
machine = f"{os.cpu_count()} cores of {platform.machine()} {platform.system()}"
report = "\n".join([*lines, "", f"Measured with CVXPY {cp.__version__}, on {machine}."])
print(report)

figure, axes = plt.subplots(1, 3, figsize=(13, 4), sharey=True, layout="constrained")
for ax, (title, table) in zip(axes, studies.items(), strict=False):
    bo.plot.performance_profile(table, "solver_seconds", ax).set_title(title)
if "--write" in sys.argv:
    docs = Path(__file__).parent.parent / "docs"
    page = (docs / "comparing.md").read_text("utf-8")
    page = re.sub(r"\| Test \|.*?\nMeasured with [^\n]*", report, page, flags=re.S)
    (docs / "comparing.md").write_text(page, "utf-8")
    figure.savefig(docs / "pictures/profiles.png", dpi=90)
else:
    plt.show()
