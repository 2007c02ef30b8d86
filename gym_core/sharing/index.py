"""The plugin indexes that a user has named, and the cache of what they hold.

A search that finds its index in the cache imports only this module of the package.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gym_core import __version__
from gym_core.errors import GymError, UsageError
from gym_core.files import cache_folder, replacing
from gym_core.masking import keep_secret, scrub, secrets_in
from gym_core.registry.manifest import SELECTORS, Entry, Plugin
from gym_core.registry.needs import plain_settings
from gym_core.roots import Roots, first_with

log = logging.getLogger(__name__)

SETTING, VARIABLE = "plugin_index", "GYM_PLUGIN_INDEX"
CATALOG = "gym-catalog.json"
"""The name of the catalogue file in a folder of wheels."""
FRESH_SECONDS = 600
"""For this long, a search does not ask a server again."""
MOST_SECONDS = 30
_MOST_SECONDS_FOR_ADVICE = 5


@dataclass(eq=False, kw_only=True)
class Package:
    """One wheel in an index."""

    name: str
    """Its canonical name. Like the version, it comes from a valid file name, so it never looks like a flag."""
    version: str
    file: str
    """The wheel's file name."""
    location: str
    """Its path, or its URL without a login."""
    sha256: str | None = None
    summary: str = ""
    components: list[dict[str, Any]] | None = None
    """Each one's `kind`, `name` and description. It is empty if the wheel is no plugin, and None if it was not read."""


@dataclass
class Contents:
    packages: list[Package] = field(default_factory=list)
    """The wheels that fit this Python. Of those with one name, the one to install comes first."""
    left_out: list[str] = field(default_factory=list)
    """Why each unusable wheel or entry was left out."""


class Index:
    """A folder of wheels, a catalogue file, or the URL of a package index or of a catalogue."""

    def __init__(self, location: str, is_configured: bool = False) -> None:
        check_not_half_a_url(location)
        self.is_remote = is_url(location)
        keep_secret(secrets_in(location))
        self.label = scrub(location)
        self.flag = "" if is_configured else f" --index {shlex.quote(self.label)}"
        """What a command needs in order to use this index too."""
        if location.startswith("file://"):
            from urllib.parse import unquote, urlsplit

            location = unquote(urlsplit(location).path)
        elif "://" in location and not self.is_remote:
            raise UsageError(f"The index {self.label} should be a path, or a URL that starts with http:// or https://.")
        self.location = location if self.is_remote else os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111
        self.packages: list[Package] = []
        self.is_from_cache = False
        # Which wheels fit depends on the Python.
        key = hashlib.sha256(os.fsencode(f"{self.location} {sys.version} {__version__}")).hexdigest()[:24]
        self._cache = cache_folder(None) / "indexes" / f"{key}.json"

    def load(self, refresh: bool = False, may_be_stale: bool = True, seconds: float = MOST_SECONDS) -> list[str]:
        """Fill in `packages`, from the cache if that is current, and return warnings.

        Raises `GymError` if the index cannot be read, unless the cache has it and it `may_be_stale`.
        """
        stamp, age, contents = self._cached()
        warnings = []
        try:
            current = None if self.is_remote else self._stamp()
            is_current = 0 <= age < FRESH_SECONDS if self.is_remote else stamp == current
            self.is_from_cache = bool(contents and is_current and not refresh)
            if not (contents and self.is_from_cache):
                contents = self._read(contents.packages if contents else [], seconds)
                self._keep(current, contents)
        except (GymError, OSError) as error:
            cause = str(error) if isinstance(error, GymError) else f"{error.strerror or error}."
            problem = scrub(f"Cannot read the index {self.label}: {cause}", secrets_in(self.location))
            if not (contents and may_be_stale):
                raise GymError(problem) from error
            read_at = time.strftime("%Y-%m-%d at %H:%M", time.localtime(time.time() - age))
            warnings.append(f"{problem} What it held on {read_at} is used.")
        if left_out := contents.left_out:
            more = f" So are {len(left_out) - 1:,} more." if len(left_out) > 1 else ""
            warnings.append(f"A package of the index {self.label} is left out: {left_out[0]}{more}")
        elif not contents.packages:
            warnings.append(f"The index {self.label} lists no wheel for this Python.")
        self.packages = contents.packages
        return warnings

    def _read(self, earlier: Sequence[Package], seconds: float) -> Contents:
        from gym_core.sharing import packages

        if not self.is_remote:
            return packages.in_order(packages.read_local(Path(self.location)))
        from gym_core.sharing.remote import read_remote

        return packages.in_order(read_remote(self.location, earlier, seconds))

    def _stamp(self) -> str:
        """Return a checksum that changes whenever one of a local index's files does."""
        path = Path(self.location)
        files = [*wheels_in(path), path / CATALOG] if path.is_dir() else [path]
        facts = [(file.name, (stat := file.stat()).st_size, stat.st_ctime_ns) for file in files if file.exists()]
        return hashlib.sha256(ascii((facts, path.stat().st_ino)).encode()).hexdigest()

    def _cached(self) -> tuple[str | None, float, Contents | None]:
        """Return the stamp, the age in seconds and the contents that the cache has."""
        try:
            kept = json.loads(self._cache.read_bytes())
            packages = [Package(**one) for one in kept["packages"]]
            return kept["stamp"], time.time() - kept["read_at"], Contents(packages, kept["left_out"])
        except (OSError, ValueError, LookupError, TypeError):
            return None, 0, None

    def _keep(self, stamp: str | None, contents: Contents) -> None:
        packages = [vars(one) for one in contents.packages]
        kept = {"stamp": stamp, "read_at": time.time(), "packages": packages, "left_out": contents.left_out}
        with contextlib.suppress(OSError):  # The cache may be read-only.
            self._cache.parent.mkdir(mode=0o700, exist_ok=True)
            with replacing(self._cache, False) as file:
                file.write(json.dumps(kept).encode())


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def wheels_in(folder: Path) -> list[Path]:
    """Return the wheels in a folder and in the folders directly below it."""
    return sorted([*folder.glob("*.whl"), *folder.glob("*/*.whl")])


def check_not_half_a_url(location: str) -> None:
    """Refuse an address without its scheme, which would be taken for a path. Its login is not shown."""
    start = location.partition("/")[0]
    if re.fullmatch(r".+:.+@.+|[\w.-]+:\d+", start) and not os.path.exists(start):  # noqa: PTH110 (never raises)
        raise UsageError(f"The address of {start.rpartition('@')[2]} should start with http:// or https://.")


def named_indexes(given: Iterable[str], roots: Roots) -> list[Index]:
    """Return the indexes in order of priority: those of `--index`, of the variable, and of `env.yaml`."""
    from_variable = shlex.split(os.environ.get(VARIABLE, ""))
    indexes = [*map(Index, given), *(Index(one, is_configured=True) for one in [*from_variable, *_in_env_file(roots)])]
    return list({one.location: one for one in indexes}.values())


def _in_env_file(roots: Roots) -> list[str]:
    given = plain_settings(roots).get(SETTING) or []
    if "${" in str(given):
        from gym_core.operations.options import configured

        given = configured([SETTING], roots)[SETTING]
    locations = [given] if isinstance(given, str) else given
    if not (isinstance(locations, list) and all(isinstance(one, str) for one in locations)):
        raise UsageError(f"In env.yaml, '{SETTING}' should be a path or a URL, or a list of them.")
    folder = first_with("env.yaml", roots) if locations else None
    return [one if "://" in one or one.startswith("~") else str(Path(folder or "", one)) for one in locations]


def load_all(indexes: Iterable[Index], refresh: bool = False) -> None:
    """Load each index. One that cannot be read is a warning, and holds nothing."""
    for index in indexes:
        try:
            warnings = index.load(refresh)
        except GymError as error:
            warnings = [str(error)]
        for warning in warnings:
            log.warning("%s", warning)


class Offers:
    """What loaded indexes offer together. A package comes from the first index that has its name."""

    def __init__(self, indexes: Iterable[Index]) -> None:
        self.versions: dict[str, list[Package]] = {}
        """The wheels of each package, with the one to install first."""
        self.index_of: dict[str, Index] = {}
        for index in indexes:
            for package in index.packages:
                if self.index_of.setdefault(package.name, index) is index:
                    self.versions.setdefault(package.name, []).append(package)
        self.plugins = {name: one[0] for name, one in self.versions.items() if one[0].components}
        self.entries: list[Entry] = []
        """The components of those plugins. Each one's `origin` is the name of its package."""
        for name, package in self.plugins.items():
            plugin = Plugin(name=name, origin=name, version=package.version, rank=sys.maxsize, manifest=_UNREAD)
            self.entries += [Entry(one["kind"], one["name"], plugin, one) for one in package.components or ()]
        self._uses = Counter(entry.name for entry in self.entries)

    def having(self, name: str) -> list[Entry]:
        return [one for one in self.entries if name in one.names]

    def install_command(self, entry: Entry) -> str:
        """Return the command that installs an entry's package. It names the entry, unless that is ambiguous."""
        is_clear = self._uses[entry.name] == 1 and canonical(entry.name) not in self.plugins
        name = entry.name if is_clear else entry.plugin.origin
        return f"gym install {shlex.quote(name)}{self.index_of[entry.plugin.origin].flag}"


_UNREAD = Path("gym.yaml")
"""This stands for the manifest of a plugin that is not on this machine."""


def canonical(name: str) -> str:
    """Return a package's name as PEP 503 spells it. Importing `packaging` for this would slow a search."""
    return re.sub(r"[-_.]+", "-", name).lower()


def install_advice(name: str, kinds: Sequence[str], roots: Roots) -> str:
    """Return a sentence on how to install this component from a configured index, or "" if none has it."""
    indexes = []
    with contextlib.suppress(GymError, ValueError):
        indexes = named_indexes((), roots)
    for index in indexes:
        with contextlib.suppress(GymError):
            index.load(seconds=_MOST_SECONDS_FOR_ADVICE)
    offers = Offers(indexes)
    for entry in offers.having(name):
        if entry.kind in kinds or (entry.kind in SELECTORS and kinds[0] in SELECTORS):
            where = f"{entry.plugin.origin} {entry.plugin.version} in {offers.index_of[entry.plugin.origin].label}"
            return f" It is not installed, but {where} has it. Install it with: {offers.install_command(entry)}"
    return ""
