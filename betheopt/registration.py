"""`problem.solve(method="bethe")`, made known to CVXPY whenever that is imported, and no sooner."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def register() -> None:
    """Register the method now if CVXPY is loaded, and otherwise as soon as it is."""
    if cvxpy := sys.modules.get("cvxpy"):
        cvxpy.Problem.register_solve("bethe", _solve)
    else:
        sys.meta_path.insert(0, _AfterCvxpy())


def _solve(*arguments: Any, **options: Any) -> float:
    return import_module("betheopt.stable.programs.atom.method").solve(*arguments, **options)


class _AfterCvxpy:
    """A finder that leaves the search to the others, and adds a last step to loading CVXPY."""

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name != "cvxpy":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, *where) for f in others)), None)
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # An archive has one loader for all its modules.
                    register()

            spec.loader.exec_module = exec_module
        return spec
