from array import array

from hypothesis import given, strategies as st

from gym_core.results.table import between, bounds_of, order_by, rearrange

indices = st.integers(-3, 3) | st.sampled_from([-(2**63), 2**63 - 1])


@given(st.lists(st.tuples(indices, indices)))
def test_rows_are_sorted_and_grouped_as_tuples_would_be(pairs):
    rows = [(*pair, number) for number, pair in enumerate(pairs)]
    columns = [array("q", [row[at] for row in rows]) for at in range(3)]
    rearrange(columns, order_by(columns[0], columns[1]))
    assert list(zip(*columns, strict=True)) == sorted(rows)
    groups = [set(columns[0][part]) for part in between(bounds_of(columns[0]))]
    assert groups == [{major} for major in sorted(set(columns[0]))]
