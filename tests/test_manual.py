"""Every snippet of the README and the manual runs, and so does every example."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import jupytext
import matplotlib.pyplot as plt
import pytest

from betheopt.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GALLERY = sorted(ROOT.glob("examples/gallery/*.py"))
LECTURES = sorted(ROOT.glob("examples/lectures/*.py"))
EXAMPLES = sorted([*ROOT.glob("examples/*.py"), *GALLERY, *LECTURES])
# A block of text that directly follows some code is its output.
SNIPPET = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().savefig("picture.png", dpi=30))
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_print_what_is_shown(page, capsys):
    namespace = {}
    for language, code, shown in SNIPPET.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            for arguments in re.findall(r"(?:^|bin/)betheopt (.*)", code.replace("\\\n", ""), re.M):
                assert main(shlex.split(arguments)) == 0
        printed = capsys.readouterr().out
        if shown and language == "python":
            assert printed == shown


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.name)
def test_examples_show_something(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script), "--quick"])
    runpy.run_path(str(script), run_name="__main__")
    assert Path("picture.png").exists() or capsys.readouterr().out


def test_the_gallery_lists_every_script_and_each_checks_itself():
    listed = set(re.findall(r"`(\w+\.py)`", (ROOT / "docs/gallery.md").read_text("utf-8")))
    scripts = {script.name: script.read_text("utf-8") for script in GALLERY + LECTURES}
    assert listed == set(scripts)
    assert [name for name, text in scripts.items() if not re.search("^ *assert ", text, re.M)] == []


@pytest.mark.parametrize("lecture", LECTURES, ids=lambda lecture: lecture.name)
def test_a_lecture_is_a_notebook_with_pictures_and_exercises(lecture):
    first, *cells, last = jupytext.read(lecture).cells
    assert first.source.startswith("# Lecture") and last.source.startswith("## Exercises")
    assert sum(cell.cell_type == "code" and "plt.show()" in cell.source for cell in cells) >= 3


def test_the_site_and_the_readme_lead_to_every_page():
    site, readme = ((ROOT / name).read_text("utf-8") for name in (".zensical.toml", "README.md"))
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert set(re.findall(r'"([\w-]+\.md)"', site)) == pages
    assert set(re.findall(r"\(docs/([\w-]+\.md)", readme)) == pages


def test_the_table_of_theorems_names_real_tests():
    cited = re.findall(r"`(tests/\S+\.py)::(\w+)`", (ROOT / "docs/theorems.md").read_text("utf-8"))
    assert cited
    assert [
        name for file, name in cited if f"def {name}(" not in (ROOT / file).read_text("utf-8")
    ] == []
