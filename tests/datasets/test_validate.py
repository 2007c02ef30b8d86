"""`gym dataset validate FILE`."""

import json

import pytest
from hypothesis import given, strategies as st

from gym_core import read_rows
from gym_core.operations.validate import HeldOut, wordings
from tests.storages.fixtures import jsonl

LONG = "A farmer has 1,200 apples and sells 35 of them each day at the market in town. How many are left after 6 days?"


@pytest.fixture
def validate(cli, write):
    def run(text, more="", status=1, name="tasks.jsonl"):
        write({name: text})
        return json.loads(cli(f"dataset validate {name} --json {more}", status).stdout)

    return run


def test_every_faulty_row_is_reported_with_its_line(validate):
    text = jsonl({"input": "a", "answer": "a"}, {"input": "b", "anwser": "b"}, [1]) + "{oops\n\n" + jsonl({"answer": 1})
    report = validate(text, "--environment exact_match")
    assert (report["valid"], report["rows"], report["faulty_rows"]) == (False, 5, 4)
    expected = [
        "line 2: 'answer' is missing. Is it the field 'anwser'?",
        "line 3: a row",
        "line 4: not",
        "line 6: the row",
    ]
    assert all(one in error for one, error in zip(expected, report["errors"], strict=True))


def test_a_table_is_read_as_a_run_would_read_it(validate):
    text = "Quiz\nQ;Gold\nWhy?;so\nWho?;me;you\nHow?;\n"
    errors = validate(text, "--environment exact_match --columns input=Q,answer=Gold", name="tasks.csv")["errors"]
    assert "line 4: the row has 3 values" in errors[0] and "line 5: 'answer'" in errors[1] and len(errors) == 2


@pytest.mark.parametrize(("text", "said"), [("", "holds no tasks"), ('[{"input": "a"} {', "Nothing after that")])
def test_a_file_that_cannot_be_read_to_its_end(validate, text, said):
    assert said in validate(text)["errors"][0]


def test_duplicates_are_warnings_unless_strict(validate, cli):
    rows = [{"input": "What is 2+3?", "answer": 5}, {"input": "What is 2*3?"}, {"answer": 5, "input": "What is 2+3?"}]
    report = validate(jsonl(*rows, {"input": "what is 2 + 3", "answer": 6}), status=0)
    assert report["duplicates"] == [
        {"place": "line 3", "first": "line 1", "same": "row"},
        {"place": "line 4", "first": "line 1", "same": "input"},
    ]
    assert "line 4: the same input as line 1" in cli("dataset validate tasks.jsonl --strict", 1).stdout


def test_a_copy_of_a_test_task_is_an_error_and_a_near_copy_a_warning(validate, write):
    write({"test.csv": f'question\n"{LONG}"\nName the capital of Peru.\n'})
    near = {"input": f"Think first. {LONG.replace('6 days', '9 weeks')}"}
    (overlap,) = validate(jsonl(near, {"input": "Name the capital of Chad."}), "--against test.csv", 0)["overlap"]
    assert [(one["place"], one["test_place"]) for one in overlap["near"]] == [("line 1", "line 2")]
    (overlap,) = validate(jsonl({"input": LONG.upper().replace(",", "")}), "--against test.csv")["overlap"]
    assert overlap["exact"] == [{"place": "line 1", "test_place": "line 2", "share": 1}]


def test_gsm8k_s_training_set_against_its_test_set(validate, shared):
    folder = shared / "data/gsm8k"
    train, test = (list(read_rows(folder / name)) for name in ("train_first1000.jsonl.gz", "test.jsonl.gz"))
    rows = [{"input": row["question"]} for row in train + test[:50]]
    rows += [{"input": f"Solve this. {row['question']} Show your work."} for row in test[50:100]]
    (overlap,) = validate(jsonl(*rows), f"--against gsm8k --source {folder}/test.jsonl.gz")["overlap"]
    exact, near = ([int(one["place"].split()[1]) for one in overlap[kind]] for kind in ("exact", "near"))
    assert exact == list(range(1001, 1051)) and near[-50:] == list(range(1051, 1101)), near
    assert len(near) <= 51, overlap["near"][:-50]


@given(st.text(), st.text(" \n.?", max_size=3))
def test_any_text_is_a_copy_of_itself(text, padding):
    held = HeldOut([("line 1", wordings({"input": f"Q {text}"}, None))])
    assert held.match(wordings({"input": f"{padding}q {text} {padding}"}, None)).is_exact


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("task.jsonl", 1, "Did you mean 'tasks.jsonl'"),
        ("tasks.jsonl --against gsm9k", 2, "Did you mean 'gsm8k'"),
        ("tasks.jsonl --sandbox docker", 2, "drop --sandbox"),
    ],
)
def test_mistakes(cli, write, words, status, said):
    write({"tasks.jsonl": jsonl({"input": "a"})})
    assert said in cli(f"dataset validate {words}", status).stderr
