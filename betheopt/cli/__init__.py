"""The `betheopt` command."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from betheopt.cli.arguments import as_flags, parse
from betheopt.foundations.errors import ConvergenceError, ModelError

_CLOSED_PIPE = 141  # the status of a command that SIGPIPE has ended


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 2 for bad input, and 1 for a goal that was missed."""
    if argv is not None or not isinstance(sys.stdout, io.TextIOWrapper):
        return _run(argv)
    # Clarabel looks for no signal until it has finished, and nothing here needs tidying.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the encoding.
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again.
        if isinstance(error, BrokenPipeError):
            return _CLOSED_PIPE
        print(f"betheopt: cannot write the output: {error}", file=sys.stderr)
        return 2


def _run(argv: Sequence[str] | None) -> int:
    arguments = parse(argv)
    from betheopt.cli.commands import run  # slow to import, so not before --help

    try:
        output = run(arguments)
    except (ModelError, ConvergenceError, OSError) as error:
        print(f"betheopt: {as_flags(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, ConvergenceError) else 2
    print(output)
    return 0
