"""The policy's finished turns in rollouts that have no reward yet, from which a retry or a resume continues.

A turn is written as soon as the model has answered, so no stop, crash or failure makes the policy answer twice. The
file is removed once every rollout that it mentions has been scored.
"""

import contextlib
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gym_core import jsonio
from gym_core.files import replacing
from gym_core.schema.items import Item, from_model
from gym_core.schema.response import Response, Usage
from gym_core.schema.rollout import POLICY, UNANSWERED, ModelCall
from gym_core.store.files import Journal
from gym_core.store.rows import META, PARAMS, Row, StoredRow, stored_call

_COMPACT_ABOVE = 64 * 2**20
_INCIDENTAL = re.compile(rb"gym-agent-\w+|Wall time: [\d.]+|Chunk ID: \w+|<current_date>[\d-]+")
"""Text that an agent's program changes on every start: its temporary folder, the date, and Codex's call notes."""


@dataclass(slots=True)
class StoredTurn:
    """One answer of the policy, with checksums of what it had been told."""

    environment: str
    position: int
    attempt: int
    step: int
    """The number of the call in its episode, from 1. It is 0 for the answer of a model that the environment asked."""
    asked: int
    """The checksum of what was new in the request."""
    observed: int
    """The checksum of all that the environment had said."""
    seconds: float
    restarts: int
    """How often the episode had been restarted before this turn.

    A turn with a higher count than the stored ones replaces them, from its own step on.
    """
    call: ModelCall
    response: Response

    def to_line(self) -> bytes:
        fields = {
            "environment": self.environment,
            "position": self.position,
            "attempt": self.attempt,
            "step": self.step,
            "asked": self.asked,
            "observed": self.observed,
            "seconds": self.seconds,
            "restarts": self.restarts,
            "call": stored_call(self.call),
            "response": self.response.to_dict(),
        }
        return jsonio.dump_line(fields)

    @classmethod
    def from_line(cls, line: bytes) -> "StoredTurn":
        fields = jsonio.loads(line)
        return cls(**fields | {"call": ModelCall(**fields["call"]), "response": Response(**fields["response"])})


@dataclass(slots=True)
class EarlierAttempts:
    """What earlier attempts at a rollout have left behind: their turns, and how the last one ended."""

    lines: list[bytes] = field(default_factory=list)
    """The stored turns, as written."""
    stage: str = ""
    """The stage of the latest failure. It is empty if no attempt has failed."""
    type: str = ""
    cut_short_by: str | None = None
    """The limit that had ended the conversation before that failure."""
    stalled_calls: list[int] = field(default_factory=list)
    """The numbers of the tool calls that froze their process until their deadline."""

    @classmethod
    def of_failure(cls, row: StoredRow) -> "EarlierAttempts":
        details = row.response.get("incomplete_details") or {}
        return cls([], row.failure("stage") or "", row.failure("type") or "", details.get("reason"))

    def to_dict(self) -> Row:
        return asdict(self) | {"lines": [line.decode() for line in self.lines]}

    @classmethod
    def from_dict(cls, fields: Row) -> "EarlierAttempts":
        """Rebuild it from the result of `to_dict`. Other fields raise `ValueError` or `TypeError`."""
        earlier = cls(**fields)
        earlier.lines = [str.encode(line) for line in fields.get("lines", ())]
        earlier.turns()
        return earlier

    def other_answers(self) -> list[StoredTurn]:
        """Return the stored answers of the models that the environment asked."""
        return [turn for turn in map(StoredTurn.from_line, self.lines) if not turn.step]

    def turns(self) -> dict[int, StoredTurn]:
        """Return the policy's turns that no later one has replaced, by step."""
        turns: dict[int, StoredTurn] = {}
        restarts = 0
        for turn in map(StoredTurn.from_line, self.lines):
            if not turn.step:
                continue
            if turn.restarts > restarts:
                turns, restarts = {step: one for step, one in turns.items() if step < turn.step}, turn.restarts
            turns[turn.step] = turn
        return turns


def checksum(items: Iterable[Item], start: int = 0, ignored: re.Pattern[bytes] | None = None) -> int:
    """Return a checksum of what these items say. System prompts are left out, since they often hold a date."""
    for item in items:
        if item.get("role") not in ("system", "developer"):
            said = item.get("content", item.get("output"))
            data = said.encode(errors="surrogatepass") if isinstance(said, str) else jsonio.dumps(said)
            start = zlib.crc32(ignored.sub(b"", data) if ignored else data, start + 1)  # Empty items count too.
    return start


def checksum_of_new_items(conversation: Sequence[Item]) -> int:
    """Return the checksum of the items that follow the model's last one."""
    start = len(conversation)
    while start and not from_model(conversation[start - 1]):
        start -= 1
    return checksum(conversation[start:], ignored=_INCIDENTAL)


def turns_in(row: StoredRow) -> Iterator[StoredTurn]:
    """Rebuild the turns from a failure row. A regraded or a served rollout has none in the file of turns."""
    meta, response = row[META], row["response"]
    calls = [one for one in meta.get("calls", ()) if one["role"] == POLICY and one["ended"] not in UNANSWERED]
    conversation, rest = list(row[PARAMS]["input"]), response["output"]
    observed = checksum(conversation)
    for step, stored in enumerate(calls, 1):
        call = ModelCall(**stored | {"replayed": False})
        output, rest = rest[: call.items], rest[call.items :]
        if not all(map(from_model, output)):  # The agent has rewritten the transcript.
            return
        turn = response | {"output": output, "usage": _usage_of(call), "status": "completed"}
        turn["incomplete_details"] = None if call.ended == "completed" else {"reason": call.ended}
        asked, attempt = checksum_of_new_items(conversation), row.attempt
        counts = (meta["environment"], meta["position"], attempt, step, asked, observed)
        yield StoredTurn(*counts, call.seconds, meta.get("restarts", 0), call, Response(**turn))
        said = list(itertools.takewhile(lambda item: not from_model(item), rest))
        conversation, rest, observed = [*conversation, *output, *said], rest[len(said) :], checksum(said, observed)


def _usage_of(call: ModelCall) -> Usage | None:
    if call.input_tokens is None or call.output_tokens is None:
        return None
    total = call.input_tokens + call.output_tokens
    return Usage(input_tokens=call.input_tokens, output_tokens=call.output_tokens, total_tokens=total)


class TurnLog:
    """The file of turns. Only the offset of each turn of an unscored rollout is kept in memory."""

    def __init__(self, path: Path, is_scored: Sequence[int]) -> None:
        """Open the file, and find its turns for the positions that are not yet scored."""
        self._spans: dict[int, list[tuple[int, int]]] = {}
        """The offset and length of each line, by position."""
        self.journal = Journal(path)
        offset = 0
        with path.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, TypeError, LookupError):  # A kill can leave a torn line.
                    if line.endswith(b"\n") and not is_scored[position := StoredTurn.from_line(line).position]:
                        self._spans.setdefault(position, []).append((offset, len(line)))
                offset += len(line)
        self._compact_at = _COMPACT_ABOVE
        if offset:
            self.compact()

    def __contains__(self, position: int) -> bool:
        return position in self._spans

    def __iter__(self) -> Iterator[int]:
        return iter(self._spans)

    def add(self, position: int, line: bytes) -> None:
        offset = self.journal.size
        self.journal.append(line)
        self._spans.setdefault(position, []).append((offset, len(line)))

    def lines_of(self, position: int) -> list[bytes]:
        return [self.journal.read(offset, length) for offset, length in self._spans.get(position, ())]

    def forget(self, position: int) -> None:
        """Drop the turns of a rollout that has been scored."""
        self._spans.pop(position, None)

    @property
    def is_due_for_compaction(self) -> bool:
        return self.journal.size > self._compact_at

    def compact(self) -> None:
        """Rewrite the file with the open turns alone."""
        spans: dict[int, list[tuple[int, int]]] = {}
        offset = 0
        with replacing(self.journal.path, durably=False) as file:
            for position in self._spans:
                spans[position] = []
                for line in self.lines_of(position):
                    spans[position].append((offset, file.write(line)))
                    offset += len(line)
        self.journal.close(durably=False)
        self.journal, self._spans = Journal(self.journal.path), spans
        self._compact_at = max(_COMPACT_ABOVE, 4 * offset)

    @property
    def is_empty(self) -> bool:
        return not self._spans

    def close(self) -> None:
        """Leave only the open turns, and no file if there are none."""
        try:
            if self.is_empty:
                self.journal.path.unlink(missing_ok=True)
            else:
                with contextlib.suppress(OSError):  # On a full disk, the longer file serves as well.
                    self.compact()
        finally:
            self.journal.close(durably=not self.is_empty)
