"""Files in the Conic Benchmark Format, read back as its specification says."""

import gzip

import cvxpy as cp
import numpy as np
import pytest

import betheopt as bo

ORDER = "VER POWCONES OBJSENSE VAR PSDCON CON OBJACOORD OBJBCOORD ACOORD BCOORD HCOORD DCOORD"


def read(text):
    """The problem in a file. A blank line ends each keyword's lines."""
    parts = [[line.split() for line in part.splitlines()] for part in text.split("\n\n")]
    sections = {key: lines for (key,), *lines in parts}
    assert list(sections) == [key for key in ORDER.split() if key in sections]

    def listed(key):
        header, *lines = sections.get(key, [[0]])
        assert int(header[-1]) == len(lines)
        return lines

    def filled(key, *shape):
        array = np.zeros(shape)
        for *place, value in listed(key):
            assert not array[*map(int, place)], "each entry is given once"
            array[*map(int, place)] = value
        return array

    x, size = cp.Variable(int(sections["VAR"][0][0])), int(sections.get("CON", [[0]])[0][0])
    assert listed("VAR") == [["F", str(x.size)]]
    A, b, rules, first = filled("ACOORD", size, x.size), filled("BCOORD", size), [], 0
    weights = np.array(sections.get("POWCONES", [])[1:], dtype=float).reshape(-1, 3)[:, 1:]
    for kind, length in listed("CON"):
        rows = slice(first, first := first + int(length))
        g = A[rows] @ x + b[rows]
        if kind == "EXP":
            rules.append(cp.rel_entr(g[1], g[0]) <= -g[2])  # g0 >= g1 exp(g2 / g1)
        elif kind.endswith(":POW"):
            alpha = weights[int(kind[1:-4])]
            rules.append(cp.PowCone3D(g[0], g[1], g[2], alpha[0] / alpha.sum()))
        else:
            rules.append(
                cp.norm(g[1:]) <= g[0] if kind == "Q" else {"L=": g == 0, "L+": g >= 0}[kind]
            )
    sides = [int(side) for (side,) in listed("PSDCON")]
    n = max(sides, default=0)
    H, D = filled("HCOORD", len(sides), x.size, n, n), filled("DCOORD", len(sides), n, n)
    assert not (np.triu(H, 1).any() or np.triu(D, 1).any())
    H, D = (lower + np.tril(lower, -1).swapaxes(-1, -2) for lower in (H, D))
    for k, side in enumerate(sides):
        rules.append((D[k] + sum(H[k, j] * x[j] for j in range(x.size)))[:side, :side] >> 0)
    sense = {"MIN": cp.Minimize, "MAX": cp.Maximize}[sections["OBJSENSE"][0][0]]
    constant = float(sections.get("OBJBCOORD", [[0]])[0][0])
    return cp.Problem(sense(filled("OBJACOORD", x.size) @ x + constant), rules)


def problems():
    x, X, shift = cp.Variable(3), cp.Variable((3, 3), PSD=True), cp.Parameter(value=2.0)
    C = np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 4]])
    yield cp.Problem(cp.Maximize(cp.sum(cp.entr(x)) + shift), [cp.sum(x) == 1]), np.log(3) + 2
    yield cp.Problem(cp.Minimize(cp.sum_squares(x - [1, 2, 3]) + 5)), 5
    yield (
        cp.Problem(cp.Minimize(cp.norm(x) + cp.norm(x[:2])), [x >= 1, x <= np.inf]),
        3**0.5 + 2**0.5,
    )
    smallest = np.linalg.eigvalsh(C)[0] + np.linalg.eigvalsh(C[:2, :2])[1]
    objective = cp.Minimize(cp.trace(C @ X) + x[0])
    yield cp.Problem(objective, [cp.trace(X) == 1, x[0] * np.eye(2) >> C[:2, :2]]), smallest
    mean = cp.PowCone3D(x[0], x[1], x[2], 0.25)
    yield cp.Problem(cp.Maximize(x[2]), [mean, x[0] <= 16, x[1] <= 1]), 2


@pytest.mark.parametrize(("problem", "value"), list(problems()))
def test_every_cone_keeps_its_optimum(problem, value, tmp_path):
    bo.write_cbf(problem, tmp_path / "problem.cbf")
    found = read((tmp_path / "problem.cbf").read_text()).solve(solver="CLARABEL")
    assert found == pytest.approx(value, abs=1e-6) and problem.status is None


@pytest.mark.parametrize("method", ["primal", "dual"])
def test_a_compressed_program_has_its_recorded_value(method, tmp_path):
    problem = bo.programs(bo.models.suite(4)["kernel: square"], method)[-1]
    bo.write_cbf(problem, tmp_path / "last.cbf.gz")
    text = gzip.decompress((tmp_path / "last.cbf.gz").read_bytes()).decode("ascii")
    assert read(text).solve(solver="CLARABEL") == pytest.approx(problem.value, abs=1e-5)


def test_what_cannot_be_written_leaves_no_file(tmp_path):
    model, x = bo.models.permanent(np.ones((3, 3))), cp.Variable()
    for message, problem in [
        ("bo.programs", model),
        ("not a single cone", cp.Problem(cp.Minimize(bo.free_energy(model, model.variable())))),
        ("no integer", cp.Problem(cp.Minimize(cp.Variable(integer=True)))),
        ("inf that binds", cp.Problem(cp.Minimize(x), [x >= np.inf])),
        ("no variables", cp.Problem(cp.Minimize(0))),
    ]:
        with pytest.raises(bo.ModelError, match=message):
            bo.write_cbf(problem, tmp_path / "no.cbf")
    assert not list(tmp_path.iterdir())
