"""Every public name explains itself, and no two classes share a name."""

import ast
import re
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

import betheopt as bo

ROOT = Path(__file__).parent.parent
REFERENCE = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
MODULES = "covers", "graphs", "models", "paper", "plot", "polytope"


@cache
def definitions(module):
    """The public functions and classes in a module's source. Of overloads, the last one counts."""
    path = ROOT.joinpath(*module.split(".")).with_suffix(".py")
    nodes = ast.parse(path.read_text("utf-8")).body
    kinds = ast.FunctionDef | ast.ClassDef
    return {node.name: node for node in nodes if isinstance(node, kinds) and node.name[0] != "_"}


def exported():
    """The dotted names that `bo` and its public modules offer."""
    names = [f"betheopt.{name}" for name in bo.__all__ if name not in MODULES]
    for module in MODULES:
        listed = import_module(f"betheopt.{module}").__all__
        names += [f"betheopt.{module}.{name}" for name in listed]
    return names


def definition(name):
    return definitions(resolve_name(name).__module__)[name.rpartition(".")[2]]


WHOLE_MODULES = {f"betheopt.{module}" for module in MODULES}
PUBLIC = sorted({*exported(), *REFERENCE} - WHOLE_MODULES)


def test_the_reference_shows_every_public_name():
    assert [name for name in exported() if not {name, name.rpartition(".")[0]} & {*REFERENCE}] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_itself(name):
    node = definition(name)
    text = ast.get_docstring(node) or ""
    assert re.search(r"^Example:\n.*>>> ", text, re.M | re.S)
    if isinstance(node, ast.ClassDef):
        methods = {m.name for m in node.body if isinstance(m, ast.FunctionDef) and m.name[0] != "_"}
        bases = resolve_name(name).__mro__
        described = {key for base in bases for key, value in vars(base).items() if value.__doc__}
        assert methods <= described
        return
    assert "\nReturns:\n" in text or ast.unparse(node.returns) == "None"
    described = "".join(re.findall(r"^Args:\n(.*?)^\S", text, re.M | re.S))
    listed = re.findall(r"\w+", " ".join(re.findall(r"^    \**(\w[\w, ]*):", described, re.M)))
    parameters = [part for part in ast.walk(node.args) if isinstance(part, ast.arg)]
    assert sorted(listed) == sorted(parameter.arg for parameter in parameters)
    assert [p.arg for p in parameters if ast.unparse(p.annotation) == "Any"] == []


def test_no_two_classes_share_a_name():
    names = Counter(
        name
        for path in ROOT.glob("betheopt/**/*.py")
        for name in re.findall(r"^ *class _?(\w+)", path.read_text("utf-8"), re.M)
    )
    assert [name for name, count in names.items() if count > 1] == []
