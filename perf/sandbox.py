"""The cost of the sandbox, beside the same work without gym-core. Exits with 1 if a target is missed.

    python perf/sandbox.py [harbor] [code]

`harbor` is a Harbor episode under bubblewrap, an episode at a time, beside bare `bwrap` running the same solution and
the same tests. The target is 3 times the bare cost or 100 ms more, whichever is larger.

`code` is `gym eval run` grading HumanEval's reference solutions, beside a new Python process with no sandbox for each
program and its tests, and beside the `human-eval` harness from PyPI, which has no sandbox either. Each keeps all
processors busy. The target is 2.5 times the bare process, and the goal is to beat it. The data is read from
GYM_SHARED_DIR (default ../shared). The harness is run if build/human-eval holds its venv, which needs root.

A cost is the difference in wall time between a long run and a short one, over the episodes that were added. CPU time
will not do: the kernel credits nobody with that of a killed namespace. Each figure is the median of several rounds, and
within a round the contenders take turns.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("GYM_SHARED_DIR") or REPOSITORY.parent / "shared").resolve()
HARNESS = REPOSITORY / "build/human-eval/bin/python"
GYM = Path(sys.executable).with_name("gym")
CORES = len(os.sched_getaffinity(0))
MOST_RATIO = 2.5
COPIES = 6
"""The long run grades this many copies of HumanEval, and the short run one."""
FEW, MANY = 5, 45
PYTHON = Path(sys.executable).resolve()
CHECKS = {
    "tests in sh": 'test "$(cat total)" = 6',
    "tests in Python": "python3 -c 'assert int(open(\"total\").read()) == 6'",
}


def write_task(folder, check):
    files = {
        "task.toml": '[environment]\nnetwork_mode = "no-network"\n',
        "instruction.md": "Write the sum of the numbers in /app/numbers to /app/total.\n",
        "environment/Dockerfile": "FROM python:3.12-slim\nWORKDIR /app\nCOPY numbers .\n",
        "environment/numbers": "1\n2\n3\n",
        "solution/solve.sh": "#!/bin/bash\nawk '{ sum += $1 } END { print sum }' numbers > total\n",
        "tests/test.sh": f"#!/bin/bash\n{check}\necho $(($? == 0)) > /logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def bare(task, episodes):
    line = ["bwrap", "--unshare-all", "--proc", "/proc", "--dev", "/dev", "--chdir", "/app"]
    line += ["--clearenv", "--setenv", "PATH", f"{PYTHON.parent}:/usr/bin:/bin"]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", sys.base_prefix):
        line += ["--ro-bind-try", path, path]
    for _ in range(episodes):
        with tempfile.TemporaryDirectory() as app, tempfile.TemporaryDirectory() as logs:
            shutil.copy(task / "environment/numbers", app)
            for part, script in (("solution", "solve.sh"), ("tests", "test.sh")):
                mounts = ["--bind", app, "/app", "--bind", logs, "/logs/verifier", "--ro-bind", task / part, f"/{part}"]
                subprocess.run([*line, *mounts, "bash", f"/{part}/{script}"], check=True)
            assert Path(logs, "reward.txt").read_text() == "1\n"


def ours(task, episodes):
    with tempfile.TemporaryDirectory() as folder:
        command = [GYM, "eval", "run", task, "--agent", "oracle", "-o", "out.jsonl"]
        command += ["--sandbox", "bubblewrap", "--concurrency", "1", "--num-repeats", str(episodes)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert [json.loads(row)["reward"] for row in Path(folder, "out.jsonl").read_bytes().splitlines()] == [
            1
        ] * episodes


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def human_eval(copies):
    """Return HumanEval's rows. Each copy has a comment of its own, so that no contender can reuse any work."""
    lines = gzip.decompress((SHARED / "data/humaneval/HumanEval.jsonl.gz").read_bytes()).splitlines()
    return [
        row | {name: f"# {copy}\n{row[name]}" for name in ("prompt", "test")} | {"task_id": f"{row['task_id']}/{copy}"}
        for copy in range(copies)
        for row in map(json.loads, lines)
    ]


def bare_python(folder, rows):
    """Run each program in the quickest new process that there is: this Python without `site`."""

    def run(row):
        program = f"{row['prompt']}{row['canonical_solution']}\n{row['test']}\ncheck({row['entry_point']})"
        subprocess.run([PYTHON, "-I", "-S", "-c", program], check=True, stdout=subprocess.DEVNULL)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(run, rows))


def harness(folder, rows):
    write_rows(folder / "problems.jsonl", rows)
    write_rows(
        folder / "samples.jsonl", [{"task_id": r["task_id"], "completion": r["canonical_solution"]} for r in rows]
    )
    call = "from human_eval.evaluation import evaluate_functional_correctness as evaluate\n"
    call += f"evaluate('samples.jsonl', [1], {2 * CORES}, 10, 'problems.jsonl')"
    done = subprocess.run([SHARED / "bin/loopback-only", HARNESS, "-c", call], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    results = (folder / "samples.jsonl_results.jsonl").read_bytes().splitlines()
    assert [json.loads(row)["passed"] for row in results] == [True] * len(rows)


def sandboxed(folder, rows):
    tasks = [
        {"input": row["prompt"], "starter": row["prompt"], "test": row["test"], "entry_point": row["entry_point"]}
        | {"reply": f"```python\n{row['prompt']}{row['canonical_solution']}```"}
        for row in rows
    ]
    write_rows(folder / "tasks.jsonl", tasks)
    command = [GYM, "eval", "run", "--environment", "code", "--input", "tasks.jsonl", "-o", f"{len(rows)}.jsonl"]
    command += ["--model-type", "replay", "--model", "tasks.jsonl", "+model_options.field=reply"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = (folder / f"{len(rows)}.jsonl").read_bytes().splitlines()
    assert [json.loads(row)["reward"] for row in results] == [1] * len(rows)


def milliseconds(contender, folder, short, long, added):
    """Return the cost of each of the `added` episodes by which the long run differs from the short one."""
    marks = [time.perf_counter()]
    for size in (short, long):
        contender(folder, size)
        marks.append(time.perf_counter())
    return 1000 * (marks[2] - 2 * marks[1] + marks[0]) / added


def measure_harbor(rounds):
    """Print the figures, and return True if a target is missed."""
    missed = False
    for name, check in CHECKS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_task(task := Path(folder, "sum"), check)
            samples = [[milliseconds(one, task, FEW, MANY, MANY - FEW) for one in (bare, ours)] for _ in range(rounds)]
        floor, cost = map(statistics.median, zip(*samples, strict=True))
        target = max(3 * floor, floor + 100)
        print(f"{name:<16} bwrap {floor:4.0f} ms  gym {cost:4.0f} ms  {cost / floor:4.1f}x  (target {target:.0f} ms)")
        missed |= cost > target
    return missed


def measure_code(rounds):
    """Print the figures, and return True if the target is missed."""
    contenders = {"bare process": bare_python, "gym, sandboxed": sandboxed}
    if HARNESS.exists() and os.geteuid() == 0:
        contenders["human-eval"] = harness
    else:
        print("The human-eval harness is left out. It needs root, and: make build/human-eval")
    short, long = human_eval(1), human_eval(COPIES)
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                samples[name].append(milliseconds(contender, Path(folder), short, long, len(long) - len(short)))
    costs = {name: statistics.median(values) for name, values in samples.items()}
    print(f"One HumanEval program, on {CORES} processors:")
    for name, cost in costs.items():
        spread = f"{min(samples[name]):.1f} to {max(samples[name]):.1f} ms"
        print(f"{name:<16} {cost:5.1f} ms  {cost / costs['bare process']:5.2f}x  ({spread})")
    ratio = costs["gym, sandboxed"] / costs["bare process"]
    print(f"ratio {ratio:.2f} (at most {MOST_RATIO}, and the goal is under 1)")
    return ratio > MOST_RATIO


def main():
    parts = {"harbor": measure_harbor, "code": measure_code}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="harbor, code, or by default both")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"There is no part named {min(unknown)}. Choose harbor or code.")
    missed = [parts[name](arguments.rounds) for name in arguments.parts or parts]
    return any(missed)


if __name__ == "__main__":
    sys.exit(main())
