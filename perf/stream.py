"""How busy an endless stream keeps a model server, beside whole batches. Exits with 1 if a target is missed.

The server is slot_server.py. A trainer takes a batch, trains for half the time that the server needs for an average
one, and announces a version. The first steps, in which a stream fills up, are not counted towards how busy it is.
"""

import argparse
import bisect
import itertools
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import gym_core

GROUP_SIZE, WARM_UP = 8, 5
MEAN_TO_MEDIAN = 1.62
LEAST_BUSY, MOST_DISTANCE = 0.9, 0.01


class Anything(gym_core.Environment):
    async def verify(self, task, response):
        return 1.0


def train(url, max_lag, options):
    """Return when each step ended, and each rollout that was handed over with its lag. None plays whole batches."""
    tasks, size = ({"input": f"Task {number}"} for number in itertools.count()), options.groups_per_step
    seconds = MEAN_TO_MEDIAN * options.median_seconds * size * GROUP_SIZE / options.slots / 2
    settings = {"environment": Anything, "input": tasks, "model_url": url, "model": "slots", "num_repeats": GROUP_SIZE}
    ends, handed = [], []
    with gym_core.Collector(**settings) as collector:
        groups = max_lag is not None and collector.groups(max_lag=max_lag, groups_per_step=size)
        for step in range(options.steps):
            if groups:
                batch = [one for group in itertools.islice(groups, size) for one in group.rollouts]
            else:
                batch = collector.play([row for row in itertools.islice(tasks, size) for _ in range(GROUP_SIZE)])
            handed += [(one.task.input, one.calls[0].output_tokens, step - one.policy_version) for one in batch]
            time.sleep(seconds)
            ends.append(time.time())
            collector.set_policy(step + 1)
    return ends, handed


def distance(first, second):
    """Return the largest gap between two samples' cumulative distributions, which is Kolmogorov and Smirnov's D."""
    first, second = sorted(first), sorted(second)
    return max(abs(bisect.bisect(first, one) / len(first) - bisect.bisect(second, one) / len(second)) for one in first)


def measure(url, max_lag, options):
    ends, handed = train(url, max_lag, options)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/log") as reply:
        log = json.load(reply)
    first, last = ends[WARM_UP - 1], ends[-1]
    busy = sum(max(0, min(one.get("end", last), last) - max(one.get("start", last), first)) for one in log)
    tasks, lengths, lags = zip(*handed, strict=True)
    # A group that starts in the last steps may rightly be still open at the end. Any earlier one must be handed over.
    due = {one["task"] for one in log if one.get("start", last) < ends[-2 - (max_lag or 0)]}
    started = [one["tokens"] for one in log]
    return {
        "busy": busy / options.slots / (last - first),
        "lags": lags,
        "lost": len(due - set(tasks)),
        "mean": statistics.fmean(lengths) / statistics.fmean(started),
        "distance": distance(started, lengths),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--groups-per-step", type=int, default=32)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--median-seconds", type=float, default=0.1, help="how long the median reply takes")
    options = parser.parse_args()
    command = [
        sys.executable,
        Path(__file__).with_name("slot_server.py"),
        str(options.slots),
        str(options.median_seconds),
    ]
    print(f"{'':<14}  slots busy  mean lag  most  groups lost  mean length, to those started  KS distance")
    found = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            for name, max_lag in (("whole batches", None), ("max_lag=1", 1), ("max_lag=4", 4)):
                one = found[max_lag] = measure(url, max_lag, options)
                assert max(one["lags"]) <= (max_lag or 0)
                lags = f"{statistics.fmean(one['lags']):10.2f}{max(one['lags']):6}"
                print(f"{name:<14}{one['busy']:12.1%}{lags}{one['lost']:13}{one['mean']:31.3f}{one['distance']:13.4f}")
        finally:
            server.kill()
    print(f"Targets for max_lag=4: {LEAST_BUSY:.0%} busy, no group lost, and a distance of at most {MOST_DISTANCE}.")
    return found[4]["busy"] < LEAST_BUSY or found[4]["lost"] > 0 or found[4]["distance"] > MOST_DISTANCE


if __name__ == "__main__":
    sys.exit(main())
