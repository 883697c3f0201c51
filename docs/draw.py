"""Redraw the pictures of the README, the tutorial and the gallery: python docs/draw.py"""

import contextlib
import re
import runpy
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
SCRIPTS = (
    "data_association",
    "fair_ranking",
    "known_area",
    "reviewer_assignment",
    "sparse_preferences",
)

plt.switch_backend("agg")
with contextlib.chdir(DOCS / "pictures"):
    tutorial = (DOCS / "tutorial.md").read_text("utf-8")
    exec("".join(re.findall(r"^```python\n(.*?)^```", tutorial, re.M | re.S)), {})
    for name in SCRIPTS:
        plt.close("all")
        plt.show = partial(plt.savefig, f"{name}.png", dpi=85)
        runpy.run_path(str(DOCS.parent / "examples" / "gallery" / f"{name}.py"))
