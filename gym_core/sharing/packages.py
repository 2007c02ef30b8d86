"""Reading what wheels and catalogue files say about plugins. Nothing in them is run, or trusted to be well formed."""

import contextlib
import email.parser
import json
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from email.message import Message
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, cast

import importlib_metadata
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, sys_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gym_core.errors import GymError, describe
from gym_core.registry.manifest import ENTRY_POINT_GROUP, FILE_NAME, KINDS, Entry, Manifest, Plugin, read_entries
from gym_core.registry.needs import declared_needs
from gym_core.sharing.index import CATALOG, Contents, Package, is_url, wheels_in

FORMAT_VERSION = 1
"""The version of the catalogue file and of the statement in a wheel."""
STATEMENT = "gym-statement.json"
"""The file in a wheel's `.dist-info` in which `gym env publish` describes the components and their checks."""
MOST_CATALOG_BYTES = 32 * 2**20
MOST_COMPONENTS = 10_000
"""The most components in one package."""
_MOST_MEMBER_BYTES = 8 * 2**20
_LONGEST_TEXT, _LONGEST_LIST = 300, 30

_NAME = re.compile(r"\w[\w./+@-]{0,199}")
_WHEEL_FILE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}\.whl")
_TEXTS = ("description", "domain", "license", "version", "modality", "lifecycle", "profile")
_LISTS = ("tags", "aliases", "needs")
_COUNTS = {
    "checks": ("passed", "failed", "skipped"),
    "audit": ("tasks", "right_answers", "cheats", "false_accepts", "false_rejects", "crashes", "unchecked"),
}


class DoesNotFit(GymError):
    """A wheel is for another Python or platform. An index may well hold such wheels beside those that fit."""


class Unreachable(GymError):
    """A server gave no answer, or failed. This says nothing about the package that was asked for."""


def named_package(file: str, location: str, sha256: Any = None, requires_python: Any = None) -> Package:
    """Return the package that a wheel's file name stands for."""
    try:
        name, version, _, tags = parse_wheel_filename(file if _WHEEL_FILE.fullmatch(file) else "")
    except ValueError:
        raise GymError(f"'{file[:80]}' is not the name of a wheel.") from None
    if tags.isdisjoint(_our_tags()):
        raise DoesNotFit(f"{file} is for another Python or platform.")
    if not (sha256 is None or (isinstance(sha256, str) and re.fullmatch(r"[0-9a-fA-F]{64}", sha256))):
        raise GymError(f"the checksum of {file} is not a SHA-256.")
    _check_python(file, requires_python)
    return Package(name=name, version=str(version), file=file, location=location, sha256=sha256 and sha256.lower())


@cache
def _our_tags() -> frozenset[Tag]:
    return frozenset(sys_tags())


def _check_python(file: str, wanted: Any) -> None:
    with contextlib.suppress(InvalidSpecifier):
        if isinstance(wanted, str) and ".".join(map(str, sys.version_info[:3])) not in SpecifierSet(wanted):
            raise DoesNotFit(f"{file} needs Python {wanted[:40]}.")


def in_order(contents: Contents) -> Contents:
    """Sort the packages so that of each name the newest comes first. A pre-release comes after every release."""
    newest = sorted(contents.packages, key=lambda one: (not (v := Version(one.version)).is_prerelease, v), reverse=True)
    return replace(contents, packages=sorted(newest, key=lambda one: one.name))


@contextlib.contextmanager
def leaving_out(contents: Contents) -> Iterator[None]:
    """Note a fault of one package, so that the others of its index can still be used."""
    try:
        yield
    except Unreachable:  # The server is at fault, so the whole index counts as unread.
        raise
    except DoesNotFit:
        pass
    except GymError as error:
        contents.left_out.append(str(error)[: 2 * _LONGEST_TEXT])


class Wheel:
    """An open wheel. Any fault in it is a `GymError`."""

    def __init__(self, package: Package, file: IO[bytes] | Path) -> None:
        self._package = package
        with self._reading():
            self._archive = zipfile.ZipFile(file)
            self._archive.filename = package.file
            self.files = self._archive.namelist()
            (self.info_folder,) = {
                name.partition("/")[0] for name in self.files if re.match(r"[^/]+\.dist-info/", name)
            }
            self.metadata: Message = email.parser.HeaderParser().parsestr(self._text(f"{self.info_folder}/METADATA"))
        _check_python(package.file, self.metadata["Requires-Python"])

    def close(self) -> None:
        self._archive.close()

    def described(self, prefers_statement: bool = True) -> Package:
        """Return the package with its summary and its components, from its publisher's statement or its manifests."""
        summary, statement = _text(self.metadata["Summary"]) or "", f"{self.info_folder}/{STATEMENT}"
        with self._reading():
            components = [description_of([entry]) for entry in self._entries()]
            if (prefers_statement or not components) and statement in self.files and self.entry_points():
                components = versioned(self._text(statement), "its statement")["components"]
            if not components and self.entry_points():
                components = [{"kind": "plugins", "name": self._package.name, "description": summary}]
        return replace(self._package, summary=summary, components=_checked_components(components, self._package.file))

    def entry_points(self) -> list[importlib_metadata.EntryPoint]:
        if (name := f"{self.info_folder}/entry_points.txt") not in self.files:
            return []
        with self._reading():
            self._text(name)  # This checks its size.
            dist = importlib_metadata.PathDistribution(cast(Any, zipfile.Path(self._archive, f"{self.info_folder}/")))
            return list(dist.entry_points.select(group=ENTRY_POINT_GROUP))

    def _entries(self) -> Iterator[Entry]:
        plugin = Plugin(name=self._package.name, origin=self._package.name, rank=0)
        names = dict.fromkeys(f"{point.module.replace('.', '/')}/{FILE_NAME}" for point in self.entry_points())
        count = 0
        for name in filter(set(self.files).__contains__, names):
            manifest = Manifest(cast(Path, zipfile.Path(self._archive, name)))
            for kind in (one for one in KINDS if one != "commands"):
                for entry in read_entries(kind, manifest.sections.get(kind) or {}, plugin):
                    if (count := count + 1) > MOST_COMPONENTS or entry.problem:
                        raise GymError(entry.problem or f"it has more than {MOST_COMPONENTS:,} components.")
                    yield entry

    def _text(self, name: str) -> str:
        if self._archive.getinfo(name).file_size > _MOST_MEMBER_BYTES:
            raise GymError(f"its {name} is larger than {_MOST_MEMBER_BYTES >> 20} MB.")
        with self._archive.open(name) as member:
            return member.read(_MOST_MEMBER_BYTES).decode(errors="replace")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            raise
        except GymError as error:
            raise GymError(
                str(error) if self._package.file in str(error) else f"{self._package.file}: {error}"
            ) from None
        except Exception as error:  # Each of zipfile's decompressors has errors of its own.
            raise GymError(f"{self._package.file} is not a sound wheel ({describe(error):.100}).") from None


def read_wheel(package: Package, file: IO[bytes] | Path) -> Package:
    """Return the package with what its wheel says about it."""
    with contextlib.closing(Wheel(package, file)) as wheel:
        return wheel.described()


def description_of(chain: list[Entry]) -> dict[str, Any]:
    """Return a component as a catalogue describes it. `chain` is its entry, and those that it builds on."""
    entry = chain[0]
    needs = [*declared_needs(chain), *(f"the program {name}" for one in chain for name in one.get("programs", ()))]
    needs += [f"the extra '{one.get('extra')}'" for one in chain if one.get("extra")]
    needs += ["a download"] if any("://" in str(one.get("source")) for one in chain) else []
    fields = {key: entry.get(key) for key in (*_TEXTS, *_LISTS, "experimental")} | {"needs": needs}
    return {"kind": entry.kind, "name": entry.name} | {key: one for key, one in fields.items() if one}


def _checked_components(components: Any, file: str) -> list[dict[str, Any]]:
    if not (isinstance(components, list) and len(components) <= MOST_COMPONENTS):
        raise GymError(f"the components of {file} should be a list of at most {MOST_COMPONENTS:,}.")
    for one in components:
        if not (isinstance(one, dict) and isinstance(one.get("name"), str) and _NAME.fullmatch(one["name"])):
            raise GymError(f"a component of {file} has no plain name.")
    # A later version of gym-core may have further kinds.
    return [_checked(one) for one in components if one.get("kind") in (*KINDS, "plugins")]


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    """Return a component without its unknown or wrongly typed fields, and with its long texts cut."""
    fields: dict[str, Any] = {key: text for key in _TEXTS if (text := _text(given.get(key)))}
    for key in _LISTS:
        if isinstance(given.get(key), list):
            fields[key] = list(filter(None, map(_text, given[key][:_LONGEST_LIST])))
    for key, names in _COUNTS.items():
        if isinstance(counts := given.get(key), dict) and all(_is_count(counts.get(name)) for name in names):
            fields[key] = {name: counts[name] for name in names}
    if _is_count(given.get("tasks")):
        fields["tasks"] = given["tasks"]
    if given.get("experimental") is True:
        fields["experimental"] = True
    return {"kind": given["kind"], "name": given["name"], **fields}


def _text(value: Any) -> str | None:
    """Return a text on one line, so that it cannot pose as a line of ours."""
    return " ".join(value[:_LONGEST_TEXT].split()) if isinstance(value, str) else None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**15


def versioned(text: str | bytes, what: str) -> dict[str, Any]:
    """Return the content of a catalogue or a statement."""
    content = parsed_json(text, what)
    if not (isinstance(content, dict) and type(content.get("format_version")) is int):
        raise GymError(f"{what} has no format_version, so gym env publish did not write it.")
    if content["format_version"] > FORMAT_VERSION:
        raise GymError(f"{what} was written by a newer gym-core. Upgrade to read it.")
    return content


def parsed_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise GymError(f"{what} is not valid JSON, or is nested too deeply.") from None


def catalog_rows(data: bytes) -> list[Any]:
    if len(data) > MOST_CATALOG_BYTES:
        raise GymError(f"its catalogue is larger than {MOST_CATALOG_BYTES >> 20} MB.")
    rows = versioned(data, "its catalogue").get("packages")
    if not isinstance(rows, list):
        raise GymError("its catalogue has no list of packages.")
    return rows


def read_catalog(rows: list[Any], locate: Callable[[str], str]) -> Contents:
    """Return what a catalogue lists. `locate` turns an entry's `file` into a path or a URL."""
    contents = Contents()
    for number, row in enumerate(rows, 1):
        with leaving_out(contents):
            if not (isinstance(row, Mapping) and isinstance(row.get("file"), str) and row.get("sha256")):
                raise GymError(f"entry {number} of the catalogue should have a 'file' and a 'sha256'.")
            file = row["file"].rpartition("/")[2]
            package = named_package(file, locate(row["file"]), row["sha256"], row.get("requires_python"))
            package.components = _checked_components(row.get("components"), file)
            contents.packages.append(package)
    return contents


def local_catalog_rows(file: Path) -> list[Any]:
    with file.open("rb") as opened:
        return catalog_rows(opened.read(MOST_CATALOG_BYTES + 1))


def read_local(path: Path) -> Contents:
    """Return what a catalogue file lists, or what a folder holds. Its catalogue, if any, gives the checksums."""
    if not path.is_dir():
        if not path.is_file() or path.suffix == ".whl":
            raise GymError("it should be a folder of wheels or a catalogue file.")
        return read_catalog(local_catalog_rows(path), partial(_beside, path))
    catalog = path / CATALOG
    rows = local_catalog_rows(catalog) if catalog.is_file() else []
    contents = read_catalog(rows, partial(_beside, catalog))
    contents.packages = [one for one in contents.packages if is_url(one.location) or os.path.isfile(one.location)]  # noqa: PTH113
    # A wheel whose entry is damaged stays out, since it would otherwise be installed without its checksum.
    listed = {str(row.get("file")).rpartition("/")[2] for row in rows if isinstance(row, dict)}
    for file in wheels_in(path):
        if file.name not in listed and file.is_file():
            with leaving_out(contents):
                contents.packages.append(read_wheel(named_package(file.name, str(file)), file))
    return contents


def _beside(catalog: Path, file: str) -> str:
    return file if is_url(file) else str(catalog.parent / file)
