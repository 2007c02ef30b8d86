"""The policy's finished turns in rollouts that have no reward yet, from which a retry or a resume continues.

A turn is written as soon as the model has answered, so no stop, crash or failure makes the policy answer twice. The
file is removed once every rollout that it mentions has been scored.
"""

import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field

from gym_core import jsonio
from gym_core.schema.items import GENERATION, PLAYER, PROMPT_DELTA, Item, from_model, without_player
from gym_core.schema.response import USAGE_BY_PLAYER, Response, Usage
from gym_core.schema.rollout import ModelCall
from gym_core.store.rows import META, PARAMS, Row, StoredRow, stored_call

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

    @property
    def has_tokens(self) -> bool:
        """True for a turn of the policy's that records its token ids."""
        output = self.response.output
        return bool(self.step and output) and GENERATION in output[-1]

    def to_line(self, deltas: "PromptDeltas | None" = None) -> bytes:
        """Return the turn as a line. With `deltas`, its prompt may refer to an earlier line that was given the same."""
        response = self.response.to_dict()
        if deltas:
            response["output"] = [*response["output"][:-1], deltas.stored(response["output"][-1])]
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
            "response": response,
        }
        return jsonio.dump_line(fields)

    @classmethod
    def from_line(cls, line: bytes) -> "StoredTurn":
        fields = jsonio.loads(line)
        return cls(**fields | {"call": ModelCall(**fields["call"]), "response": Response(**fields["response"])})


class PromptDeltas:
    """Stores the prompts of one rollout's turns as deltas, or reads them back, in the order of the lines.

    A delta names the earlier call by the checksum of its tokens, so a lost line cannot give a turn the wrong prompt.
    """

    def __init__(self) -> None:
        from gym_core.schema import tokens

        self._tokens = tokens
        self._conversations = tokens.Conversations[int]()
        self._read: dict[int, tokens.TokenArray] = {}

    def stored(self, item: Item) -> Item:
        if not (arrays := self._tokens.arrays_in(item)):
            return item
        match = self._conversations.add(zlib.crc32(bytes(arrays[0].followed_by(arrays[1]))), *arrays)
        return item if match.key is None else self._tokens.with_delta(item, match.delta("checksum"))

    def restored(self, item: Item) -> Item | None:
        """Return a stored item with its whole prompt, or None if the line that it refers to is lost."""
        if delta := item.get(PROMPT_DELTA):
            if delta["checksum"] not in self._read:
                return None
            item = self._tokens.with_prompt(item, self._tokens.prompt_after(self._read[delta["checksum"]], delta))
        if arrays := self._tokens.arrays_in(item):
            whole = arrays[0].followed_by(arrays[1])
            self._read[zlib.crc32(bytes(whole))] = whole
        return item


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
        restarts, deltas = 0, None
        for turn in map(StoredTurn.from_line, self.lines):
            if not turn.step:
                continue
            if turn.has_tokens:
                deltas = deltas or PromptDeltas()
                if (item := deltas.restored(turn.response.output[-1])) is None:
                    continue
                turn.response.output[-1] = item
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


def lines_in(row: StoredRow) -> list[bytes]:
    """Return the turns of a failure row as lines for the file of turns."""
    turns = list(turns_in(row))
    deltas = PromptDeltas() if any(turn.has_tokens for turn in turns) else None
    return [turn.to_line(deltas if turn.has_tokens else None) for turn in turns]


def turns_in(row: StoredRow) -> Iterator[StoredTurn]:
    """Rebuild the turns from a failure row. A regraded or a served rollout has none in the file of turns."""
    meta, response = row[META], row["response"]
    calls = [ModelCall(**stored | {"replayed": False}) for stored in meta.get("calls", ())]
    conversations: defaultdict[str | None, list[Item]] = defaultdict(lambda: list(row[PARAMS]["input"]))
    observed, rest = checksum(row[PARAMS]["input"]), row.output
    for step, call in enumerate((call for call in calls if call.is_turn), 1):
        said = list(itertools.takewhile(lambda item: not from_model(item), rest))
        for item in said:
            conversations[item.get(PLAYER) if call.player else None].append(item)
        observed, rest = checksum(said, observed), rest[len(said) :]
        output, rest = [without_player(item) for item in rest[: call.items]], rest[call.items :]
        if not all(map(from_model, output)):  # The agent has rewritten the transcript.
            return
        turn = response | {"output": output, "usage": _usage_of(call), "status": "completed"}
        turn["incomplete_details"] = None if call.ended == "completed" else {"reason": call.ended}
        turn.pop(USAGE_BY_PLAYER, None)
        asked, attempt = checksum_of_new_items(conversations[call.player]), row.attempt
        counts = (meta["environment"], meta["position"], attempt, step, asked, observed)
        yield StoredTurn(*counts, call.seconds, meta.get("restarts", 0), call, Response(**turn))
        conversations[call.player] += output


def _usage_of(call: ModelCall) -> Usage | None:
    if call.input_tokens is None or call.output_tokens is None:
        return None
    total = call.input_tokens + call.output_tokens
    return Usage(input_tokens=call.input_tokens, output_tokens=call.output_tokens, total_tokens=total)
