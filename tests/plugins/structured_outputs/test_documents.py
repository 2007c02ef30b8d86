import csv
import io
import json
from xml.sax.saxutils import escape

import pytest
import yaml
from hypothesis import given, strategies as st

from gym_plugins.environments.structured_outputs.documents import read_document
from gym_plugins.environments.structured_outputs.grading import grade
from gym_plugins.environments.structured_outputs.preset_grading import grade_text

FORMATS = ["json", "yaml", "xml", "toml", "csv"]
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
WORDS = st.text("ab <&,'\"é", min_size=1).map(str.strip).filter(bool)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS.filter("<<".__ne__), inner, max_size=3),
    max_leaves=8,
)
SHARDS = [*"{}[]<>\"',:=&*!#-?|\n\r\t \0\ud800", "a", "1", "<a>", "</a>", "```", "!!int ", "!!bool ", "<<", "\\U9999"]
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(30))


def record(**properties):
    return {"type": "object", "properties": properties}


def array(items):
    return {"type": "array", "items": items}


@pytest.mark.parametrize(
    ("format", "text", "schema", "value"),
    [
        ("yaml", "[no, 12:30, 2031-03-09]", {}, ["no", "12:30", "2031-03-09"]),
        ("yaml", "[1e3, 010, 0x1f, ~, True]", {}, [1e3, 10, 31, None, True]),
        ("yaml", "1: !!str 2\nb: '3'", {}, {"1": "2", "b": "3"}),
        ("yaml", "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", {}, {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ("toml", "day = 2031-03-09", {}, {"day": "2031-03-09"}),
        ("xml", "<r><n>7</n><s>007</s></r>", record(n=INTEGER, s=STRING), {"n": 7, "s": "007"}),
        ("xml", "<r><n>7</n></r>", record(r=record(n=INTEGER)), {"r": {"n": 7}}),
        ("xml", "<r><n>1</n><n>2</n></r>", record(n=array(INTEGER)), {"n": [1, 2]}),
        ("xml", "<r><n>1</n></r>", record(n=array(INTEGER)), {"n": [1]}),
        ("xml", "<r><n><item>1</item></n></r>", record(n=array(INTEGER)), {"n": [1]}),
        ("xml", "<r><n/><s/></r>", record(n=array(INTEGER), s=STRING), {"n": [], "s": ""}),
        ("xml", "<r><p><x>1</x></p></r>", record(p=array(record(x=INTEGER))), {"p": [{"x": 1}]}),
        ("xml", "<r><item><item>a</item></item></r>", array(record(item=STRING)), [{"item": "a"}]),
        ("xml", "<r><item><item>a</item></item><item/></r>", array(record(item=STRING)), [{"item": "a"}, {}]),
        ("xml", "<r><item>a</item></r>", array(record(item=STRING)), [{"item": "a"}]),
        ("xml", '<r xmlns="urn:x"><n>7</n></r>', record(n=INTEGER), {"n": 7}),
        ("csv", "\ufeffn\r\n1\r\n", record(n=INTEGER), {"n": 1}),
        ("yaml", "[--.inf, !!float 1]", {}, ["--.inf", 1]),
        ("xml", '<r id="4">hi</r>', record(**{"@id": INTEGER}), {"@id": 4, "#text": "hi"}),
        ("xml", "<r><n>1</n></r>", record(n={"$ref": "#/$defs/n"}) | {"$defs": {"n": INTEGER}}, {"n": 1}),
        ("xml", "<r><n/></r>", record(n={"anyOf": [INTEGER, {"type": "null"}]}), {"n": None}),
        ("csv", 'n, s\n1, "a,b"\n,c', array(record(n=INTEGER, s=STRING)), [{"n": 1, "s": "a,b"}, {"s": "c"}]),
        ("csv", "n,b\n1_0,TRUE", record(n=INTEGER, b={"type": "boolean"}), {"n": "1_0", "b": True}),
    ],
)
def test_reading(format, text, schema, value):
    assert json.dumps(read_document(text, format, schema)) == json.dumps(value)


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("json", '{"a": 1, "a": 2}', "twice"),
        ("json", "[NaN]", "finite"),
        ("json", "[1e999]", "finite"),
        ("json", "[1] [2]", "Extra data"),
        ("json", "[" * 200 + "]" * 200, "deep"),
        ("json", "[" * 100_000, "deep"),
        ("yaml", "a: 1\na: 2", "twice"),
        ("yaml", "a: .nan", "finite"),
        ("yaml", "a: !!int x", "tag"),
        ("yaml", "a: 1\n---\na: 2", "single document"),
        ("yaml", "!!python/object/apply:builtins.len [[1]]", "tag"),
        ("yaml", "- " * 5000 + "a", "deep"),
        ("yaml", "&a [*a]", "aliases"),
        ("yaml", ALIAS_BOMB, "aliases"),
        ("yaml", MERGE_BOMB, "aliases"),
        ("yaml", f"[&a {'x' * 5000}, {'*a, ' * 500}]", "aliases"),
        ("xml", f'<!DOCTYPE r [<!ENTITY e0 "x">{ENTITIES}]><r>&e30;</r>', "entities"),
        ("xml", '<!DOCTYPE r [<!ENTITY e SYSTEM "note.txt">]><r>&e;</r>', "entities"),
        ("xml", "<a>" * 100_000, "deep"),
        ("toml", "a = " + "[" * 5000, "deep|nested"),
        ("toml", "a." * 100_000, "deep"),
        ("toml", "['#' . " + "\"a.\" . 'b'." * 50_000, "deep"),
        ("yaml", "[" * 150, "deep"),
        ("toml", "a = inf", "finite"),
        ("csv", "I don't know.", "at least one row"),
        ("csv", "a,b\n1", "2 cells"),
        ("csv", "a,a\n1,2", "twice"),
    ],
    ids=lambda value: value[:20],
)
def test_refusing(format, text, message):
    with pytest.raises(ValueError, match=message):
        read_document(text, format, {})


@pytest.mark.parametrize("bomb", [ALIAS_BOMB, MERGE_BOMB], ids=["alias", "merge"])
def test_the_preset_refuses_bombs_too(bomb):
    assert grade_text(bomb, "yaml", {}, True).error_type == "parse_error"


@given(VALUES)
def test_json_and_yaml_round_trip(value):
    assert read_document(json.dumps(value), "json", {}) == value
    assert read_document(yaml.safe_dump(value), "yaml", {}) == value


@given(st.lists(st.fixed_dictionaries({"n": st.integers(), "s": WORDS}), min_size=1, max_size=4))
def test_xml_csv_and_toml_round_trip(rows):
    schema = array(record(n=INTEGER, s=STRING))
    items = "".join(f"<item><n>{row['n']}</n><s>{escape(row['s'])}</s></item>" for row in rows)
    assert read_document(f"<all>{items}</all>", "xml", schema) == rows
    csv.writer(table := io.StringIO()).writerows([("n", "s"), *((row["n"], row["s"]) for row in rows)])
    assert read_document(table.getvalue(), "csv", schema) == rows
    tables = "".join(f"[[all]]\nn = {row['n']}\ns = {json.dumps(row['s'])}\n" for row in rows)
    assert read_document(tables, "toml", {}) == {"all": rows}


@pytest.mark.parametrize("format", FORMATS)
@given(st.lists(st.sampled_from(SHARDS)).map("".join))
def test_any_text_is_scored(format, text):
    schema = record(a=array(INTEGER), b=STRING) | {"required": ["a", "b"]}
    assert grade(text, format, schema, None, False).error_type in ("parse_error", "validation_error")
    assert grade_text(text, format, schema, True).error_type in ("parse_error", "validation_error")


@pytest.mark.parametrize(
    ("format", "text", "schema", "error"),
    [
        ("json", '{"n": 1}', record(n=INTEGER, s=STRING), "validation_error"),
        ("json", '{"n": 1, "s": ""}', record(n=INTEGER), "validation_error"),
        ("json", "{}", {"anyOf": [record(n=INTEGER)]}, None),
        ("json", '{"properties": 1}', record(properties=INTEGER), None),
        ("yaml", "s: no", record(s=STRING), "validation_error"),
        ("xml", "<r><n><i>1</i><i>2</i></n><s/></r>", record(r=record(n=array(INTEGER), s=STRING)), None),
        ("xml", "<r><n>1</n></r>", record(n=INTEGER), "validation_error"),
        ("csv", "n,m\n1,", array(record(n=INTEGER, m={"type": ["integer", "null"]})), None),
        ("csv", "n\n1,2", array(record(n=INTEGER)), "validation_error"),
    ],
)
def test_the_presets_rules(format, text, schema, error):
    assert grade_text(text, format, schema, True).error_type == error


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_in_a_toml_string_or_comment_are_no_nesting(quote):
    dots = "a." * 200
    assert read_document(f"a.b = {quote}{dots}{quote} # {dots}", "toml", {}) == {"a": {"b": dots}}


@pytest.mark.parametrize(
    ("items", "reward"),
    [
        ([1, True, "1", [1], [True], {"a": 1}, {"a": True}, [], {}, None, [False, 1]], 1),
        ([1, 1.0], 0),
        ([[1], [True], [1]], 0),  # The library sorts them, and then compares only neighbours.
        ([{"a": 1, "b": 2}, {"b": 2, "a": 1}], 0),
        ([{"a": number} for number in range(5000)], 1),
    ],
    ids=range(5),
)
def test_unique_items(items, reward):
    assert grade(json.dumps(items), "json", {"uniqueItems": True}, None, False).reward == reward
