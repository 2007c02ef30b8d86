"""A key that is written beside a URL belongs to that server, and does not follow a later layer to another."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from gym_core.config.interpolation import resolve
from gym_core.config.settings import ModelSettings
from gym_core.config.trees import DELETE, Tree, merge, walk
from gym_core.masking import scrub
from gym_core.nemo.blocks import MODELS, POLICY

log = logging.getLogger(__name__)

_WRITTEN = "_url_beside_the_key"


def without_stray_keys(tree: Tree, layers: Sequence[tuple[str, Tree]]) -> Tree:
    """Return the merged tree with null for each key whose model now has another server than the key's own layer gave.

    `layers` are those that were merged, weakest first, each with its origin.
    """
    values = dict(walk(tree))
    flat = [(origin, dict(walk(layer))) for origin, layer in layers]
    for url_paths, key_paths in _models_in(values):
        for path in (one for one in key_paths if values.get(one) is not None):
            sources = [one for one in flat if any(one[1].get(name) == values[path] for name in key_paths)]
            origin, layer = sources[-1] if sources else ("", {})
            written = _first(layer, url_paths)
            if not written or written == _first(values, url_paths):
                continue
            resolved = dict(walk(resolve(tree | {_WRITTEN: written})))
            own, now = _urls(resolved[_WRITTEN]), _urls(_first(resolved, url_paths))
            if own and not (now and all(any(_is_below(url, base) for base in own) for url in now)):
                if any("://" in url for url in now):
                    log.info("%s in %s is the key of %s, so no other server gets it.", path, origin, scrub(own[0]))
                blank: Any = None
                for name in reversed(path.split(".")):
                    blank = {name: blank}
                tree = merge(tree, blank)
    return tree


def _models_in(values: Mapping[str, Any]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield, for each model, the dotted paths that may hold its URL, strongest first, and those of its key."""
    blocks: dict[str, list[str]] = {}
    for path in values:
        if found := re.fullmatch(rf"([^.]+)\.{MODELS}\.[^.]+", path):
            blocks[found[1]] = [f"{path}.", f"{path}.openai_"]
    roles = [path.removeprefix("models.") for path in values if re.fullmatch(r"models\.[^.]+", path)]
    policy = [
        f"{block}base_url" for block in blocks.get(POLICY, ()) if values.get(f"{block}base_url") != "${policy_base_url}"
    ]
    yield (
        [*policy, "model_url", "policy_base_url", "model_options.base_url"],
        ["model_api_key", "policy_api_key", "model_options.api_key"],
    )
    for role in dict.fromkeys(["judge", *roles]):
        urls = [f"models.{role}.model_url", f"models.{role}.model_options.base_url"]
        keys = [f"models.{role}.model_api_key", f"models.{role}.model_options.api_key"]
        yield (["judge_url", *urls, "judge_base_url"], ["judge_api_key", *keys]) if role == "judge" else (urls, keys)
    for prefixes in blocks.values():
        # A key that refers to a variable is not written in the block. The variable's own layer decides for it.
        keys = [f"{one}api_key" for one in prefixes if not re.fullmatch(r"\$\{\w+\}", str(values.get(f"{one}api_key")))]
        yield [f"{one}base_url" for one in prefixes], keys


def _first(values: Mapping[str, Any], paths: Sequence[str]) -> Any:
    return next((value for value in map(values.get, paths) if value and value is not DELETE), None)


def _urls(value: Any) -> list[str]:
    try:
        return ModelSettings.model_validate({"model_url": value or []}).model_url
    except ValidationError:  # The check of the settings reports it.
        return []


def _is_below(url: str, base: str) -> bool:
    root = base.partition("?")[0].rstrip("/").removesuffix("/v1")
    return f"{url.partition('?')[0]}/".startswith(f"{root}/")
