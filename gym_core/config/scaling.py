"""The settings that spread a run over processes, nodes and jobs."""

import re
from typing import Any

from pydantic import BaseModel, Field, field_validator


class ScalingSettings(BaseModel):
    workers: int | None = Field(
        None, ge=1, strict=True, description="Processes that play episodes. Default: one, or the executor's choice."
    )
    executor: str | None = Field(None, description="Where they run. Default: `processes`, for two workers or more.")
    executor_options: dict[str, Any] = Field({}, description="The executor's options.")
    shard: str | None = Field(None, description="`I/N` runs every Nth task, from task I on. `N/N` is `0/N`.")

    @property
    def chosen_executor(self) -> str | None:
        """None if the run's own process plays the episodes."""
        return self.executor or ("processes" if (self.workers or 1) > 1 else None)

    @field_validator("shard", mode="before")
    @classmethod
    def _check_shard(cls, shard: Any) -> str | None:
        if shard is None:
            return None
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(shard))
        index, count = map(int, match.groups()) if match else (0, 0)
        if not count or index > count:
            raise ValueError("should be I/N with I from 0 to N, such as 0/4")
        return f"{index % count}/{count}"


def parts_of_shard(shard: str | None) -> tuple[int, int]:
    """Its index and the number of shards."""
    index, count = (shard or "0/1").split("/")
    return int(index), int(count)
