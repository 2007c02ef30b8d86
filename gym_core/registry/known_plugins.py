"""Remembering which plugins under a working directory this user has run, so that a stored run may select them again."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from gym_core.config.settings import Settings
from gym_core.datasets.cache import cache_folder
from gym_core.registry.manifest import Plugin


def note_selected(plugins: Iterable[Plugin], settings: Settings) -> None:
    for plugin in (one for one in plugins if one.is_used and not one.installed):
        with contextlib.suppress(OSError):  # The cache may be read-only.
            (mark := _mark(plugin, settings)).parent.mkdir(exist_ok=True)
            mark.touch()


def was_selected(plugin: Plugin, settings: Settings) -> bool:
    return _mark(plugin, settings).exists()


def _mark(plugin: Plugin, settings: Settings) -> Path:
    return cache_folder(settings.cache_dir) / "plugins" / hashlib.sha256(os.fsencode(plugin.folder or "")).hexdigest()
