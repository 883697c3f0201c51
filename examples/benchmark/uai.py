"""Exact values, bounds and estimates on UAI competition models, beside cotengra and pyGMs.

The folder holds NAME.uai, perhaps NAME.uai.evid, and values.json, which maps each NAME to its
published natural log Z. Posteriors race pyAgrum on a generated pedigree, and on any NAME.bif.
"""

import json
import math
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import Input, Race, Timed, once
from report import cell, header, row

import betheopt as bo
from betheopt.graphs.presolve.core import Core

BOUND_TABLE, GUIDE_TABLE, RTOL = 2**16, 2**12, 0.05
PYGMS_ROUNDS = 5
LIMIT = 10  # seconds for each job
LEGEND = f"""\
Errors are in log Z, against published values of six digits. The bracket is that of
`bounds(upper="mini-buckets", max_table={BOUND_TABLE})`, and pyGMs runs {PYGMS_ROUNDS} rounds of
weighted mini-buckets of the same size. The estimate is
`estimate(rtol={RTOL}, max_table={GUIDE_TABLE})`."""


def tensors(model):
    """The presolved model as a log-scale, and tables by scope with the unary ones absorbed."""
    core, tables = Core(model), {}
    for group in (group for group in core.groups if group.arity > 1):
        for scope, logs in zip(group.scopes, group.each_table, strict=True):
            key = tuple(sorted(scope.tolist()))
            tables[key] = tables.get(key, 0) + logs.transpose(np.argsort(scope))
    host, constant = {variable: scope for scope in tables for variable in scope}, core.flat.constant
    for variable, logs in enumerate(np.split(core.flat.unary, core.first_state[1:])):
        if scope := host.get(variable):
            tables[scope] = tables[scope] + logs.reshape(
                [-1 if v == variable else 1 for v in scope]
            )
        else:
            constant += np.logaddexp.reduce(logs)
    constant += sum(logs.max() for logs in tables.values())
    return constant, {scope: np.exp(logs - logs.max()) for scope, logs in tables.items()}


def by_cotengra(search, read):
    """Its search for an order of contraction is timed too."""
    import cotengra

    constant, tables = tensors(read())
    # The preset "auto" would remember its search, and a repeat would skip it.
    optimize = cotengra.AutoOptimizer(cache=False, parallel=False) if search == "auto" else search

    def contract():
        shapes = [table.shape for table in tables.values()]
        tree = cotengra.array_contract_tree(list(tables), (), shapes=shapes, optimize=optimize)
        if tree.max_size() > 2**27 or tree.contraction_cost() > 2**35:
            raise bo.TooLargeError("cotengra's contraction would need too much")
        mantissa, exponent = tree.contract(list(tables.values()), strip_exponent=True)
        return constant + math.log(mantissa) + exponent * math.log(10)

    return once(contract)


def by_pygms(read):
    """The least upper bound."""
    import pygms
    from pygms.wmb import WMB

    constant, tables = tensors(read())

    def bound():
        number = {v: k for k, v in enumerate(sorted({v for scope in tables for v in scope}))}
        factors = [
            # The floor keeps its logarithms finite, and can only raise the bound.
            pygms.Factor(list(map(pygms.Var, map(number.get, scope), table.shape)), table + 1e-100)
            for scope, table in tables.items()
        ]
        buckets, uppers = WMB(pygms.GraphModel(factors), sBound=BOUND_TABLE), []
        for _ in range(PYGMS_ROUNDS):
            uppers.append(buckets.msgForward(1.0, 1.0))
            buckets.msgBackward()
        return constant + min(uppers)

    return once(bound)


def exact(read):
    return once(lambda model: bo.exact(model).log_z, read())


def bracket(read):
    seconds, found = once(partial(bo.bounds, upper="mini-buckets", max_table=BOUND_TABLE), read())
    return Timed(seconds, (found.lower, found.upper))


def estimate(read):
    seconds, found = once(partial(bo.estimate, rtol=RTOL, max_table=GUIDE_TABLE), read())
    return Timed(seconds, (found.log_z, found.stderr))


def reader(path):
    """A function that makes the model afresh, so that no run reuses another's work."""
    if path is None:
        return (partial(bo.models.ising, np.column_stack(np.triu_indices(12, 1)), -0.5),)
    evidence = path.with_suffix(".uai.evid")
    return (partial(bo.read_uai, path, evidence if evidence.exists() else None),)


def models(folder, quick):
    """A file has no smaller version, so a quick run reads it all the same."""
    for name, log_z in json.loads((folder / "values.json").read_text()).items():
        path = folder / f"{name}.uai"
        yield name, Input(reader, path, path if quick else None), log_z


def is_published(log_z, ours, theirs):
    error = max(abs(ours.answer - log_z), abs(theirs.answer - log_z))
    same = error < 1e-5 * max(1, abs(log_z))
    return same, "as published" if same else f"{error:.0e} from the published value"


def is_tight(log_z, ours, theirs):
    above = ours.answer[1] - log_z
    return 0 <= above < 1, f"{above:.2g} above log Z (goal 1), against {theirs.answer - log_z:.2g}"


def races(models):
    race = partial(Race, seconds=LIMIT)
    for name, given, log_z in models:
        peers = {f"cotengra {how}": partial(by_cotengra, how) for how in ("greedy", "auto")}
        yield race(f"exact, {name}", given, exact, peers, 2, partial(is_published, log_z))
        if name == "Grids_11":
            peer = {"pyGMs": by_pygms}
            yield race(f"bounds, {name}", given, bracket, peer, None, partial(is_tight, log_z))


def pedigree(path, size):
    """A BIF file for one gene in a herd, where a few founders sire all the young."""
    rng, passed = np.random.default_rng(0), np.array([0, 0.5, 1])
    chances = [np.convolve([1 - p, p], [1 - q, q]) for p in passed for q in passed]
    table = " ".join(f"({k // 3}, {k % 3}) {a}, {b}, {c};" for k, (a, b, c) in enumerate(chances))
    lines = ["network pedigree { }"]
    lines += [f"variable g{k} {{ type discrete [3] {{ 0, 1, 2 }}; }}" for k in range(size)]
    lines += [f"probability (g{k}) {{ table 0.25, 0.5, 0.25; }}" for k in range(size // 3)]
    for k in range(size // 3, size):
        father, mother = rng.integers(size // 30), rng.integers(size // 30, k)
        lines.append(f"probability (g{k} | g{father}, g{mother}) {{ {table} }}")
    path.write_text("\n".join(lines))
    return path


def questions(source):
    """A network both ways, and twenty variables to ask about, each given three others."""
    import pyagrum

    with TemporaryDirectory() as folder:
        path = source if isinstance(source, Path) else pedigree(Path(folder, "genes.bif"), source)
        model, network = bo.read_bif(path), pyagrum.loadBN(str(path))
    truth, rng = bo.map_state(model, exact=False).configuration, np.random.default_rng(0)
    picks = (rng.permutation(model.labels)[:4].tolist() for _ in range(20))
    return model, network, [(asked, {name: truth[name] for name in seen}) for asked, *seen in picks]


def posteriors(model, network, asked):
    answers = [bo.exact(model.condition(seen), query=[name]).joint for name, seen in asked]
    return np.concatenate([answer.to_numpy() for answer in answers])


def by_pyagrum(method, model, network, asked):
    import pyagrum

    answers = []
    for name, seen in asked:
        engine = getattr(pyagrum, method)(network)
        engine.setEvidence(seen)
        engine.addTarget(name)
        answers.append(engine.posterior(name).toarray())
    return np.concatenate(answers)


def queries(folder):
    methods = "LazyPropagation", "VariableElimination"
    peers = {f"pyAgrum's {method}": partial(by_pyagrum, method) for method in methods}
    files = {path.stem: path for path in sorted(folder.glob("*.bif"))} if folder else {}
    for name, source in ({"a pedigree of 1,000": 1000} | files).items():
        yield Race(f"20 posteriors, {name}", Input(questions, source, 90), posteriors, peers, 2)


def rows(models, stopwatch, wanted):
    """The lines of a Markdown table with a row for each model."""
    columns = {
        bracket: lambda ends, log_z: f"{ends[0] - log_z:+.2g} to {ends[1] - log_z:+.2g}",
        by_pygms: lambda upper, log_z: f"{upper - log_z:+.2g}",
        estimate: lambda found, log_z: f"{found[0] - log_z:+.2g} ± {found[1]:.2g}",
    }
    yield from header("Model", "Our bracket", "s", "pyGMs' upper bound", "s", "Our estimate", "s")
    for name, given, log_z in models:
        if wanted(name):
            cells = []
            for job, describe in columns.items():
                outcome = stopwatch.measure(job, given, LIMIT, repeat=0)
                cells += [describe(outcome.answer, log_z) if outcome.state == "done" else ""]
                cells += [cell(outcome)]
            yield row(name, *cells)
