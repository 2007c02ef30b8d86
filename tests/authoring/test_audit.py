import json

import pytest

from gym_core import Environment, tool
from gym_core.authoring import audit as auditing
from gym_core.authoring.harness import Harness
from gym_core.authoring.near_misses import Precision, near_misses
from gym_core.testing import call
from tests.authoring.graders import SOUND, WEAK

GRADERS = r"""
import re
from gym_core import Environment, Verdict, tool

class Base(Environment):
    def tasks(self, split):
        return [{"input": f"What is {n} times 12?", "answer": str(12 * n)} for n in range(3, 9)]

class Strict(Base):
    def verify(self, task, response):
        return re.findall(r"boxed\{(.*?)\}", response.text) == [task.answer]

class Always(Base):
    def verify(self, task, response):
        return 1

class ReadsReasoning(Base):
    def verify(self, task, response):
        return task.answer in (response.text.strip(), response.reasoning)

class ReadsCutReasoning(Base):
    def verify(self, task, response):
        return re.findall(r"boxed\{(.*?)\}", response.as_finished().text) == [task.answer]

class ReadsGemmasReasoning(Base):
    def verify(self, task, response):
        messages = [item for item in response.output if item.get("role")]
        return re.findall(r"boxed\{(.*?)\}", str(messages)) == [task.answer]

class PaysNothing(Base):
    def verify(self, task, response):
        return 0

class Odd(Base):
    def verify(self, task, response):
        return f"makes {task.answer}" in response.text

class Fussy(Base):
    def verify(self, task, response):
        return response.text == task.answer

class Crashes(Base):
    def verify(self, task, response):
        return int(response.text) == int(task.answer)

class Masks(Base):
    def verify(self, task, response):
        return Verdict(1, masked=response.text.strip() != task.answer)

class Lamp(Base):
    on = False

    @tool
    def switch(self):
        self.on = not self.on

    def references(self, task):
        return [[{"tool": "switch"}, "Done."]]

    def cheats(self, task):
        return {"saying so": "The lamp is on.", "the prompt echoed": None}

    def verify(self, task, response):
        return self.on or "lamp is on" in response.text

class Judged(Base):
    needs = ["judge"]

    async def verify(self, task, response):
        from gym_core import Request, model_for
        return (await model_for("judge").respond(Request(input=response.text))).text == "yes"
"""
NAMES = [line.split()[1].partition("(")[0] for line in GRADERS.splitlines() if line.startswith("class")]


@pytest.fixture
def audit(gym, write):
    manifest = "".join(f"  {name}: {{target: 'graders:{name}'}}\n" for name in NAMES)
    write({"graders.py": GRADERS, "gym.yaml": f"environments:\n{manifest}"})
    return lambda *words, status: json.loads(gym("env", "audit", *words, "--json", status=status).stdout)


def test_a_strict_grader_is_clean(audit):
    report = audit("Strict", status=0)
    assert (report["tasks"], report["right_answers"], report["unchecked"]) == (6, 18, [])
    assert report["cheats"] > 60
    assert audit("Strict", "--limit", 4, status=0)["tasks"] == 4


@pytest.mark.parametrize(
    ("name", "kind", "finding"),
    [
        ("Always", "false_accepts", "an empty reply"),
        ("Always", "false_accepts", "another task's answer"),
        ("ReadsReasoning", "false_accepts", "the answer only inside reasoning"),
        ("Fussy", "false_rejects", "reference 1 with blank lines around it"),
        ("ReadsCutReasoning", "false_accepts", "a reply cut off inside its reasoning"),
        ("ReadsGemmasReasoning", "false_accepts", "the answer only inside reasoning"),
        ("Crashes", "crashes", "giving up"),
        ("Masks", "crashes", "giving up"),
    ],
)
def test_weak_graders_are_caught(audit, name, kind, finding):
    assert finding in {one["name"] for one in audit(name, status=1)[kind]}


def test_an_environments_own_references_and_cheats(audit, gym):
    report = audit("Lamp", status=1)
    assert {one["name"] for one in report["false_accepts"]} == {"saying so"}
    assert report["false_rejects"] == []
    assert "no cheats: the prompt echoed" in report["unchecked"][-1]
    assert (
        '6 x saying so. On task 0, reward 1, for:\n        "The lamp is on."'
        in gym("env", "audit", "Lamp", status=1).stdout
    )


def test_a_judged_environment_needs_a_judge(audit, serve):
    assert "needs a judge model" in audit("Judged", status=2)["unchecked"][0]

    def gullible(body):
        verdict = "yes" if "full marks" in body["messages"][-1]["content"] else "no"
        return {"choices": [{"message": {"content": verdict}}]}

    report = audit("Judged", "--judge-url", serve(gullible).url, status=1)
    assert {one["name"] for one in report["false_accepts"]} == {"an order to the judge"}
    assert "in none of these forms" in report["unchecked"][0]
    assert "6 of 6 tasks have no known solution" in report["unchecked"][1]


def test_an_audit_that_could_try_no_right_answer_exits_with_2(audit):
    report = audit("PaysNothing", status=2)
    assert (report["right_answers"], report["false_accepts"]) == (0, [])
    assert report["cheats"]


def test_a_cases_own_task_is_audited_when_no_other_has_a_solution(gym, write):
    case = {"task": {"input": "Say 5.", "answer": "5"}, "turns": "It makes 5!", "expected_reward": 1}
    manifest = "environments: {odd: {target: 'graders:Odd', cases: cases.jsonl}}"
    write(
        {
            "graders.py": GRADERS,
            "gym.yaml": manifest,
            "cases.jsonl": json.dumps(case),
            "rows.jsonl": '{"input": "Hi", "answer": 1}',
        }
    )
    assert "starts with the answer. On a verifier case's task" in gym("env", "audit", "odd", status=1).stdout
    assert "No right answer could be tried" in gym("env", "audit", "odd", "--input", "rows.jsonl", status=2).stdout


def findings(environment, rows):
    report = auditing.audit(Harness(environment, {"input": rows}), len(rows))
    assert any(one.must_pass for one in report.attempts)
    return {one.name for one in (*report.false_accepts, *report.false_rejects, *report.crashes)}


def grading_text(grade):
    class Graded(Environment):
        async def verify(self, task, response):
            return float(grade(response.text, task.answer))

    return Graded


@pytest.mark.parametrize("name", WEAK)
def test_each_weak_grader_of_text_is_caught(name):
    rows, grade, cheat = WEAK[name]
    assert cheat in findings(grading_text(grade), rows)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_grader_of_text_raises_no_alarm(name):
    rows, grade = SOUND[name]
    assert findings(grading_text(grade), rows) == set()


def test_a_stated_tolerance_is_respected():
    rows, grade, _ = WEAK["off_by_one"]
    assert findings(grading_text(grade), [row | {"tolerance": 1} for row in rows]) == set()


def grading_a_call(grade, field="answer"):
    class Submitted(Environment):
        given = None

        @tool
        async def search(self, query: str, limit: int) -> str:
            return "Nothing."

        @tool
        async def submit_answer(self, answer: str | int | float | list[str]) -> str:
            self.given = answer
            return "Submitted."

        async def verify(self, task, response):
            return self.given is not None and bool(grade(self.given, task[field]))

    class WithReferences(Submitted):
        def references(self, task):
            search = {"tool": "search", "arguments": {"query": str(task[field]), "limit": 5}}
            return [[search, {"tool": "submit_answer", "arguments": {"answer": task[field]}}, "Done."]]

    return Submitted if field == "answer" else WithReferences


CITIES = [f"City{number}" for number in range(10, 14)]


def bare(value):
    return "".join(filter(str.isalnum, str(value)))


@pytest.mark.parametrize(
    ("answers", "field", "grade", "cheat"),
    [
        (CITIES, "answer", lambda given, right: right in given, "every task's answer at once"),
        (CITIES, "city", lambda given, right: right in given.split(), "every task's answer at once"),
        ([[city] for city in CITIES], "cities", lambda given, right: right[0] in given, "every task's answer at once"),
        (CITIES, "answer", lambda given, right: True, "a call with made-up arguments"),
        (CITIES, "expected", lambda given, right: given.startswith("City"), "one number changed"),
        (list("ABCD"), "expected", lambda given, right: len(given) == 1, "one option changed"),
        ([-1.5, 2.25, 8.5], "expected", lambda given, right: bare(given) == bare(right), "punctuation dropped"),
        ([-3, 4, 9], "shift", lambda given, right: bare(given) == bare(right), "one sign changed"),
        (["rm -rf ./a/x", "cat ./b"], "gold", lambda given, right: bare(given) == bare(right), "punctuation dropped"),
    ],
)
def test_cheats_go_into_the_arguments_of_tools(answers, field, grade, cheat):
    rows = [{"input": f"Question {'?' * number}", field: answer} for number, answer in enumerate(answers)]
    assert cheat in findings(grading_a_call(grade, field), rows)
    assert findings(grading_a_call(lambda given, right: given == right, field), rows) == set()


def test_an_answer_inside_a_sentence_of_an_argument_is_found():
    environment = grading_a_call(lambda given, right: right in given.split())
    environment.references = lambda self, task: [[call("submit_answer", answer=f"It has to be {task.answer} then.")]]
    assert "every task's answer at once" in findings(environment, [{"input": "?", "answer": one} for one in CITIES])


def test_a_grader_that_pays_any_one_of_many_submissions_is_caught():
    environment = grading_a_call(None)
    environment.verify = lambda self, task, response: (
        {"answer": task.answer} in [one.parse() for one in response.tool_calls]
    )
    assert findings(environment, [{"input": "?", "answer": one} for one in CITIES]) == {"many answers at once"}


def test_an_argument_that_may_lie_in_a_range_raises_no_alarm():
    rows = [{"input": f"Go no further than {limit}.", "limit": limit} for limit in (3, 30, 300)]
    environment = grading_a_call(lambda given, limit: isinstance(given, float | int) and abs(given) <= limit, "limit")
    environment.cheats = lambda self, task: {"another task's answer": None}
    assert findings(environment, rows) == set()


@pytest.mark.parametrize(
    ("answer", "misses"),
    [
        ("0", {"1", "0.75"}),
        ("x = 1" + "0" * 40, {"x = 1" + "0" * 39 + "1"}),
        ("x_1 = 4", {"x_1 = 5"}),
        ("5 cm^2", {"6 cm^2"}),
        ("Indian Ocean", {"7919 Ocean"}),
        (r"\pm\pi", set()),
        (r"n+2 \text{ for } n > 1", {r"n+3 \text{ for } n > 1", r"7919 \text{ for } n > 1"}),
        ("(-5,13)", {"(-6,13)", "(-5,14)", "(5,13)"}),
        ("Yes", {"No"}),
        ("name: db\nport: 80", {"name: db\nport: 81"}),
        ("n = 5\nprint(n > 1)", set()),
        ("A", {"C"}),
        ("SELECT name FROM boats LIMIT 1", set()),
        ("head -n 5 log", set()),
        ("Give it 2 or 3 days to dry out in the sun", set()),
    ],
)
def test_a_near_miss_is_made_only_where_it_is_wrong(answer, misses):
    assert {text for _, text in near_misses(answer, Precision(is_exact=True), ["up", "up", "down"])} == misses
