"""The reference workload in gym-core, the bare loop and other tools, in one run. Exits with 1 if a target is missed.

NeMo Gym starts Ray, so run this where only loopback exists, as `make perf-peer` does. It needs Linux.
A rollout's cost is the difference in CPU time, of all the tool's processes, between a large run and a small one, over
the rollouts that were added. gym-core and the bare loop are measured before and after each peer, since the machine's
speed drifts, and each figure is a median. Memory and processes are the most seen during the large run.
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
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from contenders import CONTENDERS
from reference import scripted_model
from serving import family, megabytes

OWN = ("bare", "gym-core")
PEERS = [name for name in CONTENDERS if name not in OWN]
MOST_OVER_BARE = 2
LEAST_UNDER = {"nemo-gym": 25, "inspect": 25}


class Usage(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    processes: int


class Figures(NamedTuple):
    milliseconds: float
    cold: float
    megabytes: float
    processes: float


class Meter:
    """Charges a tool for every process below this one that was not there at first, as the scripted model was."""

    def __init__(self, url):
        self.url, self.exempt = url, family(os.getpid())

    def processes(self):
        return {pid: cpu for pid, cpu in family(os.getpid()).items() if pid not in self.exempt}

    def cpu(self):
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return ended.ru_utime + ended.ru_stime + sum(self.processes().values())

    def model_calls(self):
        with urllib.request.urlopen(self.url.replace("/v1", "/stats")) as reply:
            return json.load(reply).get("requests", 0)

    def run(self, tool, rollouts, *, watch=False):
        """What a run took, once it is seen to have done all the work. Only with `watch` is its memory known."""
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
            folder, memory, count = Path(name), 0, 0
            command = list(map(str, tool.command(folder, rollouts)))
            calls, cpu, began = self.model_calls(), self.cpu(), time.perf_counter()
            with (folder / "log").open("w") as log:
                options = {"cwd": folder, "env": os.environ | tool.variables(), "stdout": log, "stderr": log}
                running = pool.submit(subprocess.call, command, stdin=subprocess.DEVNULL, **options)
                while wait([running], timeout=0.25 if watch else None).not_done:
                    pids = self.processes()
                    memory, count = max(memory, megabytes(pids)), max(count, len(pids))
            wall, cpu = time.perf_counter() - began, self.cpu() - cpu
            report = f"{tool.label}:\n{(folder / 'log').read_text()[-5000:]}"
            assert running.result() == 0, report
            assert self.model_calls() - calls == 2 * rollouts, report
            stored = [
                (reward, ["sf is cold" in str(one) for one in results]) for reward, results in tool.stored(folder)
            ]
            assert stored == [(1, [True])] * rollouts, report
        return Usage(cpu, wall, memory, count)


def warm(meter, tool):
    """A first run compiles, and fills the disk cache."""
    with tempfile.TemporaryDirectory() as folder, tool.ready(Path(folder)):
        meter.run(tool, 1)


def measure(meter, tool, scale):
    few, many = (round(scale * size) for size in tool.sizes)
    with tempfile.TemporaryDirectory() as folder, tool.ready(Path(folder)) as waited:
        cold = meter.run(tool, 10)
        small = cold if few == 10 else meter.run(tool, few)
        large = meter.run(tool, many, watch=True)
    figures = Figures(1000 * (large.cpu - small.cpu) / (many - few), waited + cold.wall, *large[2:])
    print(f"{tool.label}: {', '.join(f'{v:.2f} {k}' for k, v in figures._asdict().items())}", file=sys.stderr)
    return figures


def figure(number):
    """To about three digits."""
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def table(medians):
    yield "| | CPU per rollout | To gym-core | To the bare loop | Ten rollouts from cold | Peak memory | Processes |"
    yield "|---|---|---|---|---|---|---|"
    for name, one in medians.items():
        ratios = (figure(one.milliseconds / medians[base].milliseconds) for base in ("gym-core", "bare"))
        rest = f"{figure(one.cold)} s", f"{one.megabytes:,.0f} MB", f"{one.processes:.0f}"
        yield f"| {' | '.join([CONTENDERS[name].label, f'{figure(one.milliseconds)} ms', *ratios, *rest])} |"


def misses(medians):
    own = medians["gym-core"].milliseconds
    if (ratio := own / medians["bare"].milliseconds) > MOST_OVER_BARE:
        yield f"gym-core takes {ratio:.2f} times the bare loop's CPU. The target is at most {MOST_OVER_BARE}."
    for name, least in LEAST_UNDER.items():
        if name in medians and (ratio := medians[name].milliseconds / own) < least:
            yield f"{CONTENDERS[name].label} takes {ratio:.1f} times gym-core's CPU. The target is at least {least}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="beside gym-core and the bare loop")
    parser.add_argument("--rounds", type=int, default=2, help="how often each peer is measured")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes of the runs")
    options = parser.parse_args()
    peers = [name for name in PEERS if name in options.peers]
    for program in (CONTENDERS[name].program for name in peers):
        if not program.exists():
            parser.error(f"there is no {program}; run `make perf-peer`, which builds it")
    if peers and Path("/proc/net/route").read_text().splitlines()[1:]:
        parser.error(
            "the peers may reach for the network; run this where only loopback exists, as `make perf-peer` does"
        )
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with scripted_model() as url, tempfile.TemporaryDirectory() as home:
        meter, tools = Meter(url), {name: CONTENDERS[name](url, Path(home)) for name in (*OWN, *peers)}
        for tool in tools.values():
            warm(meter, tool)
        turns = [name for peer in peers for name in (peer, *OWN)] or OWN
        samples = {name: [] for name in tools}
        for name in [*OWN, *turns * options.rounds]:
            samples[name].append(measure(meter, tools[name], options.scale))
    medians = {name: Figures(*map(statistics.median, zip(*each, strict=True))) for name, each in samples.items()}
    print("\n".join(table(medians)), flush=True)
    sys.exit("\n".join(misses(medians)) or None)


if __name__ == "__main__":
    main()
