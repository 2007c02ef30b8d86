"""Finding what in a stored run could start a program, read a file or reach a server. A stored run may be anyone's."""

import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gym_core.config.trees import Tree
from gym_core.masking import words_of
from gym_core.registry.catalog import Catalog
from gym_core.roots import Roots

_SAFE_SANDBOXES = ("bubblewrap", "docker", "podman")
_ACTIVE_NAME = re.compile(
    r"(^|_)(command|cmd|program|arg|argument|argv|script|executable|entrypoint|shell|module|requirement|package|image"
    r"|url|uri|endpoint|host|server|address|port|path|file|folder|dir|directory|root|env|variable"
    r"|sandbox|network|trust|unsafe)s?(_|$)"
)
_PROSE_NAME = re.compile(r"(prompt|template|pattern|regex|instruction|rubric|message|label)s?$")
_PLAIN_TEXT = re.compile(r"[\w ,:?!-]*")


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
        if has_judge_url if role == "judge" else _part(again, "model_url"):
            options = _part(model, "model_options"), _part(again, "model_options")
            yield from _active_options(f"models.{role}.model_options", *options, is_active=False)
        else:
            yield from _active_options(f"models.{role}", model, again, is_active=True)


def plugins_beside(run: Path, roots: Roots) -> list[str]:
    """Return the manifests that lie in the same subfolder of the working directory as a run, and so came with it."""
    here, run = Path.cwd(), run.resolve()
    if here not in run.parents:
        return []
    top = here / run.relative_to(here).parts[0]
    plugins = Catalog(roots, with_configs=False).plugins
    return [one.origin for one in plugins if one.is_unnamed and one.folder and one.folder.is_relative_to(top)]


def _active_options(path: str, recorded: Any, given: Any, is_active: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(recorded, Mapping) and isinstance(given, Mapping | None):
        for name, value in recorded.items():
            has_active_name = is_active or bool(_ACTIVE_NAME.search(words_of(name)))
            yield from _active_options(f"{path}.{name}", value, _part(given, name), has_active_name)
    elif given is None and recorded not in (None, [], "") and (is_active or not _is_plain(path, recorded)):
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
    return bool(_PLAIN_TEXT.fullmatch(text)) and not (len(words) > 1 and shutil.which(words[0]))


def _part(tree: Any, name: str) -> Any:
    return tree.get(name) if isinstance(tree, Mapping) else None
