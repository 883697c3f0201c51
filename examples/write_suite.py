"""Write the suite's cone programs as CBF files, with an index of their sizes and optimal values.

Each model gives the first and the last program of its primal and of its dual. An optimal value is
the one whose residuals and gap are the smallest among the installed solvers'.
"""

import argparse
import re
from contextlib import suppress
from pathlib import Path

import cvxpy as cp
import pandas as pd

import betheopt as bo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path("suite"))
parser.add_argument("--size", type=int, default=12, help="the n of bo.models.suite")
parser.add_argument("--quick", action="store_true", help="only one small model")
arguments = parser.parse_args()
models = list(bo.models.suite(4 if arguments.quick else arguments.size).items())

problems = {}
for name, model in models[: 1 if arguments.quick else None]:
    for method in "primal", "dual":
        with suppress(bo.TooLargeError):  # The dual must list a matroid's bases.
            programs = bo.programs(model, method, tol=1e-6, max_iters=10)
            for number in sorted({1, len(programs)}):
                stem = re.sub(r"\W+", "-", f"{name} {method} {number}".lower())
                problems[f"{stem}.cbf"] = programs[number - 1]

arguments.folder.mkdir(parents=True, exist_ok=True)
rows = []
for file, problem in problems.items():
    bo.write_cbf(problem, arguments.folder / file)
    A = problem.get_problem_data(cp.SCS)[0]["A"]
    runs = bo.compare(problem, tol=1e-9, tuned=True, max_seconds=arguments.size**2 / 200).to_frame()
    runs["gap"] /= runs.value.abs().clip(lower=1)
    runs["inaccuracy"] = runs[["gap", "primal_residual", "dual_residual"]].max(axis=1)
    best = runs.sort_values("inaccuracy").iloc[0]
    sizes = {"rows": A.shape[0], "variables": A.shape[1], "nonzeros": A.count_nonzero()}
    rows.append({"file": file, **sizes, **best[["cones", "value", "inaccuracy", "solver"]]})
index = pd.DataFrame(rows)
index.to_csv(arguments.folder / "index.csv", index=False)
print(index.to_string(index=False))
