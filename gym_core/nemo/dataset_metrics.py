"""A dataset's statistics, under NeMo Gym's names, and the `*_metrics.json` file that projects commit."""

import json
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.files import replacing
from gym_core.nemo.blocks import Dataset
from gym_core.store.rows import PARAMS, is_typed

EXAMPLES = "Number of examples"
_TOOLS, _TURNS, _TEMPERATURE = "Number of tools", "Number of turns", "Temperature"
_WORDS = "Json-dumped number of words (proxy for token count)"
_TASK_WORDS = "Json-dumped task-input words (proxy for token count)"
_MOST_HELD = 20_000
_LARGEST = 1e150  # Its square is still a float.

_IDENTIFIERS = {"gitlab": ("dataset_name", "version", "artifact_fpath"), "huggingface": ("repo_id", "artifact_fpath")}


@dataclass
class RunningStats:
    """A running mean and variance, by Welford's method with weights."""

    count: int = 0
    mean: float = 0
    squares: float = 0
    low: float = math.inf
    high: float = -math.inf

    def add(self, value: float, times: int) -> None:
        if not abs(value) < _LARGEST:
            return
        self.count += times
        step = value - self.mean
        self.mean += step * times / self.count
        self.squares += step * times * (value - self.mean)
        self.low, self.high = min(self.low, value), max(self.high, value)

    def report(self) -> dict[str, float]:
        figures = {
            "Average": self.mean,
            "Min": self.low if self.count else 0,
            "Max": self.high if self.count else 0,
            "Standard deviation": math.sqrt(max(self.squares, 0) / (self.count - 1)) if self.count > 1 else 0,
        }
        rounded = {name: round(float(one), 2 if abs(one) >= 1 else 3) for name, one in figures.items()}
        return {"Total # non-null values": self.count, **rounded}


def sizes_of(row: Mapping[str, Any]) -> dict[str, float]:
    """Return the sizes that `RequestStats` counts for one row."""
    if is_typed(row):
        return {_TASK_WORDS: _words(row["task_input"])}
    if not isinstance(params := row.get(PARAMS), dict):
        return {}
    items, tools = params.get("input"), params.get("tools")
    turns = sum(isinstance(one, dict) and one.get("role") == "user" for one in items) if isinstance(items, list) else 1
    sizes = {
        _TOOLS: len(tools) if isinstance(tools, list) else None,
        _WORDS: _words(params),
        _TURNS: turns or None,
        _TEMPERATURE: params.get("temperature"),
    }
    return {name: size for name, size in sizes.items() if isinstance(size, int | float)}


def _words(value: Any) -> int:
    return len(json.dumps(value, default=str).split())


class RequestStats:
    """The number of rows, and the sizes of their requests."""

    def __init__(self) -> None:
        self.count = 0
        self._sizes = {name: RunningStats() for name in (_TOOLS, _WORDS, _TASK_WORDS, _TURNS, _TEMPERATURE)}
        self._tasksets: Counter[str] = Counter()

    def add(self, row: Mapping[str, Any], sizes: Mapping[str, float], times: int) -> None:
        self.count += times
        for name, size in sizes.items():
            self._sizes[name].add(size, times)
        if is_typed(row):
            self._tasksets[str(row["task_id"].get("taskset"))] += times

    def report(self) -> dict[str, Any]:
        sizes = {name: one.report() for name, one in self._sizes.items() if name != _TASK_WORDS or one.count}
        if not (typed := self._tasksets.total()):
            return {EXAMPLES: self.count, **sizes}
        counts = dict(sorted(self._tasksets.items()))
        tasksets = {"counts": counts, "unique_count": len(counts), "total_count": typed}
        return {EXAMPLES: self.count, "Number of tasks": typed, **sizes, "Tasksets": tasksets}


class FieldStats:
    """Statistics of the other public top-level fields, and of the items of those that are lists. Close it after use.

    To count distinct texts in flat memory, their 64-bit hashes go to a temporary database, which sorts on disk.
    """

    def __init__(self) -> None:
        self._order: dict[str, int] = {}
        self._numbers: defaultdict[str, RunningStats] = defaultdict(RunningStats)
        self._texts: Counter[str] = Counter()
        self._held: set[tuple[int, int]] = set()
        self._hashes = sqlite3.connect("")
        self._hashes.execute("CREATE TABLE seen (field INTEGER, hash INTEGER)")

    def add(self, row: Mapping[str, Any], times: int) -> None:
        if is_typed(row):
            return
        for name, value in row.items():
            if name in (PARAMS, "response") or name.startswith("_"):
                continue
            for item in value if isinstance(value, list | tuple) else (value,):
                if isinstance(item, str):
                    self._texts[name] += times
                    self._held.add((self._order.setdefault(name, len(self._order)), hash(item)))
                elif isinstance(item, int | float):
                    self._order.setdefault(name, len(self._order))
                    self._numbers[name].add(item, times)
        if len(self._held) > _MOST_HELD:
            self._spill()

    def report(self) -> dict[str, Any]:
        """Return each field's statistics. For a field with both texts and numbers, they describe the commoner kind."""
        self._spill()
        query = "SELECT field, count(*) FROM (SELECT field FROM seen GROUP BY field, hash) GROUP BY field"
        distinct = dict(self._hashes.execute(query))
        return {
            name: {"unique_count": distinct[number], "total_count": self._texts[name]}
            if self._texts[name] > self._numbers[name].count
            else self._numbers[name].report()
            for name, number in self._order.items()
        }

    def close(self) -> None:
        self._hashes.close()

    def _spill(self) -> None:
        self._hashes.executemany("INSERT INTO seen VALUES (?, ?)", self._held)
        self._held.clear()


@dataclass(frozen=True)
class MetricsFile:
    """A `*_metrics.json` file, and the newly computed metrics that belong in it."""

    path: Path
    metrics: dict[str, Any]

    def conflicts(self) -> list[str]:
        """Return where the file on disk disagrees with the metrics. A key that only the metrics have is no conflict."""
        try:
            stored = jsonio.loads(self.path.read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            return []
        except ValueError:
            return ["it is not valid JSON"]
        # NeMo Gym counts no row whose request is still to be built by a prompt, so such a file says nothing.
        is_blank = isinstance(stored, dict) and stored.get(EXAMPLES) == 0
        return [] if is_blank else list(_differences(stored, self.metrics, "its content"))

    @property
    def conflict_path(self) -> Path:
        return self.path.with_name(f"{self.path.stem}_conflict.json")

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(json.dumps(self.metrics, indent=4).encode())


def _differences(old: Any, new: Any, place: str, above: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            name = f"{above}{key}"
            if key in new:
                yield from _differences(value, new[key], f"'{name}'", f"{name}.")
            else:
                yield f"'{name}' is gone"
    elif not _agree(old, new):
        yield f"{place} was {json.dumps(old)[:80]} and is {json.dumps(new)[:80]}"


def _agree(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return sorted(map(repr, old)) == sorted(map(repr, new))
    if isinstance(old, float) and isinstance(new, float):
        # One in the last digit, since a sum in another order can fall on the other side of a rounding.
        return abs(old - new) < (0.011 if max(abs(old), abs(new)) >= 1 else 0.0011)
    return bool(old == new)


def declaration(dataset: Dataset, with_preparation: bool) -> dict[str, Any]:
    """Return a dataset's entry as NeMo Gym records it: with defaults, and its source in the old form and the new."""
    named = {"name": dataset.name, "type": dataset.type, "jsonl_fpath": dataset.jsonl_fpath}
    if dataset.type == "benchmark" and dataset.prepare_script:
        paths = {key: getattr(dataset, key) for key in ("jsonl_fpath", "prepare_script", "prompt_config")}
        paths = {key: path and str(Path(path)) for key, path in paths.items()}
        needs = dataset.prepare_dependencies or []
        return named | paths | {"num_repeats": dataset.num_repeats, "prepare_dependencies": needs}
    preparation = {key: getattr(dataset, key) for key in ("prepare_script", "prepare_dependencies")}
    named |= {key: value for key, value in preparation.items() if value and with_preparation}
    places: dict[str, Any] = {}
    for kind, keys in _IDENTIFIERS.items():
        is_source = dataset.source and dataset.source.get("type") == kind
        given = dataset.source if is_source else getattr(dataset, f"{kind}_identifier")
        places[kind] = {key: given.get(key) for key in keys} if given else None
    sources = [{"type": kind, **place} for kind, place in places.items() if place]
    return named | {
        "num_repeats": dataset.num_repeats,
        "source": sources[0] if len(sources) == 1 else None,
        **{f"{kind}_identifier": place for kind, place in places.items()},
        "license": getattr(dataset, "license", None),
    }
