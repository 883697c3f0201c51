import inspect
import io
import json
import math
import os
import signal
import subprocess
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import betheopt as bo
from betheopt.cli import main
from betheopt.cli.arguments import COMPARE_OPTIONS
from betheopt.foundations.report import Rows


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "birds.csv").write_text(",north,south,east\nwren,1,0,1\nrook,0,1,1\nlark,1,1,0\n")
    (tmp_path / "pair.uai").write_text("MARKOV 2 2 2 1 2 0 1 4 3 1 1 3")

    (tmp_path / "visits.csv").write_text(",α,β,γ\nÅsa,4,0,1\n李,0,12,0.5\nlark,2,7,0\n", "utf-8")
    (tmp_path / "lawn.bif").write_text(
        "variable rain { type discrete [2] { yes, no }; }"
        "variable mm { type discrete [3] { 1, 0, >=2 }; }"
        "probability (rain) { table 0.2 0.8; }"
        "probability (mm | rain) { (yes) 0.3 0.1 0.6; (no) 0.1 0.85 0.05; }"
    )
    (tmp_path / "two.evid").write_text("2\n1 0 1\n1 1 2\n")

    def run(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return status, json.loads(
            out
        ) if "--json" in line else out if "--result" in line else out + err

    return run


def test_a_table_says_what_it_read_and_what_the_number_is(run):
    status, text = run("table birds.csv")
    assert status == 0
    assert "3 x 3 matrix: row labels 'wren' to 'lark'; column labels 'north' to 'east'" in text
    assert "Z_B = 2.37, the Bethe value: a lower bound on Z" in text
    assert "Z = 6, exactly" in text


def test_margins_give_the_same_json_as_the_file(run):
    _, from_file = run("table birds.csv --json --marginals")
    _, from_sums = run("table --rows 2,2,2 --cols 2 2 2 --json --marginals")
    assert from_sums.items() <= from_file.items()
    assert from_sums["log_z_bethe"] == pytest.approx(math.log(64 / 27))
    assert from_sums["bounds"]["lower"] <= math.log(6) <= from_sums["bounds"]["upper"]
    np.testing.assert_allclose(from_sums["marginals"], 2 / 3)


def test_huge_numbers_print_as_numbers(run):
    np.save("huge.npy", np.full((5, 5), 1e300))
    assert "Z = 1.20e1502, exactly" in run("permanent huge.npy --exact")[1]


def test_a_table_too_hard_to_count_gets_the_correction_or_an_estimate(run):
    margins = " ".join(["7"] * 14)
    _, data = run(f"table --rows {margins} --cols {margins} --json")
    _, sampled = run(f"table --rows {margins} --cols {margins} --json --estimate")
    closer = data.get("corrected") or data["exact"]
    assert closer["log_z"] == pytest.approx(sampled["estimate"]["log_z"], abs=0.05)


def test_an_impossible_permanent_is_zero(run):
    scipy.io.mmwrite("thin.mtx", sp.coo_array(np.array([[1, 0], [1, 0]])))
    status, data = run("permanent thin.mtx --json")
    assert (status, data["status"], data["z_bethe"]) == (0, "infeasible", "0")


def test_a_graph_is_solved_bounded_and_counted(run):
    _, data = run("graph pair.uai --json --exact")
    assert data["exact"]["count"] == "8"
    assert data["log_z_bethe"] == pytest.approx(math.log(8))


def test_presence_takes_counts_as_ones(run):
    scipy.io.mmwrite("visits.mtx", sp.coo_array(np.array([[4, 0, 1], [0, 12, 1], [2, 7, 0]])))
    for file in "visits.csv", "visits.mtx":
        assert "add --presence" in run(f"table {file}")[1]
        assert run(f"table {file} --presence --json")[1]["exact"]["count"] == "6"
    np.save("signed.npy", -np.eye(2))
    assert "negative" in run("table signed.npy --presence")[1]


@pytest.mark.parametrize(
    ("evidence", "wet", "dry"),
    [
        ("mm=>=2", 0.12, 0.04),
        ("mm=0", 0.02, 0.68),
        ("mm=1:0:0.5", 0.12, 0.1),
        ("mm=1 rain=2:1", 0.12, 0.08),
        ("mm=1,rain=2:1", 0.12, 0.08),
        ("two.evid --sample 1", 0.12, 0.04),
    ],
)
def test_evidence_and_marginals_by_name(run, evidence, wet, dry):
    _, data = run(f"graph lawn.bif --marginals --json --evidence {evidence}")
    assert data["exact"]["log_z"] == pytest.approx(math.log(wet + dry))
    assert data["marginals_are"] == "exact"
    assert data["marginals"]["rain"]["yes"] == pytest.approx(wet / (wet + dry), abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "source", "chance"),
    [
        ("--marginals", "exact", 0.6),
        ("--bethe-marginals", "bethe", 1),
        ("--marginals --max-seconds 1e-9", "bethe", 1),
    ],
)
def test_marginals_say_which_they_are(run, flags, source, chance):
    np.save("crossing.npy", [[3, 2], [1, 1]])
    _, data = run(f"permanent crossing.npy --json {flags}")
    assert (data["marginals_are"], data["marginals"][0][0]) == (source, pytest.approx(chance))
    title = "Bethe marginals" if source == "bethe" else "True marginals (exact)"
    assert title in run(f"permanent crossing.npy {flags}")[1]


def test_marginals_too_hard_to_count_are_sampled(run):
    np.save("ones.npy", np.ones((40, 40)) + 1e-3 * np.random.default_rng(0).random((40, 40)))
    _, data = run("permanent ones.npy --json --spa --marginals --atol 0.02 --max-seconds 50")
    assert data["marginals_are"] == "chain" and data["marginals_stderr"] <= 0.02
    np.testing.assert_allclose(data["marginals"], 1 / 40, atol=0.1)


def test_time_that_went_on_compiling_is_given_again(run, monkeypatch):
    real = bo.true_marginals

    def first_run(*_, **__):
        monkeypatch.setattr(bo, "true_marginals", real)
        numba.njit(lambda: 0)()
        raise bo.ConvergenceError("the time is up")

    monkeypatch.setattr(bo, "true_marginals", first_run)
    assert run("table birds.csv --marginals --json")[1]["marginals_are"] == "exact"


def test_an_assignment_from_a_list_of_edges(run, tmp_path):
    (tmp_path / "links.csv").write_text("left,right,odds\nann,x,3\nann,y,1\nbob,x,2\n")
    assert "pass --edges if" in run("assignment links.csv")[1]
    _, data = run("assignment links.csv --edges --rows 0:1 --cols 0:1 --marginals --json")
    assert data["exact"]["count"] == "9"
    assert "weighs its load k by" in run("assignment birds.csv --cols 0:3")[1]
    found = {(row, column): 9 * chance for row, column, chance in data["marginals"]}
    assert found == pytest.approx({("ann", "x"): 3, ("ann", "y"): 3, ("bob", "x"): 4})
    assert run("assignment birds.csv --rows 2 1 1 --cols 1,1,2 --json")[1]["exact"]["count"] == "1"


def test_a_joint_query(run):
    _, data = run("graph lawn.bif --query mm,rain --json")
    assert data["joint"][1] == ["1", "no", pytest.approx(0.08)]
    assert (
        "1 probability\n0 0.250000\n1 0.750000" in run("graph pair.uai --query 1 --evidence 0=1")[1]
    )


def test_programs_are_written_as_cbf(run, tmp_path):
    _, data = run("programs birds.csv --table --to out/cbf --methods primal,dual --json")
    files = [tmp_path / program["file"] for program in data["programs"]]
    assert {"birds-csv-primal-0.cbf", "birds-csv-dual-0.cbf"} <= {file.name for file in files}
    assert all("EXP 3" in file.read_text() for file in files)


def test_compare_takes_the_options_of_the_function(run):
    assert set(inspect.signature(bo.compare).parameters) - set(COMPARE_OPTIONS) == {
        *("model", "tol", "max_seconds", "constraints", "accuracy", "cells")
    }
    flags = '--solvers scs --methods primal --repeats 2 --solver-opts {"SCS":{"scale":2}} --json'
    trials = run(f"compare birds.csv pair.uai --starts warm {flags}")[1]["trials"]
    assert {trial["model"] for trial in trials} == {"birds.csv", "pair.uai"}
    assert (trials[-1]["start"], trials[-1]["options"]["scale"]) == ("warm", 2)
    trial = run(f"compare --rows 2 2 2 --cols 2 2 2 --programs {flags}")[1]["trials"][0]
    assert trial["model"] == "table primal 0" and trial["primal_residual"] < 1e-6


def test_precompile_is_a_command(run, monkeypatch):
    calls = []
    monkeypatch.setattr(bo, "precompile", lambda: calls.append(1))
    assert (run("precompile")[0], calls) == (0, [1])


@pytest.mark.parametrize("method", ["", "--exact", "--spa", "--estimate"])
def test_the_competitions_result_files(run, method):
    task, value = run(f"graph --evidence 0=1 pair.uai --result PR {method}")[1].splitlines()
    assert (task, float(value)) == ("PR", pytest.approx(math.log10(4)))
    task, line = run(f"graph lawn.bif --result mar {method}")[1].splitlines()
    expected = [2, 2, 0.2, 0.8, 3, 0.14, 0.7, 0.16]
    slack = 0.02 if method == "--estimate" else 1e-9
    assert (task, [*map(float, line.split())]) == ("MAR", pytest.approx(expected, abs=slack))


@pytest.mark.skipif(os.name != "posix", reason="needs the status of a closed pipe")
def test_a_closed_pipe_and_a_narrow_encoding(run):
    command = [sys.executable, "-m", "betheopt", "permanent", "visits.csv", "--spa"]
    reader, writer = os.pipe()
    os.close(reader)
    closed = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert closed.returncode == 141 and b"Error" not in closed.stderr
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "'Åsa' to 'lark'; column labels '\\u03b1'".encode("cp1252") in subprocess.check_output(
        command, env=narrow
    )


def test_compare_lists_every_trial(run):
    _, data = run("compare birds.csv --table --json")
    values = [trial["value"] for trial in data["trials"]]
    assert len(values) >= 5
    assert values == pytest.approx([math.log(64 / 27)] * len(values))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("table", "either a FILE"),
        ("table --rows 1 2 --cols 1 1", "total 3"),
        ("graph lawn.bif --evidence rain=maybe", "'rain' has states 'yes', 'no', not 'maybe'"),
        ("graph lawn.bif --evidence snow=yes", "no variable 'snow'"),
        ("graph pair.uai --evidence two.evid", "--sample 0"),
        ("permanent missing.csv", "missing.csv"),
        ("permanent birds.csv --no-header", "line 1"),
        ("permanent birds.csv --solver OSQP", "exponential cone"),
    ],
)
def test_bad_input_is_one_line_and_status_two(run, line, cause):
    status, text = run(line)
    assert status == 2 and cause in text and "Traceback" not in text


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_long_work_shows_progress_and_ctrl_c_stops_it(tmp_path):
    import pty
    import termios

    np.save(tmp_path / "hard.npy", np.random.default_rng(0).random((34, 34)))
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-m", "betheopt", "permanent", tmp_path / "hard.npy", "--exact"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"%|" not in shown:
            shown += os.read(reader, 1024)
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    os.close(reader)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp932"])
def test_results_print_on_any_console(monkeypatch, encoding):
    model = bo.models.permanent(np.ones((12, 12)))
    named = Rows([namedtuple("Row", "model")("Łódź ± 1")])
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding))
    print(bo.corrected(model), named, flush=True)
    shown = console.buffer.getvalue()
    assert b"log Z is about 19.9" in shown and b"\\u0141" in shown
