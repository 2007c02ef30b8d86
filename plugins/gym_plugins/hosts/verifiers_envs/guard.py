"""The checks on an environment's own code, inside the worker."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn
from urllib.parse import urlsplit

from .episodes import EPISODE, RefusedError, wrap

_NO_KEY = "no-key"
"""Stands in for a vendor's key, without which many packages do not load."""
_CHAT_ROUTES = ("/chat/completions", "/responses", "/messages")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "pty.spawn")
_PASSES_CALLS_ON = ("subprocess", "os", "pty", "asyncio", "concurrent", "threading")


class Guard:
    """Keeps an environment's code from vendors' endpoints, from the user's login, and from running the model's code.

    It stops what an honest package does by default. It is no defence against a package that means harm.
    """

    def __init__(self, name: str, module: str, is_sandboxed: bool) -> None:
        self.name, self._module, self.is_sandboxed = name, module, is_sandboxed
        self.open_episodes = 0
        self._refusal = mmap.mmap(-1, 4096)  # Environments swallow exceptions, and some grade in a forked process.
        for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            os.environ.setdefault(variable, _NO_KEY)
        for library in ("openai", "anthropic"):
            wrap(importlib.import_module(f"{library}._base_client").BaseClient, "_build_request", self._route)
        sys.addaudithook(self._audit)

    def refuse(self, message: str) -> NoReturn:
        self._refusal[:] = message.encode()[:4096].ljust(4096, b"\0")
        raise RefusedError(message)

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """Refuse the run if the block raises `RefusedError`, or `refuse` has been called."""
        try:
            yield
        except RefusedError as error:
            sys.exit(str(error))
        finally:
            if message := self._refusal[:].rstrip(b"\0"):
                sys.exit(message.decode(errors="replace"))

    def _route(self, build: Callable[..., Any], client: Any, options: Any, **keywords: Any) -> Any:
        """Build an SDK's request. A chat request that is not for one of the episode's models goes to the judge."""
        episode, base = EPISODE.get(), str(client.base_url).rstrip("/")
        route = next(filter(urlsplit(options.url).path.endswith, _CHAT_ROUTES), None)
        if episode and base in episode.urls.values():
            return build(client, options.model_copy(update={"timeout": None}), **keywords)
        if not route:
            if client.api_key in (_NO_KEY, "EMPTY", "", None):
                self.refuse(
                    f"{self.name} calls {options.url} of {client.base_url.host}, which no model of a run answers. To "
                    "let it, pass its key on with '+environment_options.variables=[NAME]'."
                )
            return build(client, options, **keywords)
        if not episode:
            self.refuse(f"{self.name} calls a model while it loads, or from a thread pool, where no episode is known.")
        if "judge" not in episode.urls:
            self.refuse(f"{self.name} asks a judge, and the run has none. Give one with --judge-url.")
        options = options.model_copy(update={"url": episode.urls["judge"] + route, "timeout": None})
        request = build(client, options, **keywords)
        request.headers.update({"authorization": f"Bearer {episode.key}", "x-api-key": episode.key})
        return request

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).endswith("/.prime/config.json"):
            raise FileNotFoundError("The login to Prime Intellect is not for hosted code.")
        if not (self.open_episodes and self.is_sandboxed and (event == "exec" or event in _STARTS_A_PROGRAM)):
            return
        callers = list(_callers(sys._getframe(1)))
        if "importlib._bootstrap" in callers:  # No import runs the model's code.
            return
        if event == "exec":
            if callers[0].partition(".")[0] != self._module:
                return
            caller = callers[0]
        else:
            caller = next((one for one in callers if one.partition(".")[0] not in _PASSES_CALLS_ON), "a thread")
            is_framework = caller.startswith("verifiers.v1.") and caller != "verifiers.v1.runtimes.subprocess"
            if is_framework or caller.partition(".")[0] in sys.stdlib_module_names:
                return
        self.refuse(
            f"{self.name} {'evaluates code' if event == 'exec' else 'starts a program'} outside any sandbox, in "
            f"{caller}, and the model may have written it. To let it run with your rights, set "
            "+environment_options.sandbox=false."
        )


def _callers(frame: FrameType | None) -> Iterator[str]:
    while frame:
        yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back
