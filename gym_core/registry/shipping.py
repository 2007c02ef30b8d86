"""Sending the plugins of the search roots to a worker's machine that does not have them."""

import io
import os
import sys
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from gym_core.errors import GymError
from gym_core.files import sha256_of
from gym_core.registry.manifest import Plugin

MOST_BYTES = 100 * 2**20

FileHashes = Mapping[str, Mapping[str, str | None]]
"""For each folder, the hashes of some of its files."""


def file_hashes(plugins: Iterable[Plugin]) -> FileHashes:
    """Return the hashes of the uninstalled plugins' manifests, and of their modules that have been imported."""
    # Not by getattr, on which a lazy module would load.
    files = [str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())]
    hashes = {}
    for plugin in plugins:
        if plugin.manifest and not plugin.installed:
            own = [str(plugin.manifest), *(file for file in files if file.startswith(f"{plugin.folder}{os.sep}"))]
            hashes[str(plugin.folder)] = {file: _hash(file) for file in own if "site-packages" not in file}
    return hashes


def missing_folders(hashes: FileHashes) -> list[str]:
    """Return the plugin folders that this machine does not have, or has in another version."""
    return [folder for folder, files in hashes.items() if any(_hash(file) != hashed for file, hashed in files.items())]


def pack(folder: str, results: Collection[Path]) -> bytes:
    """Return an archive of a plugin's folder, without hidden files, venvs and the folders in `results`."""
    packed, size = io.BytesIO(), 0
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for file in _files(Path(folder), results):
            if (size := size + file.stat().st_size) > MOST_BYTES:
                raise GymError(
                    f"A worker lacks the plugin in {folder}, which at over {MOST_BYTES >> 20} MB is too large to send. "
                    "Put it at the same path on every node, or move its large files out of it."
                )
            archive.write(file, file.relative_to(folder))
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        for member in archive.infolist():
            Path(archive.extract(member, folder)).chmod(member.external_attr >> 16 & 0o777)


def _files(folder: Path, results: Collection[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__" or path in results:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield from _files(path, results)


def _hash(file: str) -> str | None:
    return sha256_of(Path(file)) if Path(file).is_file() else None
