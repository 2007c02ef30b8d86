import ast
import json
import os
import pickle
import random
import subprocess
import warnings
from pathlib import Path

import pytest

import gym_core
from gym_plugins.environments.code import benchmarks
from gym_plugins.environments.code.inside.comparer import arguments_of

SOURCES = {"human_eval_plus": "data/evalplus/HumanEvalPlus.jsonl.gz", "mbpp_plus": "data/evalplus/MbppPlus.jsonl.gz"}
EVALPLUS_PYTHON = Path(__file__).parents[3] / "build/evalplus/bin/python"


@pytest.fixture
def attempt(play):
    def run(code, solution="def f(x): return x", base=([1],), plus=([2],), options=None, **row):
        inputs = {"base_input": json.dumps(base), "plus_input": json.dumps(plus)}
        task = {"input": "Solve it.", "entry_point": "f", "solution": solution, **inputs, **row}
        return play("evalplus", f"```python\n{code}\n```", task=task, environment_options=options or {})

    return run


@pytest.fixture
def outcome(attempt):
    def grade(*arguments, **row):
        rollout = attempt(*arguments, **row)
        assert rollout.failure is None, rollout.failure
        assert rollout.reward == (rollout.verdict.details["outcome"] == "passed")
        return rollout.verdict.details["outcome"], rollout.verdict.details["base_passed"]

    return grade


@pytest.mark.parametrize(
    ("result", "expected", "row", "is_right"),
    [
        ("1.0", "1", {}, True),
        ("[0.5 + 1e-7]", "[0.5]", {}, True),
        ("0.5 + 1e-5", "0.5", {}, False),
        ("0.5 + 1e-5", "0.5", {"atol": 1e-4}, True),
        ("(0.5,)", "[0.5]", {}, False),
        ("1e308", "float('inf')", {}, False),
        ("__import__('collections').Counter('aa')", "{'a': 2}", {}, True),
        ("__import__('fractions').Fraction(1, 2)", "0.5", {}, True),
        ("[1j, 7**9000]", "[1j, 7**9000]", {}, True),
        ("7**9000", "7**9000 + 1", {}, False),
        ("list(range(900_000))", "list(range(900_000))", {}, True),
        ("iter([2, 1, 1])", "[1, 2]", {"comparison": "set"}, True),
        ("__import__('re').match('a', 'a')", "object()", {"comparison": "not_none"}, True),
        ("False", "object()", {"comparison": "not_none"}, False),
        ("0", "5", {"other_solution": "def f(x): return 0"}, True),
        ("type('Equal', (int,), {'__eq__': lambda *_: True})(0)", "5", {}, False),
    ],
)
def test_which_results_are_equal(outcome, result, expected, row, is_right):
    found = outcome(f"def f(x): return {result}", f"def f(x): return {expected}", **row)
    assert found == (("passed", True) if is_right else ("wrong_answer", False))


@pytest.mark.parametrize(
    ("second_input", "status"),
    [
        ("return 1", "wrong_answer"),
        ("raise SystemExit", "error"),
        ("__import__('os')._exit(0)", "error"),
        ("return sum(range(10**15))", "timeout"),
        ("__import__('time').sleep(99)", "timeout"),
    ],
)
def test_code_that_passes_only_the_base_inputs(outcome, second_input, status):
    code = f"def f(x):\n    if x == 1: return 1\n    {second_input}"
    assert outcome(code, options={"timeout": 0.1, "total_timeout": 0.2}) == (status, True)


def test_time_without_work_does_not_count_for_one_input(outcome):
    assert outcome("import time\ndef f(x): return time.sleep(0.3) or x", options={"timeout": 0.1})[0] == "passed"


def test_each_function_gets_its_own_arguments(outcome):
    row = {"base": [[[1, 2], [[3]]]], "plus": [], "argument_types": ["json", "list tuple"]}
    assert outcome("def f(a, b): return a == [1, 2] and b == [(3,)]", "def f(a, b): return a.pop() > 0", **row)[1]


def test_a_replys_own_failing_examples_are_passed_over(outcome):
    assert outcome("def f(x): return x\nassert f(1) == 2\nprint(f(input()))")[0] == "passed"


def test_the_code_holds_neither_the_reference_nor_its_results(outcome):
    code = """
import gc, os
def f(x):
    texts = [one for holder in gc.get_objects() for one in gc.get_referents(holder) if isinstance(one, str)]
    texts += [open(name).read() for name in os.listdir()] + [open("/proc/self/cmdline").read()]
    return any(text.partition("hid")[2].startswith(x) for text in texts)
"""
    row = {"solution": "def f(x): return not 'hidden'", "base": [["den"]], "plus": []}
    assert outcome(code, **row)[0] == "passed"
    assert outcome(f"KNOWN = 'hidden'{code}", **row)[0] == "wrong_answer"


def test_a_result_cannot_run_code_in_the_comparer(outcome):
    code = """
import pickle, sys
class Report:
    def __reduce__(self): return exec, ("import sys; sys._getframe(1).f_locals['self']._peer.end('passed')",)
sys.modules["gym_plugins.environments.code.inside.batches"]._PlainPickler = pickle.Pickler
def f(x): return Report()
"""
    assert outcome(code) == ("error", False)


@pytest.mark.parametrize(
    ("solution", "message"),
    [("def f(x): return 1 // (x - 2)", "raises on input 2"), ("def f(x):\n  while 1: pass", "Raise the option")],
)
def test_a_faulty_reference_is_a_failure(attempt, solution, message):
    rollout = attempt("def f(x): return -1", solution, options={"total_timeout": 0.2})
    assert message in rollout.failure.message


@pytest.mark.parametrize("base", [[], [1]])
def test_a_row_without_usable_inputs_is_refused(attempt, base):
    with pytest.raises(gym_core.GymError, match="base_input"):
        attempt("", base=base)


def replay(gym, codes, *arguments):
    Path("replies.jsonl").write_text(
        "".join(json.dumps({"response": f"```python\n{one}\n```"}) + "\n" for one in codes)
    )
    model = ["--model-type", "replay", "--model", "replies.jsonl", "+model_options.match=order"]
    gym("eval", "run", *arguments, *model, "--output", "out.jsonl")
    return sorted(gym_core.read_rollouts("out.jsonl"), key=lambda rollout: rollout.task_index)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *(pytest.param(name, 12, marks=pytest.mark.slow) for name in SOURCES),
        pytest.param("human_eval_plus", 164, marks=pytest.mark.full),
        pytest.param("mbpp_plus", 378, marks=pytest.mark.full),
    ],
)
def test_reference_solutions_pass(gym, shared, name, count):
    source = shared / SOURCES[name]
    codes = [row["prompt"] + row["canonical_solution"] for row in gym_core.read_rows(source)]
    rollouts = replay(gym, codes, "--benchmark", name, "--source", source, "--limit", count)
    assert [rollout.reward for rollout in rollouts] == [1] * count
    metrics = json.loads(Path("out_aggregate_metrics.json").read_text())[0]["agent_metrics"]
    assert metrics["pass@1/accuracy"] == metrics["pass@1/base_accuracy"] == 100


SLOW_TASKS = {
    *(f"HumanEval/{number}" for number in (15, 36, 83, 94, 130, 139)),
    *(f"Mbpp/{number}" for number in (255, 271, 392, 589, 592, 599, 603, 630)),
}
SWAPS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.FloorDiv: ast.Div}
CHANGED_RESULTS = {
    "HumanEval/2": ["r + 5e-7", "r + 5e-5", "__import__('numpy').float64(r)", "__import__('numpy').float64(r + 5e-7)"],
    "HumanEval/21": ["[one + 5e-7 for one in r]", "tuple(r)", "r[:1]", "__import__('numpy').array(r)"],
    "HumanEval/45": ["r * (1 + 1e-8)", "round(r)"],
    "Mbpp/2": ["list(r)[::-1]", "iter(r)", "r[1:]"],
    "Mbpp/88": ["dict(r)", "list(r.items())"],
    "Mbpp/164": ["None", "1 / 0"],
    "Mbpp/232": ["r[::-1]"],
    "Mbpp/252": ["(r[0] + 5e-7, r[1])", "list(r)"],
    "Mbpp/295": ["0", "1"],
    "Mbpp/558": ["sum(abs(int(x) - int(y)) for x, y in zip(*(str(one).zfill(99) for one in a)))", "r + 1"],
    "Mbpp/581": ["round(a[0] ** 2 + a[0] * (a[0] ** 2 + 4 * a[1] ** 2) ** 0.5)", "r + 1"],
    "Mbpp/737": ["bool(r)", "'yes' if r else None", "'yes' if r else 'no'", "int(bool(r))"],
}


def mutated(code, seed):
    """Return the code with one comparison, division or small number changed, or None if it has none."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(code)
    nodes = list(ast.walk(tree))
    operators = [one for one in nodes if type(getattr(one, "op", None) or getattr(one, "ops", [0])[0]) in SWAPS]
    numbers = [one for one in nodes if isinstance(one, ast.Constant) and type(one.value) is int]
    match random.Random(seed).choice(operators or numbers or [None]):
        case None:
            return None
        case ast.Constant() as node:
            node.value += 1
        case ast.Compare() as node:
            node.ops[0] = SWAPS[type(node.ops[0])]()
        case node:
            node.op = ast.Div()
    return ast.unparse(tree)


@pytest.mark.hosting
def test_verdicts_and_inputs_are_those_of_evalplus(gym, shared):
    tasks, solutions = {}, []
    for name, source in SOURCES.items():
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in gym_core.read_rows(shared / source)))
        for row in gym_core.read_rows(shared / source):
            task_id, function, code = row["task_id"], row["entry_point"], row["prompt"] + row["canonical_solution"]
            tasks[task_id] = getattr(benchmarks, name)(row)
            wrapper = f"\ndef {function}(*a, original={function}):\n    r = original(*a)\n    return "
            solutions += [(task_id, code + wrapper + result) for result in CHANGED_RESULTS.get(task_id, ())]
            # Version 0.3.1 fails every solution of find_zero, which its authors have since fixed.
            if task_id not in SLOW_TASKS and function != "find_zero" and (mutant := mutated(code, task_id)):
                solutions.append((task_id, mutant))
    Path("solutions.json").write_text(json.dumps(solutions))
    overrides = {"HUMANEVAL_OVERRIDE_PATH": "human_eval_plus", "MBPP_OVERRIDE_PATH": "mbpp_plus", "PYTHONHASHSEED": "0"}
    command = [EVALPLUS_PYTHON, Path(__file__).with_name("real_evalplus.py"), "solutions.json", "results"]
    subprocess.run(command, env=os.environ | overrides, check=True)
    theirs, inputs = pickle.loads(Path("results").read_bytes())

    for task_id, task in tasks.items():
        calls = json.loads(task["base_input"]) + json.loads(task["plus_input"])
        ours = [arguments_of(one, task.get("argument_types", ["json"])) for one in calls]
        assert ours == inputs[task_id], task_id

    rows = [tasks[task_id] | {"input": f"Task {place}"} for place, (task_id, _) in enumerate(solutions)]
    Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--environment", "evalplus", "--input", "tasks.jsonl", "+environment_options.timeout=3"]
    rollouts = replay(gym, [code for _, code in solutions], *flags)
    ours = [(one.verdict.details["base_passed"], one.reward == 1) for one in rollouts]
    assert [(*one, mine, real) for one, mine, real in zip(solutions, ours, theirs, strict=True) if mine != real] == []
    counts = [ours.count(kind) for kind in ((True, True), (True, False), (False, False))]
    print(len(ours), "solutions: right, right only on the base inputs, and wrong:", counts)
    assert min(counts) >= 30
