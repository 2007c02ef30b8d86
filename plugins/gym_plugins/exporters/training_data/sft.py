"""Good conversations, in TRL's conversational format for language modelling."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field, FiniteFloat

from gym_core import Exporter, GymError, StoredRun, summarize_run
from gym_plugins.exporters.training_data.examples import Options, examples_in
from gym_plugins.exporters.training_data.lines import write_rows


class Sft(Exporter):
    suffix = ".jsonl"

    class Config(Options):
        min_reward: FiniteFloat | None = Field(None, description="The lowest. Default: the best, if higher is better.")
        max_reward: FiniteFloat | None = Field(None, description="The highest. Default: the best, if lower is better.")

    def export(self, run: StoredRun, path: Path) -> dict[str, Any]:
        left_out: Counter[str] = Counter()
        return write_rows(self._rows(run, left_out), path, left_out)

    def _rows(self, run: StoredRun, left_out: Counter[str]) -> Iterator[dict[str, Any]]:
        limits = self._limits(run)
        for example in examples_in(run, self.config, left_out):
            low, high = limits[example.rollout.environment]
            if low is not None and example.reward < low:
                left_out[f"below min_reward={low:g}"] += 1
            elif high is not None and example.reward > high:
                left_out[f"above max_reward={high:g}"] += 1
            else:
                yield {"messages": example.prompt + example.completion, **example.labels(), "reward": example.reward}

    def _limits(self, run: StoredRun) -> dict[str, tuple[float | None, float | None]]:
        """Return the lowest and the highest reward to take from each environment. By default that is its best."""
        parts, limits = summarize_run(run), {}
        names = {*parts, *(run.record or {}).get("environments", ())}
        has_reversed = not all(run.reward_scale(name).higher_is_better for name in names)
        for name, part in parts.items():
            low, high = self.config.min_reward, self.config.max_reward
            if not part.higher_is_better:
                high = _best(run, name, part.reward_range[0], "max_reward") if high is None else high
            elif low is None and (high is None or has_reversed):  # Then the upper bound is meant for the others.
                low = _best(run, name, part.reward_range[1], "min_reward")
            limits[name] = low, high
        return limits


def _best(run: StoredRun, environment: str, best_seen: float, option: str) -> float:
    scale = run.reward_scale(environment)
    if scale.range is None and best_seen != scale.best:
        raise GymError(
            f"'{environment}' declares no reward range, and has a reward of {best_seen:g}, outside of 0 to 1. "
            f"Say which rollouts are good enough to train on with +{option}=VALUE."
        )
    return scale.best
