"""Good conversations, in TRL's conversational format for language modelling."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field, FiniteFloat

from gym_core import Exporter, StoredRun
from gym_training_data.examples import Options, examples_in, where_lower_is_better
from gym_training_data.lines import write_rows


class Sft(Exporter):
    suffix = ".jsonl"

    class Config(Options):
        min_reward: FiniteFloat | None = Field(None, description="The lowest. Default: 1, where higher is better.")
        max_reward: FiniteFloat | None = Field(None, description="The highest. Default: 0, where lower is better.")

    def export(self, run: StoredRun, path: Path) -> dict[str, Any]:
        left_out: Counter[str] = Counter()
        return write_rows(self._rows(run, left_out), path, left_out)

    def _rows(self, run: StoredRun, left_out: Counter[str]) -> Iterator[dict[str, Any]]:
        lower_is_better = where_lower_is_better(run)
        for example in examples_in(run, self.config, left_out):
            low, high = self.config.min_reward, self.config.max_reward
            if example.rollout.environment in lower_is_better:
                high = 0 if high is None else high
            elif low is None and (high is None or lower_is_better):  # Then the upper bound is meant for the others.
                low = 1
            if low is not None and example.reward < low:
                left_out[f"below min_reward={low:g}"] += 1
            elif high is not None and example.reward > high:
                left_out[f"above max_reward={high:g}"] += 1
            else:
                yield {"messages": example.prompt + example.completion, **example.labels(), "reward": example.reward}
