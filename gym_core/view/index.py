"""Keeping a run's index up to date with its files."""

import contextlib
import math
import os
import re
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.schema.verdict import Verdict
from gym_core.store.files import read_row_at
from gym_core.store.rows import DAMAGE, StoredRow
from gym_core.store.stored import StoredRun
from gym_core.view.database import PLACE_BITS, REPEAT_BITS, clear, open_database, writing
from gym_core.view.tail import Tail, size_of, stamp
from gym_core.view.transcript import cause_of, heading, outcome_of
from gym_core.view.words import tokens_of

_SPARE = 1 << (REPEAT_BITS - 1)
"""A task's places from here on are for rollouts whose own place is taken, as after a fan-out."""
_ANSWER_CHARACTERS = 200
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Index:
    """Where each rollout is in its file, and its line in a list. A failure is there until it is retried."""

    def __init__(self, run: StoredRun, cache: Path) -> None:
        self.run = run
        self.files = (run.path, run.files.failures)
        self.database = open_database(cache, run.path)
        self._kinds: dict[tuple[str, ...], int] = {}

    def refresh(self, seconds: float = math.inf) -> float:
        """Take in new rows, for about that long at most. Returns the share that is indexed, which is 1 at the end."""
        deadline = time.monotonic() + seconds
        if [tail.seen for tail in self.tails()] == [stamp(file) for file in self.files]:
            return 1.0
        with writing(self.database):
            tails, reached_end = self._extend(deadline)
        share = sum(tail.offset for tail in tails) / max(1, sum(map(size_of, self.files)))
        return 1.0 if reached_end else min(0.99, share)

    def refresh_words(self, seconds: float = math.inf) -> float:
        """As `refresh`, which comes first, for the text. That is most of the work, so it waits for a search."""
        if not self.database.execute("SELECT 1 FROM unread").fetchone():
            return 1.0
        deadline = time.monotonic() + seconds
        with writing(self.database):
            # In the order of the keys, since FTS5 starts a new segment whenever one is lower than the one before.
            query, key = "SELECT key, failed, start FROM unread CROSS JOIN rollouts USING (key) ORDER BY key", 0
            with contextlib.closing(self.database.execute(query)) as unread:
                for key, failed, start in unread:
                    tokens = self._tokens(self.row(failed, start))
                    self.database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (key, tokens))
                    if time.monotonic() > deadline:
                        break
            self.database.execute("DELETE FROM unread WHERE key <= ?", (key,))
            counts = "SELECT (SELECT count(*) FROM unread), sum(count) FROM kinds"
            left, total = self.database.execute(counts).fetchone()
            if not left and (total or 0) > 2 * (self.note("merged") or 0):  # A search looks into every segment.
                self.database.execute("INSERT INTO words (words) VALUES ('optimize')")
                self.keep("merged", total)
        return float(1 - left / total) if left else 1.0

    def tails(self) -> list[Tail]:
        return [Tail(**fields) for fields in self.note("tails") or ()] or [Tail(), Tail()]

    def copies(self) -> set[int]:
        """Return the offsets of the duplicate rows. As in `gym eval aggregate`, only the first of each counts."""
        return {start for (start,) in self.database.execute("SELECT start FROM copies")}

    def row(self, failed: bool, start: int) -> StoredRow:
        return read_row_at(self.files[failed], start)

    def note(self, name: str) -> Any:
        found = self.database.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return found and jsonio.loads(found[0])

    def keep(self, name: str, value: Any) -> None:
        self.database.execute("REPLACE INTO notes VALUES (?, ?)", (name, jsonio.dumps(value)))

    def _extend(self, deadline: float) -> tuple[list[Tail], bool]:
        tails = self.tails()
        if any(tail.is_stale(file) for tail, file in zip(tails, self.files, strict=True)):
            clear(self.database)
            tails = self.tails()
        if not self.note("generation"):
            self.keep("generation", os.urandom(8).hex())
        self._kinds = {}
        reached_end = all(self._take(tail, file, deadline) for tail, file in zip(tails, self.files, strict=True))
        self.keep("tails", [asdict(tail) for tail in tails])
        return tails, reached_end

    def _take(self, tail: Tail, file: Path, deadline: float) -> bool:
        with contextlib.closing(tail.rows(self.run, file)) as rows:
            for start, row in rows:
                try:
                    self._add(row, file != self.run.path, start)
                except DAMAGE as error:
                    raise self.run.damage_error(row, error) from None
                if time.monotonic() > deadline:
                    return False
        return True

    def _add(self, row: StoredRow, failed: bool, start: int) -> None:
        name = _storable(f"{row.key} {row.owner} {row.meta.get('task_id')}")
        place = self._claim(row, name, failed, start)
        if place is None:
            return
        reward = Verdict(row["reward"]).reward if outcome_of(row) == "scored" else None
        kind = self._kind(row, reward)
        key = kind << PLACE_BITS | place
        values = (key, place, failed, start, self.run.task_id(row), reward, name)
        self.database.execute("INSERT INTO rollouts VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        self.database.execute(
            "UPDATE kinds SET count = count + 1, lowest = min(lowest, :reward), highest = max(highest, :reward)"
            " WHERE id = :kind",
            {"reward": reward, "kind": kind},
        )
        line = heading(self.run, row)
        line |= {answer: line[answer] and line[answer][:_ANSWER_CHARACTERS] for answer in ("extracted", "expected")}
        self.database.execute("REPLACE INTO lines VALUES (?, ?)", (place, jsonio.dumps(line)))
        self.database.execute("INSERT INTO unread VALUES (?)", (key,))

    def _tokens(self, row: StoredRow) -> str:
        try:
            return tokens_of(row)
        except DAMAGE as error:
            raise self.run.damage_error(row, error) from None

    def _claim(self, row: StoredRow, name: str, failed: bool, start: int) -> int | None:
        """Return a free place for the row, or None if its rollout has been scored by another row."""
        if same := self.database.execute("SELECT key, failed, start FROM rollouts WHERE name = ?", (name,)).fetchone():
            key, was_failure, earlier = same
            if not was_failure:
                if not failed:
                    self.database.execute("INSERT INTO copies VALUES (?)", (start,))
                return None
            self._remove(key, self.row(True, earlier))
        place = place_for(*row.key)
        if not self.database.execute("SELECT 1 FROM rollouts WHERE place = ?", (place,)).fetchone():
            return place
        first = (place >> REPEAT_BITS << REPEAT_BITS) + _SPARE
        query = "SELECT max(place) + 1 FROM rollouts WHERE place BETWEEN ? AND ?"
        return int(self.database.execute(query, (first, first + _SPARE - 1)).fetchone()[0] or first)

    def _remove(self, key: int, row: StoredRow) -> None:
        self.database.execute("DELETE FROM rollouts WHERE key = ?", (key,))
        self.database.execute("UPDATE kinds SET count = count - 1 WHERE id = ?", (key >> PLACE_BITS,))
        if not self.database.execute("DELETE FROM unread WHERE key = ?", (key,)).rowcount:
            forget = "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)"
            self.database.execute(forget, (key, tokens_of(row)))

    def _kind(self, row: StoredRow, reward: float | None) -> int:
        # Whole rewards have bands of their own, so that a filter such as "below 1" need not pass over all the 1s.
        band = "" if reward is None else f"{reward:.0e} {reward.is_integer()}"
        kind = tuple(map(_storable, (row.environment, outcome_of(row), row.stop_reason, cause_of(row), band)))
        if kind not in self._kinds:
            names = "environment, outcome, stop_reason, cause, band"
            add = f"INSERT OR IGNORE INTO kinds ({names}, lowest, highest) VALUES (?, ?, ?, ?, ?, ?, ?)"
            self.database.execute(add, (*kind, reward, reward))
            find = f"SELECT id FROM kinds WHERE ({names}) = (?, ?, ?, ?, ?)"
            self._kinds[kind] = self.database.execute(find, kind).fetchone()[0]
        return self._kinds[kind]


def place_for(task: int, repeat: int) -> int:
    return task % (1 << (PLACE_BITS - REPEAT_BITS)) << REPEAT_BITS | repeat % _SPARE


def _storable(text: str) -> str:
    """SQLite takes no lone surrogate, and ends a query at a NUL."""
    return _UNSTORABLE.sub(" ", text)
