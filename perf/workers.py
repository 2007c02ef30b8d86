"""What a second worker gains, and what the one writer costs. Exits with 1 if two workers are under 1.7 times as fast.

The gain is in whole commands, start-up included: `replay` and a grader that spends 50 ms of CPU. The writer's cost is
the CPU time of the run's own process per added rollout of the reference workload, while two workers play.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from reference import REFERENCE, averages, bare, measure, run_command, scripted_model

MANIFEST = "environments: {busy: {target: 'busy:Busy', description: Spends CPU}}"
BUSY = """
import time
from gym_core import Environment

class Busy(Environment):
    def verify(self, task, response):
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            sum(range(2000))
        return 1
"""
TIMED = """
import atexit, pathlib, time
from gym_core.cli.main import main
atexit.register(lambda: pathlib.Path("cpu").write_text(str(time.process_time())))
main()
"""


def throughput(workers, episodes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "gym.yaml").write_text(MANIFEST)
        (folder / "busy.py").write_text(BUSY)
        rows = (json.dumps({"input": f"Question {number}", "response": "Yes."}) + "\n" for number in range(episodes))
        (folder / "tasks.jsonl").write_text("".join(rows))
        command = [sys.executable, "-m", "gym_core", "eval", "run", "--environment", "busy", "-i", "tasks.jsonl"]
        command += ["--model-type", "replay", "--model", "tasks.jsonl", "-o", "out.jsonl", "--workers", workers]
        return episodes / measure(command, folder, episodes).wall


def writer_seconds(url, rollouts):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _, *words = run_command(url, folder, rollouts, 1)
        measure([sys.executable, "-c", TIMED, *words, *REFERENCE, "--workers", 2], folder, rollouts)
        return float((folder / "cpu").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    rates = averages({workers: lambda workers=workers: throughput(workers, 600) for workers in (1, 2)}, rounds)
    print(f"Episodes a second: {rates[1]:.1f} in one process, {rates[2]:.1f} with two workers")
    print(f"  {rates[2] / rates[1]:.2f}x (target 1.7)")
    with scripted_model() as url:
        cost = averages(
            {
                "writer": lambda: (writer_seconds(url, 22_000) - writer_seconds(url, 2_000)) / 20_000,
                "bare loop": lambda: (bare(url, 22_000).cpu - bare(url, 2_000).cpu) / 20_000,
            },
            rounds,
        )
    print(
        f"CPU per rollout: {1000 * cost['writer']:.3f} ms in the writer, {1000 * cost['bare loop']:.3f} in a bare loop"
    )
    print(f"  {cost['writer'] / cost['bare loop']:.2f}x, or {1 / cost['writer']:,.0f} rollouts a second")
    return rates[2] / rates[1] < 1.7


if __name__ == "__main__":
    sys.exit(main())
