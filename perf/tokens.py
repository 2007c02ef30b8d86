"""The reference workload with token capture, beside a bare loop. Exits with 1 if the ratio is past its target.

Each model call generates 2,000 tokens, and its reply has vLLM's shape: ids, and an entry of log probabilities for each
token. The bare loop makes the two calls, parses the replies and writes their ids and log probabilities. Only gym-core
also asks for the server's own tokenization of the history. Costs are measured as in reference.py.

The case in which every history tokenizes differently has no target: its further calls have no like in the bare loop.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import orjson
from reference import REFERENCE, ROOT, averages, measure

TARGET = 2
SMALL, LARGE = 300, 1_300


@contextmanager
def token_server(*arguments):
    command = [sys.executable, ROOT / "perf/token_server.py", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def bare(url, rollouts):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, ROOT / "perf/bare_loop.py", url, rollouts, 256, "out.jsonl", "--tokens"]
        return measure(command, Path(folder), rollouts).cpu


def ours(url, rollouts):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tasks = (orjson.dumps({"input": f"What is the weather in city {number}?"}) for number in range(rollouts))
        (folder / "tasks.jsonl").write_bytes(b"\n".join(tasks))
        gym = [Path(sys.executable).with_name("gym"), "eval", "run", *REFERENCE, "-i", "tasks.jsonl", "-o", "out.jsonl"]
        cost = measure([*gym, "--model-url", url, "--model-type", "vllm_model_for_training"], folder, rollouts)
        with (folder / "out.jsonl").open("rb") as rows:
            for row in rows:
                first, _, second = orjson.loads(row)["response"]["output"]
                assert second["prompt_token_delta"]["shared"] == len(first["prompt_token_ids"]) + 2_000
                assert len(second["generation_log_probs"]) == 2_000
        return cost.cpu


def added(run, url):
    return 1000 * (run(url, LARGE) - run(url, SMALL)) / (LARGE - SMALL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with token_server() as url, token_server("--drift") as drifting:
        contenders = {
            "bare loop": partial(added, bare, url),
            "gym-core": partial(added, ours, url),
            "gym-core, where each history is tokenized differently": partial(added, ours, drifting),
        }
        cpu = averages(contenders, rounds)
    floor = cpu["bare loop"]
    for name, cost in cpu.items():
        target = f"  (target {TARGET})" if name == "gym-core" else ""
        print(f"CPU per rollout, {name:<54} {cost:6.2f} ms {cost / floor:6.2f}x{target}")
    return cpu["gym-core"] > TARGET * floor


if __name__ == "__main__":
    sys.exit(main())
