"""Getting a copy of one file, from a URL or a path."""

import gzip
import hashlib
import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from gym_core.errors import GymError, describe
from gym_core.masking import scrub
from gym_core.transport.faults import requested_wait

log = logging.getLogger(__name__)

_PAUSES = (1, 2, 4, 8)
"""The seconds before each further attempt, unless the server asks for more."""
_LONGEST_PAUSE = 300
_HUB_FILE = re.compile(
    r"https://huggingface\.co/(?P<dataset>datasets/)?(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>[^?#]+)"
)


class DownloadFailed(GymError):
    def __init__(self, url: str, cause: str, retry_after: float | None = None) -> None:
        """`retry_after` is the least number of seconds before another attempt, or None if none can succeed."""
        super().__init__(f"Cannot download {scrub(url)} ({scrub(cause)}).")
        self.retry_after = retry_after


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def local_path(source: str) -> Path:
    return Path(url2pathname(urlsplit(source).path) if source.startswith("file:") else source).expanduser()


def fetch(source: str, file: Path) -> None:
    if is_url(source):
        _download(source, file)
    elif local_path(source).is_file():
        shutil.copyfile(local_path(source), file)
    else:
        raise GymError(f"The source {scrub(source)} is neither a file nor an http(s) URL.")


def checksum(file: Path) -> str:
    """Return the SHA-256 of a file's content, after gunzip. Raises `ValueError` for a broken gzip file."""
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError("it is not a whole gzip file") from None


def _download(url: str, file: Path) -> None:
    log.info("Downloading %s", scrub(url))
    on_hub = _HUB_FILE.match(url)
    for pause in (*_PAUSES, None):
        try:
            if on_hub:
                _from_hub(url, on_hub, file)
            else:
                _over_http(url, file)
            return
        except DownloadFailed as error:
            if pause is None or error.retry_after is None or error.retry_after > _LONGEST_PAUSE:
                raise
            seconds = max(pause, error.retry_after)
            log.warning("%s Trying again in %.0f s.", error, seconds)
            time.sleep(seconds)


def _over_http(url: str, file: Path) -> None:
    import httpx

    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as reply:
            if not reply.is_success:
                raise _refusal(url, reply.status_code, reply.headers)
            with file.open("wb") as out:
                out.writelines(reply.iter_bytes())
    except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
        raise DownloadFailed(url, describe(error), retry_after=0) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DownloadFailed(url, describe(error)) from None


def _from_hub(url: str, parts: re.Match[str], file: Path) -> None:
    """Download with the Hub's client, which knows the user's login and mirror."""
    import huggingface_hub
    import huggingface_hub.constants

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    # Its own handler would print each warning a second time, with the signature of a download's URL.
    logging.getLogger("huggingface_hub").handlers.clear()
    try:
        saved = huggingface_hub.hf_hub_download(
            parts["repo"],
            unquote(parts["file"]),
            repo_type="dataset" if parts["dataset"] else "model",
            revision=unquote(parts["revision"]),
            local_dir=file.with_name(f"{file.name}.hub"),  # Its own cache would keep a second copy.
            endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None,
        )
    except Exception as error:  # Their types depend on the HTTP library, which differs between the client's versions.
        for cause in (error, error.__cause__):
            if (reply := getattr(cause, "response", None)) is not None:
                raise _refusal(url, reply.status_code, reply.headers) from None
        # With these two, the client has refused the name, or has given up on reaching the Hub.
        retry_after = None if isinstance(error, ValueError | FileNotFoundError) else 0
        raise DownloadFailed(url, describe(error.__cause__ or error).splitlines()[0], retry_after) from None
    Path(saved).replace(file)


def _refusal(url: str, status: int, headers: Mapping[str, str]) -> DownloadFailed:
    if status not in (408, 429) and status < 500:
        return DownloadFailed(url, f"HTTP {status}")
    seconds = requested_wait(headers)
    wait = f", and the server asks for a wait of {seconds:,.0f} s" if seconds > _LONGEST_PAUSE else ""
    return DownloadFailed(url, f"HTTP {status}{wait}", seconds)
