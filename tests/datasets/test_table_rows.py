import csv
import gzip
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, read_rows

ROWS = [{"input": 'Say "é", twice', "answer": "007"}, {"input": "a\nb", "answer": ""}]
PLAIN = 'input,answer\n"Say ""é"", twice",007\n"a\nb",\n'


def write(text, name="t.csv"):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return name


FORMS = {
    "plain.csv": PLAIN,
    "packed.csv.gz": PLAIN,
    "windows.csv": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "semicolons.csv": 'sep=;\ninput;answer\n"Say ""é"", twice";007\n"a\nb";\n',
    "tabs.tsv": 'input\tanswer\nSay "é", twice\t007\n"a\nb"\t\n',
    "titled.csv": "My tasks,\nExported by,Ann\n,\n" + PLAIN + ",\n\n",
    "typed.csv": 'Input , ANSWER\n"Say ""é"", twice", 007 \n\n"a\nb",',
    "pandas.csv": ',input,answer\n0,"Say ""é"", twice",007\n1,"a\nb",\n',
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(name):
    assert list(read_rows(write(FORMS[name], name))) == ROWS


def test_reported_loading_faults(cases, run):
    for case in cases("csv_load"):
        assert [dict(rollout.task) for rollout in run(write(case["file_text"])).rollouts] == case["expected"]


def test_code_keeps_its_indentation():
    code = "    def f():\n        "
    assert list(read_rows(write(f'input\n"{code}"\n'))) == [{"input": code}]


def test_a_row_is_not_taken_for_the_header():
    assert list(read_rows(write('word,gloss\nchat,cat\nréponse,answer\n"x\nInput",y\n'))) == [
        {"word": "chat", "gloss": "cat"},
        {"word": "réponse", "gloss": "answer"},
        {"word": "x\nInput", "gloss": "y"},
    ]


def test_the_prompt_finds_its_column_under_a_title(run):
    done = run(write("Quiz\nQUESTION,level\nWhy?,1\n"), prompt_config={"user": "Q: {question}"})
    assert dict(done.rollouts[0].task) == {"question": "Why?", "level": "1"}


def test_a_value_may_be_long():
    assert list(read_rows(write("input\n" + "x" * 200_000))) == [{"input": "x" * 200_000}]


cells = st.text(st.sampled_from('ab ,;|\t"\n\u2028é'), max_size=8).map(lambda text: f"<{text}>")


@given(st.lists(st.fixed_dictionaries({"input": cells, "more": cells}), max_size=5), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(rows, separator):
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["input", "more"], delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
    assert list(read_rows("t.csv")) == rows


BROKEN = {
    "line 5: the row has 3 values, and the header names 2 columns. Put quotes": PLAIN + "1,000+1?,1001\n",
    "line 5: the row has 1 values": PLAIN + "Why?\n",
    "line 5: the quotes do not match": PLAIN + '"Why?,1\nHow?,2\n',
    "line 1: two columns are called 'answer'": "input,answer,Answer\na,b,c\n",
    "line 5: this looks like a row of totals": PLAIN + "Total,7\n",
    "line 2: '1,5' may have a decimal comma": "input;answer\nHalf?;1,5\nMore?;2.5\n",
    "line 5: 'input' is empty": PLAIN + ",7\n",
    "holds no tasks": "input,answer\n",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_table_is_named_before_any_model_call(message, run, parrot):
    with pytest.raises(GymError, match=rf"^t\.csv,? {message}"):
        run(write(BROKEN[message]))
    assert not parrot.requests


def test_parquet_rows_get_no_keys_from_their_neighbours(run):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [{"input": [{"role": "user", "content": f"Q{n}"}], "more": {"ab"[n % 2]: n}} for n in range(300)]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "t.parquet")
    assert [dict(rollout.task) for rollout in run("t.parquet").rollouts] == rows
    parquet.write_table(pyarrow.table({"input": ["Hi", None]}), "t.parquet")
    with pytest.raises(GymError, match=r"t\.parquet, row 2: 'input' is empty"):
        run("t.parquet")
    with pytest.raises(GymError, match="not a readable Parquet file"):
        run(write(PLAIN, "t.parquet"))
