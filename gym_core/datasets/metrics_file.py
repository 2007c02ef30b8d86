"""A dataset's `*_metrics.json`. Projects commit these files, so that a change in the data cannot go unnoticed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.config.datasets import Dataset
from gym_core.datasets.measures import EXAMPLES
from gym_core.files import replacing

_IDENTIFIERS = {"gitlab": ("dataset_name", "version", "artifact_fpath"), "huggingface": ("repo_id", "artifact_fpath")}


@dataclass(frozen=True)
class MetricsFile:
    path: Path
    metrics: dict[str, Any]

    def conflicts(self) -> list[str]:
        """What the file on disk says and the metrics do not. They may say more."""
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
    """A config's entry as NeMo Gym records it: with defaults, and with its source in the old form and the new."""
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
