"""The host's files and folders that a machine asks to see, and the symbolic links that lead to them."""

import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gym_core import GymError
from gym_plugins.sandboxes.bubblewrap.folders import Entry, outermost


@dataclass(frozen=True)
class HostPaths:
    mounts: dict[PurePosixPath, Path] = field(default_factory=dict)
    """Maps each mount point in the sandbox to the host path that is mounted there. Mount points do not nest."""
    links: dict[PurePosixPath, Path] = field(default_factory=dict)
    """Maps each path in the sandbox to the host's symbolic link that is copied there."""

    def holds(self, path: PurePosixPath) -> bool:
        """Return True if the path is one of the mounts, or lies inside one."""
        return any(map(path.is_relative_to, self.mounts))

    @property
    def places(self) -> set[PurePosixPath]:
        return {*self.mounts, *self.links}

    def places_of(self, path: Path) -> list[tuple[PurePosixPath, Path]]:
        """Return each place at which a mount shows this real path of the host's, paired with the path."""
        inside = ((place, source) for place, source in self.mounts.items() if path.is_relative_to(source))
        return [(place / path.relative_to(source), path) for place, source in inside]

    def link_entries(self) -> list[Entry]:
        return [Entry(link, place, stat.S_IFLNK) for place, link in self.links.items()]

    def around(self, files: Iterable[Entry]) -> list[Entry]:
        """Return the files that can be copied into the machine without displacing a mount, a link or its parents."""
        places = self.places
        parents = {parent for place in places for parent in place.parents}
        return [one for one in files if one.path not in parents and places.isdisjoint((one.path, *one.path.parents))]


def resolve_host_paths(paths: Iterable[Path], reserved: Sequence[str], folders: Iterable[PurePosixPath]) -> HostPaths:
    """Raise `GymError` for a path that is missing, is not a file or a folder, or overlaps a `reserved` one.

    The machine's own `folders` and their parents cannot become links. If the host has a link in such a place, as
    when /home leads to a network disk, what lies behind it appears under both names.
    """
    mounts, links = dict[PurePosixPath, Path](), dict[PurePosixPath, Path]()
    for path in (Path(one).absolute() for one in paths):
        try:
            real = Path(os.path.realpath(path, strict=True))
        except OSError as error:
            raise GymError(f"the host's {path} cannot be shown in the sandbox: {error.strerror}") from None
        if not (real.is_dir() or real.is_file()):
            raise GymError(f"the host's {path} cannot be shown in the sandbox: it is not a file or a folder")
        passed = _links_on_the_way(path)
        for own in map(Path, reserved):
            if own.is_relative_to(real) or any(one.is_relative_to(own) for one in (real, *passed)):
                raise GymError(f"the host's {path} cannot be shown in the sandbox, which has its own {own}")
        mounts[PurePosixPath(real)] = real
        links |= {PurePosixPath(link): link for link in passed}
    fixed = {place for folder in folders for place in (folder, *folder.parents)}
    for alias in fixed.intersection(links):
        real = links.pop(alias).resolve()
        for places in (mounts, links):
            behind = [place for place in places if place.is_relative_to(real)]
            places |= {alias / place.relative_to(real): places[place] for place in behind}
    shown = HostPaths({place: mounts[place] for place in outermost(mounts)})
    return HostPaths(shown.mounts, {place: link for place, link in links.items() if not shown.holds(place)})


def _links_on_the_way(path: Path) -> list[Path]:
    """Return every link that the kernel follows to reach an existing path. Their parents hold no links."""
    links, here = [], Path("/")
    for name in path.parts[1:]:
        here = here.parent if name == ".." else here / name
        if here.is_symlink():
            links += [here, *_links_on_the_way(here.parent / here.readlink())]
            here = here.resolve()
    return links
