import datetime
import json
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import numpy
import pytest
from hypothesis import given, strategies as st

from gym_core import jsonio

texts = st.text(st.sampled_from('a"\\\n\x00\x85\u2028\u2029é🎲\ud83c'))
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**30), 10**30)
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)


@given(values)
def test_a_value_is_one_line_that_any_reader_gets_back(value):
    line = jsonio.dump_line(value)
    assert len(line.decode().splitlines()) == 1
    assert repr(json.loads(line)) == repr(jsonio.loads(line)) == repr(value)


@pytest.mark.parametrize("neighbour", [1, 10**30, "\ud83c"], ids=["plain", "huge", "surrogate"])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (float("nan"), None),
        (float("-inf"), None),
        (numpy.float32(0.5), 0.5),
        (numpy.bool_(True), True),
        (numpy.arange(4)[::2], [0, 2]),
        (set("dcbae"), list("abcde")),
        (Path("a/b"), "a/b"),
        (datetime.date(2024, 1, 5), "2024-01-05"),
        (MappingProxyType({"a": (1, 2)}), {"a": [1, 2]}),
        ({1: "a", "b": 2, (1, 2): 3, None: 4}, {"1": "a", "b": 2, "[1, 2]": 3, "null": 4}),
    ],
)
def test_a_python_value_is_written_alike_whatever_stands_beside_it(value, expected, neighbour):
    assert repr(json.loads(jsonio.dumps([value, neighbour]))) == repr([expected, neighbour])
    assert json.loads(jsonio.dumps([value, neighbour], sort_keys=True)) == [expected, neighbour]


def test_what_cannot_be_json_is_a_value_error():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        jsonio.dumps(loop)
    with pytest.raises(ValueError, match="nested too deeply"):
        jsonio.loads("[" * 100_000)
    with pytest.raises(ValueError, match="thousands of digits"):
        jsonio.loads("9" * 5000)


@pytest.mark.parametrize("opening, end", [("[", "]"), ('{"a":', "}")])
def test_a_value_that_is_nested_hundreds_deep_is_written_as_it_was_read(opening, end):
    text = (opening * 700 + "1" + end * 700).encode()
    assert jsonio.dumps(jsonio.loads(text)) == text


@pytest.mark.parametrize("char", "\x85\u2028\u2029")
def test_a_unicode_line_break_is_escaped(char):
    assert jsonio.dump_line(char) == json.dumps(char).encode() + b"\n"


def test_writing_a_path_does_not_import_numpy():
    code = "import pathlib, sys, gym_core.jsonio as j; j.dumps(pathlib.Path()); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("opening", [b"[", b'{"a":', b'[{"a":'])
def test_json_may_be_too_deep_only_with_more_brackets_than_the_limit(opening):
    levels = jsonio.MAX_DEPTH // (opening.count(b"[") + opening.count(b"{"))
    assert not jsonio.may_be_too_deep(opening * levels)
    assert jsonio.may_be_too_deep(opening * (levels + 1))
