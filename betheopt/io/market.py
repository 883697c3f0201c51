"""Matrix Market files: SciPy parses them, once every line is known to be sound.

Left to itself, `mmread` reads "1,5" and "1.5x" as far as it can, adds repeated entries, pads a
short symmetric array with zeros, allocates whatever is declared, and crashes on some files.
"""

import re
from decimal import Decimal
from io import BytesIO

import numpy as np
from scipy import sparse
from scipy.io import mmread

from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.io.cells import to_float

MAX_SIDE = 10**7
MAX_ENTRIES = 10**9

_BANNER = re.compile(
    r"%%?matrixmarket matrix (coordinate|array(?! pattern)) "
    r"(real|double|integer|unsigned-integer|pattern) (general|symmetric|hermitian|skew-symmetric)"
)
_SYNONYMS = {"double": "real", "hermitian": "symmetric"}
_REAL = rb"[-+]?(?:[0-9]%b(?:\.[0-9]%b)?|\.[0-9]%b)(?:[eE][-+]?[0-9]%b)?"
_ANY_REAL = _REAL % (b"+", b"*", b"+", b"{1,9}")
# For each field: what a value is called, and the spellings that cannot leave a float's range.
_FIELDS = {
    "real": [("a number such as -1.5e3", _REAL % (b"{1,99}", b"{0,99}", b"{1,99}", b"{1,2}"))],
    "integer": [("an integer", rb"[-+]?[0-9]+")],
    "unsigned-integer": [("a nonnegative integer", rb"\+?[0-9]+")],
    "pattern": [],
}


def read_market(content: bytes) -> sparse.coo_array:
    """The real matrix in the content of a .mtx file."""
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    first, _, rest = content.partition(b"\n")
    banner = " ".join(first.decode("utf-8-sig", "replace").split())
    if not (kind := _BANNER.fullmatch(banner.lower())):
        raise ModelError(
            f"line 1 is {banner[:80]!r}, but must declare a real, integer or pattern matrix, "
            "as '%%MatrixMarket matrix coordinate real general' does"
        )
    layout, field, symmetry = (_SYNONYMS.get(word, word) for word in kind.groups())
    rest = re.sub(rb"\n[ \t]*%.*", b"\n", b"\n" + rest)  # Comments go, and their lines stay.
    start = len(rest) - len(rest.lstrip())
    number = 1 + rest.count(b"\n", 0, start)
    sizes, _, body = rest[start:].partition(b"\n")
    shape, entries = _sizes(sizes.decode(errors="replace").strip(), number, layout, symmetry)
    body = _checked_entries(b"\n" + body, number, layout, field, entries)
    if not entries:
        return sparse.coo_array(shape)
    # The header is as long as the file's own, so that SciPy's line numbers are right.
    header = f"%%MatrixMarket matrix {layout} {field} {symmetry}\n" + "%\n" * (number - 2)
    try:
        file = BytesIO(b"%b%b%b\n" % (header.encode(), b" ".join(sizes.split()), body))
        matrix = sparse.coo_array(mmread(file, spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise ModelError(str(error)) from error
    if symmetry == "skew-symmetric":
        for row in matrix.row[(matrix.row == matrix.col) & (matrix.data != 0)][:1]:
            raise ModelError(f"is skew-symmetric, but row {row + 1} has an entry on the diagonal")
    places = np.sort(matrix.row.astype(np.int64) * shape[1] + matrix.col)
    for place in places[1:][places[1:] == places[:-1]][:1]:
        row, column = divmod(place, shape[1])
        mirror = "" if symmetry == "general" else ", counting its mirror image"
        raise ModelError(f"row {row + 1}, column {column + 1} is given more than once{mirror}")
    return matrix


def _sizes(line: str, number: int, layout: str, symmetry: str) -> tuple[tuple[int, int], int]:
    """The shape, and the number of entries that must follow."""
    if not line:
        raise ModelError("is truncated: it ends before the line of sizes")
    wanted = ["rows", "columns"] + ["entries"] * (layout == "coordinate")
    if not re.fullmatch(r"[ \t]+".join([r"[0-9]{1,99}"] * len(wanted)), line):
        raise ModelError(f"line {number} is {line[:80]!r}, but must count {', '.join(wanted)}")
    rows, columns, *declared = map(int, line.split())
    if symmetry != "general" and rows != columns:
        raise ModelError(f"line {number}: a {symmetry} matrix cannot be {rows} x {columns}")
    diagonal = rows if symmetry == "symmetric" else 0
    cells = rows * columns if symmetry == "general" else rows * (rows - 1) // 2 + diagonal
    entries = declared[0] if declared else cells
    if max(rows, columns) > MAX_SIDE or entries > MAX_ENTRIES:
        raise TooLargeError(
            f"line {number} declares {rows} x {columns} with {entries} entries; the limits are "
            f"{MAX_SIDE:,} a side and {MAX_ENTRIES:,} entries"
        )
    return (rows, columns), entries


def _checked_entries(body: bytes, number: int, layout: str, field: str, entries: int) -> bytes:
    """The lines after line `number`, which must be `entries` entries, as SciPy can read them."""
    indices = [("a row", b"[0-9]+"), ("a column", b"[0-9]+")] * (layout == "coordinate")
    names, patterns = zip(*indices, *_FIELDS[field], strict=True)
    found, extreme = body.count(b"\n"), rb"[ \t]+".join([*patterns[:-1], _ANY_REAL])
    for odd in re.finditer(rb"\n(?![ \t]*%b[ \t]*(?:\n|\Z))(.*)" % rb"[ \t]+".join(patterns), body):
        found -= not (line := odd[1].strip(b" \t"))
        try:
            if line and (field != "real" or not re.fullmatch(extreme, line)):
                raise ValueError(f"should be just {', '.join(names)}")
            for word in line.decode().split()[-1:]:
                to_float(Decimal(word), word)
        except ValueError as error:
            number += body.count(b"\n", 0, odd.end())
            shown = line[:80].decode(errors="replace")
            raise ModelError(f"line {number}: {shown!r} {error.args[0]}") from None
    if found > entries:
        raise ModelError(f"holds more than the {entries} entries that it declares")
    if found < entries:
        raise ModelError(f"is truncated: it declares {entries} entries but holds {found}")
    return body.replace(b"+", b"")
