"""From a call's keywords to its settings and search roots."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gym_core.config.check import to_settings
from gym_core.config.compose import Composed, compose
from gym_core.config.settings import Settings
from gym_core.nemo.library import StandIns
from gym_core.roots import Roots, as_list, search_roots


def gather(keywords: Mapping[str, Any], as_instances: bool = False) -> tuple[Composed, Roots]:
    """Merge the settings in `keywords` over the files in its `config`, `env.yaml` and its `overrides`.

    With `as_instances`, what is selected becomes NeMo Gym's server blocks, as it does wherever there are any.
    """
    given = dict(keywords)
    files, overrides, folders = (as_list(given.pop(key, None)) for key in ("config", "overrides", "search_dir"))
    roots = search_roots(folders)
    files += as_list(given.pop("config_paths", None))
    return compose(files, overrides, given, roots, StandIns(roots, as_instances)), roots


def gather_tree(tree: Any, env_file: Path | None, with_argv: bool) -> tuple[Composed, Roots]:
    """For a configuration that is handed over whole, and may hold interpolations and directives."""
    roots = search_roots()
    overrides = [word for word in sys.argv[1:] if with_argv and word.startswith(("+", "~"))]
    return compose([], overrides, {}, roots, StandIns(roots, always=True), env_file=env_file, initial=tree), roots


def collector_settings(keywords: Mapping[str, Any]) -> Settings:
    """For a command that only talks to running servers."""
    return to_settings(gather({**keywords, "no_serve": True})[0])
