"""Tables as people and programs save them."""

import contextlib
import io
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from openpyxl import Workbook

from betheopt import ModelError, read_matrix

PRESENCE = [[1, 0, 1], [1, 1, 0]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="table.csv", **options):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_matrix(path, **options)

    return read


def as_csv(rows):
    return "\n".join(",".join(map(str, row)) for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        "1,0,1\n1,1,0",
        "\ufeff1;0;1\r\n1;1;0\r\n",
        "1\t0\t1\r1\t1\t0\r",
        "  1  0\t1 \n\n  1  1  0\n",
        "1, 0, 1,\n,,,\n1, 1, 0,\n  \n",
        ",1,0,1,,\n,1,1,0,,\n",
        '"1","0","1"\n"1","1","0"\n',
        "TRUE,false,True\ntrue,TRUE,FALSE\n",
        "1.0,0e0,+1\n1.,10e-1,-0\n",
        "# surveyed 1999, 2004\n1,0,1\n% again\n1,1,0\n",
        "Moths of the fen,,\n\n1,0,1\n1,1,0\n",
        "Moths of the upper fen\n1 0 1\n1 1 0\n",
        '# a lone, "quote\n1,0,1\n#  1,1,1\n1,1,0\n',
        "# rows 2 columns 3\n# of moths\n1 0 1\n1 1 0\n# 0 0\n",
        "sep=;\n1;0;1\n1;1;0\n",
    ],
)
def test_spellings_of_a_bare_matrix(read, text):
    pd.testing.assert_frame_equal(read(text), pd.DataFrame(PRESENCE), check_index_type=True)


@pytest.mark.parametrize(
    ("text", "index", "columns"),
    [
        (",a,b,c\nx,1,0,1\ny,1,1,0", ["x", "y"], ["a", "b", "c"]),
        ("Moths\nmoth;a;b;NA\nx, y;1;0;1\nz;1;1;0", ["x, y", "z"], ["a", "b", "NA"]),
        ("plot 1\t1\t0\t1\nplot 2\t1\t1\t0", ["plot 1", "plot 2"], [0, 1, 2]),
        ('"x\ny",1,0,1\n#z,1,1,0', ["x\ny", "#z"], [0, 1, 2]),
        ("n,a,b,c\n% cover,1,0,1\n# eggs,1,1,0", ["% cover", "# eggs"], ["a", "b", "c"]),
        ("x;1;0;1\n# seen in 1999\n# eggs;1;1;0", ["x", "# eggs"], [0, 1, 2]),
        ("# Ito, 1999, 4, 17\n,a,b,c\nx,1,0,1\n%,1,1,0", ["x", "%"], ["a", "b", "c"]),
        ("# From biom\n#OTU ID\ta\tb\tc\n9\t1\t0\t1\n4\t1\t1\t0", ["9", "4"], ["a", "b", "c"]),
        ("#OTU ID\t7\t3\t5\n9\t1\t0\t1\n4\t1\t1\t0", ["9", "4"], ["7", "3", "5"]),
        ('n,"a\n# 1","b\n\n2",c\nx,1,0,1\ny,1,1,0', ["x", "y"], ["a\n# 1", "b\n\n2", "c"]),
        ('"n\n1";"a";"b";"c"\nx;1;0;1\ny;1;1;0', ["x", "y"], ["a", "b", "c"]),
        ("a,b,c\n1,0,1\n1,1,0", [0, 1], ["a", "b", "c"]),
        ('"7","3","9"\n1,0,1\n1,1,0', [0, 1], ["7", "3", "9"]),
        (",0,1,2\n0,1,0,1\n1,1,1,0", ["0", "1"], ["0", "1", "2"]),
        (",1990,1995,2004\nx,1,0,1\ny,1,1,0", ["x", "y"], ["1990", "1995", "2004"]),
        (",a,b,c\n17,1,0,1\n4,1,1,0", ["17", "4"], ["a", "b", "c"]),
        ('"","V1","V2","V3"\n"1",1,0,1\n"2",1,1,0', ["1", "2"], ["V1", "V2", "V3"]),
        ('"V1" "V2" "V3"\n"3" 1 0 1\n"8" 1 1 0', ["3", "8"], ["V1", "V2", "V3"]),
        ("a\tb\tc\nx\t1\t0\t1\ny\t1\t1\t0", ["x", "y"], ["a", "b", "c"]),
    ],
)
def test_labels_that_the_file_makes_plain(read, text, index, columns):
    table = read(text, header=False if columns == [0, 1, 2] else None)
    assert (table.values.tolist(), [*table.index], [*table.columns]) == (PRESENCE, index, columns)


@pytest.mark.parametrize(
    "rows",
    [
        [[7]],
        [[1, 2], [3, 4]],
        [[1, 2], [0, 1]],
        [[0, 1, 2], [1, 0, 1], [2, 1, 0]],
        [[1, 2, 3, 4]],
        [[1], [2], [3]],
        [[1, 0.5], [2, 0.25]],
        [[1, 2, 3], [2, 3, 1], [3, 1, 2]],
        [[1, 2, 3], [4, 5, 6], [7, 8, 10]],
        [[1, 2, 3], [4, 0, 6], [2, 8, 1]],
        [[1, 2, 0.5], [3, 1, 2], [2, 2, 1]],
        [[1, 0, 0], [0, 1, 0], [1, 1, 0]],
        (1 + np.minimum(*np.indices((7, 7)))).tolist(),
        np.random.default_rng(0).integers(100, size=(12, 3)).tolist(),
        [[1e200, 1e200], [1e-200, 1e-200], [1e200, 1e200]],
        *(np.arange(1, n * n + 1).reshape(n, n).tolist() for n in (3, 4, 5)),
        *(np.ones((n, n)).tolist() for n in (2, 3, 4)),
    ],
)
def test_plain_matrices_are_data(read, rows):
    assert read(as_csv(rows)).values.tolist() == rows


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0,1,2\n1,0,1\n1,1,0", {"header": True}),
        ("moth,1,2,3\nx,1,0,1\ny,1,1,0", {"header": True}),
        ("moth,2001,2003,2008\nx,1,0,1\ny,1,1,0", {"header": True}),
        ("moth,a,2,c\nx,1,0,1\ny,1,1,0", {"header": True}),
        ("a b c\n5 1 0 1\n9 1 1 0", {"header": True}),
        ("#NAME,a,b,c\n41,1,0,1\n7,1,1,0", {"label_columns": 1}),
        ("1998,1,0,1\n2003,1,1,0", {"label_columns": 1}),
        ("id,a,b,c\n41,1,0,1\n7,1,1,0", {"label_columns": 1}),
        ("x,p,,1,0,1\ny,q,rare,1,1,0", {"label_columns": 3, "header": False}),
        ("x,1,0,1\ny,1,1,0", {"header": False}),
        ("order,#,a,b,c\nx,1,1,0,1\ny,1,1,1,0", {"label_columns": 2}),
        ("a,b,#,c,d,e\nx,p,1,1,0,1\ny,q,1,1,1,0", {"label_columns": 3}),
        (",a,b,c\ntag,21,4,13\nx,1,0,1\ny,1,1,0", {"skip_rows": 1, "header": True}),
        ('"2" 1 0 1\n"1" 1 1 0', {"label_columns": 1}),
        ("21,4,13\n1,0,1\n1,1,0", {"header": True}),
        ("1,0,1,17\n1,1,0,40", {"footer_columns": 1}),
        ("101\n110", {"delimiter": ""}),
        ("ann 101\nbob 110", {"delimiter": "", "header": False}),
        ("1,0,1\n1,1,0\n2,1,1", {"footer_rows": 1}),
        ("x,1,0,1\ny,1,1,0\n,9,1,1", {"footer_rows": 1, "header": False}),
        (",a,b,c\nx,1,0,1\ny,1,1,0\nGrand total,9,9,9", {"footer_rows": 1}),
        ("1,0,1\n1,1,0\nSource: a survey", {"footer_rows": 1}),
        ("1,0,1,2\n1,1,0,2", {"footer_columns": 1}),
        ("a,b,c,note\n1,0,1,seen\n1,1,0,", {"footer_columns": 1}),
        (",a,b,c,All\nx,1,0,1,2\ny,1,1,0,2\nAll,2,1,1,4", {"footer_rows": 1, "footer_columns": 1}),
        ("2 3\n1 0 1\n1 1 0", {"skip_rows": 1}),
        ("north,north,south\na,b,c\n1,0,1\n1,1,0", {"skip_rows": 1}),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(read, text, options):
    with pytest.raises(ModelError) as caught:
        read(text)
    assert all(f"{name}={value!r}" in str(caught.value) for name, value in options.items())
    assert read(text, **options).values.tolist() == PRESENCE


@pytest.mark.parametrize(
    ("rows", "option", "value"),
    [
        ([[1, 2, 3, 4], [9, 2, 7, 5]], "header", False),
        ([[0, 1, 2], [3, 1, 4], [1, 5, 9], [2, 6, 5], [3, 5, 8]], "header", False),
        ([[0, 1, 2], [3, 1, 4], [1, 5, 9]], "header", False),
        ([[0, 7, 4], [1, 5, 9], [2, 6, 5]], "label_columns", 0),
        ([[0, 1], [0.5, 0.2], [0.1, 0.7]], "header", False),
        ([[1, 8], [2, 3], [3, 9], [4, 4]], "label_columns", 0),
        ([[0.33, 0.5], [0.33, 0.2], [0.67, 0.7]], "footer_rows", 0),
    ],
)
def test_a_doubt_can_be_settled_as_data(read, rows, option, value):
    with pytest.raises(ModelError, match=f"{option}={value}"):
        read(as_csv(rows))
    assert read(as_csv(rows), **{option: value}).values.tolist() == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n\n1,2\n3,\n5,7", "line 4, column 2 is empty"),
        ("1,0,1\n1,1\n0,0,1", "line 2, column 3 is empty"),
        ("1,0\n1,1,5\n0,1", "line 2, column 3: '5' lies beyond"),
        (",0,1\n1,1,0\n1,1,1", "line 1, column 1 is empty"),
        ("1,x\n1,1", "line 1, column 2: 'x'"),
        ("NA,NA\n1,1", "line 1, column 1: 'NA'"),
        ("50%,20%\n1,1", "line 1, column 1: '50%'"),
        ("1,1\n#N/A,1\n1,0", "line 2, column 1: '#N/A'"),
        ("x,1,1,0\n% y,1,1\nz,1,0,1", "line 2, column 4 is empty"),
        ("x,1,1\n% y,1,NA\nz,1,0", "line 2, column 3: 'NA'"),
        ("x 1 1\n% cover 1 0\nz 1 0", "line 2, column 4: '0' lies beyond"),
        ("1,1\n1,nan", "line 2, column 2: 'nan'"),
        ("1,1\n1,1_0", "line 2, column 2: '1_0'"),
        ("1,1e-400\n1,1", "'1e-400' is outside the range"),
        ("0.5,1e400\n1,1", "'1e400' is outside the range"),
        ("1,1e999999999\n1,1", "is outside the range"),
        ("1,250;3\n4;5", "'1,250' may hold a decimal mark"),
        ("1.250;3\n4;5", "'1.250' may hold a decimal mark"),
        ("1,5;3\n4;5.5", "line 2, column 2: '5.5'"),
        ('x,1,0\n"y,1,1\nz,0,1', "line 2 has a stray quote"),
        ("x,1,0\nsubtotal,1,0\nz,0,1", "line 2 ('subtotal') is labelled as totals; pass"),
        ("", "holds no rows"),
        ("a,b,c", "holds no numbers"),
    ],
)
def test_faults_are_located(read, text, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize("text", ["0,5;1,250\n2;3", "0,5 1,25\n2 3", '"0,5","1,25"\n2,3'])
def test_decimal_commas(read, text):
    assert read(text).values.tolist() == [[0.5, 1.25], [2, 3]]


@pytest.mark.parametrize(
    ("whole", "dtype"),
    [(2**53 + 1, np.int64), (2**63, object), (7**600, object)],
    ids=["53", "63", "1685"],
)
def test_whole_numbers_stay_exact(read, whole, dtype):
    values = read(f"{whole},1\n0,{whole}.0").values
    assert values.dtype == dtype
    assert values.tolist() == [[whole, 1], [0, whole]]


def test_text_options(read):
    assert read("1,250\n2", decimal=",").values.tolist() == [[1.25], [2]]
    assert read("1|0|1\n1|1|0", delimiter="|").values.tolist() == PRESENCE
    assert read("é,1".encode("cp1252"), encoding="cp1252", header=False).index[0] == "é"
    with pytest.raises(ModelError, match="encoding="):
        read("é,1".encode("cp1252"))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("skip_rows", -1),
        ("decimal", ";"),
        ("delimiter", "ab"),
        ("sheet", "a"),
        ("footer_columns", 5),
    ],
)
def test_bad_options(read, option, value):
    with pytest.raises(ModelError, match=f"{option}={value!r}"):
        read("1,0\n0,1", **{option: value})


def test_workbooks(tmp_path, read):
    book, path = Workbook(), tmp_path / "moths.XLSX"
    for row in [
        ["Moths"],
        [],
        [None, None, 7, 8, 9],
        [None, "x", True, 0, 1],
        [None, "y", 1, 1, 0],
    ]:
        book.active.append(row)
    spare = book.create_sheet("spare")
    spare.append(["Notes"])
    book.save(path)
    expected = pd.DataFrame(PRESENCE, ["x", "y"], ["7", "8", "9"])
    pd.testing.assert_frame_equal(read_matrix(path), expected)

    spare.append([0.1, 3])
    book.save(path)
    assert read_matrix(path, sheet="spare").values.tolist() == [[0.1, 3]]
    for options in {}, {"sheet": "absent"}:
        with pytest.raises(ModelError, match="'Sheet', 'spare'"):
            read_matrix(path, **options)
    with pytest.raises(ModelError, match="damaged"):
        read(path.read_bytes()[:-100], "cut.xlsx")


def test_each_answer_leads_to_the_next_question(read):
    text = "order,genus,#,21,4,13\nbees,Apis,1,1,0,1\nflies,Musca,1,1,1,0"
    with pytest.raises(ModelError, match="header=True"):
        read(text, label_columns=3)
    with pytest.raises(ModelError, match="label_columns=3"):
        read(text, header=True)
    with pytest.raises(ModelError, match="label_columns=3"):
        read(text, header=True, label_columns=2)
    assert read(text, header=True, label_columns=3).values.tolist() == PRESENCE


@pytest.mark.parametrize("side", range(4))
@pytest.mark.parametrize(
    "ids", [[3, 1, 7, 2, 5, 8, 4, 6], [2, 3, 5, 6, 8, 9, 11, 14], range(99, 27, -9)]
)
def test_a_numbering_is_asked_about_on_any_side(read, side, ids):
    data = np.random.default_rng(1).integers(10, size=(8, 8))
    assert np.array_equal(read(as_csv(data)), data)
    option = ["header", "label_columns", "footer_rows", "footer_columns"][side]
    with pytest.raises(ModelError, match=option):
        read(as_csv(np.insert(data, side // 2 * 8, ids, axis=side % 2)))


def test_a_zero_in_the_corner_of_two_numberings_hides_neither(read):
    with pytest.raises(ModelError, match=r"header=True.*label_columns=1"):
        read("0,0,1,2,3\n0,0,1,1,0\n1,1,0,1,1\n2,1,1,0,0\n3,0,1,0,0")


def test_merged_labels_come_back_whole(tmp_path):
    index = pd.MultiIndex.from_product(
        [["n", "s"], ["f", "h"], ["a", "b"]], names=["area", "kind", "plot"]
    )
    frame = pd.DataFrame(np.eye(8, 2, dtype=int), index, ["emperor", "tiger"])
    frame.to_excel(tmp_path / "moths.xlsx")
    pd.testing.assert_frame_equal(read_matrix(tmp_path / "moths.xlsx", label_columns=3), frame)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("% bip unweighted\n% 4 2 3\n1 1\n1 10\n2 1\n2 9", {}),
        ("2,9,1\n2,1,1\n1,1,1\n1,10,1", {}),
        ("left;right;score\nx;a;1\ny;a;1,0\ny;b;1\nx;c;1", {}),
        ("x;a;1,0\ny;a;1,0\ny;b;1,0\nx;c;1,0", {}),
        ("ann,7,1\nbob,7,1\nann,9,1\nbob,8,1", {}),
        ("source,target\n2,3\n1,2\n1,4\n2,2", {}),
        ("who,what\nx,a\ny,a\ny,b\nx,c", {"header": True}),
    ],
)
def test_lists_of_edges_are_read_when_asked(read, text, options):
    with pytest.raises(ModelError, match="edges=True"):
        read(text)
    matrix = read(text, edges=True, **options)
    assert matrix.toarray().tolist() == PRESENCE
    assert (len(matrix.index), len(matrix.columns)) == (2, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n1,3\n1,2", "line 3 repeats"),
        ("1,2,1\n,3,1", "line 2 does not name"),
        ("1,2,1\n1,3,\n2,2,1", "line 2, column 3 is empty"),
        ("% sym unweighted\n1 2\n2 3", "half a matrix"),
        ("1,2,1,1999", "footer_columns"),
        ("x,a\ny,b", "header=False"),
        ("0,1,2\nx,a,1\ny,b,1", "header=False"),
    ],
)
def test_faults_in_lists_of_edges(read, text, message):
    with pytest.raises(ModelError, match=message):
        read(text, edges=True)


def test_an_open_document_with_a_merged_label(read):
    def cell(value):
        kind = f'"float" office:value="{value}"' if isinstance(value, int) else '"string"'
        filled = f"<table:table-cell office:value-type={kind}><text:p>{value}</text:p>"
        return "<table:covered-table-cell/>" if value is None else f"{filled}</table:table-cell>"

    lines = [["area", *"abc"], *[["north", *PRESENCE[0]], [None, *PRESENCE[1]]] * 2]
    rows = "".join(f"<table:table-row>{''.join(map(cell, own))}</table:table-row>" for own in lines)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", f'<table:table table:name="moths">{rows}</table:table>')
    table = read(content.getvalue(), "moths.ods")
    assert (table.values.tolist(), [*table.index]) == (PRESENCE * 2, ["north"] * 4)


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_every_workbook_goes_to_the_same_reader(read, suffix):
    with pytest.raises(ModelError, match=r"not an \.xlsx, \.xls or \.ods"):
        read(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504), f"old.{suffix}")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "npy", "mtx", "mtx.gz"])
def test_a_missing_file(tmp_path, suffix):
    with pytest.raises(FileNotFoundError):
        read_matrix(tmp_path / f"absent.{suffix}")


def test_pandas_waits_for_a_table():
    code = "import sys, betheopt.io.matrix; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


shapes = st.tuples(st.integers(2, 6), st.integers(2, 6))
delimiters = st.sampled_from(",;\t ")


@given(arrays(np.int64, shapes, elements=st.integers(0, 1)), delimiters, st.booleans())
@settings(max_examples=100)
def test_a_binary_matrix_needs_no_options(read, matrix, sep, labelled):
    text = pd.DataFrame(matrix).to_csv(sep=sep, header=labelled, index=labelled)
    assert np.array_equal(read(text), matrix)


@given(arrays(np.float64, shapes, elements=st.floats(-1e308, 1e308)), delimiters)
def test_floats_come_back_to_the_last_bit(read, matrix, sep):
    text = pd.DataFrame(matrix).to_csv(sep=sep)
    table = read(text, header=True, label_columns=1, footer_rows=0, footer_columns=0, decimal=".")
    assert np.array_equal(table.values.astype(float), matrix)


@given(st.lists(st.sampled_from([*'012,,;\t \n\n"#.-ex\0²', "NA", "1e400", "Total"]), max_size=25))
@settings(max_examples=400)
def test_any_text_is_read_or_refused(read, pieces):
    with contextlib.suppress(ModelError):
        values = read("".join(pieces)).values
        assert values.size
        assert all(abs(value) < np.inf for value in values.flat)
