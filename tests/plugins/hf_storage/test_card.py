from fnmatch import fnmatchcase

import pytest
from hypothesis import given, strategies as st

from gym_plugins.storages.hf_storage.card import matching

FILES = ["a.jsonl", "data/train-1.csv", "data/x/train-2.csv", "data/.train-3.csv", "data/train.txt", "b[1].json"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("data/train*", ["data/train-1.csv"]),
        ("data/**/train-?.csv", ["data/train-1.csv", "data/x/train-2.csv"]),
        ("data/**", ["data/train-1.csv", "data/x/train-2.csv"]),
        ("**/train-[!1].csv", ["data/x/train-2.csv"]),
        ("b[1].json", ["b[1].json"]),
    ],
)
def test_globs(pattern, found):
    assert matching(pattern, FILES) == found


@given(st.text("ab1*?[]!-^\\(+", min_size=1, max_size=6), st.text("ab1-^", min_size=1, max_size=3))
def test_in_one_folder_a_glob_means_what_it_does_in_a_shell(pattern, stem):
    name = f"{stem}.csv"
    assert bool(matching(f"{pattern}*.csv", [name])) == fnmatchcase(name, f"{pattern}*.csv")
