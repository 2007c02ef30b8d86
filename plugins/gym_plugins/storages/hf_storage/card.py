"""The subsets and splits that a dataset's card declares under `configs`."""

import posixpath
import re
from collections.abc import Collection, Mapping
from typing import Any

from gym_core import GymError

_GLOB = re.compile(r"\*\*/?|[*?]|\[[^]]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_DATA = re.compile(r"\.(parquet|jsonl?|ndjson|[ct]sv)(\.gz)?$", re.IGNORECASE)
_NOT_DATA = re.compile(r"(^|/)(\.|__[^/]*/|(config|dataset_infos?|dataset_dict)\.json$)")
_HARMLESS_KEYS = {"config_name", "data_files", "data_dir", "default", "description", "version", "features", "sep"}


def choose_config(configs: Any, subset: str | None) -> Mapping[str, Any]:
    if not (isinstance(configs, list) and all(isinstance(one, dict) and "config_name" in one for one in configs)):
        raise GymError("the 'configs' in its README.md are malformed. Name one of its files.")
    named = {str(one["config_name"]): one for one in configs}
    defaults = (name for name, one in named.items() if len(named) == 1 or name == "default" or one.get("default"))
    if (chosen := subset or next(defaults, None)) not in named:
        listing = ", ".join(list(named)[:30])
        if len(named) > 30:
            listing += f" and {len(named) - 30} more"
        problem = f"it has no subset '{subset}'" if subset else "it has several subsets"
        raise GymError(f"{problem}. End the address with a slash and one of: {listing}.")
    config: Mapping[str, Any] = named[chosen]
    if unread := sorted(map(str, config.keys() - _HARMLESS_KEYS)):  # Such as `field` or `names`, which change the rows.
        raise GymError(f"its card sets {', '.join(unread)}, which gym-core does not apply. Name one of its files.")
    return config


def declared_splits(config: Mapping[str, Any], files: Collection[str]) -> dict[str, list[str]]:
    """Return the files of each split.

    `data_files` is a pattern, a list of them, a list of `{split, path}`, or a mapping from splits to patterns.
    """
    declared = config["data_files"]
    if isinstance(declared, list) and all(isinstance(one, dict) for one in declared):
        declared = {one.get("split", "train"): one.get("path") for one in declared}
    if not isinstance(declared, dict):
        declared = {"train": declared}
    splits: dict[str, list[str]] = {}
    for split, patterns in declared.items():
        found = []
        for pattern in patterns if isinstance(patterns, list) else [patterns]:
            found += matching(posixpath.normpath(posixpath.join(config.get("data_dir") or "", str(pattern))), files)
        splits[str(split)] = list(dict.fromkeys(found))
    return splits


def matching(pattern: str, files: Collection[str]) -> list[str]:
    """Return the data files that a glob names.

    A file named outright counts even if it is missing, and so fails later.
    """
    if not re.search(r"[*?[]", pattern) or pattern in files:
        return [pattern]
    parts = _GLOB.findall(pattern)
    glob = re.compile("".join(_WILDCARDS.get(one) or _literal(one) for one in parts))
    return sorted(file for file in files if glob.fullmatch(file) and _DATA.search(file) and not _NOT_DATA.search(file))


def _literal(part: str) -> str:
    return re.sub(r"^\[!", "[^", part.replace("\\", r"\\")) if len(part) > 1 else re.escape(part)
