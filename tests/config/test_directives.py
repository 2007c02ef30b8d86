import pytest
from hypothesis import given, strategies as st

from gym_core import GymError
from gym_core.nemo.configs import apply_directives

TREES = st.recursive(
    st.integers() | st.lists(st.integers(), max_size=2),
    lambda children: st.dictionaries(st.sampled_from("abc"), children, max_size=3),
    max_leaves=8,
).map(lambda value: {"a": value})


def nested(value, depth):
    return nested({"a": value}, depth - 1) if depth else value


def applied(tree):
    return apply_directives(tree)[0]


def test_heirs_share_a_source_which_then_is_gone_and_a_copy_leaves_it():
    base = {"x": {"keep": 1, "drop": 2}, "list": [1, 2]}
    tree = {
        "first": {"_inherit_from": "base", "x": {"_delete_key": "drop, absent"}, "list": [3]},
        "base": base,
        "second": "${inherit_from:base}",
        "deep": {"third": {"_copy": "other.inner", "more": True}},
        "other": {"inner": {"a": 1}},
        "heir_of_heir": {"_copy": "first"},
    }
    first = {"x": {"keep": 1}, "list": [3]}
    assert applied(tree) == {
        "first": first,
        "second": base,
        "deep": {"third": {"a": 1, "more": True}},
        "other": {"inner": {"a": 1}},
        "heir_of_heir": first,
    }


@given(TREES, TREES)
def test_the_order_of_keys_does_not_matter_and_nothing_is_shared(source, changes):
    tree = {"source": source, "heir": {"_inherit_from": "source", **changes}, "twin": "${copy:source}"}
    result = applied(tree)
    assert result == applied(dict(reversed(tree.items()))) == applied(result)
    assert result.keys() == {"heir", "twin"} and result["twin"] == source and result["twin"] is not source


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ({"a": {"_copy": "b"}, "b": {"_copy": "a"}}, "builds on itself"),
        ({"a": {"_inherit_from": "mcqaa"}, "mcqa": {}}, "Did you mean 'mcqa'"),
        ({"a": {"_copy": ["b"]}}, "dotted path"),
        ({"a": {"_copy": "b", "x": 1}, "b": 5}, "not a mapping"),
        ({"k0": 1} | {f"k{n + 1}": nested({"_copy": f"k{n}"}, 40) for n in range(30, -1, -1)}, "too deeply"),
        ({"k0": 1} | {f"k{n + 1}": [f"${{copy:k{n}}}"] * 10 for n in range(9)}, "the limit"),
    ],
)
def test_a_bad_directive_is_named(tree, words):
    with pytest.raises(GymError, match=words):
        applied(tree)
