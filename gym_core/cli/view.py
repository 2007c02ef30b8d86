"""`gym view`."""

import contextlib
import os
import secrets
import socket
import sys
import threading
import webbrowser
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gym_core.cli.parser import Call
from gym_core.cli.terminal import show, show_json, tell
from gym_core.errors import GymError, UsageError
from gym_core.files import cache_folder
from gym_core.http.server import LOOPBACK, listen, port_of, url_of
from gym_core.store.record import Record
from gym_core.store.stored import StoredRun
from gym_core.view.app import serve
from gym_core.view.report import write_report
from gym_core.view.runs import Shelf, Unready

_PORT = 7575
_TRANSCRIPTS = 1000
_PATIENCE_SECONDS = 1.0


def run(call: Call) -> int:
    keywords, html = call.keywords, call.keywords.get("html")
    if "max_transcripts" in keywords and not html:
        raise UsageError("--max-transcripts limits a report, so it needs --html. The served page shows them all.")
    paths = _paths(keywords)
    shelf = Shelf(paths, cache_folder(None)) if html else Shelf(paths, cache_folder(None), _PATIENCE_SECONDS)
    with contextlib.closing(shelf):
        if not shelf.runs:
            raise UsageError(f"There is no run in or below {', '.join(map(str, paths))}. gym eval run makes one.")
        if html:
            _report(shelf, Path(html).expanduser(), _number(keywords, "max_transcripts", _TRANSCRIPTS), call.json)
        else:
            _serve(shelf, call)
    return 0


def _paths(keywords: dict[str, Any]) -> list[Path]:
    names = [*keywords.get("path", ()), *filter(None, [keywords.get("rollouts")])]
    paths = [Path(name).expanduser() for name in names] or [Path("results" if Path("results").is_dir() else ".")]
    for path in paths:
        if not path.exists():
            StoredRun(path)  # Raises, with a suggestion.
    return paths


def _number(keywords: dict[str, Any], key: str, default: int, most: int = sys.maxsize) -> int:
    number: int = keywords.get(key, default)
    if not 0 <= number <= most:
        bound = "or more" if most == sys.maxsize else f"to {most}"
        raise UsageError(f"--{key.replace('_', '-')} takes a whole number, 0 {bound}, not {number}.")
    return number


def _report(shelf: Shelf, target: Path, most: int, as_json: bool) -> None:
    written = write_report(shelf, target, most)
    if as_json:
        show_json({"html": target, **asdict(written)})
        return
    runs = f"{written.runs:,} run{'s' * (written.runs != 1)}"
    show(f"Wrote {target}: {runs}, with {written.transcripts:,} of {written.rollouts:,} transcripts.")


def _serve(shelf: Shelf, call: Call) -> None:
    first, *others = shelf.runs.values()
    if not others and not first.files.record.exists():  # A wrong file is told here, and not in a browser.
        with contextlib.suppress(Unready), first.index():
            pass
    elif not others:
        Record.read(first.files.record)
    with _listener(call.keywords) as listener, contextlib.suppress(KeyboardInterrupt):
        key = secrets.token_urlsafe(24) if call.keywords.get("share") else None
        own = url_of(LOOPBACK, port_of(listener))
        url = f"{own}/{key}/" if key else own
        if call.json:
            show_json({"url": url, "runs": list(shelf.runs)})
        else:
            show(url)
            tell(f"Showing {f'{len(shelf.runs):,} runs' if others else first.name}. Ctrl-C stops the viewer.")
        if not (call.json or call.keywords.get("no_browser")) and _has_desktop():
            # Other users can read a browser's command line, so it gets no key.
            threading.Thread(target=webbrowser.open, args=(own,), daemon=True).start()
        serve(shelf, listener, key)


def _listener(keywords: dict[str, Any]) -> socket.socket:
    port = _number(keywords, "port", _PORT, 65535)
    try:
        return listen(LOOPBACK, port, "the viewer")
    except GymError:
        if "port" in keywords:
            raise
        return listen(LOOPBACK, 0, "the viewer")


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    screen = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return screen and sys.stdout.isatty()
