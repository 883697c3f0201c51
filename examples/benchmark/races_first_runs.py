"""What a newcomer runs first, with no compiled kernels, against the same run repeated."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Input, Race, once, unrelated

ROOT = Path(__file__).parents[2]
_scratch = tempfile.TemporaryDirectory()
CACHE = Path(_scratch.name, "kernels")


def python(*arguments):
    settings = os.environ | {"NUMBA_CACHE_DIR": str(CACHE), "MPLBACKEND": "Agg"}
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=_scratch.name, env=settings, check=True, capture_output=True)


def first_run(*arguments):
    shutil.rmtree(CACHE, ignore_errors=True)
    return once(python, *arguments)


def second_run(*arguments):
    """It is timed next after `first_run`, and finds what that has left in the cache."""
    return python(*arguments)


def snippets(page):
    return "-c", "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    )


def races():
    command = re.search(r"bin/betheopt (.*)", (ROOT / "README.md").read_text("utf-8"))[1]
    for name, arguments, times in [
        ("the README's command", ("-m", "betheopt", *command.split()), 3),
        ("the tutorial", snippets("docs/tutorial.md"), 3),
        ("the README's Python", snippets("README.md"), 8),
    ]:
        given, peers = Input(tuple, arguments, ("-c", "")), {"its second run": second_run}
        yield Race(f"a first run of {name}", given, first_run, peers, 1 / times, unrelated, 60)
