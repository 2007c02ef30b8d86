"""Reading an index over HTTP: a catalogue, a served folder of wheels, or a package index as in PEP 503 and PEP 691."""

import contextlib
import io
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from multiprocessing import TimeoutError as PoolTimeout
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import httpx

from gym_core.errors import GymError, describe
from gym_core.sharing import packages
from gym_core.sharing.index import CATALOG, Contents, Package, canonical, is_url

MOST_PROJECTS = 500
MOST_DOWNLOAD_BYTES = 4 * 2**30
MOST_DOWNLOAD_SECONDS = 3600
_MOST_PAGE_BYTES = 2**20
_MOST_BYTES_OF_A_WHEEL = 32 * 2**20
"""The most that is fetched of a wheel in order to read its manifest."""
_BLOCK_BYTES = 2**16
_THREADS = 16
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/json;q=0.9, text/html;q=0.5, */*;q=0.1"
_TOO_LARGE = (
    f"it lists more than {MOST_PROJECTS} packages, and so large an index is not crawled. Name a catalogue file "
    f"instead, such as the {CATALOG} that gym env publish --index writes."
)


class Client:
    """Fetches from one index. The login in the index's URL goes only to that same server."""

    def __init__(self, index_url: str, seconds: float) -> None:
        try:
            url = httpx.URL(index_url)
        except httpx.InvalidURL:
            raise GymError("that is not a valid URL. Write each special character of a password as %XX.") from None
        self.url = str(url.copy_with(userinfo=b""))
        self._origin = url.scheme, url.host, url.port
        self._login = (url.username, url.password) if url.userinfo else None
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._http = httpx.Client(follow_redirects=True, max_redirects=5, timeout=httpx.Timeout(30, connect=5))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    @contextlib.contextmanager
    def get(self, url: str, **headers: str) -> Iterator[httpx.Response]:
        """Yield a successful response, whose body has not been read."""
        self._check_time()
        try:
            target = httpx.URL(url)
            login = self._login if (target.scheme, target.host, target.port) == self._origin else None
            with self._http.stream("GET", target, headers=headers, auth=login) as response:
                if not response.is_success:
                    status = response.status_code
                    advice = " Check the login." if login else " Put USER:TOKEN@ before the host in the index's URL."
                    hint = advice if status in (401, 403) else ""
                    kind = packages.Unreachable if status >= 500 or status == 429 else GymError
                    raise kind(f"{url[:200]} answered with status {status}.{hint}")
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
            raise GymError(f"'{url[:200]}' is not a URL of HTTP.") from None
        except httpx.HTTPError as error:
            raise packages.Unreachable(f"its server did not answer ({describe(error):.200}).") from None

    def chunks(self, response: httpx.Response, most_bytes: int) -> Iterator[bytes]:
        size = 0
        for chunk in response.iter_bytes():
            self._check_time()
            if (size := size + len(chunk)) > most_bytes:
                raise GymError(f"{response.url.path[-100:]} is larger than {most_bytes >> 20:,} MB.")
            yield chunk

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise self.too_slow()

    def too_slow(self) -> packages.Unreachable:
        return packages.Unreachable(f"its server did not finish answering within {self._seconds:g} s.")


def download(package: Package, index_url: str, target: Path) -> None:
    """Save a package's wheel. `index_url` is that of its index, which may have a login."""
    with (
        Client(index_url, MOST_DOWNLOAD_SECONDS) as client,
        client.get(package.location) as response,
        target.open("wb") as file,
    ):
        file.writelines(client.chunks(response, MOST_DOWNLOAD_BYTES))


def read_remote(url: str, earlier: Sequence[Package], seconds: float) -> Contents:
    """Return what the index holds. A wheel with the checksum of one of the `earlier` packages is not read again."""
    # These threads are daemons, so a server that drips its headers cannot hold up the command.
    with Client(url, seconds) as client, ThreadPool(_THREADS + 1) as pool:
        try:
            return pool.apply_async(_Reader(client, pool, earlier).read).get(seconds)
        except PoolTimeout:
            raise client.too_slow() from None


@dataclass(frozen=True)
class _Link:
    url: str
    sha256: Any = None
    requires_python: Any = None
    is_yanked: bool = False

    @property
    def file(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])


class _Reader:
    def __init__(self, client: Client, pool: ThreadPool, earlier: Sequence[Package]) -> None:
        self._client, self._pool = client, pool
        self._earlier: dict[tuple[str, str | None], Package] = {
            (one.file, one.sha256): one for one in earlier if one.sha256 and one.components is not None
        }
        self._contents = Contents()

    def read(self) -> Contents:
        url, data = self._first_page(self._client.url)
        if not _is_catalog(data) and "simple" not in urlsplit(url).path:  # A server's home page leads to its index.
            below = f"{url.rstrip('/')}/simple/"
            url, data = self._first_page(below) if _Link(below) in _links(url, data) else (url, data)
        if _is_catalog(data):
            return _read_catalog(url, data)
        links = _links(url, data)
        if catalog := next((one for one in links if one.file == CATALOG), None):
            return _read_catalog(*self._first_page(catalog.url))
        by_package: dict[str, list[_Link]] = {}
        for link in links:
            if link.file.endswith(".whl"):
                by_package.setdefault(link.file.partition("-")[0].lower(), []).append(link)
        # A page may also link to other sites, to its parent, or to itself in another order.
        folder = url.partition("?")[0].removesuffix("index.html").rstrip("/")
        is_project = re.compile(rf"{re.escape(folder)}/[\w.-]+(/|/index\.html|(?<!\.whl)(?<!\.gz)(?<!\.zip))").fullmatch
        projects = list(dict.fromkeys(link.url for link in links if is_project(link.url)))
        if by_package:  # It is a folder, whose other files are no projects.
            projects = [one for one in projects if one.endswith("/")]
        if len(projects) + len(by_package) > MOST_PROJECTS:
            raise GymError(_TOO_LARGE)
        if links and not (projects or by_package):
            raise GymError("its page links to no package. The URL of a package index usually ends in /simple/.")
        self._pool.map(self._add_project, projects, chunksize=1)
        self._pool.map(self._add_wheels, by_package.values(), chunksize=1)
        self._contents.left_out.sort()
        return self._contents

    def _first_page(self, url: str) -> tuple[str, bytes]:
        """Return the final URL and the body. Only a catalogue may be large, so a public index is dropped early."""
        data = bytearray()
        with self._client.get(url, Accept=_ACCEPT) as response:
            for chunk in self._client.chunks(response, packages.MOST_CATALOG_BYTES):
                data += chunk
                if len(data) > _MOST_PAGE_BYTES and not _is_catalog(bytes(data[:1000])):
                    raise GymError(_TOO_LARGE)
        return str(response.url), bytes(data)

    def _add_project(self, url: str) -> None:
        with packages.leaving_out(self._contents), self._client.get(url, Accept=_ACCEPT) as response:
            links = _links(str(response.url), b"".join(self._client.chunks(response, 8 * _MOST_PAGE_BYTES)))
            self._add_wheels([link for link in links if link.file.endswith(".whl")])

    def _add_wheels(self, links: Sequence[_Link]) -> None:
        """Add the versions of one package, and read the one that would be installed."""
        found = Contents()
        for link in (one for one in links if not one.is_yanked):
            with packages.leaving_out(self._contents):
                found.packages.append(packages.named_package(link.file, link.url, link.sha256, link.requires_python))
        versions = packages.in_order(found).packages
        while versions:
            with packages.leaving_out(self._contents):
                self._contents.packages += [self._described(versions[0]), *versions[1:]]
                return
            del versions[0]

    def _described(self, package: Package) -> Package:
        if earlier := self._earlier.get((package.file, package.sha256)):
            return replace(earlier, location=package.location)
        return packages.read_wheel(
            package, io.BufferedReader(_RemoteFile(self._client, package.location), _BLOCK_BYTES)
        )


def _read_catalog(url: str, data: bytes) -> Contents:
    return packages.read_catalog(packages.catalog_rows(data), lambda file: _joined(url, quote(file, safe=":/%+")))


def _is_catalog(data: bytes) -> bool:
    """Return True if a response should be read as a catalogue: it is JSON, but no page of a package index."""
    is_json = data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
    return is_json and (b'"format_version"' in data or not re.search(rb'"(api-version|projects)"', data))


def _joined(base: str, link: str) -> str:
    try:
        url = urljoin(base, link)
    except ValueError:
        url = ""
    if not is_url(url):  # A server must not point us at a file of this machine.
        raise GymError(f"'{link[:100]}' is not a URL of HTTP.")
    return url


def _links(base: str, data: bytes) -> list[_Link]:
    """Return the http and https links on a page of a package index, which is HTML (PEP 503) or JSON (PEP 691)."""
    try:
        if data.lstrip().startswith(b"{"):
            found = list(_json_links(packages.parsed_json(data, "its page"), base))
        else:
            parser = _Anchors()
            parser.feed(data.decode(errors="replace"))
            found = parser.links
            if not (found or b"<" in data[:1000]):
                raise ValueError
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError):
        raise GymError(f"{base[:200]} is neither a catalogue nor a page of a package index.") from None
    links = []
    for link in found:
        with contextlib.suppress(GymError):
            links.append(replace(link, url=_joined(base, link.url)))
    return links


def _json_links(page: Mapping[str, Any], base: str) -> Iterator[_Link]:
    for project in page.get("projects", ()):
        yield _Link(f"{base.partition('?')[0].rstrip('/')}/{quote(canonical(project['name']))}/")
    for file in page.get("files", ()):
        url, sha256 = urldefrag(str(file["url"])).url, file.get("hashes", {}).get("sha256")
        yield _Link(url, sha256, file.get("requires-python"), bool(file.get("yanked")))


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[_Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        fields = dict(attrs)
        if tag == "a" and (href := fields.get("href")):
            url, _, fragment = href.partition("#")
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
            self.links.append(_Link(url, sha256, fields.get("data-requires-python"), "data-yanked" in fields))


class _RemoteFile(io.RawIOBase):
    """A wheel on a server, of which only the parts that are read are fetched. A server may send all of it instead."""

    def __init__(self, client: Client, url: str) -> None:
        self._client, self._url, self._position, self._bytes_left = client, url, 0, _MOST_BYTES_OF_A_WHEEL
        self._tail, self._size = self._fetch(f"-{_BLOCK_BYTES}")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("That is before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start, tail_start = self._position, self._size - len(self._tail)
        if start >= tail_start:
            data = self._tail[start - tail_start : start - tail_start + len(buffer)]
        else:
            data = self._fetch(f"{start}-{min(start + len(buffer), tail_start) - 1}")[0][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, span: str) -> tuple[bytes, int]:
        """Return the bytes that the server sends for a range, and the size of the whole file."""
        if self._bytes_left <= 0:
            raise GymError(f"its list of files is larger than {_MOST_BYTES_OF_A_WHEEL >> 20} MB.")
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        with self._client.get(self._url, **headers) as response:
            data = b"".join(self._client.chunks(response, _MOST_BYTES_OF_A_WHEEL))
        self._bytes_left -= len(data)
        size = re.search(r"/(\d{1,15})$", response.headers.get("Content-Range", ""))
        return data, int(size[1]) if size else len(data)
