"""What a verifier said of one rollout: the end of its log, or else the details that it returned."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gym_core.store.rows import StoredRow

_LOG_NAMES = ("verifier/test-stdout.txt", "test-stdout.txt")
_MOST_BYTES = 2**20
_LONGEST_LINE = 500


@dataclass(frozen=True)
class VerifierOutput:
    tail: int
    """The most lines of a log, and of each detail."""
    logs_root: Path | None = None

    def of(self, row: StoredRow, task_id: str, side: str) -> str:
        details = row.details
        named = [one for name, one in details.items() if isinstance(one, str) and name.endswith(("dir", "path"))]
        if log := next(self._logs([*named, f"{side}/{task_id}", task_id]), None):
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - _MOST_BYTES))
                return self._end(file.read().decode(errors="replace"))
        texts = {
            name: one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for name, one in details.items()
        }
        return "\n".join(f"{name}: {self._end(text)}" for name, text in texts.items() if self.tail)

    def _logs(self, places: list[str]) -> Iterator[Path]:
        """A rollout may come from anywhere, so a path in it never leads out of the root."""
        for root in [self.logs_root.resolve()] if self.logs_root else []:
            for path in (root / place / name for place in places for name in (*_LOG_NAMES, "")):
                try:
                    if path.resolve().is_relative_to(root) and path.is_file():
                        yield path
                except (OSError, ValueError):
                    continue

    def _end(self, text: str) -> str:
        lines = text.rstrip().splitlines()[-self.tail :] if self.tail else []
        return "\n".join(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..." for line in lines)
