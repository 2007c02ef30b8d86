import contextlib
import itertools
import sqlite3
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from gym_core import GymError
from gym_plugins.environments.sql.ordering import inner_limits, read_clauses
from gym_plugins.environments.sql.references import difference, expected_result
from gym_plugins.environments.sql.results import same_rows

DATABASE = "CREATE TABLE t (name TEXT, n INT); INSERT INTO t VALUES ('a', 2), ('b', 1), ('c', 2), ('d', NULL);"
COUNT = "WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < 100000000) SELECT"


@pytest.fixture
def outcome(play):
    def grade(sql, answer, database=DATABASE, **options):
        task = {"question": "Which?", "database": database, "answer": answer}
        rollout = play("sql", f"```sql\n{sql}\n```", task=task, environment_options=options)
        assert rollout.failure is None, rollout.failure
        assert rollout.reward == (rollout.verdict.details["outcome"] == "passed")
        return rollout.verdict.details["outcome"]

    return grade


@pytest.mark.parametrize(
    ("sql", "answer", "expected"),
    [
        ("SELECT name FROM t ORDER BY name DESC", "SELECT name FROM t", "passed"),
        ("SELECT name FROM t ORDER BY name DESC", "SELECT name FROM (SELECT * FROM t ORDER BY n)", "passed"),
        ("SELECT name FROM t", "SELECT name FROM t ORDER BY n -- lowest first", "wrong_answer"),
        ("SELECT name FROM t ORDER BY n, name DESC", "SELECT name FROM t ORDER BY n;", "passed"),
        ("SELECT name FROM t ORDER BY n, name DESC", "SELECT name FROM t ORDER BY n, name LIMIT 9", "wrong_answer"),
        ("SELECT 'c'", "SELECT name FROM t ORDER BY n DESC LIMIT 1", "passed"),
        ("VALUES ('b'), ('c')", "SELECT name FROM t WHERE n ORDER BY n DESC LIMIT 2 OFFSET 1", "wrong_answer"),
        ("VALUES ('c'), ('b')", "SELECT name FROM t WHERE n ORDER BY n DESC LIMIT 2 OFFSET 1", "passed"),
        ("SELECT DISTINCT n FROM t", "SELECT n FROM t", "wrong_answer"),
        ("SELECT name, n FROM t", "SELECT name FROM t", "wrong_answer"),
        ("SELECT 0.1 + 0.2, 2.0, x'ff'", "SELECT 0.3, 2, x'ff'", "passed"),
        ("SELECT '2'", "SELECT 2", "wrong_answer"),
        ("SELECT 9007199254740993", "SELECT 9007199254740992", "wrong_answer"),
        ("SELECT value FROM json_each('[2]')", "SELECT 2", "passed"),
        (f"{COUNT} i FROM c", "SELECT 1", "wrong_answer"),
        ("SELECT CAST(x'ff' AS TEXT)", "SELECT 1", "wrong_answer"),
        ("SELECT '\ud800\0'", "SELECT 1", "error"),
        ("SELECT 1; SELECT 1", "SELECT 1", "error"),
        ("DELETE FROM t RETURNING name", "SELECT name FROM t", "error"),
        ("ATTACH 'other' AS other", "SELECT 1", "error"),
        ("PRAGMA query_only", "SELECT 1", "error"),
    ],
)
def test_results_decide(outcome, sql, answer, expected):
    assert outcome(sql, answer) == expected


def test_limits_are_the_models_mistakes(outcome):
    assert outcome(f"{COUNT} count(*) FROM c", "SELECT 1", timeout=1) == "timeout"
    assert outcome("SELECT hex(zeroblob(100000000))", "SELECT 1", memory_mb=128) == "error"
    assert outcome(f"SELECT '{'é' * 12_000_000}'", "SELECT 1", memory_mb=128) == "error"


def test_a_file_is_asked_about_by_its_schema_and_left_unchanged(play, outcome):
    with contextlib.closing(sqlite3.connect("my data.sqlite")) as connection:
        connection.executescript(DATABASE)
    before = Path("my data.sqlite").read_bytes()
    assert outcome("SELECT max(n) FROM t", "SELECT 2", "my data.sqlite") == "passed"
    assert outcome("DROP TABLE t", "SELECT 2", "my data.sqlite") == "error"
    with pytest.raises(GymError, match="gives no rows"):
        outcome("SELECT 1 WHERE 0", "SELECT n FROM t WHERE n > 5", "my data.sqlite")
    with pytest.raises(GymError, match=r"takes more than the 0\.05 s"):
        outcome("SELECT 1", f"{COUNT} count(*) FROM c", "my data.sqlite", timeout=0.05)
    assert Path("my data.sqlite").read_bytes() == before
    rollout = play("sql", "No idea.", task={"question": "Which?", "database": "my data.sqlite", "answer": "SELECT 2"})
    assert "CREATE TABLE t (name TEXT, n INT);\n\nWhich?" in rollout.request.input[0]["content"]
    assert rollout.verdict.details["extracted_answer"] is None


def test_a_file_is_refused_while_its_log_has_changes(outcome):
    with contextlib.closing(sqlite3.connect("live.db")) as connection:
        connection.executescript(f"{DATABASE} PRAGMA journal_mode = WAL; INSERT INTO t VALUES ('e', 9);")
        with pytest.raises(GymError, match=r"has changes in live\.db-wal"):
            outcome("SELECT 9", "SELECT max(n) FROM t", "live.db")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert outcome("SELECT 9", "SELECT max(n) FROM t", "live.db") == "passed"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": "SELECT nothing_here FROM t"}, "no such column"),
        ({"answer": "SELECT n FROM t WHERE n > 5"}, "gives no rows"),
        ({"answer": "SELECT max(n) FROM t WHERE n > 5"}, "only NULL"),
        ({"answer": "SELECT name FROM t ORDER BY random() LIMIT 1"}, "calls random"),
        ({"answer": "SELECT name FROM (SELECT n, name FROM t ORDER BY n DESC LIMIT 1)"}, "cuts through a tie"),
        ({"answer": "SELECT json(iif(name = 'd', '{', 1)) FROM t"}, "malformed JSON"),
        ({"answer": "DELETE FROM t"}, "one query"),
        ({"database": "missing.db"}, "cannot be opened"),
        ({"database": "ATTACH 'made' AS made;"}, "does not run"),
        ({"database": "VACUUM INTO 'made';"}, "does not run"),
        ({"question": None}, "'question' or 'input'"),
    ],
)
def test_an_ungradable_row_is_refused(play, change, message):
    with pytest.raises(GymError, match=message):
        play("sql", "", task={"question": "Which?", "database": DATABASE, "answer": "SELECT n FROM t"} | change)
    assert not Path("made").exists()


@given(st.lists(st.sampled_from(["ORDER BY 1", " ", "'", "(", ")", "--", "LIMIT", ";", '"'])).map("".join))
def test_only_the_outermost_order_counts(text):
    quoted = text.replace("'", "''")
    sql = f"SELECT '{quoted}' /* {text} */, rank() OVER (ORDER BY n) FROM t"
    assert not read_clauses(sql).is_ordered and not inner_limits(sql)
    clauses = read_clauses(f"{sql} order by n limit 2, 1;")
    assert (clauses.body, clauses.is_ordered, clauses.offset) == (f"{sql} order by n ", True, " 2")


def is_right(reference, rows, database=DATABASE):
    return difference(database, reference, rows, expected_result(database, reference, 10)[1], 1e-9) is None


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2)), min_size=3, max_size=5), st.data())
def test_exactly_the_results_that_some_order_of_the_ties_gives_are_right(rows, data):
    offset, count = data.draw(st.integers(0, 2)), data.draw(st.integers(1, 2))
    database = f"CREATE TABLE t (name, n); INSERT INTO t VALUES {', '.join(map(str, rows))}"
    reference = f"SELECT name FROM t ORDER BY n LIMIT {count} OFFSET {offset} -- cut"
    orders = (sorted(order, key=lambda row: row[1]) for order in itertools.permutations(rows))
    right = {tuple(name for name, _ in order[offset : offset + count]) for order in orders}
    for names in itertools.product("abc", repeat=min(count, len(rows) - offset)):
        assert is_right(reference, [[name] for name in names], database) == (names in right)


def test_a_limit_with_no_order_takes_any_rows_unless_an_order_is_implied():
    assert is_right("SELECT name FROM t WHERE n LIMIT 2", [["c"], ["b"]])
    assert not is_right("SELECT name FROM t WHERE n LIMIT 2", [["c"], ["d"]])
    assert not is_right("SELECT name FROM t WHERE n LIMIT 2", [["c"], ["c"]])
    assert not is_right("SELECT name FROM (SELECT * FROM t ORDER BY name) LIMIT 1", [["c"]])
    assert not is_right(
        "SELECT name FROM v LIMIT 1", [["c"]], f"{DATABASE} CREATE VIEW v AS SELECT * FROM t ORDER BY 1"
    )
    assert not is_right(f"{COUNT} i FROM c LIMIT 1", [[5]])


@pytest.mark.parametrize(("kills", "reward"), [(2, 1), (99, None)])
def test_a_kill_from_outside_is_never_a_zero(play, monkeypatch, tmp_path, kills, reward):
    python = tmp_path / "python"
    python.write_text(
        f"#!/bin/sh\necho >> {tmp_path}/runs\n[ $(wc -l < {tmp_path}/runs) -le {kills} ] && echo open && kill -9 $$\n"
        f'exec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    task = {"question": "Which?", "database": DATABASE, "answer": "SELECT 1"}
    assert play("sql", "SELECT 1", task=task, sandbox="local").reward == reward


@given(st.lists(st.tuples(*[st.none() | st.integers() | st.floats(allow_nan=False) | st.text()] * 2)), st.randoms())
def test_rows_match_in_any_order_but_not_with_one_more(rows, random):
    assert same_rows(random.sample(rows, len(rows)), rows, 1e-9)
    assert not same_rows([*rows, (1, 1)], rows, 1e-9)
