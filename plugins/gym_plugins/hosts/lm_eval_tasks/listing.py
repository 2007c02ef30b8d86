"""The tasks and groups of an installed lm-eval that can run here, read from its YAML files."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

Config = dict[str, Any]

_CORPUS_METRICS = ("bleu", "chrf", "chrf++", "ter", "f1", "mcc", "bypass")
"""The metrics whose default aggregation is no mean."""


def tasks(site_packages: Path) -> dict[str, str]:
    """Return the description of each generative task, and of each group of them whose score is a mean of documents."""
    configs: dict[str, Config] = {}
    members_of_tag = defaultdict(list)
    read = _reader()
    for file in sorted((site_packages / "lm_eval/tasks").rglob("*.yaml"), key=Path.as_posix):
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError, yaml.YAMLError):  # As lm-eval does.
            config = read(file)
            if isinstance(name := config.get("group") or config.get("task"), str) and name not in configs:
                configs[name] = config
                for tag in _listed(config.get("tag")):
                    members_of_tag[tag].append(name)

    def can_run(member: str | Config) -> bool:
        name = member if isinstance(member, str) else member.get("group") or member.get("task")
        if not isinstance(name, str) or name not in configs:
            return name in members_of_tag and all(map(can_run, members_of_tag[name]))
        if "group" not in (config := configs[name]):
            return _is_generative(config)
        scores = _listed(config.get("aggregate_metric_list"))
        return any(one.get("weight_by_size", True) for one in scores) and all(map(can_run, _listed(config["task"])))

    return {name: _describe(config) for name, config in configs.items() if can_run(name)}


def _reader() -> Callable[[Path], Config]:
    """Return a function that reads a file with all that it includes. A `!function` is read as its name."""
    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_constructor("!function", lambda _, node: node.value)

    @functools.cache
    def read(file: Path) -> Config:
        own = dict(yaml.load(file.read_bytes(), loader))
        included = [read(file.parent / name) for name in _listed(own.pop("include", None))]
        return {key: value for config in (*included, own) for key, value in config.items()}

    return read


def _is_generative(config: Config) -> bool:
    """Return True for a task that asks for one text, runs no code, and has a score for each document."""
    if config.get("output_type", "generate_until") != "generate_until" or config.get("repeats", 1) != 1:
        return False
    if any(config.get(key) for key in ("class", "unsafe_code", "doc_to_image", "doc_to_audio")):
        return False
    return any(
        one.get("aggregation", one.get("metric") not in _CORPUS_METRICS and "mean") in ("mean", "nanmean")
        and one.get("higher_is_better", True)
        for one in config.get("metric_list") or [{}]
    )


def _describe(config: Config) -> str:
    if "group" in config:
        return "A group of lm-eval's tasks, scored by the mean over all their documents"
    shots = f"{config['num_fewshot']}-shot " if config.get("num_fewshot") else ""
    return f"lm-eval's {shots}task on {config.get('dataset_path') or 'generated data'}"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
