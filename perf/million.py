"""A million rollouts of the reference workload beside a tenth as many. Exits with 1 if a target is missed.

Each run is interrupted when nine tenths are stored, and resumed through to its metrics and health files. Its cost is
the CPU time of both commands over its rollouts, and its memory the higher of their peaks. The small run is made before
and after the large one, and its cost is the mean. A million rollouts need 3 GB in the temporary folder.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reference import REFERENCE, measure, run_command, scripted_model

MOST_MB, MOST_TIMES = 300, 1.2
FEW = 10


def interrupted(command, folder, rollouts):
    """Press Ctrl-C once so many rollouts are stored. Returns the command's use of resources."""
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(map(str, command), cwd=folder, stdout=log, stderr=log)

    def wait():
        assert process.poll() is None, (folder / "log").read_text()
        time.sleep(0.05)

    while not (folder / "out.jsonl").exists():
        wait()
    with (folder / "out.jsonl").open("rb") as output:
        while rollouts > 0:
            if stored := output.read(2**20):
                rollouts -= stored.count(b"\n")
            else:
                wait()
    process.send_signal(signal.SIGINT)
    return os.wait4(process.pid, 0)[2]


def run_and_resume(url, rollouts, repeats):
    """Milliseconds of CPU per rollout, and peak megabytes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [*run_command(url, folder, rollouts, repeats), *REFERENCE]
        first = interrupted(command, folder, 0.9 * rollouts)
        assert json.loads((folder / "out_run.json").read_bytes())["status"] == "interrupted"
        second = measure([*command, "--resume"], folder, rollouts)
        check_files(folder, rollouts, repeats)
    cpu, megabytes = first.ru_utime + first.ru_stime + second.cpu, first.ru_maxrss / 1024
    print(
        f"{rollouts // repeats:>9,} tasks x {repeats:<7,} {1000 * cpu / rollouts:5.2f} ms per rollout, "
        f"{megabytes:3.0f} MB until interrupted, {second.megabytes:3.0f} MB resumed",
        flush=True,
    )
    return 1000 * cpu / rollouts, max(megabytes, second.megabytes)


def check_files(folder, rollouts, repeats):
    """Line by line, since a child's peak memory starts at that of its parent."""
    summary = json.loads((folder / "out_run.json").read_bytes())["summary"]
    assert summary["scored"] == summary["health"]["healthy"] == rollouts
    with (folder / "out_aggregate_metrics.json").open() as metrics:
        assert any(f'"num_repeats": {repeats}' in line for line in metrics)
    with (folder / "out_rollout_verdicts.jsonl").open("rb") as verdicts:
        for position, line in enumerate(verdicts):
            assert json.loads(line)["rollout_id"] == "{}-{}".format(*divmod(position, repeats))
    assert position == rollouts - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=1_000_000)
    parser.add_argument("--shape", choices=("tasks", "repeats"), help=f"only many tasks, or only {FEW} much repeated")
    options = parser.parse_args()
    large, small = options.rollouts, options.rollouts // 10
    met = True
    with scripted_model() as url:
        for shape in [options.shape] if options.shape else ["tasks", "repeats"]:
            before, (cost, megabytes), after = (
                run_and_resume(url, size, 1 if shape == "tasks" else size // FEW) for size in (small, large, small)
            )
            times = cost / statistics.mean([before[0], after[0]])
            print(f"  {times:.2f} times the CPU (target {MOST_TIMES}), {megabytes:.0f} MB (target {MOST_MB})")
            met &= times <= MOST_TIMES and megabytes < MOST_MB
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
