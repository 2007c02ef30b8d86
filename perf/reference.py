"""The reference workload beside a bare loop, in one run. Exits with 1 if a ratio is past its target.

One rollout is a model call, a tool call, a second model call with a 1 KB reply, a verdict and a line on disk. The cost
of a rollout is the difference in CPU time between a large run and a small one, over the rollouts that were added. The
contenders take turns for several rounds. A shared machine's speed can swing twofold within a minute, so CPU times are
the means of all rounds, in which those swings cancel out sooner than in a median.
"""

import argparse
import functools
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
IN_FLIGHT = 10_000
USUAL_OPEN_FILES = 1024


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


def averages(contenders, rounds, average=statistics.fmean):
    samples = [{name: contender() for name, contender in contenders.items()} for _ in range(rounds)]
    return {name: average([sample[name] for sample in samples]) for name in contenders}


def added(run, small, large):
    """Measures the milliseconds of CPU per added rollout."""
    return lambda: 1000 * (run(large).cpu - run(small).cpu) / (large - small)


def peak_in_flight(url):
    with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
        return json.load(reply)["peak_in_flight"]


@contextmanager
def open_files(most):
    """The soft limit of the processes that start meanwhile."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, hard), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def beside_the_bare_loop(name, flags, target, url, options):
    runs = {"bare loop": lambda n: bare(url, n), name: lambda n: ours(url, n, *flags)}
    rounds = options.rounds * (7 if target else 1)
    cpu = averages({one: added(run, 1_000, 10_000) for one, run in runs.items()}, rounds)
    yield "CPU per rollout, bare loop", f"{cpu['bare loop']:.2f} ms", 1, None
    yield f"CPU per rollout, {name}", f"{cpu[name]:.2f} ms", cpu[name] / cpu["bare loop"], target


def wide(url, options):
    """It gets a slow model, or it would never have 4,096 requests open."""
    with scripted_model("--latency", "1") as slow:
        runs = {
            "narrow": lambda n: ours(url, n, *REFERENCE),
            "wide": lambda n: ours(slow, n, *REFERENCE, "--concurrency", 4096),
        }
        cpu = averages({name: added(run, 12_000, 32_000) for name, run in runs.items()}, options.rounds)
        peak = peak_in_flight(slow)
    yield "CPU per rollout in a long run, 256 in flight", f"{cpu['narrow']:.2f} ms", 1, None
    yield f"  4,096 in flight (server saw {peak:,})", f"{cpu['wide']:.2f} ms", cpu["wide"] / cpu["narrow"], 1.5


def flight(url, options):
    """The run starts under the usual limit on open files, and has to raise it."""
    with scripted_model("--latency", "1") as slow, open_files(USUAL_OPEN_FILES):
        cost = ours(slow, 2 * IN_FLIGHT, *REFERENCE, "--concurrency", IN_FLIGHT)
        peak = peak_in_flight(slow)
    yield f"{IN_FLIGHT:,} in flight, to the most that the server held", f"{peak:,}", IN_FLIGHT / peak, 1
    yield "  peak memory", f"{cost.megabytes:.0f} MB", None, None
    yield "  CPU per rollout, start-up included", f"{1000 * cost.cpu / (2 * IN_FLIGHT):.2f} ms", None, None


def cold(url, options):
    runs = {"bare loop": lambda: bare(url, 10).wall, "gym-core": lambda: ours(url, 10, *REFERENCE).wall}
    wall = averages(runs, 3 * options.rounds, statistics.median)
    yield "Ten rollouts from cold, bare loop", f"{wall['bare loop']:.2f} s", 1, None
    yield "Ten rollouts from cold, gym-core", f"{wall['gym-core']:.2f} s", wall["gym-core"] / wall["bare loop"], 4


def memory(url, options):
    for repeats in options.memory_repeats if options.memory_rollouts else ():
        repeats = min(repeats, options.memory_rollouts)
        megabytes = ours(url, options.memory_rollouts, *REFERENCE, repeats=repeats).megabytes
        shape = f"{options.memory_rollouts // repeats:,} tasks x {repeats:,}"
        yield f"Peak memory, {shape}, to 250 MB", f"{megabytes:.0f} MB", megabytes / 250, 1


# Each yields rows: what it is, the figure, its ratio, and the most that the ratio may be.
CASES = {
    "cpu": functools.partial(beside_the_bare_loop, "gym-core", REFERENCE, 2),
    "threads": functools.partial(beside_the_bare_loop, "plain-def Weather", WEATHER, None),
    "wide": wide,
    "flight": flight,
    "cold": cold,
    "memory": memory,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="run only this one; may be repeated")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory-rollouts", type=int, default=200_000, help="0 skips the memory runs")
    parser.add_argument("--memory-repeats", type=int, nargs="+", default=[1, 20, 40_000], help="a run for each")
    options = parser.parse_args()
    has_missed = False
    with open_files(65536), scripted_model() as url:
        for case in options.case or CASES:
            for what, figure, ratio, target in CASES[case](url, options):
                shown = (f" {ratio:6.2f}x" if ratio else "") + (f"  (target {target})" if target else "")
                print(f"{what:<52} {figure:>9}{shown}", flush=True)
                has_missed |= bool(target and ratio > target)
    return has_missed


if __name__ == "__main__":
    sys.exit(main())
