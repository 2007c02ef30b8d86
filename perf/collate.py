"""`gym dataset collate` on 20,000 and on 200,000 rows of 1 KB, beside the standard library's parse and dump of them.

Start-up, which is the cost of one row, is taken off. At ten times the size, the targets are 12 times the CPU time and
15 MB more memory. Exits with 1 if one is missed. An argument sets the number of rounds.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (1, 20_000, 200_000)
MOST_TIMES, MOST_MORE_MB = 12, 15
GYM = str(Path(sys.executable).with_name("gym"))
COLLATE = (GYM, "dataset", "collate", "--config", "quiz.yaml", "--mode", "train_preparation", "--output-dir", "out")
COPY = "import json\nopen('copy', 'w').writelines(json.dumps(json.loads(line)) for line in open('train.jsonl'))"
CONFIG = """
quiz:
  resources_servers:
    exact_match:
      entrypoint: app.py
      datasets: [{name: quiz, type: train, jsonl_fpath: train.jsonl}]
"""
STORY = "A stall has some apples and some pears, and sells a few of each. " * 13


def make(folder, size):
    """Every row has texts of its own, which is the worst case for counting the distinct ones."""
    (folder / "quiz.yaml").write_text(CONFIG)
    with (folder / "train.jsonl").open("w") as file:
        for number in range(size):
            params = {"input": [{"role": "user", "content": f"{STORY}What is {number} + 7?"}]}
            row = {
                "responses_create_params": params,
                "id": f"q{number}",
                "answer": str(number + 7),
                "level": number % 5,
            }
            print(json.dumps(row), file=file)


def measure(command, folder):
    """CPU seconds and peak megabytes."""
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(rounds=3):
    results = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            make(Path(folder), size)
            cpu, peak = min(measure(COLLATE, folder) for _ in range(rounds))
            bare, _ = measure((sys.executable, "-c", COPY), folder)
            assert json.loads(Path(folder, "train_metrics.json").read_bytes())["id"]["unique_count"] == size
        results.append((cpu, peak))
        print(f"{size:>8,} rows  {cpu:6.2f} s CPU  {peak:4.0f} MB   json.loads and dumps: {bare:5.2f} s", flush=True)
    (start, _), (small, small_peak), (large, large_peak) = results
    times, more = (large - start) / (small - start), large_peak - small_peak
    print(f"Ten times the rows: {times:.1f} times the CPU, and {more:.0f} MB more. Best of {rounds}.")
    return 0 if times <= MOST_TIMES and more <= MOST_MORE_MB else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
