"""The reference workload beside a bare loop, in one run. Exits with 1 if a ratio is past its target.

One rollout is a model call, a tool call, a second model call with a 1 KB reply, a verdict and a line on disk. The cost
of a rollout is the difference in CPU time between a large run and a small one, over the rollouts that were added. Each
figure is the median of several rounds, and within a round the contenders take turns.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("GYM_SHARED_DIR") or ROOT.parent / "shared")
REFERENCE = ("--resources-server", "example_single_tool_call")
WEATHER = ("--search-dir", ROOT / "examples/weather", "--environment", "weather")


@dataclass
class Cost:
    cpu: float
    wall: float
    megabytes: float


@contextmanager
def scripted_model(*arguments):
    command = [sys.executable, SHARED / "bin/scripted-model", "--pad-bytes", "1000", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def measure(command, folder, rollouts):
    started = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(map(str, command), cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - started
    assert status == 0, (folder / "log").read_text()
    with (folder / "out.jsonl").open("rb") as lines:
        assert sum(1 for _ in lines) == rollouts
    return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024)


def bare(url, rollouts):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, ROOT / "perf/bare_loop.py", url, rollouts, 256, "out.jsonl"]
        return measure(command, Path(folder), rollouts)


def run_command(url, folder, rollouts, repeats):
    """Write the tasks, and return the command that runs them in `folder`."""
    with (folder / "tasks.jsonl").open("w") as tasks:
        for number in range(rollouts // repeats):
            print(json.dumps({"input": f"What is the weather in city {number}?", "answer": "cold"}), file=tasks)
    gym = [Path(sys.executable).with_name("gym"), "eval", "run", "--model-url", url, "--num-repeats", repeats]
    return [*gym, "-i", "tasks.jsonl", "-o", "out.jsonl"]


def ours(url, rollouts, *flags, repeats=1):
    with tempfile.TemporaryDirectory() as folder:
        return measure([*run_command(url, Path(folder), rollouts, repeats), *flags], Path(folder), rollouts)


def medians(contenders, rounds):
    samples = [{name: contender() for name, contender in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in contenders}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory-rollouts", type=int, default=200_000, help="0 skips the memory runs")
    options = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))

    def added(run, small, large):
        return lambda: 1000 * (run(large).cpu - run(small).cpu) / (large - small)

    # The wide runs get a slow model, or they would never have 4,096 requests open.
    with scripted_model() as url, scripted_model("--latency", "1") as slow:
        cpu = medians(
            {
                "bare loop": added(lambda n: bare(url, n), 1_000, 10_000),
                "gym-core": added(lambda n: ours(url, n, *REFERENCE), 1_000, 10_000),
                "plain def": added(lambda n: ours(url, n, *WEATHER), 1_000, 10_000),
                "narrow": added(lambda n: ours(url, n, *REFERENCE), 12_000, 32_000),
                "wide": added(lambda n: ours(slow, n, *REFERENCE, "--concurrency", 4096), 12_000, 32_000),
            },
            options.rounds,
        )
        with urllib.request.urlopen(slow.replace("/v1", "/stats")) as reply:
            peak = json.load(reply)["peak_in_flight"]
        cold = medians(
            {"bare loop": lambda: bare(url, 10).wall, "gym-core": lambda: ours(url, 10, *REFERENCE).wall},
            3 * options.rounds,
        )
        rows = [
            ("CPU per rollout, bare loop", f"{cpu['bare loop']:.2f} ms", 1, None),
            ("CPU per rollout, gym-core", f"{cpu['gym-core']:.2f} ms", cpu["gym-core"] / cpu["bare loop"], 4),
            ("  with plain-def Weather", f"{cpu['plain def']:.2f} ms", cpu["plain def"] / cpu["bare loop"], None),
            ("  in a long run, 256 in flight", f"{cpu['narrow']:.2f} ms", cpu["narrow"] / cpu["bare loop"], 4),
            (
                f"  4,096 in flight (server saw {peak:,}), to 256",
                f"{cpu['wide']:.2f} ms",
                cpu["wide"] / cpu["narrow"],
                1.5,
            ),
            ("Ten rollouts from cold, bare loop", f"{cold['bare loop']:.2f} s", 1, None),
            ("Ten rollouts from cold, gym-core", f"{cold['gym-core']:.2f} s", cold["gym-core"] / cold["bare loop"], 4),
        ]
        for repeats in (1, 20, 40_000) if options.memory_rollouts else ():
            repeats = min(repeats, options.memory_rollouts)
            megabytes = ours(url, options.memory_rollouts, *REFERENCE, repeats=repeats).megabytes
            shape = f"{options.memory_rollouts // repeats:,} tasks x {repeats:,}"
            rows.append((f"Peak memory, {shape}, to 250 MB", f"{megabytes:.0f} MB", megabytes / 250, 1))
    for what, figure, ratio, target in rows:
        print(f"{what:<52} {figure:>9} {ratio:6.2f}x" + (f"  (target {target})" if target else ""))
    return any(target and ratio > target for _, _, ratio, target in rows)


if __name__ == "__main__":
    sys.exit(main())
