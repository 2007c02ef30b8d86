"""Compare the throughput of the `math` grader with plain math-verify's, on OpenAI's 5,276 GSM8K solutions.

    python perf/math_grading.py

The data is read from GYM_SHARED_DIR (default ../shared). Exits 1 if ours is less than 5 times as fast, or disagrees
with a label.
"""

import asyncio
import gzip
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import math_verify

from gym_core.contracts.context import RUN, RunContext
from gym_core.episode.killable import KillablePool
from gym_plugins.environments.math.grading import checked_reference, grade, stated_answers

SYSTEMS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")
LEAST_RATIO = 5

Pairs = list[tuple[str, str]]
Grader = Callable[[str, str], Awaitable[bool]]


def load() -> tuple[Pairs, list[bool]]:
    """Each solution with its reference answer, and the labels."""
    shared = Path(os.environ.get("GYM_SHARED_DIR") or Path(__file__).resolve().parents[2] / "shared")
    lines = gzip.decompress((shared / "data/gsm8k/example_model_solutions.jsonl.gz").read_bytes()).splitlines()
    samples = [
        (row[name], row["ground_truth"].rpartition("A: ")[2]) for row in map(json.loads, lines) for name in SYSTEMS
    ]
    return [(one["solution"], answer) for one, answer in samples], [one["is_correct"] for one, _ in samples]


async def plain(text: str, answer: str) -> bool:
    return bool(math_verify.verify(math_verify.parse(answer), math_verify.parse(text)))


async def ours(text: str, answer: str) -> bool:
    reference = checked_reference(answer)
    return (await grade(stated_answers(text, reference), reference)).is_right


async def measure(name: str, grader: Grader, pairs: Pairs, labels: list[bool]) -> tuple[float, int]:
    """Grade one answer at a time. Print and return the seconds taken and the number of labels agreed with."""
    cold = time.perf_counter()
    await grader(r"\boxed{\sqrt{4}}", "2")  # Neither side's loading of SymPy and the parser is throughput.
    start = time.perf_counter()
    verdicts = [await grader(text, answer) for text, answer in pairs]
    seconds = time.perf_counter() - start
    agreed = sum(verdict == label for verdict, label in zip(verdicts, labels, strict=True))
    rate = f"{len(pairs) / seconds:7,.0f} answers/s"
    print(f"{name:12} {seconds:5.2f} s {rate}, {agreed:,} of {len(labels):,} labels, first call {start - cold:.2f} s")
    return seconds, agreed


async def main() -> int:
    pairs, labels = load()
    baseline, _ = await measure("math-verify", plain, pairs, labels)
    RUN.set(RunContext(pool=(pool := KillablePool())))  # As in a run, so that workers are reused.
    try:
        seconds, agreed = await measure("math", ours, pairs, labels)
    finally:
        await pool.close()
    print(f"ratio {baseline / seconds:.1f} (at least {LEAST_RATIO})")
    return int(baseline / seconds < LEAST_RATIO or agreed < len(labels))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
