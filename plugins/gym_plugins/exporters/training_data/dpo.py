"""The best and the worst rollout of each task, in TRL's conversational format for preferences."""

import hashlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import Field

from gym_core import Exporter, StoredRun
from gym_plugins.exporters.training_data.examples import Options, examples_in
from gym_plugins.exporters.training_data.lines import encoded, write_rows


class _Candidate(NamedTuple):
    """A rollout that may be its task's best or worst. The earlier wins a tie, so the rows' order does not matter."""

    merit: float
    task_index: int
    rollout_index: int
    offset: int
    """Where the rollout's messages lie in the temporary file. Only these few numbers are kept in memory."""


class Dpo(Exporter):
    suffix = ".jsonl"

    class Config(Options):
        lower_is_better: bool | None = Field(None, description="Choose the lowest reward. Default: as declared.")

    def export(self, run: StoredRun, path: Path) -> dict[str, Any]:
        left_out: Counter[str] = Counter()
        with tempfile.TemporaryFile() as spool:
            return write_rows(_pairs(self._ends(run, spool, left_out), spool, left_out), path, left_out)

    def _ends(self, run: StoredRun, spool: IO[bytes], left_out: Counter[str]) -> list[tuple[_Candidate, _Candidate]]:
        """Return the best and the worst rollout of each task. Rollouts with different prompts are not compared."""
        ends: dict[bytes, tuple[_Candidate, _Candidate]] = {}
        for example in examples_in(run, self.config, left_out):
            rollout, common = example.rollout, {"prompt": example.prompt, **example.labels()}
            lower_is_better = self.config.lower_is_better
            if lower_is_better is None:
                lower_is_better = not run.reward_scale(rollout.environment).higher_is_better
            merit = -example.reward if lower_is_better else example.reward
            new = _Candidate(merit, rollout.task_index, rollout.rollout_index, spool.seek(0, os.SEEK_END))
            key = hashlib.sha256(encoded(common)).digest()
            best, worst = ends.get(key, (new, new))
            ends[key] = min(best, new, key=lambda one: (-one.merit, *one[1:])), min(worst, new)
            if new in ends[key]:
                spool.write(encoded([common, example.completion, example.reward]) + b"\n")
        return sorted(ends.values(), key=lambda pair: pair[0].task_index)


def _pairs(ends: list[tuple[_Candidate, _Candidate]], spool: IO[bytes], left_out: Counter[str]) -> Iterator[Any]:
    for best, worst in ends:
        if best.merit == worst.merit:
            left_out["tasks without two different rewards"] += 1
            continue
        (common, chosen, high), (_, rejected, low) = _read(spool, best), _read(spool, worst)
        if chosen == rejected:
            left_out["tasks with one reply graded two ways"] += 1
            continue
        yield {**common, "chosen": chosen, "rejected": rejected, "chosen_reward": high, "rejected_reward": low}


def _read(spool: IO[bytes], candidate: _Candidate) -> Any:
    spool.seek(candidate.offset)
    return json.loads(spool.readline())
