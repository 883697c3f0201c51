"""The kernels' cache is never stale and never in the way, and Ctrl-C stays Ctrl-C."""

import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

from betheopt.foundations import simd
from betheopt.foundations.fingerprint import fingerprint
from betheopt.foundations.kernels import kernel, leaf_kernel, patience

IMPORTS = "import numpy as np\nfrom betheopt.foundations.kernels import kernel\n"
SOURCES = {
    "__init__": "",
    "constants": "import numpy as np\nSHIFT = 1\nTABLE = np.array([10])\nUNUSED = 1\n",
    "records": "from collections import namedtuple\nPair = namedtuple('Pair', 'first second')\n",
    "leaf": "from toy.constants import SHIFT\n@kernel\ndef leaf(x):\n    return x + SHIFT\n",
    "middle": "from toy import leaf\n@kernel\ndef middle(x):\n    return 2 * leaf.leaf(x)\n",
    "top": "import toy.constants\nfrom toy.middle import middle\n"
    "@kernel\ndef top(pair):\n    return middle(pair.first) + toy.constants.TABLE[0]\n",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A package of three kernels, each of which calls the next from another file."""
    folder = tmp_path / "toy"
    folder.mkdir()
    for name, source in SOURCES.items():
        (folder / f"{name}.py").write_text(IMPORTS + source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    with patience(0):
        yield folder


def load():
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    return importlib.import_module("toy.top").top, importlib.import_module("toy.records").Pair


def run():
    """The top kernel's value after a fresh import, and whether it came from the cache."""
    top, pair = load()
    return top(pair(first=3, second=4)), bool(top.compiled.stats.cache_hits)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_numba_still_has_the_internals_that_we_use():
    advice = f"numba {numba.__version__} has changed; revise foundations/compiler.py"
    assert isinstance(numba.njit(lambda: 0)._cache, caching.NullCache), advice
    assert {"load_overload", "save_overload"} <= set(vars(caching.NullCache)), advice
    assert {"locator", "reduce", "rebuild"} <= set(dir(caching.CompileResultCacheImpl)), advice
    with patience(0), pytest.raises(numba.NumbaError, match="NRT"):  # It cannot allocate.
        leaf_kernel(lambda: np.empty(1))()


def test_a_kernel_is_compiled_again_just_when_what_it_holds_has_changed(toy):
    assert run() == (18, False)
    edit(toy / "constants.py", "UNUSED = 1", "UNUSED = 2")
    edit(toy / "top.py", "@kernel", "# A comment moves the lines.\n@kernel")
    os.utime(toy / "leaf.py", (0, 0))
    assert run() == (18, True)
    for name, old, new, value in [
        ("leaf", "x + SHIFT", "x - SHIFT", 14),
        ("constants", "SHIFT = 1", "SHIFT = 2", 12),
        ("constants", "[10]", "[20]", 22),
        ("records", "first second", "second first", 22),
    ]:
        edit(toy / f"{name}.py", old, new)
        assert run() == (value, False)


def test_an_upgrade_under_a_running_program_does_not_spoil_the_cache(toy):
    top, pair = load()
    edit(toy / "leaf.py", "x + SHIFT", "x - SHIFT")
    assert top(pair(3, 4)) == 18
    assert run() == (14, False)


def test_another_process_finds_the_same_fingerprint():
    code = (
        "from betheopt.foundations import fingerprint, simd;"
        "print(fingerprint.fingerprint(simd.argmax, ()))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert output.strip() == fingerprint(simd.argmax, ())


def test_a_full_disk_or_a_damaged_file_only_costs_a_compilation(toy, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert run() == (18, False)
    assert not list(toy.glob("__pycache__/*"))
    assert run() == (18, False)
    (file,) = toy.glob("__pycache__/top.*")
    file.write_bytes(file.read_bytes()[:500])
    assert run() == (18, False)


def test_kernels_run_where_no_folder_is_writable(toy, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", refuse)
    assert run() == (18, False)


@kernel
def spin(steps, array):
    total = 0.0
    for step in range(steps):
        total = total / 2 + step
    return total, array


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_ctrl_c_in_a_kernel_that_returns_arrays():
    with patience(0):
        spin(1, np.ones(1))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
            spin(50_000_000, np.ones(1))
    finally:
        signal.signal(signal.SIGVTALRM, before)
