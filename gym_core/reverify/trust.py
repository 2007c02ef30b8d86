"""Finding what in a stored run could start a program, read a file or reach a server. A stored run may be anyone's."""

import re
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from gym_core.config.settings import Settings
from gym_core.config.trees import Tree
from gym_core.masking import leaves, words_of
from gym_core.plan.sources import addressees
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import was_selected
from gym_core.registry.manifest import Plugin
from gym_core.roots import Roots
from gym_core.store.stored import StoredRun

_SAFE_SANDBOXES = ("bubblewrap", "docker", "podman")
_ACTIVE_NAME = re.compile(
    r"(^|_)(command|cmd|program|arg|argument|argv|script|executable|entrypoint|shell|module|requirement|package|image"
    r"|url|uri|endpoint|host|server|address|port|path|file|folder|dir|directory|root|env|variable"
    r"|sandbox|network|trust|unsafe)s?(_|$)"
)
_SWITCH_NAME = re.compile(r"_(port|sandbox|network|trust|unsafe)(_(?!options)|$)")
"""Under these names even a number could open something."""
_PROSE_NAME = re.compile(r"(prompt|template|pattern|regex|instruction|rubric|message|label)s?$")
_PLAIN_TEXT = re.compile(r"([\w ,:?!-]|(?<=\w)\.(?= |$))*|v?\d+(\.\d+){1,2}")


def active_settings(recorded: Tree, given: Tree) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of each recorded setting that needs the user's consent.

    A setting that the user has given again is not taken from the record, and so needs none.
    """
    for key in ("environment_options", "sandbox_options", "environment_url", "judge_url"):
        yield from _active_options(key, recorded.get(key), given.get(key), is_active=key.endswith("_url"))
    if recorded.get("sandbox") not in (None, *_SAFE_SANDBOXES) and not given.get("sandbox"):
        yield "sandbox", recorded["sandbox"]
    roles = given.get("models") or {}
    has_judge_url = given.get("judge_url") or _part(roles.get("judge"), "model_url")
    # With no URL, a model's name and type alone would load weights here, or spend one of the user's keys.
    if recorded.get("judge_model") and not (has_judge_url or given.get("judge_model")):
        yield "judge_model", recorded["judge_model"]
    for role, model in (recorded.get("models") or {}).items():
        again = roles.get(role)
        has_url = has_judge_url if role == "judge" else _part(again, "model_url")
        if has_url:
            options = _part(model, "model_options"), _part(again, "model_options")
            yield from _active_options(f"models.{role}.model_options", *options, is_active=False)
        else:
            yield from _active_options(f"models.{role}", model, again, is_active=True)


def unknown_plugins(run: StoredRun, recorded: Tree, settings: Settings, roots: Roots) -> list[Plugin]:
    """Return the plugins under the working directory that the run would select, and that this user has never run."""
    entries = Catalog(roots, with_configs=False).entries
    unknown = [one for one in entries if one.plugin.is_unnamed and not was_selected(one.plugin, settings.cache_dir)]
    if not unknown:
        return []
    # A row may name its environment within the name of an agent, as in `mcqa_simple_agent`.
    names = {name for row in run.inputs() for name in addressees(row, settings)}
    names |= {str(value) for _, value in leaves(recorded)}
    named = [one for one in unknown if any(name in text for name in one.names for text in names)]
    return list(dict.fromkeys(one.plugin for one in named))


def _active_options(path: str, recorded: Any, given: Any, is_active: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(recorded, Mapping) and isinstance(given, Mapping | None):
        for name, value in recorded.items():
            has_active_name = is_active or bool(_ACTIVE_NAME.search(words_of(name)))
            yield from _active_options(f"{path}.{name}", value, _part(given, name), has_active_name)
    elif given is None and recorded not in (None, [], ""):
        is_count = type(recorded) in (int, float) and not _SWITCH_NAME.search(words_of(path))
        if (is_active and not is_count) or not _is_plain(path, recorded):
            yield path, recorded


def _is_plain(path: str, value: Any) -> bool:
    """Return True if a value could be neither a command line, a path nor a URL, whatever a plugin does with it."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(one, Mapping | list) for one in items):
        return False
    text = " ".join(one for one in items if isinstance(one, str))
    if _PROSE_NAME.search(words_of(path)):
        return "://" not in text
    words = text.split()
    is_sentence = "the" in words and not any(word.startswith("-") for word in words)
    return bool(_PLAIN_TEXT.fullmatch(text)) and (len(words) < 2 or is_sentence or not shutil.which(words[0]))


def _part(tree: Any, name: str) -> Any:
    return tree.get(name) if isinstance(tree, Mapping) else None
