"""The file in which a run keeps each of its images once, however many rows hold it.

A line of the other files has `gym-image:HASH` in place of a long `data:` URL. This file has a line for each such URL:
its hash, its length, and the URL itself. Audio and documents that are given as `data:` URLs are kept here too.
"""

import contextlib
import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gym_core.errors import GymError

log = logging.getLogger(__name__)

_URL_START = re.compile(rb'"data:[\w.+/-]{1,100};base64,')
_REFERENCE = re.compile(rb'"gym-image:([0-9a-f]{32})"')
_HEADER = re.compile(rb"([0-9a-f]{32}) (\d{10}) ")
_HEADER_BYTES = 44
_SHORTEST = 1024


def _hash_of(url: bytes) -> bytes:
    return hashlib.sha256(url).hexdigest()[:32].encode()


def urls_in(line: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each long `data:` URL that is a whole string in a line of JSON."""
    end = 0
    while found := _URL_START.search(line, end):
        end = line.find(b'"', found.end())
        if end < 0:
            return
        if end - found.end() >= _SHORTEST and line.find(b"\\", found.end(), end) < 0:
            yield found.start() + 1, end


class Images:
    """An index of a file of images. It reads and writes through the functions that it is given."""

    def __init__(self, read: Callable[[int, int], bytes], append: Callable[[bytes], object] | None = None) -> None:
        """`read` takes an offset and a length."""
        self.size = 0
        """The length of the lines that have been indexed. Anything after them is torn, or still being written."""
        self._read, self._append = read, append
        self._spans: dict[bytes, tuple[int, int]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Index the lines that have been added since."""
        while header := _HEADER.match(self._read(self.size, _HEADER_BYTES)):
            start, length = self.size + _HEADER_BYTES, int(header[2])
            if self._read(start + length, 1) != b"\n":
                return
            self._spans[header[1]], self.size = (start, length), start + length + 1

    def __iter__(self) -> Iterator[bytes]:
        return (self._read(*span) for span in self._spans.values())

    def add(self, url: bytes) -> bytes:
        """Store a URL unless it is there, and return its hash."""
        if (name := _hash_of(url)) not in self._spans:
            assert self._append
            self._append(b"%s %010d %s\n" % (name, len(url), url))
            self._spans[name] = self.size + _HEADER_BYTES, len(url)
            self.size += _HEADER_BYTES + len(url) + 1
        return name

    def extract(self, line: bytes) -> bytes:
        """Store the images of a line, and return the line with references in their place."""
        parts, done = list[bytes](), 0
        for start, end in urls_in(line):
            parts += line[done:start], b"gym-image:", self.add(line[start:end])
            done = end
        return b"".join([*parts, line[done:]]) if parts else line

    def restore(self, line: bytes) -> tuple[bytes, bool]:
        """Return a line with the images in place of its references, and whether all of them were found."""
        urls = {name: self._url(name) for name in set(_REFERENCE.findall(line))}
        whole = _REFERENCE.sub(lambda one: b'"%s"' % url if (url := urls[one[1]]) else one[0], line)
        return whole, all(urls.values())

    def _url(self, name: bytes) -> bytes | None:
        if name not in self._spans:
            self.refresh()
        url = self._read(*self._spans[name]) if name in self._spans else b""
        return url if _hash_of(url) == name else None


class ImageReader:
    """Puts the images back into the lines of one file of a run."""

    def __init__(self, file: Path, images: Path) -> None:
        self._file, self._path = file, images
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):
            self._descriptor = os.open(images, os.O_RDONLY)
        self._images = Images(self._read)
        self._has_warned = False

    def restore(self, line: bytes, required: bool = False) -> bytes:
        """Return the whole line. An image that is missing raises `GymError` if it is `required`, and else is logged."""
        line, is_whole = self._images.restore(line)
        if not (is_whole or self._has_warned):
            problem = f"{self._file} refers to an image that {self._path} lacks. Copy that file with the run's others."
            if required:
                raise GymError(problem)
            self._has_warned = True
            log.warning("%s", problem)
        return line

    def _read(self, offset: int, length: int) -> bytes:
        return b"" if self._descriptor is None else os.pread(self._descriptor, length, offset)

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
