import contextlib
import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import betheopt as bo

HEAD = """network pond { }
variable frost { type discrete [ 2 ] { hard, light }; }
variable depth { type discrete [ 3 ] { <1, 1-2.5, n/a }; }
variable ice { type discrete [ 2 ] { thick, thin }; }
probability ( frost ) { table 0.3, 0.7; }
probability ( depth ) { table 0.5, 0.25, 0.25; }
"""
ROWS = """probability ( ice | frost, depth ) {
  (hard, <1) 0.1, 0.9; (light, <1) 0.4, 0.6; (hard, 1-2.5) 0.2, 0.8;
  (light, n/a) 0.6, 0.4; (hard, n/a) 0.3, 0.7; (light, 1-2.5) 0.5, 0.5;
}
"""
POND = HEAD + ROWS
THICK = np.array([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("bif") / "net.bif.gz"

    def read(text, evidence=None):
        path.write_bytes(gzip.compress(text.encode()))
        return bo.read_bif(path, evidence)

    return read


@pytest.mark.parametrize(
    "text",
    [
        POND,
        ROWS + HEAD,
        "\ufeff" + POND.replace("\n", "\r\n"),
        POND.replace(",", " ").replace("|", " "),
        re.sub(r"\s*([{}()\[\],|;])\s*", r"\1", POND),
        re.sub(r"\b(ice|frost|thick|hard)\b", r'"\1"', POND),
        POND.replace("{ type", '{ // a } note\n property "at = (1; 2)" ;/* {\n */property x; type'),
        POND.replace("(light, 1-2.5)", "default"),
        POND.replace("{\n  (hard", "{ /**/ property at = a//b /* c ;\n  (hard"),
        POND.replace("{ }", "{ property note = it's 5\" http://x.org/{a} ; }"),
        POND.replace("{ }", "{ property note = see\n (Ito 1999) for more; }"),
        "The probability of ice\n" + POND.replace("}\n", "}\n# a network; see below\n") + "End.",
        HEAD + "probability (ice | frost, depth) { table .1 .2 .3 .4 .5 .6 .9 .8 .7 .6 .5 .4; }",
    ],
)
def test_spellings_of_one_network(read, text):
    result = bo.exact(read(text, {"ice": "thick"}), marginals=True)
    joint = np.outer([0.3, 0.7], [0.5, 0.25, 0.25]) * THICK
    assert result.log_z == pytest.approx(np.log(joint.sum()))
    expected = dict(zip(["<1", "1-2.5", "n/a"], joint.sum(axis=0) / joint.sum(), strict=True))
    assert result.marginals["depth"].to_dict() == pytest.approx(expected)


def test_names_may_hold_spaces_and_keywords(read):
    text = POND.replace("hard", "very hard").replace("frost", "table").replace("thin", "property")
    assert read(text).names.states[::2] == (("very hard", "light"), ("thick", "property"))


@pytest.mark.parametrize("states", [("(0, 30]", "(30, 60]"), ("]0, 1[", "a (b, c)"), ("x://", "(")])
def test_states_may_hold_commas_in_brackets(read, states):
    model = read(POND.replace("hard", states[0]).replace("light", states[1]))
    assert model.names.states[0] == states
    assert np.exp(model.log_weight([1, 2, 0])) == pytest.approx(0.7 * 0.25 * THICK[1, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "declares no variable"),
        ('<?xml version="1.0"?>', "is XML"),
        (HEAD, "'ice' has no probability block"),
        (POND + "varible snow { }", "line 11: 'varible snow { }' is no whole"),
        (POND.replace("(hard, n/a)", "default 1 0; default"), "default of 'ice' is given twice"),
        (POND + "variable snow", "line 11: 'variable snow' is no whole"),
        (POND.replace("0.5;\n", "0.5; property x\n default 1 0;"), "cannot read 'property x"),
        (POND + ROWS, "line 11: 'ice' has a second"),
        (POND.replace("[ 3 ]", "[ 4 ]"), "line 3: variable 'depth' declares 4"),
        (POND.replace("discrete", "continuous"), "line 2: variable 'frost' needs a type"),
        (POND.replace("| frost", "| snow"), "line 7: variable 'snow' is not declared"),
        (POND.replace("(hard, n/a)", "(n/a, hard)"), "row (n/a, hard) of 'ice' must name"),
        (POND.replace("(hard, n/a)", "(light, n/a)"), "repeats an earlier entry"),
        (POND.replace("(hard, n/a) 0.3, 0.7;", ""), "frost = hard, depth = n/a) is missing"),
        (POND.replace("0.3, 0.7; }", "0,3, 0,7; }"), "has 4 entries, where 2"),
        (POND.replace("0.3, 0.7; }", "30, 70; }"), "P(frost) is [30.0, 70.0]"),
        (POND.replace("( frost ) { table", "( frost | ice ) { default"), "form a cycle"),
    ],
)
def test_faults_are_located(read, text, message):
    with pytest.raises(bo.ModelError, match=re.escape(message)):
        read(text)


def test_a_file_cut_inside_a_block_is_refused(read):
    for length in range(len(HEAD), len(POND) - 1):
        with pytest.raises(bo.ModelError):
            read(POND[:length])


@settings(max_examples=200)
@given(st.integers(0, len(POND)), st.integers(0, 9), st.text('{}();,|"/* 1.e-x\n', max_size=3))
def test_damage_is_read_or_refused(read, start, length, patch):
    with contextlib.suppress(bo.ModelError):
        model = read(POND[:start] + patch + POND[start + length :])
        assert abs(bo.exact(model).log_z) < 0.07
