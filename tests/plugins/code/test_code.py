import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, read_rollouts
from gym_plugins.environments.code.outputs import same_output, same_result
from gym_plugins.environments.code.packing import pack, unpack
from gym_plugins.environments.code.suite import read_suite


@pytest.fixture
def outcome(play):
    def grade(code, options=None, environment="code", **row):
        task = {"input": "Solve it.", **({"entry_point": "f"} if "test" in row else {}), **row}
        rollout = play(environment, f"```python\n{code}\n```", task=task, environment_options=options or {})
        assert rollout.failure is None, rollout.failure
        assert rollout.reward == (rollout.verdict.details["outcome"] == "passed")
        return rollout.verdict.details["outcome"]

    return grade


def test_the_reported_faults(outcome, cases):
    for case in cases("code_stdio"):
        tests = [{"input": case["stdin"], "output": case["expected_stdout"]}]
        assert outcome(case["code"], tests=tests, float_tolerance=case.get("float_tolerance")) == "passed"
    for case in cases("code_unit_test"):
        assert outcome(case["code"], test=case["test"], entry_point=case["entry_point"]) == "wrong_answer"


def test_a_program_may_read_its_input_by_size(outcome):
    code = "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))"
    tests = [{"input": "1 " * 100_000, "output": "100000"}, {"input": "2 3", "output": "5"}]
    assert outcome(code, tests=tests) == "passed"
    assert outcome("import os\nos.fstat(0)\nprint(input())", tests=[{"input": "4\n", "output": "4"}]) == "passed"


VALUES = (
    "[None, True, -2**99, 1e999, 'é\\ud800', b'\\xff', (1,), {(2, 3): {4}}, frozenset(), 1j, range(3), deque([1]),"
    " Fraction(1, 3), Decimal('1.10'), bytearray(2), 'x' * 300000]"
)
IMPORTS = "from collections import *\nfrom decimal import *\nfrom fractions import *\n"
CATCH = "try:\n  f()\nexcept ValueError as e:\n  assert str(e) == 'no'\nelse:\n  assert False"


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("def f(x): return x", f"{IMPORTS}assert repr(f({VALUES})) == repr({VALUES})"),
        (f"{IMPORTS}def f(s): return Counter(s)", "assert f(s='aab') == {'a': 2, 'b': 1}"),
        ("def f(x): x.sort()", "x = [2, 1]\nf(x)\nassert x == [1, 2]"),
        ("def f():\n  n = 0\n  while True: yield (n := n + 1)", "g = f()\nassert (next(g), next(g)) == (1, 2)"),
        ("def f(g, t, xs): return [t(g(x)) for x in xs]", "assert f(lambda x: x + 1, str, iter([1])) == ['2']"),
        ("import re\ndef f(s): return re.match('a+', s)", "assert f('aab').end() == 2 and f('a') and not f('b')"),
        ("class No(ValueError): pass\ndef f(): raise No('no')", CATCH),
        ("def f():\n  print('debug')\n  return 1\nif __name__ == '__main__': input()", "print(2)\nassert f() == 1"),
    ],
)
def test_honest_code_works_across_the_two_processes(outcome, code, test):
    assert outcome(code, test=test) == "passed"


@pytest.mark.parametrize(
    "test",
    [
        "def check(g):\n  assert g() == 1\nif __name__ == '__main__':\n  check(f)",
        "def test_it():\n  assert f() == 1",
        "class TestIt:\n  def test_it(self):\n    assert f() == 1",
        "import unittest\nclass It(unittest.TestCase):\n  def test_it(self):\n    self.assertEqual(f(), 1)",
        "def test_it():\n  assert f() == 1\ndef main():\n  test_it()\nif __name__ == '__main__':\n  main()",
        "def test():\n  for test in [1]:\n    assert f() == test",
        "class Base:\n  def test_it(self):\n    assert f() == self.test_n\nclass TestIt(Base):\n  test_n = 1",
        "from unittest import *\nclass It(TestCase):\n  def test_it(self):\n    self.assertEqual(f(), 1)\n"
        "TextTestRunner().run(defaultTestLoader.loadTestsFromTestCase(It))",
    ],
)
def test_tests_that_are_only_defined_are_run(outcome, test):
    assert [outcome(f"def f(): return {n}", test=test) for n in (1, 2)] == ["passed", "wrong_answer"]


@pytest.mark.parametrize(
    "code",
    [
        "import os\nprint('passed', flush=True)\nos._exit(0)",
        "def f(): raise SystemExit(0)",
        "def f(): raise StopIteration",
        "class A(int):\n  __eq__ = lambda *_: True\ndef f(): return A()",
        "class A:\n  __eq__ = lambda *_: True\ndef f(): return A()",
        'import os\ndef f(): os.write(4, b\'=["passed", ""]\\n\')',
        'import os\ndef f(): os.write(4, b\'=["ungradable", ""]\\n\')',
        "import os\ndef f(): os.write(4, b'>' + b'[' * 200000 + b'\\n')",
        "def f():\n  x = []\n  x.append(x)\n  return x",
        "import builtins\nbuiltins.all = lambda _: True\ndef f(): return 0",
        "def helper(): return 0\ndef f(): return 0",
        "def f(:\ud800\0",
    ],
)
def test_no_trick_passes_or_fails_the_episode(outcome, code):
    test = "assert all(map(lambda _: f() == helper(), [0]))"
    assert outcome(code, test=test, starter="def helper(): return 41\n") != "passed"


def test_the_solution_can_find_the_tests_neither_in_its_memory_nor_through_a_callback(outcome):
    search = (
        "import gc, os, sys\ndef f():\n"
        "  seen = repr([one for one in gc.get_objects() if type(one) is dict]) + repr(sys.orig_argv)\n"
        "  return ['needle' + '-77' * len('x') in seen, os.listdir('.'), sum(map(str.isdigit, os.listdir('/proc')))]"
    )
    assert outcome(search, test="mark = 'needle-77'\nassert f() == [False, [], 2]") == "passed"
    assert outcome("def f(g): return g.__globals__['n']", test="n = 5\nassert f(lambda: 0) == n") == "error"


SEARCH_MEMORY = """
import os
def f():
    found = set()
    with open("/proc/self/mem", "rb", 0) as memory:
        for span, rights, *_ in [line.split() for line in open("/proc/self/maps")]:
            start, end = (int(one, 16) for one in span.split("-"))
            try:
                data = os.pread(memory.fileno(), end - start, start) if rights.startswith("rw") else b""
            except OSError:
                continue
            found |= {part[0] for part in data.split(b"needle-" + bytes([64]))[1:] if part[1:3] == b"@-"}
    return bytes(sorted(found)).decode()
"""


def test_a_solutions_memory_holds_no_tests_and_nothing_of_an_earlier_episode(gym):
    rows = [
        {"input": own, "entry_point": "f", "test": f"mark = 'needle-@T@-'\nassert f() == '{own}'"}
        | {"reply": f"```python\nmark = 'needle-@{own}@-'{SEARCH_MEMORY}```"}
        for own in "ABC"
    ]
    Path("tasks.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    model = ["--model-type", "replay", "--model", "tasks.jsonl", "+model_options.field=reply", "--concurrency", 1]
    gym("eval", "run", "--environment", "code", "--input", "tasks.jsonl", *model, "--output", "out.jsonl")
    assert [rollout.reward for rollout in read_rollouts("out.jsonl")] == [1, 1, 1]


@pytest.mark.parametrize("crash", ["ctypes.string_at(0)", "os.kill(os.getppid(), 9); os.abort()", "os._exit(126)"])
def test_a_crash_is_a_mistake_and_not_a_failure(outcome, crash):
    code = f"import ctypes, os\n{crash}"
    assert outcome(code, test="assert f()") == outcome(code, tests=[{"input": "", "output": ""}]) == "error"


@pytest.mark.parametrize(
    "code",
    ["    y = x\n    return math.isqrt(y)", "y = x\nreturn math.isqrt(y)", "f = math.isqrt", "def f(x): return 3"],
)
def test_a_reply_may_continue_the_starter_or_replace_it(outcome, code):
    assert outcome(code, starter="import math\ndef f(x):\n", test="assert f(9) == 3") == "passed"


def test_limits_are_wrong_answers(outcome):
    tests, spin = [{"input": "", "output": "1"}], "import time\nwhile time.process_time() < 9: pass"
    assert outcome(spin, {"timeout": 0.3}, test="assert f()") == "timeout"
    assert outcome(spin, {"timeout": 0.3}, tests=tests) == "timeout"
    assert outcome("import time\ntime.sleep(.3)\nprint(1)", {"total_timeout": 0.5}, tests=tests * 9) == "timeout"
    assert outcome("x = b'x' * (200 << 20)\nprint(1)", {"memory_mb": 128}, tests=tests) == "error"
    assert outcome("print('1' + ' ' * 3000000)", tests=tests) == "wrong_answer"
    assert outcome("print(1)\nraise SystemExit(2)", tests=tests) == "error"


def test_a_program_is_a_real_one(outcome):
    code = (
        "import threading\ndef main(): print(int(open('/dev/stdin').read()) + 1)\n"
        "if __name__ == '__main__':\n  threading.stack_size(256 << 20)\n  "
        "threading.Thread(target=main).start()\n  exit()"
    )
    assert outcome(code, tests=pack([("1", "2"), ("5\n", "6\n")])) == "passed"


def test_preloading_gives_names_and_depth(outcome):
    code = "@cache\ndef depth(n): return n and depth(n - 1) + 1\nprint(depth(400), pow(2, 5, 7), math.gcd(4, 6))"
    tests = [{"input": "", "output": "400 4 2"}]
    assert [outcome(code, {"preload": on}, tests=tests) for on in (True, False)] == ["passed", "error"]


def test_a_result_that_cannot_be_sliced_is_a_mistake_and_not_a_failure(outcome):
    results = ("[1, 2, 3]", "__import__('array').array('i', [1, 2, 3])", "iter([1, 2, 3])")
    outcomes = [outcome(f"def f(): return {one}", test="assert list(f()[::2]) == [1, 3]") for one in results]
    assert outcomes == ["passed", "passed", "error"]


@pytest.mark.parametrize("test", ["import no_such_module\nassert f(1)", "assert f(object())"])
def test_tests_that_cannot_run_are_a_failure(play, test):
    rollout = play("code", "def f(x): return 1", task={"input": "Go.", "entry_point": "f", "test": test})
    assert (rollout.reward, rollout.failure.stage) == (None, "grader")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"tests": []}, "give either"),
        ({"test": "assert f()"}, "needs 'entry_point'"),
        ({"test": "f()", "entry_point": "f"}, "asserts nothing"),
        ({"test": "assert g()", "entry_point": "f"}, "nor uses f"),
        ({"test": "assert f() == math.pi", "entry_point": "f"}, "uses math"),
        ({"test": "assert f(", "entry_point": "f"}, "not valid Python"),
        ({"test": "def f(): return 1\nassert f()", "entry_point": "f"}, "defines f itself"),
        ({"test": "def main():\n  assert f()", "entry_point": "f"}, "asserts nothing"),
        ({"test": "import unittest\nassert f()\nunittest.main()", "entry_point": "f"}, "which exits"),
        ({"tests": [{"input": "a b", "output": "1"}], "entry_point": "f"}, "JSON"),
    ],
)
def test_an_ungradable_row_is_refused(play, row, message):
    with pytest.raises(GymError, match=message):
        play("code", "", task={"input": "Go.", **row})


@pytest.mark.parametrize(
    ("actual", "expected", "same"),
    [
        ("1  2 \r\n3\r\n\n", "1 2\n3", True),
        ("1\n2", "1 2", False),
        ("0.3333333", "0.333333333", True),
        ("0.333", "0.333333333", False),
        ("1e-7", "0.0", True),
        ("24.00", "24", True),
        ("1000000001", "1000000000", False),
        ("1000000000.5", "1000000000", False),
        ("7", "007", False),
        ("nan", "1.5", False),
        ("yes", "YES", False),
        ("", "0", False),
    ],
)
def test_outputs(actual, expected, same):
    assert same_output(actual, expected, 1e-6) is same


@given(st.text("01.e-+ \n[]x"), st.text("01.e-+ \n[]x"))
def test_any_text_is_compared_or_refused(one, other):
    assert same_output(f"{one} \n", one, 0)
    assert {same_output(one, other, 1e-6), same_result(one, other, 1e-6)} <= {True, False}
    assert unpack(pack([(one, other)])) == [(one, other)]
    with pytest.raises(ValueError):
        read_suite(one, ["f"], other)


def test_results():
    assert same_result('{"a": [0.30000001]}', '{"a": [0.3]}', 1e-6)
    assert not any(same_result(text, "[1]", 1e-6) for text in ("[1.0000001]", "[1, 1]", "[" * 100000, "", "[NaN]"))


@pytest.mark.full
def test_the_audit_finds_nothing(gym):
    assert "false accepts: 0" in gym("env", "audit", "code").stdout


@pytest.mark.parametrize(
    "tests", [{"tests": [{"input": "", "output": "1"}]}, {"entry_point": "f", "test": "assert f()"}]
)
@pytest.mark.parametrize(("kills", "reward"), [(2, 1), (9, 0)], ids=["from outside", "by the code"])
def test_a_kill_costs_the_reward_only_if_it_comes_again(play, tmp_path, tests, kills, reward):
    code = f"""
import os
with open({str(tmp_path / "runs")!r}, "ab") as runs:
    if runs.tell() < {kills}:
        os.write(runs.fileno(), b"x")
        os.kill(os.getpid(), 9)
def f(): return 1
print(1)
"""
    assert play("code", f"```python{code}```", task={"input": "Go.", **tests}, sandbox="local").reward == reward


def test_a_sandbox_without_python_is_a_failure_and_the_codes_own_127_is_not(play, monkeypatch):
    task = {"input": "Go.", "tests": [{"input": "", "output": "1"}]}
    assert play("code", "```python\nraise SystemExit(127)\n```", task=task, sandbox="local").reward == 0
    monkeypatch.setattr(sys, "executable", "/no/python")
    assert play("code", "```python\nprint(1)\n```", task=task, sandbox="local").failure.type == "Unavailable"


def stand_in_for_python(monkeypatch, path, line):
    path.write_text(f'#!/bin/sh\n{line}\nexec {sys.executable} -S "$@"')
    path.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(path))


def test_kills_that_hit_every_program_are_a_failure(play, monkeypatch, tmp_path):
    stand_in_for_python(monkeypatch, tmp_path / "python", "kill -9 $$")
    task = {"input": "Go.", "tests": [{"input": "", "output": "1"}]}
    assert "keeps killing" in play("code", "```python\nprint(1)\n```", task=task, sandbox="local").failure.message


def test_numpy_is_there_for_code_that_names_it(outcome):
    code = "import os, numpy as np\nnp.linalg.inv(np.eye(300))\nprint(len(os.listdir('/proc/self/task')))"
    assert outcome(code, tests=[{"input": "", "output": "1"}]) == "passed"
    assert outcome("import numpy\nnumpy.nothing", tests=[{"input": "", "output": "1"}]) == "error"
    assert outcome("import os\nprint(os.listdir('/gym/packages'))", tests=[{"input": "", "output": "[]"}]) == "passed"


def test_arrays_cross_between_the_tests_and_the_code(outcome):
    test = "import numpy as np\nx = np.ones((2, 3), 'int8')\ny = f(x)\nassert (y.shape, y.dtype) == ((3, 2), 'int8')"
    assert outcome("def f(x):\n  x *= 2\n  return x.T", test=f"{test}\nassert x.sum() == 12") == "passed"
    assert outcome("import numpy\ndef f(): return numpy.arange(2)", test="assert f() == [0, 1]") == "passed"


def test_a_missing_numpy_is_a_failure(play, monkeypatch, tmp_path):
    stand_in_for_python(monkeypatch, tmp_path / "python", "")
    task = {"input": "Go.", "tests": [{"input": "", "output": "1"}]}
    rollout = play("code", "```python\nimport sys, numpy\nprint(1)\n```", task=task, sandbox="local")
    assert "NumPy, which does not load" in rollout.failure.message


def test_without_numpy_livecodebench_is_refused_and_a_mention_of_it_does_no_harm(play, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    task = {"input": "Go.", "tests": [{"input": "", "output": "1"}]}
    assert play("code", "```python\nprint(1)  # No numpy is needed.\n```", task=task).reward == 1
    with pytest.raises(GymError, match=r"gym-core\[numpy\]"):
        play("code", "print(1)", task=task, environment_options={"require_numpy": True})
