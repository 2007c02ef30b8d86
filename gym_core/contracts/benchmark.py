"""The contract of a benchmark, which is data: where its rows come from, which splits it has, and how it is graded."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_FORMATS = ("parquet", "jsonl", "ndjson", "json", "csv", "tsv")
_FORMAT = re.compile(rf"\.({'|'.join(_FORMATS)})(\.gz)?$", re.IGNORECASE)
# The last is what `gym dataset collate` writes beside a task file.
_NOT_DATA = re.compile(r"(^|/)(\.|__[^/]*/|(config|dataset_infos?|dataset_dict|[^/]*_metrics)\.json$)")
_SHARD = re.compile(r"data/(\w[\w.]*)-\d{5}-of-\d{5}[^/]*")
_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "dev", "val"},
    "test": {"test", "testing", "eval", "evaluation"},
}


def data_format(file: str) -> str | None:
    found = _FORMAT.search(file)
    return found[1].lower() if found else None


def splits_by_name(files: Iterable[str], folder: str | None = None) -> dict[str, list[str]]:
    """Numbered shards decide, or else words in folders' names, or else in files'. Failing those, all is `train`."""
    top = f"{folder.strip('/')}/" if folder else ""
    inside = sorted(file.removeprefix(top) for file in files if file.startswith(top))
    names = [name for name in inside if data_format(name) and not _NOT_DATA.search(name)]
    found = (
        [(shard[1], name) for name in names if (shard := _SHARD.fullmatch(name))]
        or [(split, name) for name in names for split in _mentioned(name.rpartition("/")[0])]
        or [(split, name) for name in names for split in _mentioned(name.rpartition("/")[2])]
        or [("train", name) for name in names]
    )
    splits: dict[str, list[str]] = {}
    for split, name in found:
        splits.setdefault(split, []).append(top + name)
    return {split: _in_one_format(listed) for split, listed in splits.items()}


def _mentioned(text: str) -> list[str]:
    words = set(re.split(r"[-._ 0-9/]", text.lower()))
    return [split for split, known in _WORDS.items() if words & known]


def _in_one_format(files: list[str]) -> list[str]:
    """The commonest. A dataset may hold the same rows as both Parquet and CSV."""
    formats = [data_format(file) for file in files]
    chosen = max(_FORMATS, key=formats.count)
    return [file for file in files if data_format(file) == chosen]


@dataclass(frozen=True)
class SourceFile:
    url: str
    """Or the path of a file that comes with the plugin."""
    sha256: str | None
    """Of its content, after gunzip."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    files: Mapping[str, SourceFile]
    """By their relative paths. A lone file's is empty."""
    access: str | None
    """For a gated source: how to get access."""
    loader: Callable[[Mapping[str, Path]], Iterable[dict[str, Any]]] | None
    """Reads the rows, for files that are not simply lists of them."""
    mapping: Callable[[dict[str, Any]], Mapping[str, Any] | None] | None
    """Makes a task row of a source row, or returns None to leave it out."""
