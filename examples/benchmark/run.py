"""Time betheopt beside its peers, check that the answers agree, and write the manual's figures.

    python examples/benchmark/run.py

A peer that is not installed is reported as missing. docs/performance.md says how to get them.
"""

import argparse
import os
import platform
import sys
import warnings
from importlib.metadata import distributions
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from races import races
from scaling import STABLE, measurements

PACKAGES = (
    *("cvxpy", "scs", "clarabel", "numba", "numpy", "scipy"),
    *("dccp", "cyipopt", "pgmax", "jax", "thewalrus", "qc-permanent"),
)
PAGE = """# Measured figures

Written by `python examples/benchmark/run.py`. [Performance](performance.md) gives the method.
{machine}

## Against the peers

![Speed-ups and their goals](figures.png)

{peers}

## Every verb, at two sizes

Times are in seconds.

{scaling}
"""


def outcomes(quick):
    """For each race: the race, our seconds, and each rival's seconds (None if it is missing)."""
    for race in races(quick):
        seconds, answer = race.ours()
        rivals = {}
        for name, runner in race.rivals.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    rivals[name], theirs = runner()
            except ImportError:
                rivals[name] = None
                continue
            if answer is not None:
                np.testing.assert_allclose(
                    theirs, answer, race.tolerance, race.tolerance, err_msg=f"{name} on {race.job}"
                )
        yield race, seconds, rivals


def row(*cells):
    line = "| " + " | ".join(map(str, cells)) + " |"
    print(line, flush=True)
    return line


def race_table(quick):
    """Markdown lines, and (label, speed-up, goal) for each race that had a rival."""
    lines, bars = [row("Job", "Ours (s)", "Peers (s)", "Speed-up", "Goal"), row(*["---"] * 5)], []
    for race, seconds, rivals in outcomes(quick):
        listed = "; ".join(
            f"{name}: {f'{s:.3g}' if s else 'missing'}" for name, s in rivals.items()
        )
        ratio = min(filter(None, rivals.values()), default=0) / seconds
        verdict = f"{ratio:.1f}{' (missed)' if ratio < race.goal else ''}" if ratio else "-"
        lines.append(row(race.job, f"{seconds:.3g}", listed, verdict, f"{race.goal:.2g}"))
        if ratio:
            bars.append((f"{race.job} / {', '.join(rivals)}", ratio, race.goal))
    return lines, bars


def scaling_table(quick):
    verbs = ["build", *STABLE, "exact"]
    lines = [row("Model", "Size", *verbs, "Peak MB"), row(*["---"] * (len(verbs) + 3))]
    for family, size, seconds, megabytes in measurements(quick):
        cells = {verb: "refuses" if s is None else f"{s:.2g}" for verb, s in seconds.items()}
        lines.append(
            row(family, f"{size:,}", *(cells.get(v, "") for v in verbs), f"{megabytes:.0f}")
        )
    return lines


def plot(bars, path):
    labels, ratios, goals = zip(*bars, strict=True)
    figure, ax = plt.subplots(figsize=(9, 1 + 0.26 * len(bars)), layout="constrained")
    ax.barh(labels, ratios, log=True, color="lightskyblue", label="measured")
    ax.plot(goals, labels, "k|", markersize=12, label="goal")
    ax.set(xlabel="times faster than the best peer", ylim=(len(bars) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=2)
    figure.savefig(path, dpi=100)


def machine():
    installed = {d.name.lower().replace("_", "-"): d.version for d in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"Measured on {os.cpu_count()} {platform.machine()} cores under {platform.system()}, "
        f"with Python {platform.python_version()}, {versions}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="tiny sizes, as a check that it runs")
    parser.add_argument("--output", type=Path, help="a folder; docs by default, unless quick")
    arguments = parser.parse_args()
    scaling = scaling_table(arguments.quick)  # first: a process inherits its parent's peak memory
    lines, bars = race_table(arguments.quick)
    if arguments.quick and not arguments.output:
        sys.exit()
    folder = arguments.output or Path(__file__).parents[2] / "docs"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "figures.md").write_text(
        PAGE.format(machine=machine(), peers="\n".join(lines), scaling="\n".join(scaling))
    )
    plot(bars, folder / "figures.png")
