"""The verbs' signatures agree with their implementations, and they refuse what does not apply."""

import subprocess
import sys
from dataclasses import fields
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import get_overloads

import numpy as np
import pytest

import betheopt as bo
from betheopt import verbs
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.settings import Settings
from betheopt.verbs.types import Options, ProgramOptions

IMPLEMENTATIONS = {
    "StableModel": {
        "solve": "stable.programs.solve",
        "spa": "stable.messages.spa",
        "exact": "stable.counting.plan",
        "bounds": "stable.estimates.bounds",
        "corrected": "stable.estimates.correction",
        "estimate": "stable.estimates.sampling",
        "sample": "stable.estimates.sampling",
        "true_marginals": "stable.estimates.sampling",
        "map_state": "stable.polytope.vertices",
    },
    "FactorGraph": {
        "solve": "graphs.programs.solve",
        "spa": "graphs.messages.spa",
        "exact": "graphs.counting.queries",
        "bounds": "graphs.estimates.bounds",
        "estimate": "graphs.estimates.sampling",
        "sample": "graphs.estimates.sampling",
        "true_marginals": "graphs.estimates.marginals",
        "map_state": "graphs.estimates.map_state",
    },
    "ContinuousModel": {
        "solve": "graphs.continuous.solve",
        "spa": "graphs.continuous.solve",
        "exact": "graphs.continuous.quadrature",
        "bounds": "graphs.continuous.bounds",
        "estimate": "graphs.continuous.sampling",
        "sample": "graphs.continuous.sampling",
    },
    "GaussianModel": {
        "solve": "graphs.gaussian.verbs",
        "exact": "graphs.gaussian.verbs",
        "bounds": "graphs.gaussian.verbs",
        "map_state": "graphs.gaussian.verbs",
    },
}
MODELS = {
    "StableModel": lambda: bo.models.permanent(np.ones((3, 3))),
    "FactorGraph": lambda: bo.models.ising([(0, 1)], coupling=1.0),
    "ContinuousModel": lambda: bo.ContinuousModel([(0, 1)], [([0], lambda x: x)]),
    "GaussianModel": lambda: bo.models.gaussian(np.eye(2)),
}
REQUIRED = {"sample": {"size": 1}, "sweeps": {"count": 1}}
SUPPORTED = [(kind, verb) for kind in IMPLEMENTATIONS for verb in IMPLEMENTATIONS[kind]]
SETTINGS = {field.name for field in fields(Settings)}


def options(function):
    names = set(signature(function).parameters) - {"model"}
    if function.__annotations__.get("options") == "Unpack[ProgramOptions]":
        return names - {"options"} | set(ProgramOptions.__annotations__)
    return names


def overloads(kind, verb):
    """The signatures that a type checker offers for this kind of model."""
    function = getattr(bo, verb)
    forms = get_overloads(function) or [function]
    return [form for form in forms if kind in form.__annotations__["model"].split(" | ")]


def module_of(kind, verb):
    return import_module(f"betheopt.{IMPLEMENTATIONS[kind][verb]}")


def call(kind, verb, **given):
    return getattr(bo, verb)(MODELS[kind](), **REQUIRED.get(verb, {}) | given)


@pytest.mark.parametrize(("kind", "verb"), SUPPORTED)
def test_overloads_show_the_options_and_the_result_of_the_implementation(kind, verb):
    implementation, forms = getattr(module_of(kind, verb), verb), overloads(kind, verb)
    own, shown = options(implementation), options(forms[-1])
    if "settings" in own:
        own, shown = own - {"settings"}, shown - SETTINGS
    assert own <= shown <= own | {"max_seconds"}  # That one may arrive through the clock.
    result = implementation.__annotations__["return"]
    assert forms[-1].__annotations__["return"] == getattr(result, "__name__", result)
    defaults = signature(getattr(bo, verb)).parameters
    for form in forms:
        for name, parameter in signature(form).parameters.items():
            assert (
                parameter.default is parameter.empty or parameter.default == defaults[name].default
            )


@pytest.mark.parametrize(("kind", "verb"), SUPPORTED)
def test_each_option_reaches_the_implementation(kind, verb, monkeypatch):
    module = module_of(kind, verb)
    bind = signature(getattr(module, verb)).bind

    def spy(*args, **named):
        return {"max_seconds": pytest.approx(seconds_left(), abs=50)} | bind(
            *args, **named
        ).arguments

    monkeypatch.setattr(module, verb, spy)
    valid = {"constraints": print, "max_iters": 7, "max_seconds": 1000}
    valid["method"] = "dual" if kind == "StableModel" else "primal"
    names = sorted(options(overloads(kind, verb)[-1]))
    given = {name: valid.get(name, 1 / (2 + k)) for k, name in enumerate(names)}
    received = call(kind, verb, **given)
    for name, value in given.items():
        assert value == (
            received[name] if name in received else getattr(received["settings"], name)
        )


@pytest.mark.parametrize(("kind", "verb"), SUPPORTED)
def test_an_option_of_another_kind_is_refused_by_name(kind, verb):
    others = options(getattr(bo, verb)) - options(overloads(kind, verb)[-1])
    for name in others - (SETTINGS if verb == "solve" else set()):
        with pytest.raises(bo.ModelError, match=f"{name}= does not apply to {MODELS[kind]().kind}"):
            call(kind, verb, **{name: 0})


@pytest.mark.parametrize("verb", verbs.__all__)
def test_a_missing_verb_suggests_another(verb):
    takers = {kind for kind, own in [*SUPPORTED, ("StableModel", "sweeps")] if own == verb}
    for kind in MODELS.keys() - takers:
        assert not overloads(kind, verb)
        with pytest.raises(bo.ModelError, match=f"have no {verb}; .*bo\\."):
            call(kind, verb)


def test_batches_know_every_option():
    assert set(Options.__annotations__) == set().union(
        *(options(getattr(bo, verb)) for verb in verbs.__all__)
    )


@pytest.mark.parametrize("verb", verbs.__all__)
def test_what_is_no_model_is_told_how_to_become_one(verb):
    def subclass_of(module):
        return type("Own", (type("Network", (), {"__module__": module}),), {})()

    for given, advice in [
        (np.eye(2), "bo.models.permanent"),
        (bo.StableModel, "build one first"),
        ("asia.bif", "bo.read_bif"),
        (Path("grid.uai"), "bo.read_uai"),
        (subclass_of("pgmpy.models"), "bo.from_pgmpy"),
        (subclass_of("pyagrum.pyagrum"), "bo.from_pyagrum"),
    ]:
        with pytest.raises(bo.ModelError, match=f"{verb} takes a model.*{advice}"):
            getattr(bo, verb)(given, **REQUIRED.get(verb, {}))


def test_a_job_imports_only_what_it_needs():
    script = """
import sys, betheopt as bo
assert "numpy" not in sys.modules
model = bo.models.permanent([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
bo.spa(model), bo.exact(model)
assert "betheopt.graphs" not in sys.modules
graph = bo.models.ising([(0, 1), (1, 2), (2, 0)], coupling=1.0)
bo.spa(graph), bo.exact(graph)
assert "cvxpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
