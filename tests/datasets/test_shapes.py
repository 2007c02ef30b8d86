"""Task files in the shapes that data sets and people give them."""

import csv
import json
import logging
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel

from gym_core import Environment, GymError, evaluate, read_rows
from gym_core.config.settings import Settings
from gym_core.datasets import values
from gym_core.datasets.materialize import Destination, Materializer
from gym_core.datasets.rows import Prompt, task_of
from gym_core.plan.sources import given_source
from gym_core.store.rows import META, PARAMS, task_id
from gym_core.testing import ScriptedModel
from gym_plugins.environments.exact_match.environment import ExactMatch
from gym_plugins.environments.math.environment import Math
from gym_plugins.environments.multiple_choice.environment import MultipleChoice

FRUIT = "Which is a fruit?"


class Plain(Environment):
    async def verify(self, task, response):
        return 0.0


def materialized(tasks, environment=Math, prompt=None, **settings):
    """Return the rows that a run would play, without starting one."""
    prepare = None
    if environment.prepare is not Environment.prepare:
        instance = environment._create(environment.Config() if environment.Config else None)

        def prepare(task, request):
            return instance.prepare(task, request) or request

    target = Destination(name="e", agent_ref="", schema=environment.TaskData, prompt=prompt, repeats=1, prepare=prepare)
    settings = Settings(**settings)
    source = given_source(tasks, [target], None, settings)
    return [json.loads(line) for line in Materializer(settings, None).lines([source])]


def read(tasks, environment=Math, **settings):
    """Return what the model is shown, and the reference, for each task."""
    return [
        ("|".join(item["content"] for item in row[PARAMS]["input"]), task_of(row, environment.TaskData).answer)
        for row in materialized(tasks, environment, **settings)
    ]


def file(content, name="t.csv", encoding="utf-8"):
    Path(name).write_bytes(content.encode(encoding))
    return Path(name)


def turn(role, content):
    return {"role": role, "content": content}


SHAPES = [
    ({"Question": "2+2?", "ANSWER": "4"}, "2+2?"),
    ({"problem": "2+2?", "solution": "Add them.", "final_answer": ["4"]}, "2+2?"),
    ({"prompt": "Add. 2+2?", "question": "2+2?", "ground_truth": "4"}, "Add. 2+2?"),
    ({"input": "2+2?", "target": "4", "output": "5"}, "2+2?"),
    ({"query": "2+2?", "Correct Answer": 4, "system": "Be brief."}, "Be brief.|2+2?"),
    ({"instruction": "Add.", "input": "2, 2", "output": "4"}, "Add.\n\n2, 2"),
    ({"instruction": "2+2?", "input": "", "output": "4"}, "2+2?"),
    ({"context": "Ann has 4.", "question": "How many?", "answer": "4"}, "Ann has 4.\n\nHow many?"),
    ({"row_idx": 0, "row": {"Body": "Ann has 4.", "Question": "How many?", "Answer": "4"}}, "Ann has 4.\n\nHow many?"),
    ({"messages": [turn("user", "2+2?"), turn("assistant", "4")]}, "2+2?"),
    ({"input": [turn("user", "2+2?"), turn("assistant", "It is 4.")], "answer": "4"}, "2+2?"),
    ({"input": [turn("user", "2+2?"), turn("assistant", "Let me see")], "answer": "4"}, "2+2?|Let me see"),
    ({"conversations": [{"from": "human", "value": "2+2?"}, {"from": "gpt", "value": "4"}]}, "2+2?"),
    ({"prompt": [turn("user", "2+2?")], "reward_model": {"style": "rule", "ground_truth": "4"}}, "2+2?"),
]


@pytest.mark.parametrize(("row", "shown"), SHAPES)
def test_a_common_shape_needs_no_flag(row, shown):
    assert read([row, row]) == [(shown, "4")] * 2
    assert [(one, str(*answers)) for one, answers in read([row], ExactMatch)] == [(shown, "4")]


def test_columns_that_name_a_conversation_do_not_show_its_reply():
    row = {"messages": [turn("user", "2+2?"), turn("assistant", "Four.")], "answer": "4"}
    assert read([row], columns={"input": "messages"}) == [("2+2?", "4")]


CHOICES = [
    {"Question": FRUIT, "Options": ["Leek", "Plum"], "Answer": "B"},
    {"question": FRUIT, "choices": ["A. Leek", "B. Plum"], "answer": "B. Plum"},
    {"question": FRUIT, "choices": ["(a) Leek", "(b) Plum"], "answer": "Plum"},
    {"question": FRUIT, "choices": {"text": ["Leek", "Plum"], "label": ["1", "2"]}, "answerKey": "2"},
    {"question": FRUIT, "options": {"B": "Plum", "A": "Leek"}, "answer": "Plum"},
    {"question": FRUIT, "choices": [{"label": "A", "text": "Leek"}, {"label": "B", "text": "Plum"}], "answer": "B"},
    {"question": FRUIT, "option_a": "Leek", "option_b": "Plum", "option_c": "", "correct": "Option B"},
    {"question": FRUIT, "option1": "Leek", "option2": "Plum", "answer": "2"},
    {"question": FRUIT, "choices": "['Leek' 'Plum']", "answer": "B"},
    {"question": FRUIT, "subject": "food", "choices": ["Leek", "Plum"], "answer": 1},
    {"question": {"stem": FRUIT, "choices": {"A": "Leek", "B": "Plum"}}, "answerKey": "B"},
    {"ctx": FRUIT, "endings": ["Leek", "Plum"], "label": "1"},
]


@pytest.mark.parametrize("row", CHOICES)
def test_options_in_any_shape_give_the_same_task(row):
    clean = {"input": FRUIT, "choices": ["Leek", "Plum"], "answer": "B"}
    assert read([row], MultipleChoice) == read([clean], MultipleChoice)


def test_a_right_answer_beside_wrong_ones_is_not_always_first():
    rows = [{"Question": f"Q{n}", "Correct Answer": "yes", "Incorrect Answer 1": "no"} for n in range(12)]
    found = read(rows, MultipleChoice)
    assert all(f"{letter}. yes" in shown for shown, letter in found) and {letter for _, letter in found} == {"A", "B"}


@pytest.mark.parametrize(("answers", "letters"), [("102", "BAC"), ("13", "AC"), ("15", "BC"), ("1C", "BC")])
def test_the_column_shows_what_a_number_means(answers, letters):
    table = "question,A,B,C,answer\n" + "".join(f"Q,2,1,5,{one}\n" for one in answers)
    assert "".join(letter for _, letter in read(file(table), MultipleChoice)) == letters


def test_an_index_among_numbers_is_refused_with_fixes_that_work():
    table = 'question,choices,answer\nQ,"[1, 2, 3]",1\n'
    with pytest.raises(GymError, match=r"line 2: the answer 1 could be .* 'answer_index'"):
        read(file(table), MultipleChoice)
    assert read(file(table.replace("answer", "answer_index")), MultipleChoice)[0][1] == "B"
    assert read(file(table.replace(",1\n", ",A\n")), MultipleChoice)[0][1] == "A"


NUMBERS = [
    (";", ["4,5", "12.000", "1.234,5", "1,500"], ["4.5", "12000", "1234.5", "1.500"]),
    (";", ["3.142", "0.5"], ["3.142", "0.5"]),
    ("\t", ["4,5", "0,25"], ["4.5", "0.25"]),
    ("\t", ["4,5", "-1\xa0234,75", "12 000", "12 100"], ["4.5", "-1234.75", "12000", "12 100"]),
    (",", ["1,000", "3.142"], ["1,000", "3.142"]),
    (",", ["4,5", r"\frac{1}{2}"], ["4,5", r"\frac{1}{2}"]),
]


def table_of(answers, separator):
    return file(f"input{separator}answer\n" + "".join(f'Q{separator}"{one}"\n' for one in answers))


@pytest.mark.parametrize(("separator", "written", "meant"), NUMBERS)
def test_the_separator_and_the_column_show_the_decimal_mark(separator, written, meant):
    assert [answer for _, answer in read(table_of(written, separator))] == meant


@pytest.mark.parametrize(
    ("separator", "cell", "fixes"),
    [
        (",", "4,5", ["4.5", "4, 5"]),
        (";", "12.000", ["12000", "12.0000"]),
        (";", "1,500", ["1.5000", "1500"]),
        (",", "(4.50)", ["-4.50", "4.50"]),
    ],
)
def test_a_number_with_two_readings_is_refused_with_fixes_that_work(separator, cell, fixes):
    with pytest.raises(GymError, match=f"line 2: '{re.escape(cell)}' may .*Write {fixes[0]} .*or {fixes[1]}"):
        read(table_of([cell], separator))
    for fix in fixes:
        assert read(table_of([fix], separator)) == [("Q", fix)]


@pytest.mark.parametrize("mark", ["n/a", "#N/A", "NULL", "-", "#DIV/0!"])
def test_a_mark_for_no_value_is_no_reference(mark):
    path = file(f"id,input,answer\na,Q,None\nb,Q,{mark}\n")
    with pytest.raises(GymError, match=r"line 3: .* marks a missing answer.* --columns answer=answer"):
        read(path, ExactMatch)
    assert read(path, ExactMatch, columns={"answer": "answer"}) == [("Q", ["None"]), ("Q", [mark])]
    assert read(path, ExactMatch, exclude_tasks=["b"]) == [("Q", ["None"])]


@pytest.mark.parametrize("text", [r"\frac{1}{2}", r"2 \times \theta", r"x \neq 0", r"\tan x", r"Is $\nu \to 0$?"])
def test_latex_with_one_backslash_keeps_it(text):
    assert read(file(f'{{"input": "{text}", "answer": "{text}"}}', "t.jsonl"), ExactMatch) == [(text, [text])]


@pytest.mark.parametrize("text", ["def f():\n\tfrac = 1\n\to = 2\neq = 3\nu = 4", "Pay $5\nu pay $6", "a\fThe end"])
def test_real_control_characters_stay(text):
    assert values.with_backslashes(text) == text


def test_accepted_answers_as_pandas_and_squad_write_them():
    assert read(file("question,answer\nQ,\"['a', 'b']\"\n"), ExactMatch) == [("Q", ["a", "b"])]
    assert read([{"question": "Q", "answers": {"text": ["a", "b"]}}], ExactMatch) == [("Q", ["a", "b"])]


def test_a_worked_solution_gives_its_final_answer():
    rows = [{"question": "Q", "answer": "2+2=<<2+2=4>>4\n#### 4"}, {"problem": "Q", "solution": r"So $\boxed{4}$."}]
    assert read(rows, ExactMatch) == [("Q", ["4"])] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Be brief.", "question": "2+2?", "answer": 4}, "could each be the question"),
        ({"question": FRUIT, "options": ["Leek", "Plum"], "answer": "B"}, "would not be shown 'options'"),
    ],
)
def test_no_part_of_a_question_is_dropped_silently(row, message):
    with pytest.raises(GymError, match=message):
        read([row], ExactMatch)
    assert read([row], ExactMatch, columns={"input": "question"})[0][0] == row["question"]


class OwnNames(Plain):
    class TaskData(BaseModel):
        solution: str

    def prepare(self, task, request):
        return request.extended([turn("user", f"{task.get('instruction')}: {task.get('question')}")])


@pytest.mark.parametrize(
    ("environment", "row"),
    [
        (OwnNames, {"question": "Q", "solution": "#### 4"}),
        (OwnNames, {"instruction": "Add.", "input": "2, 2", "solution": "4"}),
        (Plain, {"input": "Q", "Answer": "n/a", "question": "R"}),
        (Plain, {"input": "Q", "answer": "So:\n#### 4"}),
        (Math, {PARAMS: {"input": [turn("user", "Q"), turn("assistant", "4")]}, "expected_answer": "4"}),
        (MultipleChoice, {"question": "Q", "choices": ["2", "1"], "answer": "1"}),
        (MultipleChoice, {"question": "Q", "choices": [3, 12], "answer": 12, "answer_index": 1}),
    ],
)
def test_a_row_that_fits_keeps_its_id(environment, row, caplog):
    caplog.set_level(logging.INFO)
    assert materialized([row], environment)[0][META]["task_id"] == task_id(row)
    assert not caplog.messages


def test_an_environments_prompt_gets_its_field_from_another_column():
    assert read([{"Problem": "2+2?", "answer": 4}], prompt=Prompt({"user": "Q: {question}"})) == [("Q: 2+2?", "4")]


@pytest.mark.parametrize("indent", [None, 1])
def test_rows_inside_an_object(indent):
    text = json.dumps({"version": 1, "rows": [{"input": "Q", "answer": 4}]}, indent=indent)
    assert read(file(text, "t.json")) == [("Q", "4")]


@pytest.mark.parametrize("text", ["A café, 2 €", "„Größe“ ± ½ µm", "¿Años? Ações", "l\u2019été \u2013 «\xa0à\xa0»"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_what_windows_saves_has_the_right_letters(text, encoding):
    assert read(file(f"input\tanswer\r\n{text}\t4\r\n", "t.txt", encoding)) == [(text, "4")]


@pytest.mark.parametrize(("text", "encoding"), [("Πόσο", "cp1253"), ("二加二", "gbk"), ("żółta", "cp1250")])
def test_another_code_page_is_not_taken_for_windows_1252(text, encoding):
    with pytest.raises(GymError, match="line 2: this is not UTF-8"):
        read(file(f"input,answer\n{text},4\n", encoding=encoding))


def workbook(**sheets):
    """Write an xlsx file. A text that starts with "<c" is a cell's XML, in which style 1 is a date."""

    def cell(value):
        if not isinstance(value, str):
            return f"<c><v>{value}</v></c>"
        return value if value.startswith("<c") else f'<c t="inlineStr"><is><t>{value}</t></is></c>'

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile("t.xlsx", "w") as book:
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>')
        link = '<Relationship Id="{0}" Type="{1}/{2}" Target="{3}"/>'
        links = "".join(link.format(name, kind, "worksheet", f"worksheets/{name}.xml") for name in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = link.format("root", kind, "officeDocument", "xl/workbook.xml")
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr("xl/styles.xml", '<styleSheet><cellXfs><xf/><xf numFmtId="14"/></cellXfs></styleSheet>')
    return Path("t.xlsx")


def test_a_workbooks_cells_are_read_as_text():
    rows = [["My quiz"], [], ["Question", "Answer"], ["a", 4], [], ["b", 0.1 + 0.2], ["c", 1e-7], ["d", "007"]]
    found = read(workbook(Notes=[["By Ann"]], Quiz=rows), ExactMatch)
    assert found == [("a", ["4"]), ("b", ["0.3"]), ("c", ["0.0000001"]), ("d", ["007"])]
    header, date = ["input", "answer"], ["a", '<c s="1"><v>45355</v></c>']
    assert list(read_rows(workbook(Quiz=[header, date]))) == [{"input": "a", "answer": "2024-03-04"}]
    for message, sheets in {
        "row 2: the answer is the date 2024-03-04 among numbers": {"Quiz": [header, date, ["b", 2]]},
        "row 2: '#N/A' marks a missing answer": {"Quiz": [header, ["a", '<c t="e"><v>#N/A</v></c>']]},
        "the sheets 'Train' and 'Test'": {"Train": [header, ["a", 1]], "Test": [header, ["b", 2]]},
    }.items():
        with pytest.raises(GymError, match=message):
            read(workbook(**sheets))


@given(st.lists(st.text(st.sampled_from("ab '\",[]\\\né"), max_size=6), min_size=1, max_size=4))
def test_a_list_is_read_back_as_json_python_and_numpy_write_it(texts):
    for written in (json.dumps(texts), repr(texts), f"[{' '.join(map(repr, texts))}]"):
        assert values.parsed(written) == texts


@given(st.lists(st.integers(0, 10**9), max_size=4))
def test_german_numbers_are_read_back(cents):
    meant = [f"{one / 100:,.2f}" for one in [*cents, 50]]
    with Path("t.csv").open("w", newline="") as table:
        rows = [["Q", one.translate(str.maketrans(",.", ".,"))] for one in meant]
        csv.writer(table, delimiter=";").writerows([["input", "answer"], *rows])
    assert [answer for _, answer in read(Path("t.csv"), ExactMatch)] == [[one.replace(",", "")] for one in meant]


def test_a_run_and_both_checks_say_how_they_read_a_file(gym, saying):
    file("Problem;Solution\nHalf of 9?;4,5\nAnd of 9,0?;4,5\n")
    for command in (
        ["eval", "run", "--environment", "exact_match", "--input", "t.csv", *saying("4.5")],
        ["dataset", "validate", "t.csv", "--environment", "exact_match"],
        ["env", "validate", "exact_match", "--input", "t.csv"],
    ):
        (line,) = [one for one in gym(*command).stderr.splitlines() if "Read " in one]
        assert "'Solution' as the answer, 'Problem' as the input, numbers such as" in line
    assert [row["reward"] for row in read_rows("results/exact_match/rollouts.jsonl")] == [1, 1]


AMBIGUOUS = {
    "answer-index-numeric.csv": "could be a place",
    "comma-decimal.csv": "decimal comma",
    "comma-decimal.tsv": "decimal comma",
    "thousands-points.csv": "thousands separator",
    "na-answer.csv": "missing answer",
}


def test_the_reported_files(shared):
    for path in sorted((shared / "cases/task-files").iterdir()):
        has_options = any(word in path.read_bytes() for word in (b"fruit", b"choices"))
        environment = MultipleChoice if has_options else ExactMatch
        if path.name in AMBIGUOUS:
            with pytest.raises(GymError, match=AMBIGUOUS[path.name]):
                read(path, environment)
            continue
        ((shown, answer),) = read(path, environment)
        if has_options:
            assert answer == "B" and f"{FRUIT}\n\nA. Leek\nB. Plum\n" in shown
        else:
            assert str(*answer) == (r"\frac{1}{2}" if "latex" in path.name else "4") and "4" not in shown, path


def test_a_resume_takes_a_reshaped_file():
    file('{"question": "2+2?", "solution": "4"}', "t.jsonl")
    settings = {"environment": "exact_match", "input": "t.jsonl", "model": ScriptedModel("4"), "output": "out"}
    assert evaluate(**settings).mean_reward == evaluate(**settings, resume=True).mean_reward == 1
