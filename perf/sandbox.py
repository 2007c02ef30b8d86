"""A Harbor episode under bubblewrap, beside bare `bwrap` running the same solution and the same tests.

The target is 3 times the bare cost or 100 ms more, whichever is larger. An episode's cost is the difference in wall
time between a long run and a short one, an episode at a time, over the episodes that were added. CPU time will not do:
the kernel credits nobody with that of a killed namespace. Each figure is the median of several rounds, and within a
round the two take turns. Exits with 1 if a target is missed.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
        command = [Path(sys.executable).with_name("gym"), "eval", "run", task, "--agent", "oracle", "-o", "out.jsonl"]
        command += ["--sandbox", "bubblewrap", "--concurrency", "1", "--num-repeats", str(episodes)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert [json.loads(row)["reward"] for row in Path(folder, "out.jsonl").read_bytes().splitlines()] == [
            1
        ] * episodes


def milliseconds(contender, task):
    marks = [time.perf_counter()]
    for episodes in (FEW, MANY):
        contender(task, episodes)
        marks.append(time.perf_counter())
    return 1000 * (marks[2] - 2 * marks[1] + marks[0]) / (MANY - FEW)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, missed = parser.parse_args().rounds, False
    for name, check in CHECKS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_task(task := Path(folder, "sum"), check)
            samples = [(milliseconds(bare, task), milliseconds(ours, task)) for _ in range(rounds)]
        floor, cost = map(statistics.median, zip(*samples, strict=True))
        target = max(3 * floor, floor + 100)
        print(f"{name:<16} bwrap {floor:4.0f} ms  gym {cost:4.0f} ms  {cost / floor:4.1f}x  (target {target:.0f} ms)")
        missed |= cost > target
    return missed


if __name__ == "__main__":
    sys.exit(main())
