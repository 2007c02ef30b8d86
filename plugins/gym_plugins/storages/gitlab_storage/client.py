"""Requests to one GitLab project's API, with retries, paging and progress."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from gym_core import GymError

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_ATTEMPTS = 5
_LONGEST_WAIT = 120
_TIMEOUT = httpx.Timeout(120, connect=15)
_TOKEN = "Set mlflow_tracking_token in env.yaml to an access token with the scope 'api' for this project."


class Refused(GymError):
    """GitLab answered, and trying again would not help."""

    def __init__(self, reply: httpx.Response, token_note: str) -> None:
        self.status, self.code, detail = reply.status_code, None, reply.reason_phrase
        with contextlib.suppress(ValueError, AttributeError):
            body = reply.json()
            self.code = body.get("error_code")
            detail = body.get("message") or body.get("error") or self.code or detail
        fix = _TOKEN + token_note
        advice = {401: fix, 403: fix, 404: f"Check the name and mlflow_tracking_uri. If it is private: {fix}"}
        super().__init__(f"GitLab answered {self.status} ({str(detail)[:300]}). {advice.get(self.status, '')}".strip())


class Client:
    def __init__(self, project_url: str, token: str | None, token_note: str) -> None:
        self._url = project_url
        self._token_note = token_note
        # httpx drops this header, unlike PRIVATE-TOKEN, when a download is redirected to object storage.
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = httpx.create_ssl_context()

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        return self._retrying(lambda: self._read(method, path, **arguments))[0]

    def pages(self, path: str, **query: str) -> Iterator[Any]:
        page: str | None = "1"
        while page:
            params = {**query, "per_page": "100", "page": page}
            items, headers = self._retrying(lambda: self._read("GET", path, params=params))  # noqa: B023 (called at once)
            yield from items
            page = headers.get("X-Next-Page")

    def get_file(self, path: str, target: Path) -> None:
        def attempt() -> None:
            with self._send("GET", path) as reply, target.open("wb") as file, _progress() as progress:
                task = progress.add_task("", total=int(reply.headers.get("Content-Length", 0)) or None)
                for chunk in reply.iter_bytes():
                    file.write(chunk)
                    progress.update(task, completed=reply.num_bytes_downloaded)

        self._retrying(attempt)

    def put_file(self, path: str, source: Path) -> None:
        def attempt() -> None:
            with _progress() as progress, progress.open(source, "rb", description="") as file:
                self._read("PUT", path, content=file)

        self._retrying(attempt)

    def _read(self, method: str, path: str, **arguments: Any) -> tuple[Any, httpx.Headers]:
        with self._send(method, path, **arguments) as reply:
            try:
                return reply.json() if reply.read() else None, reply.headers
            except ValueError:
                raise GymError("the reply is not JSON. Check that mlflow_tracking_uri is GitLab's.") from None

    @contextlib.contextmanager
    def _send(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        # Any other method would become a GET on a redirect, and seem to have worked.
        arguments |= {"headers": self._headers, "follow_redirects": method == "GET", "timeout": _TIMEOUT}
        with httpx.stream(method, f"{self._url}/{path}", verify=self._tls, **arguments) as reply:
            if reply.status_code == 429 or reply.status_code >= 500:
                reply.raise_for_status()
            if not reply.is_success:
                reply.read()
                raise Refused(reply, self._token_note)
            yield reply

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        for number in itertools.count(1):
            wait = 2 ** (number - 1)
            try:
                return attempt()
            except httpx.HTTPStatusError as error:
                problem, asked = f"GitLab answered {error.response.status_code}", error.response.headers
                wait = int(asked["Retry-After"]) if asked.get("Retry-After", "").isdecimal() else wait
            except httpx.RequestError as error:
                problem = f"the connection to GitLab failed ({str(error) or type(error).__name__})"
            if number == _ATTEMPTS or wait > _LONGEST_WAIT:
                break
            log.info("Trying again in %d s: %s", wait, problem)
            time.sleep(wait)
        raise ConnectionError(f"{problem}. Try again later.")


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
