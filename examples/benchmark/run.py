"""Time betheopt beside its peers, check that the answers agree, and write the manual's figures.

    python examples/benchmark/run.py [--uai FOLDER] [--baseline FILE]

A peer that is not installed is reported as missing. docs/performance.md says how to get them.
"""

import argparse
import os
import platform
import re
import runpy
import sys
from importlib.metadata import distributions
from pathlib import Path

import races_continuous
import races_draws
import races_exact
import races_first_runs
import races_images
import races_inner_loops
import races_lotteries
import races_messages
import races_modelling
import races_solve
import report
import scaling
import uai
from harness import Stopwatch

import betheopt as bo

DOCS = Path(__file__).parents[2] / "docs"
PACKAGES = (
    *("cvxpy", "clarabel", "scs", "ecos", "numba", "numpy", "scipy", "dccp", "cyipopt", "pgmax"),
    *("jax", "thewalrus", "qc-permanent", "pyehm", "cotengra", "pygms", "pymaxflow", "pyagrum"),
)
INTRODUCTION = """# Measured figures

Written by one run of `python examples/benchmark/run.py`. [Performance](performance.md) gives the
method. {machine}

A speed-up is the best peer's time divided by ours, so a goal of 0.2 allows us five times its time.
"Over" marks a job that was stopped at its time limit, and "refuses" one that raised an error to
say that it could not answer.

![Speed-ups and their goals](figures.png)
"""


def parse():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("-k", metavar="PATTERN", default="", help="only the rows whose names match this regex")
    add("--quick", action="store_true", help="tiny sizes, as a check that it runs")
    add("--uai", type=Path, metavar="FOLDER", help="UAI models, as uai.py describes")
    add("--baseline", metavar="FILE", help="a module whose solve(log_weights)[0] is log Z_B")
    add("--minutes", type=float, default=13.5, help="jobs beyond this time are not run")
    add("--output", type=Path, metavar="FOLDER", help="docs by default, for a whole run only")
    return parser.parse_args()


def machine():
    installed = {d.name.lower().replace("_", "-"): d.version for d in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"Measured on {os.cpu_count()} {platform.machine()} cores under {platform.system()}, "
        f"with Python {platform.python_version()}, {versions}."
    )


def sections(arguments, stopwatch, standings):
    """Each section's title, its rows as they are measured, and a closing note."""
    wanted = re.compile(arguments.k).search

    def race_rows(races):
        yield from report.RACE_HEADER
        for race in races:
            if wanted(f"{race.job} / {', '.join(race.peers)}"):
                ours, *theirs = (
                    stopwatch.measure(job, race.input, race.seconds)
                    for job in (race.ours, *race.peers.values())
                )
                peers = dict(zip(race.peers, theirs, strict=True))
                judged = race._replace(goal=None) if arguments.quick else race
                standings.append(report.judge(judged, ours, peers))
                yield standings[-1].line

    baseline = arguments.baseline and runpy.run_path(arguments.baseline)["solve"]
    yield "Cone programs", race_rows(races_solve.races(baseline)), ""
    yield "Modelling", race_rows(races_modelling.races()), ""
    yield "Message passing", race_rows(races_messages.races()), ""
    yield "Many small models", race_rows(races_inner_loops.races()), ""
    yield "Exact permanents, and importing", race_rows(races_exact.races()), ""
    yield "First runs", race_rows(races_first_runs.races()), ""
    yield "Draws", race_rows(races_draws.races()), ""
    yield "Lotteries", race_rows(races_lotteries.races()), ""
    yield "Images", race_rows(races_images.races()), ""
    yield "Continuous and Gaussian models", race_rows(races_continuous.races()), ""
    yield "Bayesian networks", race_rows(uai.queries(arguments.uai)), ""
    if arguments.uai:
        models = list(uai.models(arguments.uai, arguments.quick))
        yield "UAI 2014 models", race_rows(uai.races(models)), ""
        yield "Their bounds and estimates", uai.rows(models, stopwatch, wanted), uai.LEGEND
    yield "The tools, at two sizes", scaling.tool_rows(stopwatch, wanted), ""
    yield "Every verb, at two sizes", scaling.verb_rows(stopwatch, wanted), scaling.LEGEND


def main():
    arguments, standings, page = parse(), [], [INTRODUCTION.format(machine=machine())]
    stopwatch = Stopwatch(arguments.quick, 60 * arguments.minutes)
    if arguments.quick:
        print("These are rehearsals on tiny inputs, so the times mean nothing.")
    bo.solve(scaling.dense(4))  # Every job's process inherits what this loads.
    for title, rows, note in sections(arguments, stopwatch, standings):
        lines = []
        for line in rows:
            lines.append(line)
            if len(lines) > 2:  # past the header
                print(*[f"\n## {title}", *lines] if len(lines) == 3 else [line], sep="\n")
                sys.stdout.flush()
        if len(lines) > 2:
            page += [f"## {title}\n", *lines, f"\n{note}\n" if note else ""]

    if folder := arguments.output or (not (arguments.quick or arguments.k) and DOCS):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "figures.md").write_text("\n".join(page), "utf-8")
        report.plot(standings, folder / "figures.png")
    unanswered = [one for one in stopwatch.outcomes.values() if one.state != "done" and one.answer]
    for reason in dict.fromkeys(f"{one.state}: {one.answer}" for one in unanswered):
        print(reason, file=sys.stderr)
    return any(one.state == "fails" for one in unanswered)


if __name__ == "__main__":
    sys.exit(main())
